"""Layers as FlatGeobuf and GeoParquet, each copied from the GeoPackage as a stream of Arrow batches."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyogrio

from mapgen.geo import LONLAT
from mapgen.writers.arrow_streams import ARROW_TYPES, stream_to_gdal, stream_to_geoparquet
from mapgen.writers.geopackage import unwritable
from mapgen.writers.layers import OutputLayer

_BATCH = 5000


def write_geoparquet(path: Path, layer: OutputLayer, geopackage: Path) -> None:
    batches = _batches(layer, geopackage)
    stream_to_geoparquet(
        path, _schema(layer), batches, geometry_type=layer.geometry_type, attribution=layer.attribution
    )


def _schema(layer: OutputLayer) -> pa.Schema:
    fields = [(name, ARROW_TYPES[kind]) for name, kind in layer.fields.items()]
    return pa.schema([*fields, ("geometry", pa.binary())])


def _batches(layer: OutputLayer, geopackage: Path) -> Iterator[pa.RecordBatch]:
    """GDAL reads them far faster than Python could build them from features."""
    schema = _schema(layer)
    with pyogrio.open_arrow(geopackage, layer=layer.name, use_pyarrow=True, batch_size=_BATCH) as (_, reader):
        for batch in reader:
            yield pa.record_batch([batch[name] for name in (*layer.fields, "geom")], schema=schema)


def write_flatgeobuf(path: Path, layer: OutputLayer, geopackage: Path) -> None:
    try:
        stream_to_gdal(
            path,
            _schema(layer),
            _batches(layer, geopackage),
            layer=layer.name,
            driver="FlatGeobuf",
            geometry_type=layer.geometry_type,
            crs=LONLAT,
            layer_options={"DESCRIPTION": layer.attribution or ""},
        )
    except RuntimeError as error:
        raise unwritable(path, error) from error
