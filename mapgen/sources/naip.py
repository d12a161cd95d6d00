"""Choosing NAIP scenes. A state is flown every two or three years, so each has years of its own."""

import json
import logging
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

log = logging.getLogger(__name__)


@cache
def contiguous_us() -> Geometry:
    """An outline that is good to some tens of kilometres, from Natural Earth (public domain)."""
    return shape(json.loads(files("mapgen.sources").joinpath("static/conus.json").read_text("utf-8")))


def find_scenes(area: Geometry, settings: SourceSettings, *, year: int | None = None) -> list[Scene]:
    """The scenes of that year. Without one, each state's newest, and older ones where those leave gaps.

    A catalogue that names no states has no campaigns to choose from, so all of its years are kept.
    """
    scenes = list(search(area, settings))
    if not scenes:
        raise no_imagery(area, settings)
    years: dict[str | None, set[int]] = defaultdict(set)
    for scene in scenes:
        years[scene.state].update([scene.year] if scene.year else [])
    newest = {state: max(flown, default=None) for state, flown in years.items()}
    chosen: list[Scene] = []
    others: list[Scene] = []
    for scene in scenes:
        wanted = scene.year == (year or newest[scene.state]) or not (year or scene.state)
        (chosen if wanted else others).append(scene)
    if year is None:
        return chosen + _gap_fillers(area, chosen, others)
    # A state that has the year is taken as it was flown. One that lacks it must not be left out in silence.
    if not chosen or _leaves_gap(area, chosen, [scene for scene in others if year not in years[scene.state]]):
        raise _not_flown(year, years)
    if _leaves_gap(area, chosen, others):
        log.warning(
            "The imagery of %d covers only part of the area. Without --year, other years fill it.", year
        )
    return chosen


def _gap_fillers(area: Geometry, chosen: list[Scene], older: list[Scene]) -> list[Scene]:
    if not older:
        return []
    first_gap = gap = area - _covered(chosen)
    fillers: list[Scene] = []
    for year in sorted({scene.year or 0 for scene in older}, reverse=True):
        shapely.prepare(gap)
        useful = [
            scene
            for scene in older
            if (scene.year or 0) == year
            and gap.intersects(scene.footprint)
            and (gap & scene.footprint).area > _NOTABLE_GAP * min(area.area, scene.footprint.area)
        ]
        if useful:
            fillers += useful
            gap -= _covered(useful)
    if fillers:
        log.warning(
            "The newest imagery leaves gaps, so %.1f%% of the area comes from %s.",
            100 * (first_gap.area - gap.area) / area.area,
            " and ".join(dict.fromkeys(str(scene.year or "undated flights") for scene in fillers)),
        )
    return fillers


def _covered(scenes: list[Scene]) -> Geometry:
    return shapely.union_all([scene.footprint for scene in scenes])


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
    return bool(((_covered(others) - _covered(chosen)) & area).area > _NOTABLE_GAP * area.area)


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
