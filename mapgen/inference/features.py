"""From shapes in metres to features as they are published. Ids depend on the geometry alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from mapgen.geo import DECIMALS, Feature, Grid, Kind, Value
from mapgen.geo.feature import geometry_id, rounded
from mapgen.imagery.image import Image
from mapgen.vectorize.arrays import Floats, Geometries
from mapgen.vectorize.buildings import Footprints, largest_polygon


class Origin(NamedTuple):
    image_id: Value
    image_date: Value

    @classmethod
    def of(cls, image: Image) -> "Origin":
        return cls(image.id, image.date.isoformat() if image.date else None)


def footprint_features(
    grid: Grid, found: Footprints, corners_m: Floats, origins: Sequence[Origin]
) -> list[Feature]:
    """`corners_m` is where the corner of the footprints' array lies: one (x, y), or one for each."""
    return building_features(
        grid,
        found.moved(corners_m),
        found.confidence,
        origins,
        squared=found.squared.tolist(),
        cut=found.cut.tolist(),
    )


def building_features(
    grid: Grid,
    polygons_m: Geometries,
    confidence: Floats,
    origins: Sequence[Origin],
    *,
    squared: Sequence[Value],
    cut: Sequence[Value],
) -> list[Feature]:
    polygons = rounded(grid.to_lonlat(polygons_m))
    for index in np.flatnonzero(~shapely.is_valid(polygons)):  # rounding closed a narrow place
        snapped = shapely.set_precision(largest_polygon(polygons[index]), 10.0**-DECIMALS)
        polygons[index] = rounded(largest_polygon(snapped))
    measures = [
        {"area_m2": area, "squared": is_squared, "cut": is_cut}
        for area, is_squared, is_cut in zip(
            shapely.area(polygons_m).round(1).tolist(), squared, cut, strict=True
        )
    ]
    return _features("building", shapely.orient_polygons(polygons), confidence, origins, measures)


def road_features(
    grid: Grid, lines_m: Geometries, confidence: Floats, origins: Sequence[Origin], *, width_m: Floats
) -> list[Feature]:
    """A width of 0 is unknown."""
    lines = rounded(grid.to_lonlat(lines_m))
    starts, ends = (_node_ids(shapely.get_coordinates(shapely.get_point(lines, end))) for end in (0, -1))
    measures = [
        {"length_m": length, "width_m": width or None, "from_node": start, "to_node": end}
        for length, width, start, end in zip(
            shapely.length(lines_m).round(1).tolist(), width_m.round(1).tolist(), starts, ends, strict=True
        )
    ]
    return [
        road for road in _features("road", lines, confidence, origins, measures) if road.number("length_m")
    ]


def _node_ids(lonlat: Floats) -> list[str]:
    """The position itself, so that two nodes never have one id."""
    steps = np.rint((lonlat + np.array([180, 90])) * 10**DECIMALS).astype(np.int64)
    return [f"n{east:08x}{north:08x}" for east, north in steps.tolist()]


def _features(
    kind: Kind,
    shapes: Geometries,
    confidence: Floats,
    origins: Sequence[Origin],
    measures: Sequence[dict[str, Value]],
) -> list[Feature]:
    columns = shapes, shapely.to_wkb(shapes, byte_order=1), confidence.round(3).tolist(), origins, measures
    return [
        Feature(
            kind,
            shape,
            {
                "id": geometry_id(kind, wkb),
                "class": kind,
                "confidence": certainty,
                "image_id": origin.image_id,
                "image_date": origin.image_date,
                "review": None,
                **measured,
            },
        )
        for shape, wkb, certainty, origin, measured, empty in zip(
            *columns, shapely.is_empty(shapes).tolist(), strict=True
        )
        if not empty
    ]
