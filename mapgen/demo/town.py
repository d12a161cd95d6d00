"""A generated town: its imagery, labels with the faults of OpenStreetMap, and the truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import rasterio
import shapely
from numpy.random import Generator
from numpy.typing import NDArray
from shapely import Geometry, affinity

from mapgen.demo.layout import Street, TownLayout, lay_out_town
from mapgen.demo.paint import paint_town
from mapgen.geo import Feature, Grid, Window
from mapgen.store.files import atomic, write_text
from mapgen.writers.geojson import write_geojson

# An empty piece of the Nevada desert.
_GRID, _COL, _ROW = Grid(11, 0.6), 768_000, -7_091_200

_DROPPED_BUILDINGS = 0.2
_DROPPED_STREETS = 0.15
_PHANTOMS = 0.4  # of the vacant lots
_SHIFT_M = (2.8, -2.2)  # east and north

Way = tuple[Geometry, dict[str, str]]


@dataclass(frozen=True)
class Town:
    imagery: Path
    osm: Path  # with missing, shifted and phantom labels
    truth: Path


def draw_town(folder: Path, *, seed: int = 0, size_px: int = 1024) -> Town:
    """Write the town's files. The same arguments give the same files."""
    town = Town(folder / "town.tif", folder / "flawed.osm", folder / "truth.geojson")
    window, random = Window(_GRID, _COL, _ROW, size_px, size_px), np.random.default_rng(seed)
    layout = lay_out_town(size_px * _GRID.resolution_m, random)
    _write_imagery(town.imagery, paint_town(layout, size_px, random), window)
    write_text(
        town.osm, _osm_xml([(_lonlat(shape, window), tags) for shape, tags in _flawed_labels(layout, random)])
    )
    truth = [Feature("building", _lonlat(b.outline, window), {"building": "yes"}) for b in layout.buildings]
    truth += [Feature("road", _lonlat(street.line, window), {**_tags(street)}) for street in layout.streets]
    write_geojson(town.truth, truth)
    return town


def _write_imagery(path: Path, rgb: NDArray[np.uint8], window: Window) -> None:
    profile = {"width": window.width, "height": window.height, "count": 3, "dtype": "uint8", "tiled": True}
    with rasterio.MemoryFile() as memory:
        place = {"crs": window.grid.crs, "transform": window.transform}
        with memory.open(driver="GTiff", compress="deflate", **profile, **place) as file:
            file.write(rgb)
        content = memory.read()
    # A file that is written anew counts as other imagery, and a stopped demo would not resume.
    if not path.is_file() or path.read_bytes() != content:
        with atomic(path) as draft:
            draft.write_bytes(content)


def _flawed_labels(layout: TownLayout, random: Generator) -> Iterator[Way]:
    """The north-east has no buildings, two districts are shifted, and gaps are everywhere."""
    side_m = layout.side_m

    def misplace(xy: NDArray[np.float64]) -> NDArray[np.float64]:
        # The districts shift in opposite directions: training cannot detect a shift that all labels share.
        east, north = xy.T / side_m
        west_end = np.clip((0.3 - east) * 10, 0, 1)
        south_east = np.clip((east - 0.6) * 10, 0, 1) * np.clip((0.6 - north) * 10, 0, 1)
        return np.asarray(xy + np.outer(west_end - south_east, _SHIFT_M))

    outlines = [building.outline for building in layout.buildings if random.random() > _DROPPED_BUILDINGS]
    outlines += [lot for lot in layout.vacant if random.random() < _PHANTOMS]
    for outline in outlines:
        centre = shapely.get_coordinates(outline.centroid)
        if not (centre > 0.56 * side_m).all():
            yield affinity.translate(outline, *(misplace(centre) - centre)[0]), {"building": "yes"}
    for street in layout.streets:
        if street.highway != "residential" or random.random() > _DROPPED_STREETS:
            yield shapely.transform(street.line, misplace), _tags(street)


def _tags(street: Street) -> dict[str, str]:
    return {"highway": street.highway, "name": street.name, "width": f"{street.width_m:g}"}


def _lonlat(shape: Geometry, window: Window) -> Geometry:
    return window.grid.to_lonlat(affinity.translate(shape, *window.bounds_m[:2]))


def _osm_xml(ways: list[Way]) -> str:
    root = ElementTree.Element("osm", version="0.6", generator="mapgen demo")
    nodes: dict[tuple[str, str], str] = {}
    members = []
    for shape, _ in ways:
        places = [(f"{lon:.7f}", f"{lat:.7f}") for lon, lat in shapely.get_coordinates(shape).tolist()]
        members.append([nodes.setdefault(place, str(len(nodes) + 1)) for place in places])
    for (lon, lat), node in nodes.items():
        ElementTree.SubElement(root, "node", id=node, lon=lon, lat=lat)
    for number, ((_, tags), references) in enumerate(zip(ways, members, strict=True), start=1):
        way = ElementTree.SubElement(root, "way", id=str(number))
        for node in references:
            ElementTree.SubElement(way, "nd", ref=node)
        for key, value in tags.items():
            ElementTree.SubElement(way, "tag", k=key, v=value)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
