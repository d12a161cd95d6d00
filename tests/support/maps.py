"""Maps and references made from shapes in metres east and south of a corner, without any model."""

import json
import tempfile
from pathlib import Path

import numpy as np
import shapely

from mapgen.config.outputs import OutputSettings
from mapgen.config.recipe import Recipe
from mapgen.conflate.comparison import compare_features, is_from_osm
from mapgen.geo import Feature
from mapgen.imagery.mosaic import open_mosaic
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.outputs import write_outputs
from mapgen.store.coverage import Coverage, failed_polygons, mapped_polygons
from mapgen.store.features import FeatureFile
from mapgen.store.run import FailedCell, MapRecord, RunRecord
from tests.support.rasters import GRID, NORTH, WEST, write_raster

GROUND = (60, 120, 60)


def lonlat(shape):
    placed = shapely.transform(shape, lambda xy: xy * (1, -1) + (WEST, NORTH))
    return shapely.transform(GRID.to_lonlat(placed), lambda xy: xy.round(7))


def metres(shape):
    return shapely.transform(GRID.to_metres(shape), lambda xy: (xy - (WEST, NORTH)) * (1, -1))


def house(east, south, width=12, depth=10):
    outline = shapely.box(east, south, east + width, south + depth)
    return _found("building", outline, f"b{east}_{south}", area_m2=outline.area, squared=True, cut=False)


def road(*points):
    line = shapely.LineString(points)
    nodes = {"from_node": f"n{points[0]}", "to_node": f"n{points[-1]}"}
    return _found("road", line, f"r{points}", length_m=line.length, width_m=6.6, **nodes)


def outline(osm_id, east, south, width=12, depth=10):
    return Feature(
        "building", lonlat(shapely.box(east, south, east + width, south + depth)), {"osm_id": osm_id}
    )


def way(osm_id, *points, **tags):
    return Feature(
        "road", lonlat(shapely.LineString(points)), {"osm_id": osm_id, "highway": "residential"} | tags
    )


def flat_image(path, size_px=500, **profile):
    pixels = np.broadcast_to(np.uint8(GROUND)[:, None, None], (3, size_px, size_px))
    return write_raster(path, pixels, **profile)


def write_map(out, imagery, features, *, reference=None, failing=(), training=None, recipe=None, **settings):
    """Write an output folder as if mapping had found the features, and failed in the numbered cells."""
    mosaic, polygons, failed = open_mosaic(imagery) if imagery else open_imagery(recipe), [], []
    cells = list(mosaic.cells(0.6, 256))
    for number, cell in enumerate(cells):
        part = mosaic.extent(cell)
        if number in failing:
            polygons += failed_polygons(part)
            failed.append(
                FailedCell(cell=cell.key, bounds=part.outline().bounds, error="The disk <fell> out.")
            )
        else:
            polygons += mapped_polygons(part, mosaic.read(part).source, mosaic.images)
    recipe = (recipe or Recipe()).model_copy(update={"outputs": OutputSettings(**settings)})
    mapped = MapRecord(finished_cells=len(cells) - len(failed), failed_cells=failed)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        found, coverage = (
            FeatureFile.write(work / "found", features),
            Coverage.write(work / "ground", polygons),
        )
        comparison = None
        if reference is not None:
            given, is_extract = FeatureFile.write(work / "given", reference), any(map(is_from_osm, reference))
            comparison = compare_features(found, given, coverage, work, is_extract=is_extract)
        return write_outputs(
            out,
            found,
            coverage=coverage,
            record=RunRecord.of(recipe, map=mapped, timings_s={"mapping": 2.0}),
            mosaic=mosaic,
            settings=recipe.outputs,
            comparison=comparison,
            training=training,
        )


def read_features(path):
    return json.loads(path.read_text(encoding="utf-8"))["features"]


def read_properties(path):
    return [feature["properties"] for feature in read_features(path)]


def village():
    """A map of 300 m square, and OSM that lacks a house and a street and has one of each too many."""
    found = [house(30, 30), house(60, 30), house(90, 30)]
    found += [road((10, 100), (150, 100)), road((150, 100), (290, 100)), road((150, 100), (150, 250))]
    reference = [outline("way/1", 31, 31), outline("way/2", 61, 31), outline("way/3", 200, 200)]
    reference += [way("way/4", (10, 101), (290, 101), name="Elm Street"), way("way/5", (20, 280), (120, 280))]
    return found, reference


def _found(kind, shape, name, **measures):
    common = {"id": name, "class": kind, "confidence": 0.9, "image_id": "scene", "image_date": None}
    return Feature(kind, lonlat(shape), common | {"review": None} | measures)
