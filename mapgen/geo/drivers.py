"""Tables of geometry and attributes, in batches: GeoParquet through Arrow, and all else through GDAL."""

import json
import re
import shutil
import struct
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import shapely
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError

from mapgen.config.text import NARROW, decode
from mapgen.errors import InputError
from mapgen.geo.crs import LONLAT, Bounds
from mapgen.geo.unpacking import head_of
from mapgen.geo.wkb import is_curved, is_safe

_BATCH_ROWS = 4096
_FORMATS = "GeoJSON, GeoPackage, Shapefile, File Geodatabase, FlatGeobuf or GeoParquet"


@dataclass(frozen=True)
class RowBatch:
    numbers: list[int]
    geometries: NDArray[np.object_]  # in the table's CRS, and None where it is missing or unreadable
    columns: dict[str, list[object]]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn what the libraries raise for a damaged or foreign file into one sentence."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's remarks on ids and field types, which do not matter here
            yield
    except InputError:
        raise
    except (DataSourceError, DataLayerError, pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).split(";")[0].strip().rstrip(".")[:200]
        if "not recognized" in cause:
            cause = "its format is not recognised, or other text comes before the data"
        raise InputError(f"Cannot read {name}: {cause}. Export it again as {_FORMATS}.") from error


@contextmanager
def with_safe_name(path: Path) -> Iterator[Path]:
    """The dataset, or a copy of it where pyogrio would read a `!`, `;` or `#` in its path as syntax."""
    if pyogrio.util.vsi_path(str(path.absolute())) == str(path.absolute()):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="mapgen-", ignore_cleanup_errors=True) as folder:
        stem = re.sub(r"\W", "_", path.stem)
        for part in path.parent.iterdir():
            if part == path or (part.stem == path.stem and part.is_file()):
                copy = shutil.copytree if part.is_dir() else shutil.copyfile
                copy(part, Path(folder) / f"{stem}{part.suffix}")
        yield Path(folder) / f"{stem}{path.suffix}"


class GdalTable:
    def __init__(self, path: Path, layer: str, name: str) -> None:
        if path.suffix.lower() == ".shp":
            _check_shapefile(path, name)
        self._path, self._layer, self._name = str(path.absolute()), layer, name
        with reading(name):
            info = pyogrio.read_info(self._path, layer=layer)
        self.crs: str | None = info["crs"]
        self.fields: list[str] = list(info["fields"])
        # Without an index, GDAL's filter saves little, and hides the rows whose geometry it cannot read.
        self._indexed = info["capabilities"]["fast_spatial_filter"] or info["driver"] == "ESRI Shapefile"

    @staticmethod
    def layer_names(path: Path, name: str) -> list[str]:
        with reading(name):
            return [layer for layer, shape in pyogrio.list_layers(str(path.absolute())) if shape is not None]

    def batches(self, fields: Collection[str], bounds: Bounds | None) -> Iterator[RowBatch]:
        bounds = bounds if self._indexed else None
        options = {"layer": self._layer, "columns": list(fields), "bbox": bounds, "return_fids": True}
        with ExitStack() as stack:
            with reading(self._name):
                opened = pyogrio.open_arrow(self._path, batch_size=_BATCH_ROWS, use_pyarrow=True, **options)
                meta, reader = stack.enter_context(opened)
            while True:
                with reading(self._name):
                    rows = next(reader, None)
                    if rows is None:
                        return
                    numbers = rows.column(0).to_pylist()
                    shapes = rows.column(meta["geometry_name"] or "wkb_geometry").to_pylist()
                    self._straighten(shapes, numbers)
                    batch = _batch(numbers, shapes, rows, fields)
                yield batch

    def _straighten(self, shapes: list[bytes | None], numbers: list[int]) -> None:
        """ArcGIS stores true arcs. GDAL turns them into lines, but only when it reads row by row."""
        curved = [row for row, wkb in enumerate(shapes) if wkb and is_curved(wkb)]
        if curved:
            wanted = [numbers[row] for row in curved]
            straight = pyogrio.raw.read(self._path, layer=self._layer, columns=[], fids=wanted)[2]
            for row, wkb in zip(curved, straight, strict=True):
                shapes[row] = wkb


class ParquetTable:
    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        with reading(name):
            schema = pq.read_schema(path)
        try:
            geo = json.loads((schema.metadata or {})[b"geo"])
            self._geometry = geo["primary_column"]
            column = geo["columns"][self._geometry]
            is_wkb = column["encoding"] == "WKB" and self._geometry in schema.names
        except (KeyError, TypeError, ValueError):
            is_wkb = False
        if not is_wkb:
            raise InputError(f"{name} has no geometry column in WKB. Save it as GeoParquet 1.0.")
        crs = column.get("crs", LONLAT)
        self.crs: str | None = json.dumps(crs) if isinstance(crs, dict) else crs
        self.fields: list[str] = [field for field in schema.names if field != self._geometry]

    def batches(self, fields: Collection[str], bounds: Bounds | None) -> Iterator[RowBatch]:
        """Parquet has no spatial index, so the bounds save nothing."""
        first = 0
        with pq.ParquetFile(self._path) as file:
            reader = file.iter_batches(_BATCH_ROWS, columns=[self._geometry, *fields])
            while True:
                with reading(self._name):
                    rows = next(reader, None)
                    if rows is None:
                        return
                    numbers = list(range(first, first + len(rows)))
                    batch = _batch(numbers, rows.column(self._geometry).to_pylist(), rows, fields)
                first += len(rows)
                yield batch


def _check_shapefile(path: Path, name: str) -> None:
    """GDAL reads a Shapefile that was cut short as if its last rows were empty."""
    needed_bytes = {path: 2 * int.from_bytes(head_of(path)[24:28], "big")}
    for table in filter(Path.is_file, (path.with_suffix(".dbf"), path.with_suffix(".DBF"))):
        rows, header_bytes, row_bytes = struct.unpack("<4xIHH", head_of(table)[:12].ljust(12, b"\xff"))
        needed_bytes[table] = header_bytes + rows * row_bytes
    for part, size in needed_bytes.items():
        if part.stat().st_size < size:
            raise InputError(f"The {part.suffix} file of {name} is cut short. Download or export it again.")


def _batch(numbers: list[int], shapes: list[bytes | None], rows: Any, fields: Collection[str]) -> RowBatch:
    safe = np.array([wkb if wkb and is_safe(wkb) else None for wkb in shapes], object)
    geometries = shapely.force_2d(shapely.from_wkb(safe, on_invalid="fix"))
    # The last of a name, because GDAL may also give the row number under the name of a field.
    columns = {field: rows.column(rows.schema.get_all_field_indices(field)[-1]) for field in fields}
    return RowBatch(numbers, geometries, {field: _values(column) for field, column in columns.items()})


def _values(column: Any) -> list[object]:
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:  # a Shapefile whose .cpg file is missing or wrong
        return [value and decode(value, encodings=NARROW) for value in column.view(pa.binary()).to_pylist()]
