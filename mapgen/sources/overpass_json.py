"""Overpass's JSON, checked and rewritten as PBF, so that one reader serves every form of OSM."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson
import osmium
from osmium.osm import mutable

from mapgen.errors import InputError
from mapgen.geo.json_files import checked_json

_FIRST_MADE_UP_ID = 1 << 50  # for the points of `out geom`, which have no id of their own
_MAX_TAG_CHARACTERS = 255  # OSM's own limit


def check_remark(remark: str, name: str) -> None:
    """Overpass reports a timeout with status 200, in a remark after whatever it had found by then."""
    if "runtime error" in remark.lower():
        cause = " ".join(remark.split()).rstrip(".")[:200]
        raise InputError(f"{name} is an unfinished answer of Overpass ({cause}). Download it again.")


def convert_to_pbf(path: Path, target: Path, name: str) -> None:
    """Takes the answers of `out body` and `out geom`, in any order. `name` is for messages."""
    made_up = itertools.count(_FIRST_MADE_UP_ID)
    with checked_json(path, name) as plain:
        try:
            _check_answer(plain, name)
            output = osmium.io.File(str(target.absolute()), "pbf")
            with plain.open("rb") as file, osmium.SimpleWriter(output, overwrite=True) as writer:
                for element in ijson.items(file, "elements.item", use_float=True):
                    _write(writer, element, made_up)
        except InputError:
            raise
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).splitlines()[0].rstrip(".")[:200]
            raise InputError(f"{name} is not valid JSON ({cause}). Download it again.") from error
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError) as error:
            raise InputError(
                f"{name} has an element that is not a whole OSM node, way or relation. "
                "Download it again with `out body` or `out geom`."
            ) from error


def _check_answer(path: Path, name: str) -> None:
    with path.open("rb") as file:
        for remark in ijson.items(file, "remark"):
            check_remark(str(remark), name)
        file.seek(0)
        if not any(event[:2] == ("elements", "start_array") for event in ijson.parse(file)):
            raise InputError(f"{name} has no list of `elements`. Download it again.")


def _write(writer: osmium.SimpleWriter, element: dict[str, Any], made_up: Iterator[int]) -> None:
    def nodes_of(points: list[dict[str, float] | None]) -> list[int]:
        ids = [next(made_up) for _ in points]
        for number, point in zip(ids, points, strict=True):
            if point:  # null where the way leaves the box of the query
                writer.add_node(mutable.Node(id=number, location=_location(point)))
        return ids

    number = int(element["id"])
    tags = {_text(key): _text(value) for key, value in (element.get("tags") or {}).items() if value}
    if element["type"] == "node" and "lon" in element:
        writer.add_node(mutable.Node(id=number, location=_location(element), tags=tags))
    elif element["type"] == "way":
        nodes = nodes_of(element["geometry"]) if "geometry" in element else element.get("nodes", [])
        writer.add_way(mutable.Way(id=number, nodes=[int(node) for node in nodes], tags=tags))
    elif element["type"] == "relation":
        ways = [member for member in element.get("members", []) if member["type"] == "way"]
        for way in ways:
            if "geometry" in way:
                writer.add_way(mutable.Way(id=int(way["ref"]), nodes=nodes_of(way["geometry"])))
        members = [("w", int(way["ref"]), _text(way.get("role", ""))) for way in ways]
        writer.add_relation(mutable.Relation(id=number, members=members, tags=tags))


def _location(point: dict[str, Any]) -> tuple[float, float]:
    longitude, latitude = float(point["lon"]), float(point["lat"])
    if not (abs(longitude) <= 180 and abs(latitude) <= 90):
        raise ValueError("not on the earth")
    return longitude, latitude


def _text(value: object) -> str:
    return str(value).replace("\0", "")[:_MAX_TAG_CHARACTERS]
