"""The two flights of `mapgen change`: from a recipe, and again from a finished folder."""

import logging

import shapely

from mapgen.changes.comparer import Flights
from mapgen.config.bbox import describe_bounds
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, MapgenError
from mapgen.imagery.dates import known_day
from mapgen.imagery.identity import stored_file
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.pipeline.imagery import open_imagery
from mapgen.store.changes import ChangeRun
from mapgen.store.run import ImageRecord

log = logging.getLogger(__name__)


def open_flights(recipe: Recipe) -> Flights:
    if recipe.years and (recipe.before or recipe.after):
        raise InputError(
            "Both --years and imagery were given. Give --before and --after, or --years for NAIP."
        )
    if not (recipe.years or (recipe.before and recipe.after)):
        raise InputError("Two flights are needed. Give --before and --after, or --years Y,Y with an area.")
    if recipe.years and not (recipe.bbox or recipe.area or recipe.place):
        raise InputError("--years streams NAIP, and nothing says where. Give --bbox, --area or --place.")
    before, after = (
        open_imagery(recipe.model_copy(update={"imagery": paths, "year": year}))
        for paths, year in zip((recipe.before, recipe.after), recipe.years or (None, None), strict=True)
    )
    if not shapely.intersection(before.footprint, after.footprint).area:
        raise InputError(
            f"The two flights share no ground: the earlier spans {describe_bounds(before.footprint.bounds)} "
            f"and the later {describe_bounds(after.footprint.bounds)} (west, south, east, north)."
        )
    earlier, later = ([d for i in m.images if (d := known_day(i.id, str(i.date)))] for m in (before, after))
    if earlier and later and min(earlier)[: len(max(later))] > max(later)[: len(min(earlier))]:
        log.warning("--before seems to be the later flight. If it is, `new` and `gone` are swapped.")
    _warn_of_shared_images(before, after)
    return Flights(before, after)


def _warn_of_shared_images(before: Mosaic, after: Mosaic) -> None:
    """As when one folder holds both years, or one service is given twice. Nothing would seem to change."""
    earlier = {(image.uri, image.version) for image in before.images}
    for image in after.images:
        if (image.uri, image.version) in earlier:
            log.warning(
                "%s is in both flights. Where it is compared with itself, no change can be found. "
                "Give each flight its own imagery.",
                image.uri,
            )
            return


def local_flights(record: ChangeRun) -> tuple[Mosaic | None, Mosaic | None]:
    """The files of each flight that are on this disk, so that nothing is downloaded."""
    return _reopen(record, record.before), _reopen(record, record.map.images)


def _reopen(record: ChangeRun, images: list[ImageRecord]) -> Mosaic | None:
    paths = [image.uri for image in images if stored_file(image.uri)]
    try:
        return open_mosaic(paths, bands=record.bands, settings=record.sources) if paths else None
    except MapgenError as error:
        log.warning("A flight cannot be shown. %s", error)
        return None
