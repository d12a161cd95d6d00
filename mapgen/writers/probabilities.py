"""The model's probabilities as Cloud Optimized GeoTIFFs, written one window at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray

from mapgen.geo import KINDS, Grid, Window

# A window's (2, H, W) probabilities as bytes, in the order of KINDS, and where it has imagery.
Reader = Callable[[Window], tuple[NDArray[np.uint8], NDArray[np.bool_]]]

_STEM = "probabilities"
# A file holds at most this much, and no more blank ground than it may without wasting time on its overviews.
_MAX_FILE_PX = 2**29
_MAX_BLANK_PX, _MAX_BLANK_RATIO = 2**22, 3
_SCALE = 1 / 255


def write_probabilities(folder: Path, windows: Iterable[Window], read: Reader) -> None:
    """One file for compact ground. Otherwise several, and a VRT of them for each UTM zone."""
    by_grid: dict[Grid, list[Window]] = defaultdict(list)
    for window in windows:
        by_grid[window.grid].append(window)
    for grid, own in by_grid.items():
        stem = _STEM if len(by_grid) == 1 else f"{_STEM}_zone{grid.zone}"
        groups = list(_compact_groups(own))
        names = (
            [f"{stem}_{number}.tif" for number in range(1, len(groups) + 1)]
            if groups[1:]
            else [f"{stem}.tif"]
        )
        for name, group in zip(names, groups, strict=True):
            _write_cog(folder / name, group, read)
        if groups[1:]:
            _write_vrt(folder / f"{stem}.vrt", dict(zip(names, map(_extent, groups), strict=True)))


def _compact_groups(windows: list[Window]) -> Iterator[list[Window]]:
    """Halve the ground along its longer side until each part is small and well filled."""
    extent, filled_px = _extent(windows), sum(window.width * window.height for window in windows)
    area_px = extent.width * extent.height
    if len(windows) == 1 or area_px <= min(_MAX_FILE_PX, (1 + _MAX_BLANK_RATIO) * filled_px + _MAX_BLANK_PX):
        yield windows
        return
    # Twice each middle. The outermost windows lie on either side of the extent's.
    if extent.width > extent.height:
        before = [2 * own.col + own.width < 2 * extent.col + extent.width for own in windows]
    else:
        before = [2 * own.row + own.height < 2 * extent.row + extent.height for own in windows]
    for side in (True, False):
        yield from _compact_groups([own for own, flag in zip(windows, before, strict=True) if flag == side])


def _extent(windows: Sequence[Window]) -> Window:
    left, top = min(own.col for own in windows), min(own.row for own in windows)
    right, bottom = max(own.col + own.width for own in windows), max(own.row + own.height for own in windows)
    return Window(windows[0].grid, left, top, right - left, bottom - top)


def _write_cog(path: Path, windows: Sequence[Window], read: Reader) -> None:
    """GDAL makes a COG only as a copy of a finished raster."""
    extent, draft = _extent(windows), path.with_name(f"draft-{path.name}")
    size = {"width": extent.width, "height": extent.height, "count": len(KINDS), "dtype": "uint8"}
    place = {"crs": extent.grid.crs, "transform": extent.transform}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False):
        with rasterio.open(draft, "w", driver="GTiff", tiled=True, sparse_ok=True, **size, **place) as raster:
            raster.descriptions, raster.scales = KINDS, [_SCALE] * len(KINDS)
            for window in windows:
                values, valid = read(window)
                where = rasterio.windows.Window.from_slices(*window.slices(extent))
                raster.write(values, window=where)
                raster.write_mask(valid, window=where)
        rasterio.shutil.copy(
            draft,
            path,
            driver="COG",
            compress="deflate",
            predictor="yes",
            resampling="average",
            bigtiff="if_safer",
        )
    draft.unlink()


def _write_vrt(path: Path, files: dict[str, Window]) -> None:
    extent = _extent(list(files.values()))
    root = Element("VRTDataset", rasterXSize=str(extent.width), rasterYSize=str(extent.height))
    SubElement(root, "SRS").text = extent.grid.crs
    SubElement(root, "GeoTransform").text = ", ".join(map(str, extent.transform.to_gdal()))
    bands = {"mask,1": SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")}
    for number, kind in enumerate(KINDS, 1):
        band = bands[str(number)] = SubElement(root, "VRTRasterBand", dataType="Byte", band=str(number))
        SubElement(band, "Description").text = kind
        SubElement(band, "Scale").text = str(_SCALE)
    for source_band, band in bands.items():
        for name, own in files.items():
            # The extents of two files can overlap, and the blank ground of one must not hide the other.
            source, size = (
                SubElement(band, "ComplexSource"),
                {"xSize": str(own.width), "ySize": str(own.height)},
            )
            SubElement(source, "SourceFilename", relativeToVRT="1").text = name
            SubElement(source, "SourceBand").text = source_band
            SubElement(source, "SrcRect", size, xOff="0", yOff="0")
            SubElement(
                source, "DstRect", size, xOff=str(own.col - extent.col), yOff=str(own.row - extent.row)
            )
            SubElement(source, "NODATA").text = "0"
    ElementTree(root).write(path, encoding="utf-8")
