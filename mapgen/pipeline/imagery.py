"""The imagery of a recipe: its files and services, or NAIP for a box or an area alone."""

import logging

from shapely import Geometry

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.geo.area import read_area
from mapgen.imagery.bands import parse_bands
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.model.folder import load_model
from mapgen.sources.service_urls import service_kind

log = logging.getLogger(__name__)


def open_imagery(recipe: Recipe, *, plans_only: bool = False) -> Mosaic:
    """With `plans_only`, an imagery service is asked for no pixels, and no number of requests is refused."""
    area = area_of(recipe)
    if not recipe.imagery:
        return open_catalogue(recipe, require_area(area))
    if any(map(service_kind, recipe.imagery)):
        return open_mosaic(
            recipe.imagery,
            area=area,
            bands=recipe.bands,
            settings=recipe.sources,
            year=recipe.year,
            resolution_m=load_model(recipe.model).card.resolution_m,
            plans_only=plans_only,
        )
    if recipe.year is not None:
        log.warning("--year chooses among NAIP flights, and is ignored when imagery is given.")
    return open_mosaic(recipe.imagery, area=area, bands=recipe.bands, settings=recipe.sources)


def area_of(recipe: Recipe) -> Geometry | None:
    """The ground that the recipe asks for, in longitude and latitude."""
    if recipe.place is None:
        return read_area(recipe.bbox, recipe.area)
    if recipe.bbox is not None or recipe.area is not None:
        raise InputError("A place was given with a box or an area. Give one of --place, --bbox and --area.")
    from mapgen.sources.places import find_place  # pyogrio is slow to import

    return find_place(recipe.place, recipe.sources)


def require_area(area: Geometry | None) -> Geometry:
    if area is None:
        raise InputError(
            "Nothing says what to map. Give --imagery, or --bbox, --area or --place to stream NAIP."
        )
    return area


def open_catalogue(recipe: Recipe, area: Geometry) -> Mosaic:
    # The STAC clients take half a second to import, which a job on local files need not wait for.
    from mapgen.imagery.stac import StacSource

    bands = parse_bands(recipe.bands) if recipe.bands else None
    return Mosaic(StacSource(area, recipe.sources, year=recipe.year, bands=bands), area=area)
