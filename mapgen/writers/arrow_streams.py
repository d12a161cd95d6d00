"""Writing a stream of Arrow batches, whose `geometry` column holds WKB, as GeoParquet or through GDAL."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyogrio
import shapely

ARROW_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int32(), bool: pa.bool_()}

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def stream_to_geoparquet(
    path: Path,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    *,
    geometry_type: str,
    attribution: str | None,
    projjson: Mapping[str, object] | None = None,
) -> None:
    """GeoParquet 1.1, with the box column that lets a reader skip row groups. By default it is in degrees."""
    from pyarrow import parquet  # slow to import, and seldom needed

    column = {
        "encoding": "WKB",
        "geometry_types": [geometry_type],
        **({"crs": projjson} if projjson else {}),
        "covering": {"bbox": {corner: ["bbox", corner] for corner in _CORNERS}},
    }
    about = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    metadata = {"geo": json.dumps(about)} | ({"attribution": attribution} if attribution else {})
    box = pa.field("bbox", pa.struct([(corner, pa.float64()) for corner in _CORNERS]))
    with parquet.ParquetWriter(path, schema.append(box).with_metadata(metadata), compression="zstd") as file:
        for batch in batches:
            bounds = shapely.bounds(shapely.from_wkb(batch["geometry"].to_numpy(zero_copy_only=False)))
            file.write_batch(batch.append_column(box, pa.StructArray.from_arrays(list(bounds.T), _CORNERS)))


def stream_to_gdal(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], **options: object
) -> None:
    """The options are those of `pyogrio.write_arrow`, whose failures are RuntimeErrors."""
    interruptions: list[BaseException] = []

    def guarded() -> Iterator[pa.RecordBatch]:
        # An exception cannot cross GDAL, so Ctrl-C would come out as a failure to write.
        try:
            yield from batches
        except (Exception, KeyboardInterrupt, SystemExit) as error:  # noqa: BLE001
            interruptions.append(error)

    reader = pa.RecordBatchReader.from_batches(schema, guarded())
    pyogrio.write_arrow(reader, path, geometry_name="geometry", **options)
    if interruptions:
        raise interruptions[0]
