"""Rasters made by code."""

import os
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from scipy.ndimage import gaussian_filter

from mapgen.geo import Grid

# A corner in southern California that lies on the 0.6 m grid of UTM zone 11.
WEST, NORTH = 400_200.0, 3_750_000.0
GRID = Grid(11, 0.6)


def write_raster(
    path, pixels, *, crs="EPSG:26911", west=WEST, north=NORTH, resolution=0.6, tags=None, mask=None, **profile
):
    """Write (bands, H, W) pixels. The profile may override anything, such as the driver or the transform."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = pixels.shape
    transform = Affine(resolution, 0, west, 0, -resolution, north)
    layout = {"count": count, "height": height, "width": width, "dtype": pixels.dtype}
    profile = {"driver": "GTiff", "crs": crs, "transform": transform} | layout | profile
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "w", **profile) as dataset:
        dataset.write(pixels)
        if tags:
            dataset.update_tags(**tags)
        if mask is not None:
            dataset.write_mask(mask)
    return path


def scene(height=200, width=200, *, seed=0):
    """Smooth random RGB between 20 and 235, in which a shift of one pixel shows."""
    smooth = gaussian_filter(np.random.default_rng(seed).normal(size=(3, height, width)), (0, 3, 3))
    return (128 + 45 * smooth / smooth.std()).clip(20, 235).astype(np.uint8)


def window_at(height=200, width=200, *, west=WEST, north=NORTH):
    """The window that a raster of this size and corner covers at 0.6 m."""
    return GRID.window((west, north - height * 0.6, west + width * 0.6, north))


def write_vrt(path, *members):
    """A mosaic of rasters of one size, side by side from the west, as gdalbuildvrt writes it."""
    with rasterio.open(members[0]) as first:
        (height, width), crs, transform = first.shape, first.crs, first.transform
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{os.path.relpath(member, path.parent)}'
            f"</SourceFilename><SourceBand>{band}</SourceBand>"
            f'<SourceProperties RasterXSize="{width}" RasterYSize="{height}" DataType="Byte"/>'
            f'<SrcRect xOff="0" yOff="0" xSize="{width}" ySize="{height}"/>'
            f'<DstRect xOff="{number * width}" yOff="0" xSize="{width}" ySize="{height}"/></SimpleSource>'
            for number, member in enumerate(members)
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<VRTDataset rasterXSize="{width * len(members)}" rasterYSize="{height}"><SRS>{crs}</SRS>'
        f"<GeoTransform>{str(transform.to_gdal())[1:-1]}</GeoTransform>{bands}</VRTDataset>",
        encoding="utf-8",
    )
    return path
