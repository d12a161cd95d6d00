"""The imagery of a recipe: its files, or NAIP for a box or an area alone."""

import logging
from contextlib import suppress
from typing import TYPE_CHECKING

import shapely
from affine import Affine
from pyproj.exceptions import ProjError
from shapely import Geometry

from mapgen.config.network import redact
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.geo.area import read_area
from mapgen.imagery.access import Access
from mapgen.imagery.bands import parse_bands
from mapgen.imagery.georeference import locate
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.imagery.pool import DatasetPool
from mapgen.imagery.reader import Reader

if TYPE_CHECKING:
    from mapgen.sources.stac import Scene

# For a scene whose catalogue does not say. Reading goes by the file's own.
_USUAL_RESOLUTION_M = 0.6

log = logging.getLogger(__name__)


def open_imagery(recipe: Recipe) -> Mosaic:
    area = read_area(recipe.bbox, recipe.area)
    if not recipe.imagery:
        return open_catalogue(recipe, require_area(area))
    if recipe.year is not None:
        log.warning("--year chooses among NAIP flights, and is ignored when imagery is given.")
    return open_mosaic(recipe.imagery, area=area, bands=recipe.bands, settings=recipe.sources)


def require_area(area: Geometry | None) -> Geometry:
    if area is None:
        raise InputError("Nothing says what to map. Give --imagery, or --bbox or --area to stream NAIP.")
    return area


def open_catalogue(recipe: Recipe, area: Geometry) -> Mosaic:
    """No scene is opened until its pixels are needed."""
    # The STAC clients take half a second to load, which local files need not pay.
    from mapgen.sources.naip import find_scenes
    from mapgen.sources.tokens import signer_for

    bands = parse_bands(recipe.bands) if recipe.bands else None
    scenes = find_scenes(area, recipe.sources, year=recipe.year)
    access = Access(settings=recipe.sources, signer=signer_for(recipe.sources))
    return Mosaic(map(_image, scenes), Reader(DatasetPool(access), bands), area=area)


def _image(scene: "Scene") -> Image:
    footprint, resolution_m = scene.footprint, scene.resolution_m or _USUAL_RESOLUTION_M
    if projection := scene.projection:
        # An item's geometry is rounded. Its projection gives the outline that the file itself gives,
        # and so the same windows and the same map. Some catalogues have the CRS wrong.
        with suppress(InputError, ProjError):
            exact, exact_m = locate(
                projection.crs, Affine(*projection.transform), projection.width, projection.height
            )
            if shapely.hausdorff_distance(exact, footprint) < 0.01 * footprint.length:
                footprint, resolution_m = exact, exact_m
    uri = redact(scene.url)
    return Image(
        scene.id, uri, scene.date, footprint, resolution_m, uri, None if uri == scene.url else scene.url
    )
