"""Streams the rows of vector files in longitude and latitude, for areas, labels and references."""

import json
import logging
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj.exceptions import ProjError
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo.crs import LONLAT, Bounds, pinned, reproject, transformer
from mapgen.geo.feature import Value
from mapgen.geo.json_files import checked_json, is_json
from mapgen.geo.unpacking import head_of, text_head_of, unpacked

if TYPE_CHECKING:
    from mapgen.geo.drivers import GdalTable, ParquetTable, RowBatch

# What counts as a dataset inside a folder or a zip archive.
_SUFFIXES = (
    *(".shp", ".gpkg", ".gdb", ".fgb", ".parquet", ".geoparquet", ".kml", ".kmz", ".tab", ".gml", ".dxf"),
    *(".geojson", ".geojsonl", ".geojsons", ".geojson.gz", ".geojsonl.gz", ".csv.gz"),
)
# These count only where there is nothing else: beside a dataset, they are its metadata.
_PLAIN_SUFFIXES = (".json", ".jsonl", ".ndjson", ".tsv", ".csv")
_TEXT_GEOMETRY = re.compile(r'"(coordinates|rings|paths)"|(POLYGON|LINESTRING)[ Z]*\(')
_SAMPLE_ROWS = 2000

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Record:
    """A row of a layer. Its geometry is in lon/lat, may be invalid, and is empty if the row has none."""

    number: int
    geometry: Geometry
    attributes: dict[str, Value]  # by lower-case name, without the empty ones


class VectorLayer:
    def __init__(self, name: str, source: str, table: "GdalTable | ParquetTable") -> None:
        self.name = name
        self.source = source  # for messages
        self.fields = {field.lower().strip(): field for field in table.fields}
        self._table = table
        self._crs = table.crs or LONLAT

    @cached_property
    def sample(self) -> list[Record]:
        """The first rows with their text fields, to judge what the layer holds. They keep its own CRS."""
        wanted = {field: name for name, field in self.fields.items() if field in self._table.text_fields}
        with closing(self._table.batches(wanted, None)) as batches:
            return [
                _record(batch, int(row), batch.geometries[row], wanted)
                for batch in islice(batches, 1)
                for row in np.flatnonzero(np.isfinite(shapely.length(batch.geometries[:_SAMPLE_ROWS])))
            ]

    def records(self, *, bounds: Bounds | None = None, fields: Collection[str] = ()) -> Iterator[Record]:
        """Stream the rows, with the named fields. Rows outside the lon/lat bounds are left out."""
        wanted = {self.fields[name]: name for name in fields if name in self.fields}
        try:
            transformer(self._crs, LONLAT)
        except ProjError as error:
            raise InputError(
                f"{self.source} has a coordinate system that is not tied to the earth. "
                "Assign the right one in QGIS or with `ogr2ogr -a_srs`."
            ) from error
        for batch in self._table.batches(wanted, self._native_bounds(bounds) if bounds else None):
            geometries = self._to_lonlat(batch.geometries)
            wanted_rows = shapely.is_empty(geometries) | _boxes_intersect(geometries, bounds)
            for row in np.flatnonzero(wanted_rows):
                yield _record(batch, int(row), geometries[row], wanted)

    def _native_bounds(self, bounds: Bounds) -> Bounds | None:
        try:
            own = transformer(LONLAT, self._crs).transform_bounds(*bounds, densify_pts=100)
        except ProjError:
            return None
        return own if all(map(math.isfinite, own)) and own[0] < own[2] else None

    def _to_lonlat(self, geometries: NDArray[np.object_]) -> NDArray[np.object_]:
        xy, owners = shapely.get_coordinates(geometries, return_index=True)
        geometries[owners[~np.isfinite(xy).all(axis=1)]] = None
        geometries[shapely.is_missing(geometries)] = shapely.GeometryCollection()
        xy = shapely.get_coordinates(geometries)
        if not len(xy):
            return geometries
        lonlat = reproject(shapely.multipoints(xy), self._crs, LONLAT)
        moved = shapely.get_coordinates(lonlat)
        invalid = ~(np.abs(moved) <= (180, 90)).all(axis=1)
        if invalid.any():
            raise self._off_the_earth(*xy[invalid.argmax()])
        return shapely.set_coordinates(geometries, moved)  # type: ignore[no-any-return]

    def _off_the_earth(self, x: float, y: float) -> InputError:
        start = f"{self.source} has the point ({x:.10g}, {y:.10g})"
        assign = "Assign the right one in QGIS or with `ogr2ogr -a_srs`."
        if not pinned(self._crs).is_geographic:
            return InputError(f"{start}, which lies outside its coordinate system. {assign}")
        if abs(x) <= 90 and abs(y) <= 180:
            return InputError(f"{start}, which seems to have latitude first. Swap x and y.")
        return InputError(f"{start}, which is not in degrees, but no other coordinate system. {assign}")


def _record(batch: "RowBatch", row: int, geometry: Geometry, names: dict[str, str]) -> Record:
    values = ((name, _plain(batch.columns[field][row])) for field, name in names.items())
    return Record(batch.numbers[row], geometry, {name: value for name, value in values if value is not None})


def split_spec(spec: str | Path) -> tuple[Path, str | None]:
    """The file and the layer of `FILE[:LAYER]`. Both may hold a colon, so what exists is the file."""
    text = str(spec)
    if os.path.exists(text):  # noqa: PTH110  (Path.exists raises for a name that is too long)
        return Path(text), None
    for colon in reversed([index for index, letter in enumerate(text) if letter == ":"]):
        if os.path.exists(text[:colon]):  # noqa: PTH110
            return Path(text[:colon]), text[colon + 1 :] or None
    remedy = "Download it first." if "://" in text else "Check the path."
    raise InputError(f"There is no file {text}. {remedy}")


@contextmanager
def open_layers(path: Path, *, name: str, layer: str | None = None) -> Iterator[list[VectorLayer]]:
    """The layers with geometry of an unpacked file or folder, or the named one. `name` is for messages."""
    # GDAL, Arrow and pandas take a second to load.
    from mapgen.geo.drivers import GdalTable, ParquetTable, with_safe_name

    with ExitStack() as stack:
        found: list[tuple[str, Path, bool]] = []
        for dataset in _datasets(path, stack):
            if dataset != path and dataset.suffix.lower() == ".gz":
                dataset = stack.enter_context(unpacked(dataset))
            head = b"" if dataset.is_dir() else head_of(dataset)
            if head.startswith(b"PAR1"):
                found.append((dataset.stem, dataset, True))
                continue
            if is_json(text_head_of(dataset)):
                dataset = stack.enter_context(checked_json(dataset, name))
            dataset = stack.enter_context(with_safe_name(dataset))
            found += [(own, dataset, False) for own in GdalTable.layer_names(dataset, name)]
        if not found:
            raise InputError(f"{name} has no layer with geometry. Give a file of polygons or lines.")
        chosen = [entry for entry in found if layer is None or entry[0].casefold() == layer.casefold()]
        if not chosen:
            names = ", ".join(entry[0] for entry in found)
            raise InputError(f"{name} has no layer `{layer}`. Name one of: {names}.")
        layers = []
        for own, dataset, is_parquet in chosen:
            source = name if len(found) == 1 else f"{name}:{own}"
            table = ParquetTable(dataset, source) if is_parquet else GdalTable(dataset, own, source)
            layers.append(VectorLayer(own, source, table))
        yield layers


def read_layer(
    spec: str | Path, *, bounds: Bounds | None = None, fields: Collection[str] = ()
) -> Iterator[Record]:
    """Stream the one layer of `FILE[:LAYER]`, with the fields that are named in lower case."""
    path, layer = split_spec(spec)
    with unpacked(path) as plain, open_layers(plain, name=str(path), layer=layer) as layers:
        if len(layers) > 1:
            raise several_layers(str(path), layers)
        yield from layers[0].records(bounds=bounds, fields=fields)


def several_layers(name: str, layers: list[VectorLayer]) -> InputError:
    names = ", ".join(layer.name for layer in layers)
    return InputError(f"{name} has the layers {names}. Name one, as in {name}:{layers[0].name}.")


def _datasets(path: Path, stack: ExitStack) -> list[Path]:
    if not path.is_dir() or path.suffix.lower() == ".gdb":
        return [path]
    inside = _entries(path)
    if not any(map(_is_dataset, inside)):  # a folder of downloads, as TIGER has one for each county
        archives = [entry for entry in inside if entry.suffix.lower() == ".zip"]
        inside = [entry for entry in inside if entry.suffix.lower() != ".zip"]
        for archive in archives:
            inside += _entries(stack.enter_context(unpacked(archive)))
    if datasets := list(filter(_is_dataset, inside)):
        warn_of_unread(entry for entry in inside if not _is_dataset(entry))
        return datasets
    return [entry for entry in inside if entry.suffix.lower() in _PLAIN_SUFFIXES]


def warn_of_unread(entries: Iterable[Path]) -> None:
    """Name those of a folder's entries that may hold vectors."""
    for entry in entries:
        suffix = entry.suffix.lower()
        is_text = suffix in _PLAIN_SUFFIXES
        if _TEXT_GEOMETRY.search(text_head_of(entry)) if is_text else suffix == ".zip" or _is_dataset(entry):
            log.warning("Skipping %s, which lies beside other data. To read it, name it.", entry.name)


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.rglob("*") if not entry.name.startswith("."))


def _is_dataset(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def _boxes_intersect(geometries: NDArray[np.object_], bounds: Bounds | None) -> NDArray[np.bool_]:
    if bounds is None:
        return np.ones(len(geometries), bool)
    boxes = shapely.bounds(geometries)
    return np.asarray(((boxes[:, 2:] >= bounds[:2]) & (boxes[:, :2] <= bounds[2:])).all(axis=1))


def _plain(value: object) -> Value:
    if isinstance(value, float):
        return None if not math.isfinite(value) else int(value) if value.is_integer() else value
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str) and value.startswith("{") and '"primary"' in value:
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict) and "primary" in value:  # Overture's names
        return _plain(value["primary"])
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # Arrow's map
        value = {str(key): item for key, item in value}
    if isinstance(value, dict):
        return json.dumps(value, default=str)
    if isinstance(value, list):
        return ";".join(str(_plain(item)) for item in value) or None
    return unicodedata.normalize("NFC", str(value)).strip() or None
