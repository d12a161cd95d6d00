"""One map in all of its formats."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

from mapgen.config.outputs import OutputSettings
from mapgen.export.geojson import write_geojson
from mapgen.export.geopackage import add_to_geopackage
from mapgen.export.layers import OutputLayer
from mapgen.export.statistics import MapStatistics
from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL, UNCONFIRMED_LAYERS


def write_layers(folder: Path, layers: Mapping[str, OutputLayer], settings: OutputSettings) -> MapStatistics:
    """Write the layers in every format that the settings ask for, and count the features on the way."""
    statistics = _write_geojson_files(folder, layers)
    for layer in layers.values():
        add_to_geopackage(folder / GEOPACKAGE_FILE, layer)
    for name in PLURAL.values() if settings.formats else ():
        from mapgen.export import tables  # loads Arrow and a second GDAL

        if "geoparquet" in settings.formats:
            tables.write_geoparquet(folder / f"{name}.parquet", layers[name])
        if "flatgeobuf" in settings.formats:
            tables.write_flatgeobuf(folder / f"{name}.fgb", layers[name])
    return statistics


def _write_geojson_files(folder: Path, layers: Mapping[str, OutputLayer]) -> MapStatistics:
    statistics = MapStatistics()
    for kind, name in PLURAL.items():
        features = statistics.count(layers[name].read(), kind)
        write_geojson(folder / f"{name}.geojson", features, attribution=layers[name].attribution)
    write_geojson(folder / "coverage.geojson", layers["coverage"].read())

    unconfirmed = {kind: layers[name] for kind, name in UNCONFIRMED_LAYERS.items() if name in layers}
    if unconfirmed:
        both = chain.from_iterable(
            statistics.count(layer.read(), kind) for kind, layer in unconfirmed.items()
        )
        attribution = next(iter(unconfirmed.values())).attribution
        write_geojson(folder / "unconfirmed.geojson", both, attribution=attribution)
    return statistics
