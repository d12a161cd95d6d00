"""Saving what imagery services show of an area, as GeoTIFFs on the model's grid."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import rasterio

from mapgen.errors import OutputError, SourceError
from mapgen.geo import Window
from mapgen.geo.area import area_km2
from mapgen.imagery.access import CONNECTIONS, GDAL_ERRORS
from mapgen.imagery.dates import DATE_TAG
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic, Pixels
from mapgen.progress import track
from mapgen.store.files import atomic, disk_full

_FILE_PX, _PIECE_PX = 2048, 512
_BYTES_PER_PIXEL = 3


def save_services(mosaic: Mosaic, folder: Path, *, resolution_m: float) -> tuple[list[Path], list[str]]:
    """The files, and a sentence for each failure. What an earlier call saved is not fetched again."""
    wanted: dict[Window, dict[Image, Path]] = {}
    for cell in mosaic.cells(resolution_m, _FILE_PX) if mosaic.services else ():
        images = [image for image in mosaic.images_in(cell) if image in mosaic.services]
        if images and (window := mosaic.extent(cell)):
            wanted[window] = {image: folder / _file_name(mosaic, image, window) for image in images}
    missing = [
        window for window, paths in wanted.items() if not all(path.is_file() for path in paths.values())
    ]
    if missing:
        needed = min(
            sum(window.width * window.height for window in missing),
            area_km2(mosaic.footprint) * 1e6 / resolution_m**2,
        )
        _require_space(needed * _BYTES_PER_PIXEL, folder.parent)
    failures = []
    with (
        ThreadPoolExecutor(CONNECTIONS) as threads,
        track("Saving the service's imagery", len(missing)) as update,
    ):
        for done, window in enumerate(missing, 1):
            list(
                threads.map(mosaic.prefetch, filter(None, map(window.intersection, window.cells(_PIECE_PX))))
            )
            try:
                pixels = mosaic.read(window)
            except SourceError as error:
                failures.append(str(error))
                continue
            for image, path in wanted[window].items():
                _write(path, pixels, pixels.source == mosaic.images.index(image), image)
            update(done)
    saved = [path for paths in wanted.values() for path in paths.values() if path.is_file()]
    if wanted and not saved and not failures:
        failures.append("The service has no imagery of this area. Check the area, or give another service.")
    return saved, list(dict.fromkeys(failures))


def _file_name(mosaic: Mosaic, image: Image, window: Window) -> str:
    stem = re.sub(r"^\.|[^\w.-]", "_", image.id, flags=re.ASCII)[:100]
    return f"{stem}_{window.key}_{mosaic.cell_fingerprint(window)[:8]}.tif"


def _require_space(needed_bytes: float, folder: Path) -> None:
    if needed_bytes > (free := shutil.disk_usage(folder).free):
        raise OutputError(
            f"The imagery needs about {needed_bytes / 1e9:,.1f} GB more, and {folder} has "
            f"{free / 1e9:,.1f} GB free. Free space, give another --out, or fetch a smaller area."
        )


def _write(path: Path, pixels: Pixels, valid: np.ndarray, image: Image) -> None:
    if not valid.any():
        return
    window = pixels.window
    place = {
        "crs": window.grid.crs,
        "transform": window.transform,
        "width": window.width,
        "height": window.height,
    }
    storage = {
        "driver": "GTiff",
        "count": 3,
        "dtype": "uint8",
        "tiled": True,
        "compress": "deflate",
        "predictor": 2,
    }
    try:
        with (
            atomic(path) as draft,
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
            rasterio.open(draft, "w", **place, **storage) as dataset,
        ):
            dataset.write(pixels.rgb * valid)
            dataset.write_mask(valid)
            if image.date:
                dataset.update_tags(**{DATE_TAG: image.date.isoformat()})
    except GDAL_ERRORS as error:
        raise disk_full(path) from error
