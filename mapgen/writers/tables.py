"""Layers as FlatGeobuf and GeoParquet, each copied from the GeoPackage as a stream of Arrow batches."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyogrio
import shapely

from mapgen.geo import LONLAT
from mapgen.writers.geopackage import unwritable
from mapgen.writers.layers import OutputLayer

_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int32(), bool: pa.bool_()}
_BATCH = 5000
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def write_geoparquet(path: Path, layer: OutputLayer, geopackage: Path) -> None:
    """GeoParquet 1.1, with the box column that lets a reader skip row groups."""
    from pyarrow import parquet  # slow to import, and seldom needed

    column = {
        "encoding": "WKB",
        "geometry_types": [layer.geometry_type],
        "covering": {"bbox": {corner: ["bbox", corner] for corner in _CORNERS}},
    }
    metadata = {
        "geo": json.dumps({"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}})
    }
    if layer.attribution:
        metadata["attribution"] = layer.attribution
    box = pa.field("bbox", pa.struct([(corner, pa.float64()) for corner in _CORNERS]))
    with parquet.ParquetWriter(
        path, _schema(layer).append(box).with_metadata(metadata), compression="zstd"
    ) as file:
        for batch in _batches(layer, geopackage):
            bounds = shapely.bounds(shapely.from_wkb(batch["geometry"].to_numpy(zero_copy_only=False)))
            file.write_batch(batch.append_column(box, pa.StructArray.from_arrays(list(bounds.T), _CORNERS)))


def _schema(layer: OutputLayer) -> pa.Schema:
    fields = [(name, _TYPES[kind]) for name, kind in layer.fields.items()]
    return pa.schema([*fields, ("geometry", pa.binary())])


def _batches(layer: OutputLayer, geopackage: Path) -> Iterator[pa.RecordBatch]:
    """GDAL reads them far faster than Python could build them from features."""
    schema = _schema(layer)
    with pyogrio.open_arrow(geopackage, layer=layer.name, use_pyarrow=True, batch_size=_BATCH) as (_, reader):
        for batch in reader:
            yield pa.record_batch([batch[name] for name in (*layer.fields, "geom")], schema=schema)


def write_flatgeobuf(path: Path, layer: OutputLayer, geopackage: Path) -> None:
    interruptions: list[BaseException] = []

    def batches() -> Iterator[pa.RecordBatch]:
        # An exception cannot cross GDAL, so Ctrl-C would come out as a failure to write.
        try:
            yield from _batches(layer, geopackage)
        except (Exception, KeyboardInterrupt, SystemExit) as error:  # noqa: BLE001
            interruptions.append(error)

    try:
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(_schema(layer), batches()),
            path,
            layer=layer.name,
            driver="FlatGeobuf",
            geometry_name="geometry",
            geometry_type=layer.geometry_type,
            crs=LONLAT,
            layer_options={"DESCRIPTION": layer.attribution or ""},
        )
    except RuntimeError as error:
        raise unwritable(path, error) from error
    if interruptions:
        raise interruptions[0]
