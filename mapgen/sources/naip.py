"""Choosing NAIP scenes. A state is flown every two or three years, so each has years of its own."""

import json
from collections import defaultdict
from functools import cache
from importlib.resources import files

import shapely
from shapely import Geometry
from shapely.geometry import shape

from mapgen.config.bbox import describe_bounds
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError
from mapgen.geo.area import swap_hint
from mapgen.sources.stac import Scene, search

# As a share of the area. A smaller gap is a sliver between the tiles of two states.
_NOTABLE_GAP = 0.001


@cache
def contiguous_us() -> Geometry:
    """An outline that is good to some tens of kilometres, from Natural Earth (public domain)."""
    return shape(json.loads(files("mapgen.sources").joinpath("static/conus.json").read_text("utf-8")))


def find_scenes(area: Geometry, settings: SourceSettings, *, year: int | None = None) -> list[Scene]:
    """The scenes of that year, or of each state's newest.

    A catalogue that names no states has no campaigns to choose from, so all of its years are kept.
    """
    years: dict[str | None, set[int]] = defaultdict(set)
    # For each state, the best year so far: older ones are dropped, so memory holds one flight and not ten.
    kept: dict[str | None, tuple[float, list[Scene]]] = {}
    for scene in search(area, settings):
        years[scene.state].update([scene.year] if scene.year else [])
        rank = float("inf") if year and scene.year == year else (scene.year or 0) if scene.state else 0
        if scene.state not in kept or rank > kept[scene.state][0]:
            kept[scene.state] = rank, []
        if rank == kept[scene.state][0]:
            kept[scene.state][1].append(scene)
    if not kept:
        raise no_imagery(area, settings)
    scenes = [scene for _, group in kept.values() for scene in group]
    if year is None:
        return scenes
    chosen = [scene for scene in scenes if scene.year == year]
    if not chosen or _leaves_gap(area, chosen, [scene for scene in scenes if scene.year != year]):
        raise _not_flown(year, years)
    return chosen


def no_imagery(area: Geometry, settings: SourceSettings) -> InputError:
    remedy = "NAIP covers the contiguous US, where longitudes are negative. Elsewhere, give --imagery."
    if settings.collection != "naip":
        remedy = "Check the area and sources.collection."
    return InputError(
        f"The collection {settings.collection!r} has no imagery of {describe_bounds(area.bounds)}. "
        + (swap_hint(area.bounds, contiguous_us().bounds) or remedy)
    )


def _leaves_gap(area: Geometry, chosen: list[Scene], others: list[Scene]) -> bool:
    """Whether the other scenes cover part of the area that the chosen ones do not."""
    if not others:
        return False
    covered, rest = (shapely.union_all([scene.footprint for scene in group]) for group in (chosen, others))
    return bool(shapely.intersection(rest - covered, area).area > _NOTABLE_GAP * area.area)


def _not_flown(year: int, years: dict[str | None, set[int]]) -> InputError:
    lacking = " and ".join(state.upper() for state in years if state and year not in years[state])
    lists = "; ".join(
        f"{state.upper() if state else 'it'} has {', '.join(map(str, sorted(flown))) or 'no dates'}"
        for state, flown in years.items()
    )
    return InputError(
        f"There is no imagery of {lacking or 'this area'} from {year}: {lists}. "
        "Choose one of these years, or leave out --year to take the newest."
    )
