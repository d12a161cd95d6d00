"""Whether one map's building IoU beats another's by more than the choice of test chips explains."""

from collections.abc import Sequence
from pathlib import Path

import geopandas
import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.features import geometry_mask
from rasterio.warp import transform_bounds

RESAMPLES = 10_000


def overlaps_by_chip(map_folder: Path, imagery: Path, osm: Path) -> list[tuple[int, int]]:
    """For each chip, the pixels that are a building in both the map and OSM, and in either."""
    areas = geopandas.read_file(osm, layer="multipolygons")
    layers = [geopandas.read_file(map_folder / "buildings.geojson"), areas[areas.building.notna()]]
    overlaps = []
    for path in sorted(imagery.rglob("*.tif")):
        with rasterio.open(path) as chip:
            found, real = (_drawn(layer, chip) for layer in layers)
        overlaps.append((int((found & real).sum()), int((found | real).sum())))
    return overlaps


def _drawn(layer: geopandas.GeoDataFrame, chip: rasterio.DatasetReader) -> NDArray[np.bool_]:
    west, south, east, north = transform_bounds(chip.crs, layer.crs, *chip.bounds)
    near = layer.cx[west:east, south:north].geometry.to_crs(chip.crs)
    drawn: NDArray[np.bool_] = (chip.dataset_mask() > 0) & (
        len(near) > 0 and geometry_mask(near, chip.shape, chip.transform, invert=True)
    )
    return drawn


def paired_gain(one: Sequence[Sequence[int]], other: Sequence[Sequence[int]]) -> tuple[float, float, float]:
    """The IoU of one less that of the other, and its 95% interval when the same chips are drawn for both."""
    overlaps = np.array([one, other])
    draws = np.random.default_rng(0).integers(len(one), size=(RESAMPLES, len(one)))

    def gain(totals: NDArray[np.int64]) -> NDArray[np.float64]:
        first, second = totals[..., 0] / totals[..., 1]
        return np.asarray(first - second)

    low, high = np.percentile(gain(overlaps[:, draws].sum(2)), (2.5, 97.5))
    return float(gain(overlaps.sum(1))), float(low), float(high)
