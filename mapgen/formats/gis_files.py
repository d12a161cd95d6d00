"""GeoPackage, Shapefile, File Geodatabase, FlatGeobuf, GeoParquet and GeoJSON, each written as a stream.

A writer takes the path that the user named, in an empty folder, and may put several files beside it.
"""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from xml.sax.saxutils import escape

import pyarrow as pa

from mapgen.errors import OutputError
from mapgen.formats.layer import ExportLayer
from mapgen.formats.projection import Projection
from mapgen.store.schema import GEOPACKAGE_OPTIONS
from mapgen.writers import geojson
from mapgen.writers.arrow_streams import stream_to_gdal, stream_to_geoparquet

Layers = Sequence[ExportLayer]

# A Shapefile's field names have ten letters at most.
_SHORT_NAMES = {"review_outdated": "outdated"}
# Its text has a fixed width. These leave room to type in an empty field, and GDAL widens them as needed.
_TEXT_BYTES, _NAME_BYTES = 24, 80


def file_of_layer(path: Path, layer_name: str) -> Path:
    """Where a format that holds one layer puts each: town.shp gives town_roads.shp."""
    return path.with_name(f"{path.stem}_{layer_name}{path.suffix.lower()}")


def write_geopackage(path: Path, layers: Layers, projection: Projection) -> None:
    for layer in layers:
        options = {"DESCRIPTION": layer.attribution or ""}
        write_with_gdal(path, layer, projection, "GPKG", dataset=GEOPACKAGE_OPTIONS, options=options)


def write_file_geodatabase(path: Path, layers: Layers, projection: Projection) -> None:
    draft = path.with_name("draft.gdb")  # GDAL insists on this suffix in lower case
    for layer in layers:
        options = {"DOCUMENTATION": _arcgis_metadata(layer.attribution)} if layer.attribution else {}
        if projection.crs.is_projected:
            options["CREATE_SHAPE_AREA_AND_LENGTH_FIELDS"] = "YES"
        write_with_gdal(draft, layer, projection, "OpenFileGDB", options=options)
    draft.rename(path)


def write_flatgeobuf(path: Path, layers: Layers, projection: Projection) -> None:
    for layer in layers:
        options = {"DESCRIPTION": layer.attribution or ""}
        write_with_gdal(file_of_layer(path, layer.name), layer, projection, "FlatGeobuf", options=options)


def write_shapefiles(path: Path, layers: Layers, projection: Projection) -> None:
    for layer in layers:
        _write_shapefile(file_of_layer(path, layer.name), layer, projection)


def write_zipped_shapefiles(path: Path, layers: Layers, projection: Projection) -> None:
    for layer in layers:
        _write_shapefile(path.with_name(f"{layer.name}.shp"), layer, projection)
    parts = sorted(path.parent.iterdir())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for part in parts:
            archive.write(part, part.name)
            part.unlink()


def write_geojson(path: Path, layers: Layers, _: Projection) -> None:
    for layer in layers:
        geojson.write_geojson(file_of_layer(path, layer.name), layer.read(), attribution=layer.attribution)


def write_geoparquet(path: Path, layers: Layers, projection: Projection) -> None:
    for layer in layers:
        stream_to_geoparquet(
            file_of_layer(path, layer.name),
            layer.schema(projection),
            layer.batches(projection),
            geometry_type=layer.geometry_type,
            attribution=layer.attribution,
            projjson=projection.crs.to_json_dict(),
        )


def write_with_gdal(
    path: Path,
    layer: ExportLayer,
    projection: Projection,
    driver: str,
    *,
    dataset: Mapping[str, str] | None = None,
    options: Mapping[str, str] | None = None,
    adapt: Callable[[pa.Field], pa.Field] = lambda field: field,
) -> None:
    """`dataset` and `options` are the driver's creation options, for the file and for the layer."""
    schema = pa.schema(map(adapt, layer.schema(projection)))
    try:
        stream_to_gdal(
            path,
            schema,
            (pa.record_batch(batch.columns, schema=schema) for batch in layer.batches(projection)),
            layer=layer.name,
            driver=driver,
            geometry_type=layer.geometry_type,
            crs=projection.crs.to_wkt(),
            dataset_options=dataset,
            layer_options=options,
        )
    except RuntimeError as error:
        raise OutputError(
            f"Cannot write the {layer.name} as {driver}: {str(error).rstrip('.')}. "
            "Check the free space, or give another format."
        ) from error


def _write_shapefile(path: Path, layer: ExportLayer, projection: Projection) -> None:
    # ArcGIS opens no part of over 2 GB, so a larger one is an error.
    options = {"ENCODING": "UTF-8", "2GB_LIMIT": "YES"}
    write_with_gdal(path, layer, projection, "ESRI Shapefile", options=options, adapt=_shapefile_field)
    if layer.attribution:
        path.with_suffix(".shp.xml").write_text(_arcgis_metadata(layer.attribution), encoding="utf-8")


def _shapefile_field(field: pa.Field) -> pa.Field:
    if field.type == pa.string():
        return field.with_metadata(
            {"GDAL:OGR:width": str(_NAME_BYTES if field.name == "name" else _TEXT_BYTES)}
        )
    return field.with_name(_SHORT_NAMES.get(field.name, field.name))


def _arcgis_metadata(credit: str) -> str:
    return f"<metadata><dataIdInfo><idCredit>{escape(credit)}</idCredit></dataIdInfo></metadata>"
