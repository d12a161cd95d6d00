"""The tiles of an imagery service: downloaded a few at a time, checked, and kept in the user's cache."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np
import rasterio
from filelock import FileLock
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader, MemoryFile

from mapgen.config.network import unsigned
from mapgen.errors import SourceError
from mapgen.imagery.access import GDAL_ERRORS, STRICT_PNG, set_up_gdal
from mapgen.imagery.breaker import Breaker
from mapgen.imagery.colours import Rgb
from mapgen.imagery.damage import failing_on_damage
from mapgen.sources.http import TryAgainError, with_retries
from mapgen.sources.service_client import OversizeError, ServiceClient
from mapgen.sources.services import MAX_TILE_PX
from mapgen.sources.tile_grid import TileGrid
from mapgen.store.files import atomic, fingerprint

# How far from black or white lossy compression moves a blank pixel.
BLANK_TOLERANCE = 3

_DRIVERS = ["PNG", "JPEG", "GTiff", "GIF", "WEBP"]


class TileCache:
    """Only whole images with something on them are kept: a blank one may be a passing fault."""

    def __init__(self, client: ServiceClient) -> None:
        self.client, self._breaker = client, Breaker()
        self._host = urlsplit(client.url.public).netloc
        self._folder = client.settings.cache_folder / "services" / fingerprint(self._host)
        self.downloaded_bytes, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[type["TileCache"], tuple[ServiceClient]]:
        return TileCache, (self.client,)

    def tile(self, url: str, grid: TileGrid, *, version: str, max_age_s: float = np.inf) -> Rgb | None:
        """Red, green, blue, and a plane that is 0 where there is no imagery. None if it is all blank."""
        name = fingerprint(unsigned(url), version)
        path = self._folder / name[:2] / name
        if (kept := self._kept(path, grid, max_age_s)) is not None:
            return kept
        # A lock for each connection, so that all threads and processes together make only that many.
        slot = int(name, 16) % self.client.settings.service_connections
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / f"{slot}.lock").acquire(poll_interval=0.01):
                kept = self._kept(path, grid, max_age_s)
                return self._download(url, grid, path) if kept is None else kept
        except SourceError:
            raise
        except OSError as error:
            raise SourceError(
                f"Cannot write to the cache in {self._folder}: {error.strerror or error}. "
                "Set sources.cache to another folder."
            ) from None

    def _kept(self, path: Path, grid: TileGrid, max_age_s: float) -> Rgb | None:
        with suppress(OSError):  # missing or damaged
            if time.time() - path.stat().st_mtime <= max_age_s:
                return self._decode(path.read_bytes(), grid)
        return None

    def _download(self, url: str, grid: TileGrid, path: Path) -> Rgb | None:
        def attempt() -> tuple[bytes, Rgb | None]:
            body = self.client.image(url, may_be_missing=not grid.is_drawn)
            return body or b"", self._decode(body, grid) if body else None

        # To the breaker each tile is a file: one that fails cannot keep the others from being mapped.
        location, settings = f"//{self._host}/{path.name}", self.client.settings
        if not self._breaker.may_retry(location):
            settings = settings.model_copy(update={"retries": 0})
        try:
            self._breaker.check(location)
            body, values = with_retries(attempt, settings)
        except RasterioIOError as paused:
            raise SourceError(str(paused)) from None
        except SourceError as error:
            self._breaker.failed(location, str(error))
            raise
        self._breaker.succeeded(location)
        with self._lock:
            self.downloaded_bytes += len(body)
        if values is not None:
            with atomic(path) as draft:
                draft.write_bytes(body)
        return values

    def _decode(self, body: bytes, grid: TileGrid) -> Rgb | None:
        public = self.client.url.public
        set_up_gdal()
        try:
            with (
                rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", **STRICT_PNG),
                failing_on_damage(),
                MemoryFile(body) as file,
                DatasetReader(file.name, driver=_DRIVERS) as dataset,
            ):
                if max(dataset.shape) > MAX_TILE_PX or dataset.count > 16 or dataset.dtypes[0] != "uint8":
                    raise SourceError(
                        f"{public} sent an image that is too large, or not of bytes. Give another service."
                    )
                values = _rgba(dataset)
        except GDAL_ERRORS:
            raise TryAgainError(f"{public} sent a damaged image. Run the same command again later.") from None
        if _is_blank(values):
            return None
        height, width = grid.tile_shape
        if values.shape[1:] == grid.tile_shape:
            return values
        if grid.is_drawn or values.shape[1] * width != values.shape[2] * height:
            raise OversizeError(
                f"{public} sent {values.shape[2]} x {values.shape[1]} pixels for {width} x {height}. "
                "If that is its limit, set sources.request_px to it."
            )
        # As for screens of double density.
        values = np.stack(
            [cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA) for plane in values]
        )
        values[3] = np.where(values[3] == 255, 255, 0)
        return values


def _rgba(dataset: DatasetReader) -> Rgb:
    bands = dataset.read()
    if dataset.colorinterp[0] == ColorInterp.palette:
        entries = dataset.colormap(1)
        table = np.array([entries[value] for value in range(len(entries))], np.uint8)
        bands, has_alpha = table.T.take(bands[0], axis=1, mode="clip"), True
    else:
        # In a TIFF, a band that is tagged alpha may be near-infrared.
        has_alpha = dataset.colorinterp[-1] == ColorInterp.alpha and (
            dataset.driver != "GTiff" or np.isin(bands[-1], (0, 255)).mean() > 0.9
        )
    rgb = bands[:3] if len(bands) >= 3 else bands[[0, 0, 0]]
    valid = bands[-1] >= 128 if has_alpha else np.ones(rgb.shape[1:], bool)
    if dataset.nodata not in (None, 0, 255) and dataset.count >= 3:
        valid &= (rgb != dataset.nodata).any(axis=0)
    return np.concatenate([rgb * valid, valid[None] * np.uint8(255)])


def _is_blank(values: Rgb) -> bool:
    """Transparent, or all of one grey, such as black or white."""
    return int(values[:3].max()) - int(values[:3].min()) <= BLANK_TOLERANCE
