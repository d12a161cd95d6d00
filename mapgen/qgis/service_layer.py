"""An imagery service under the QGIS project, described for GDAL's WMS driver, which QGIS carries."""

import math
import re
from urllib.parse import quote

import shapely

from mapgen.imagery.image import Image
from mapgen.imagery.service_raster import in_tiles
from mapgen.imagery.services import ServiceSource
from mapgen.sources.arcgis import lock_rule
from mapgen.sources.tile_grid import DrawnImages, TileGrid, fill
from mapgen.writers.render import render

Table = dict[str, object]


def service_layer(source: ServiceSource, image: Image) -> tuple[str, str] | None:
    """The file's text and its CRS. None if the address may hold a token, which must not be written down."""
    service, grid = source.service, source.tile_grid()
    if service.url.secrets:
        return None
    tiles = service.tiles
    left, top, right, bottom = shapely.bounds(in_tiles(image.footprint, grid)).tolist()
    if isinstance(tiles, DrawnImages):
        driver: Table = dict(tiles.gdal_service)
        driver["CRS" if tiles.follows_axis_order else "SRS"] = (tiles.crs_names or {}).get(grid.crs, grid.crs)
        driver["BBoxOrder"] = "yxYX" if grid.is_northing_first else "xyXY"
        rasters = sorted(source.flight_of(image).rasters)
        if 0 < len(rasters) <= service.max_locked_rasters:  # or else it shows the server's own choice
            driver["ServerUrl"] = f"{driver['ServerUrl']}&mosaicRule={quote(lock_rule(rasters), safe='')}"
        overviews = None
        window = _window(
            grid, range(math.floor(top), math.ceil(bottom)), range(math.floor(left), math.ceil(right))
        )
    else:
        prefix, number = _split_level(grid.level)
        overviews = _count_overviews(grid, tiles)
        level = f"{prefix}${{z}}" if overviews else grid.level
        address = fill(grid.template, {"z": level, "x": "${x}", "y": "${y}", "-y": "${y}"})
        driver = {"name": "TMS", "ServerUrl": address}
        rows, cols = grid.shape or (math.ceil(bottom), math.ceil(right))
        window = _window(grid, range(rows), range(cols))
        window |= {"TileLevel": number or 0, "YOrigin": "bottom" if "{-y}" in grid.template else "top"}
    return render(
        "mapgen.qgis", "service.xml", service=driver, window=window, grid=grid, overviews=overviews
    ), grid.crs


def _window(grid: TileGrid, rows: range, cols: range) -> Table:
    (west, _, _, north), (_, south, east, _) = grid.bounds(rows[0], cols[0]), grid.bounds(rows[-1], cols[-1])
    corners = {"UpperLeftX": west, "UpperLeftY": north, "LowerRightX": east, "LowerRightY": south}
    return {**corners, "SizeX": len(cols) * grid.tile_shape[1], "SizeY": len(rows) * grid.tile_shape[0]}


def _split_level(level: str) -> tuple[str, int | None]:
    """GeoServer calls a level EPSG:900913:18."""
    found = re.fullmatch(r"(.*?)(\d+)", level)
    return (found[1], int(found[2])) if found and str(int(found[2])) == found[2] else (level, None)


def _count_overviews(grid: TileGrid, pyramid: tuple[TileGrid, ...]) -> int:
    """GDAL takes each coarser level to have half the resolution, the same corner and the number before."""
    (prefix, number), count = _split_level(grid.level), 0
    for coarser in pyramid[pyramid.index(grid) + 1 :]:
        if (
            number is None
            or coarser.level != f"{prefix}{number - count - 1}"
            or not math.isclose(coarser.pixel[0], grid.pixel[0] * 2 ** (count + 1), rel_tol=1e-7)
            or math.dist((coarser.west, coarser.north), (grid.west, grid.north)) > grid.pixel[0]
        ):
            break
        count += 1
    return count
