"""Tables of geometry and attributes, in batches: GeoParquet through Arrow, and all else through GDAL."""

import json
import re
import shutil
import struct
import tempfile
import warnings
from collections.abc import Collection, Generator, Iterator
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
from shapely import Geometry

from mapgen.config.text import NARROW, decode
from mapgen.errors import InputError
from mapgen.geo.crs import LONLAT, Bounds
from mapgen.geo.unpacking import head_of, text_head_of
from mapgen.geo.wkb import is_curved, readable

_BATCH_ROWS = 4096
_GEOMETRY_COLUMNS = ("geometry", "geom", "the_geom", "wkb_geometry", "wkb", "shape")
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
        self._open_options = _open_options(path)
        with reading(name):
            info = pyogrio.read_info(self._path, layer=layer, **self._open_options)
        self.crs: str | None = info["crs"] or _projection_file(path)
        self.fields: list[str] = list(info["fields"])
        types = zip(self.fields, info["dtypes"], strict=True)
        self.text_fields = {field for field, dtype in types if dtype in ("object", "list(str)")}
        # Without an index, GDAL's filter saves little, and hides the rows whose geometry it cannot read.
        self._indexed = info["capabilities"]["fast_spatial_filter"] or info["driver"] == "ESRI Shapefile"

    @staticmethod
    def layer_names(path: Path, name: str) -> list[str]:
        with reading(name):
            if options := _open_options(path):  # which `list_layers` does not take
                info = pyogrio.read_info(str(path.absolute()), **options)
                layers = [(info["layer_name"], info["geometry_type"])]
            else:
                layers = pyogrio.list_layers(str(path.absolute()))
        return [layer for layer, shape in layers if shape is not None]

    def batches(self, fields: Collection[str], bounds: Bounds | None) -> Generator[RowBatch, None, None]:
        bounds = bounds if self._indexed else None
        options = {"layer": self._layer, "columns": list(fields), "bbox": bounds, "return_fids": True}
        options |= self._open_options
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
            geo = _geo_metadata(schema)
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
        self.text_fields = {field.name for field in schema if _is_text(field.type)}

    def batches(self, fields: Collection[str], bounds: Bounds | None) -> Generator[RowBatch, None, None]:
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


def _is_text(kind: Any) -> bool:
    """Also a list or a dictionary of text."""
    return getattr(kind, "value_type", kind) in (pa.string(), pa.large_string())


def _projection_file(path: Path) -> str | None:
    """A CAD drawing has no CRS of its own, so ArcGIS and QGIS users keep a .prj file beside it."""
    sidecars = filter(Path.is_file, (path.with_suffix(".prj"), path.with_suffix(".PRJ")))
    return next((text_head_of(sidecar).strip() or None for sidecar in sidecars), None)


def _open_options(path: Path) -> dict[str, str]:
    """GDAL finds WKT only in a column of that name. Google's Open Buildings call theirs `geometry`."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return {}
    return {"GEOM_POSSIBLE_NAMES": ",".join(_GEOMETRY_COLUMNS), "KEEP_GEOM_COLUMNS": "NO"}


def _geo_metadata(schema: Any) -> Any:
    """Spark and DuckDB may write WKB without GeoParquet's metadata. It is then taken to be in degrees."""
    if b"geo" in (schema.metadata or {}):
        return json.loads(schema.metadata[b"geo"])
    binary = [field.name for field in schema if field.type in (pa.binary(), pa.large_binary())]
    name = next((name for name in binary if name.lower() in _GEOMETRY_COLUMNS), None)
    return {"primary_column": name, "columns": {name: {"encoding": "WKB"}}}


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
    safe = np.array([readable(wkb) if wkb else None for wkb in shapes], object)
    parsed = shapely.from_wkb(safe, on_invalid="fix")
    geometries = shapely.force_2d(parsed)
    is_model = shapely.has_z(parsed) & (shapely.get_type_id(parsed) >= shapely.GeometryType.MULTIPOLYGON)
    for row in np.flatnonzero(is_model):
        geometries[row] = _footprint(geometries[row])
    # The last of a name, because GDAL may also give the row number under the name of a field.
    columns = {field: rows.column(rows.schema.get_all_field_indices(field)[-1]) for field in fields}
    return RowBatch(numbers, geometries, {field: _values(column) for field, column in columns.items()})


def _footprint(model: Geometry) -> Geometry:
    """The outline of a 3D model, such as a multipatch, whose faces overlap when seen from above."""
    faces = shapely.get_parts(shapely.get_parts(model))
    if not len(faces) or (shapely.get_dimensions(faces) < 2).any() or not np.isfinite(model.bounds).all():
        return model
    return shapely.union_all(shapely.make_valid(faces, method="structure", keep_collapsed=False))


def _values(column: Any) -> list[object]:
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:  # a Shapefile whose .cpg file is missing or wrong
        return [value and decode(value, encodings=NARROW) for value in column.view(pa.binary()).to_pylist()]
