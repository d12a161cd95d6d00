"""One map in all of its formats."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from mapgen.config.outputs import OutputSettings
from mapgen.geo import Kind
from mapgen.store.rows import encode_rows
from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL, UNCONFIRMED_LAYERS
from mapgen.writers.geojson import GeoJsonWriter, encode_batch, normalised_batches, open_geojson
from mapgen.writers.geopackage import LayerWriter, open_layer
from mapgen.writers.layers import OutputLayer
from mapgen.writers.statistics import MapStatistics

# The layers that count towards the totals, and the GeoJSON file of each layer that has one.
_KINDS: dict[str, Kind] = {
    name: kind for names in (PLURAL, UNCONFIRMED_LAYERS) for kind, name in names.items()
}
_FILES = {name: name for name in (*PLURAL.values(), "coverage")} | dict.fromkeys(
    UNCONFIRMED_LAYERS.values(), "unconfirmed"
)


def write_layers(folder: Path, layers: Mapping[str, OutputLayer], settings: OutputSettings) -> MapStatistics:
    """Write the layers in every format that the settings ask for, and count the features on the way."""
    statistics, files = MapStatistics(), dict[str, GeoJsonWriter]()
    with ExitStack() as stack:
        for name, layer in layers.items():
            if (stem := _FILES.get(name, "")) and stem not in files:
                path = folder / f"{stem}.geojson"
                files[stem] = stack.enter_context(open_geojson(path, attribution=layer.attribution))
            with open_layer(folder / GEOPACKAGE_FILE, layer) as table:
                _write_layer(layer, table, files.get(stem), statistics)
    for name in PLURAL.values() if settings.formats else ():
        from mapgen.writers import tables  # loads Arrow and a second GDAL

        if "geoparquet" in settings.formats:
            tables.write_geoparquet(folder / f"{name}.parquet", layers[name], folder / GEOPACKAGE_FILE)
        if "flatgeobuf" in settings.formats:
            tables.write_flatgeobuf(folder / f"{name}.fgb", layers[name], folder / GEOPACKAGE_FILE)
    return statistics


def _write_layer(
    layer: OutputLayer, table: LayerWriter, geojson: GeoJsonWriter | None, statistics: MapStatistics
) -> None:
    counted = _KINDS.get(layer.name)
    if layer.encoded:
        parts, kind = layer.encoded
        for part in parts.holding(kind):
            table.copy(part, kind)
            if geojson:
                geojson.add(part.geojson(kind).read_bytes())
        if counted:
            statistics.count_parts(parts, kind)
        return
    for features, geometries in normalised_batches(
        statistics.count(layer.read(), counted) if counted else layer.read()
    ):
        properties = [feature.properties for feature in features]
        table.add(encode_rows(properties, geometries, layer.fields))
        if geojson:
            geojson.add(encode_batch(properties, geometries))
