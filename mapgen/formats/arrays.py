"""Imagery that a program holds in memory, saved as a GeoTIFF, so that it is read as any file is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from numpy.typing import NDArray
from rasterio.io import DatasetReaderBase
from rasterio.windows import Window

from mapgen.errors import InputError
from mapgen.formats.optional import optional_import
from mapgen.formats.projection import CrsLike, Projection
from mapgen.imagery.discover import is_url

# Fast, because a loaded model writes one of these for each call.
_LAYOUT = {"driver": "GTiff", "tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "if_safer"}
_STRIP_ROWS = 1024
_MAX_LAST_BANDS = 16


@dataclass(frozen=True)
class _Pixels:
    shape: tuple[int, ...]  # bands, rows and columns
    dtype: np.dtype[Any]
    # A lazy array is computed a strip at a time.
    read_rows: Callable[[slice], NDArray[Any]]
    transform: Affine
    crs: CrsLike
    nodata: float | None = None
    names: Sequence[str] = ()
    tags: dict[str, str] = field(default_factory=dict)


def is_raster(value: object) -> bool:
    return isinstance(value, np.ndarray | DatasetReaderBase) or _is_xarray(value)


def file_behind(raster: object) -> str | None:
    """The path or URL of a dataset that shows a file just as it is stored."""
    if not isinstance(raster, rasterio.DatasetReader) or raster.options or raster.name.startswith("/vsimem"):
        return None
    return str(raster.name) if is_url(raster.name) or Path(raster.name).is_file() else None


def save_raster(raster: Any, path: Path, *, transform: object, crs: CrsLike | None) -> None:
    """`transform` and `crs` place an array that does not say where it lies."""
    if isinstance(raster, DatasetReaderBase):
        if raster.closed:
            raise InputError(f"The dataset {raster.name} is closed. Call mapgen inside its `with` block.")
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
            rasterio.shutil.copy(raster, path, **_LAYOUT)
    else:
        _write((_from_xarray if _is_xarray(raster) else _from_numpy)(raster, transform, crs), path)


def _is_xarray(value: object) -> bool:
    return any(kind.__module__.startswith("xarray.") for kind in type(value).__mro__)


def _from_numpy(array: NDArray[Any], transform: object, crs: CrsLike | None) -> _Pixels:
    if transform is None or crs is None:
        raise InputError("An array does not say where it lies. Give its `transform` and its `crs` too.")
    if array.ndim not in (2, 3) or not array.size:
        raise InputError(f"The array has the shape {array.shape}. Give (bands, rows, columns).")
    if array.ndim == 2:
        array = array[None]
    elif array.shape[2] <= _MAX_LAST_BANDS < array.shape[0]:  # as pictures are stored
        array = array.transpose(2, 0, 1)
    return _Pixels(array.shape, array.dtype, lambda rows: array[:, rows], _affine(transform), crs)


def _from_xarray(array: Any, transform: object, crs: CrsLike | None) -> _Pixels:
    rioxarray = optional_import("rioxarray", purpose="Mapping an xarray array")
    try:
        crs = crs or array.rio.crs
        across, down = array.rio.x_dim, array.rio.y_dim
        if hasattr(array, "data_vars"):  # a Dataset, with a variable for each band
            bands = [name for name, band in array.data_vars.items() if {across, down} <= set(band.dims)]
            values, first = array[bands].to_array("variable"), array[bands[0]]
        else:
            values = first = array
        nodata = first.rio.nodata
        if transform is None and {across, down} <= set(array.coords):
            transform = _transform_of(array[across].values, array[down].values)
    except rioxarray.exceptions.RioXarrayError as error:
        raise InputError(f"Cannot place the xarray array: {error}") from error
    if transform is None or crs is None:
        lacking = "CRS. Give `crs`" if crs is None else "x and y coordinates. Give `transform`"
        raise InputError(f"The xarray array has no {lacking} too.")

    others = [name for name in values.dims if name not in (across, down)]
    values = values.squeeze([name for name in others if values.sizes[name] == 1])
    others = [name for name in others if name in values.dims]
    if len(others) > 1 or "time" in others:
        raise InputError(
            f"The xarray array has the dimensions {dict(values.sizes)}. "
            "Select one image, with only bands, rows and columns, as with `.isel(time=0)`."
        )
    values = values.transpose(*others, down, across) if others else values.expand_dims("variable")
    values = values.transpose(..., down, across)
    labels = values[values.dims[0]].values.tolist()
    # rioxarray keeps a file's band descriptions in `long_name`, also after some bands are selected.
    described = first.attrs.get("long_name")
    if all(isinstance(label, int) for label in labels):
        fits = isinstance(described, tuple | list) and all(0 < n <= len(described) for n in labels)
        labels = [described[number - 1] for number in labels] if fits else []
    tags = {key: value for key, value in first.attrs.items() if isinstance(value, str) and key.isupper()}
    if "time" in values.coords and values["time"].dtype.kind == "M":
        tags["ACQUISITION_DATE"] = str(values["time"].values)[:10]
    return _Pixels(
        values.shape,
        values.dtype,
        lambda rows: values[:, rows].values,
        _affine(transform),
        crs,
        nodata,
        [str(label) for label in labels],
        tags,
    )


def _transform_of(x: NDArray[Any], y: NDArray[Any]) -> Affine:
    """From the centres of the pixels. A transform that the array carries is stale once it has been sliced."""
    if min(len(x), len(y)) < 2:
        raise InputError("The xarray array has under two rows or columns. Check the order of its slices.")
    steps = [(float(centres[-1]) - float(centres[0])) / (len(centres) - 1) for centres in (x, y)]
    for centres, step in zip((x, y), steps, strict=True):
        if np.abs(centres - np.linspace(centres[0], centres[-1], len(centres))).max() > abs(step) / 2:
            raise InputError("The xarray array's coordinates are not evenly spaced. Resample it first.")
    return Affine(steps[0], 0, float(x[0]) - steps[0] / 2, 0, steps[1], float(y[0]) - steps[1] / 2)


def _affine(transform: object) -> Affine:
    if not isinstance(transform, Affine):
        # Six numbers could be in rasterio's order or in GDAL's, and the wrong guess would misplace the map.
        raise InputError(
            "`transform` must be an Affine, as rasterio gives. "
            "For six numbers in GDAL's order, use `Affine.from_gdal(*numbers)`."
        )
    return transform


def _write(pixels: _Pixels, path: Path) -> None:
    count, height, width = pixels.shape
    if pixels.dtype.kind not in "uif":
        raise InputError(f"The array holds {pixels.dtype}. Give the numbers of a colour image.")
    dtype = np.dtype("float32") if pixels.dtype == np.float16 else pixels.dtype.newbyteorder("=")
    place = {"transform": pixels.transform, "crs": Projection.of(pixels.crs).crs.to_wkt()}
    size = {"count": count, "height": height, "width": width, "dtype": dtype, "nodata": pixels.nodata}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, "w", **_LAYOUT, **place, **size) as file,
    ):
        file.update_tags(**pixels.tags)
        for number, name in enumerate(pixels.names, 1):
            file.set_band_description(number, name)
        for top in range(0, height, _STRIP_ROWS):
            strip = pixels.read_rows(slice(top, top + _STRIP_ROWS))
            window = Window(0, top, width, strip.shape[1])
            file.write(np.ma.getdata(strip).astype(dtype, copy=False), window=window)
            if isinstance(strip, np.ma.MaskedArray):
                file.write_mask(~np.ma.getmaskarray(strip).all(axis=0), window=window)
