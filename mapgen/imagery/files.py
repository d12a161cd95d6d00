"""The ImageSource for files and URLs. Each is opened at the start, so that a bad one is named at once."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import numpy as np
import shapely
from rasterio.io import DatasetReader
from shapely import Geometry

from mapgen.config.bbox import describe_bounds
from mapgen.config.network import redact
from mapgen.errors import InputError, LimitError, SourceError
from mapgen.geo.area import swap_hint
from mapgen.imagery.access import CONNECTIONS, GDAL_ERRORS, Access, cause_of, network_remedy
from mapgen.imagery.bands import USUAL_BANDS, Bands, choose_bands, order_is_unknown
from mapgen.imagery.dates import flight_date
from mapgen.imagery.discover import PROPRIETARY, is_url
from mapgen.imagery.gdal_source import GdalSource
from mapgen.imagery.georeference import arcgis_correction, compose, crs_of, locate
from mapgen.imagery.identity import remote_version, stamps_of
from mapgen.imagery.image import Image
from mapgen.imagery.limits import MAX_BANDS, MAX_BLOCK_BYTES
from mapgen.imagery.pool import DatasetPool
from mapgen.imagery.scene import SceneRadiometry, shared_stretch, shared_whites, touch
from mapgen.imagery.survey import Survey
from mapgen.progress import track
from mapgen.store.files import fingerprint

if TYPE_CHECKING:
    from mapgen.sources.download import RemoteFile

_DEGREE_M = 111_000
_SAMPLED_FILES = 16

log = logging.getLogger(__name__)


class _Description(NamedTuple):
    image: Image
    # The other files that it is made of.
    parts: set[str]
    assumes_bands: bool
    data_type: str


class FileSource(GdalSource):
    def __init__(
        self, locations: Sequence[str], access: Access, *, bands: Bands | None, area: Geometry | None
    ) -> None:
        pool = DatasetPool(access)
        images, data_types, unreadable = _describe_all(locations, pool, bands)
        for uri, reason in unreadable:
            log.warning("Leaving out %s: %s", uri, reason)
        wanted = images if area is None else _within(images, area)
        super().__init__(wanted, pool, bands=bands, unreadable=unreadable)
        # From all of the files, so that a pixel does not depend on the area.
        stretches = access.settings.stretch
        self._scene = SceneRadiometry(self._shared_whites(images, data_types), stretches=stretches)
        if stretches is not False:
            levels = [file.levels for file in self._sample(images, self._survey) if file.levels]
            self._scene = replace(self._scene, stretch=shared_stretch(levels, forced=bool(stretches)))

    def _shared_whites(self, images: list[Image], data_types: dict[str, str]) -> dict[str, float]:
        scenes: dict[object, list[Image]] = defaultdict(list)
        for image in images:
            if (data_type := data_types[image.location]) != "uint8":
                scenes[data_type, round(image.resolution_m, 2), image.date].append(image)
        whites: dict[str, float] = {}
        for tiles in filter(touch, scenes.values()):
            whites |= shared_whites(tiles, [file.colours.white for file in self._sample(tiles, self._header)])
        return whites

    def _sample(self, images: list[Image], survey: Callable[[Image], Survey]) -> list[Survey]:
        surveys = []
        for image in images[:: len(images) // _SAMPLED_FILES + 1]:
            with suppress(SourceError):  # it is reported when its cells are mapped
                surveys.append(self._attempt(image, partial(survey, image)))
        return surveys


def _within(images: list[Image], area: Geometry) -> list[Image]:
    footprints = [image.footprint for image in images]
    met = shapely.STRtree(footprints).query(area, predicate="intersects")
    if not len(met):
        bounds = tuple(shapely.total_bounds(footprints))
        raise InputError(
            f"The area ({describe_bounds(area.bounds)}) misses the imagery ({describe_bounds(bounds)}). "
            + (swap_hint(area.bounds, bounds) or "Correct it, or leave it out to map all of the imagery.")
        )
    return [images[number] for number in met]


def _describe_all(
    locations: Sequence[str], pool: DatasetPool, bands: Bands | None
) -> tuple[list[Image], dict[str, str], list[tuple[str, str]]]:
    """The images, their data types by location, and each other file with the reason.

    Raises an InputError if no file can be used.
    """
    data_types: dict[str, str] = {}
    images: list[Image] = []
    refused: list[tuple[str, InputError]] = []
    unnamed: list[str] = []
    in_vrts: dict[str, list[Image]] = {}
    with track("Opening imagery", len(locations)) as update, _opening(locations, pool, bands) as describe:
        for done, location in enumerate(locations, 1):
            try:
                file = describe(location)
                images.append(file.image)
                data_types[location] = file.data_type
                if file.assumes_bands:
                    unnamed.append(file.image.uri)
                for part in file.parts:
                    in_vrts.setdefault(part, []).append(file.image)
            except InputError as error:
                refused.append((_public(location), error))
            except GDAL_ERRORS as error:
                refused.append((_public(location), InputError(_why_unreadable(location, error))))
            update(done)
    # A VRT replaces its files, because it may correct their bands or coordinate system.
    images = [
        image for image in images if not any(_replaces(vrt, image) for vrt in in_vrts.get(image.uri, ()))
    ]
    refused = [entry for entry in refused if entry[0] not in in_vrts]
    if refused and not images:
        uri, first = refused[0]
        others = f" The other {len(refused) - 1} cannot be used either." if len(refused) > 1 else ""
        raise type(first)(f"Cannot use {uri}: {first}{others}")
    if unnamed:
        log.warning(
            "%s%s does not name its bands, so they are read as red, green, blue. Satellite imagery is often "
            "blue, green, red, near-infrared: for that, give --bands bgrn.",
            unnamed[0],
            f" (like {len(unnamed) - 1} more)" if len(unnamed) > 1 else "",
        )
    return _with_unique_ids(images), data_types, [(uri, str(error)) for uri, error in refused]


@contextmanager
def _opening(
    locations: Sequence[str], pool: DatasetPool, bands: Bands | None
) -> Iterator[Callable[[str], _Description]]:
    """URLs are opened side by side, and asked for their versions meanwhile: each step is a round trip."""
    threads = ThreadPoolExecutor(CONNECTIONS, "mapgen-open")

    def describe(location: str, version: "Future[RemoteFile | None] | None" = None) -> _Description:
        return pool.access.attempt(location, partial(_describe, location, pool, bands, version))

    try:
        urls = {
            url: threads.submit(describe, url, threads.submit(remote_version, url, pool.access))
            for url in filter(is_url, locations)
        }
        yield lambda location: urls[location].result() if location in urls else describe(location)
    finally:
        threads.shutdown(cancel_futures=True)


def _replaces(vrt: Image, source: Image) -> bool:
    """Whether the VRT covers the source, or has moved it elsewhere. One that clips it does not count."""
    reach = shapely.buffer(vrt.footprint, 2 * vrt.resolution_m / _DEGREE_M, join_style="mitre")
    return bool(reach.covers(source.footprint) or reach.disjoint(source.footprint))


def check_download(path: Path) -> str | None:
    """Why a downloaded file is not a whole raster by itself, or None if it is."""
    access = Access(drivers=("GTiff", "JP2OpenJPEG"))

    def check() -> None:
        with access.open(str(path)) as dataset:
            _check_layout(dataset)
            _read_end(dataset)

    try:
        access.attempt(str(path), check)
    except InputError as error:
        return str(error)
    except GDAL_ERRORS as error:
        return _why_unreadable(str(path), error)
    return None


def _read_end(dataset: DatasetReader) -> None:
    """Read the last pixel, which fails if the file is truncated."""
    dataset.read(window=((dataset.height - 1, dataset.height), (dataset.width - 1, dataset.width)))


def _public(location: str) -> str:
    return redact(location) if is_url(location) else location


def _describe(
    location: str, pool: DatasetPool, bands: Bands | None, remote: "Future[RemoteFile | None] | None"
) -> _Description:
    uri, alone = _public(location), pool.access.drivers is not None
    name = PurePath(unquote(uri) if is_url(uri) else uri).stem
    with pool.borrow(location) as dataset:
        if alone and dataset.tags(ns="OVERVIEWS"):
            raise InputError("it refers to another file. Save it as a plain GeoTIFF.")
        _check_layout(dataset)
        crs = crs_of(dataset, sidecars=not alone)
        transform = compose(arcgis_correction(dataset, sidecars=not alone), dataset.transform)
        footprint, resolution_m = locate(crs, transform, dataset.width, dataset.height)
        chosen = choose_bands(dataset, bands)
        if not alone and not is_url(uri):
            _read_end(dataset)  # so that a truncated file is left out now, and fails no cell later
        date = flight_date(dataset.tags() | ({} if alone else dataset.tags(ns="IMAGERY")), name)
        header: list[object] = [crs, transform[:6], dataset.shape, dataset.dtypes, dataset.nodata]
        if chosen != USUAL_BANDS:  # an .aux.xml may name the bands
            header.append(chosen)
        stamps = stamps_of(location, dataset, pool.access, remote.result() if remote else None)
        assumes_bands, data_type = bands is None and order_is_unknown(dataset), dataset.dtypes[0]
    version = fingerprint(header, list(stamps.values()))
    image = Image(name, uri, date, footprint, resolution_m, version, None if uri == location else location)
    return _Description(image, {_public(file) for file in stamps} - {uri}, assumes_bands, data_type)


def _check_layout(dataset: DatasetReader) -> None:
    if not dataset.count:
        raise InputError("it holds several rasters or none. Export one of them as a GeoTIFF.")
    if dataset.count > MAX_BANDS:
        raise LimitError(f"it has over {MAX_BANDS} bands, the limit. Export red, green and blue alone.")
    if dataset.dtypes[0].startswith("complex"):
        raise InputError("it holds complex numbers, as radar data does. Give colour imagery.")
    rows, cols = dataset.block_shapes[0]
    if rows * cols * dataset.count * np.dtype(dataset.dtypes[0]).itemsize > MAX_BLOCK_BYTES:
        raise LimitError(
            f"it is stored in blocks of over {MAX_BLOCK_BYTES // 2**20} MiB, the limit. "
            "Rewrite it with `gdal_translate -of COG`."
        )


def _why_unreadable(location: str, error: BaseException) -> str:
    if name := PROPRIETARY.get(PurePath(redact(location)).suffix.lower()):
        return (
            f"it is in the {name} format, which needs a licensed decoder. Convert it to GeoTIFF with QGIS "
            "on Windows or with ArcGIS, or stream NAIP instead by giving --area without imagery."
        )
    if is_url(location):
        hint = (
            ""
            if PurePath(redact(location)).suffix
            else " If it is a WMS or a WMTS, add service=WMS or service=WMTS to its query."
        )
        return f"it cannot be read ({cause_of(error)}). {network_remedy(cause_of(error))}.{hint}"
    try:
        with Path(location).open("rb") as file:
            start = file.read(200).lstrip().lower()
    except PermissionError:
        return "reading it is not permitted. Check its permissions."
    except OSError:
        start = b"?"
    if not start:
        return "it is empty. Download or export it again."
    if start.startswith((b"<!doctype html", b"<html", b"<?xml", b"<head")):
        return "it is a web page or an error message, not a raster. Download it again."
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`."
    return f"it is cut short, damaged or not a raster ({cause_of(error)}). Download or export it again."


def _with_unique_ids(images: list[Image]) -> list[Image]:
    """An id is the file's stem, and takes on as much of the path as it needs to be unique."""
    deepest = max((len(PurePath(image.uri).parts) for image in images), default=0)
    for parts in range(1, deepest + 2):
        counts = Counter(image.id for image in images)
        if len(counts) == len(images):
            break
        for index, image in enumerate(images):
            if counts[image.id] > 1:
                longer = "/".join(PurePath(image.uri).parts[-parts:])
                # URLs may differ in their queries alone.
                images[index] = replace(image, id=longer if parts <= deepest else f"{longer}#{index}")
    return images
