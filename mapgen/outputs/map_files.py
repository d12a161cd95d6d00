"""One map in all of its formats."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import shapely

from mapgen.config.outputs import OutputSettings
from mapgen.geo import Bounds
from mapgen.imagery.mosaic import Mosaic
from mapgen.labels.compare import Comparison
from mapgen.outputs import tables
from mapgen.outputs.atlas import districts
from mapgen.outputs.census import Census
from mapgen.outputs.geojson import write_geojson
from mapgen.outputs.ground import area_m2
from mapgen.outputs.layers import PLURAL, Layer, map_layers
from mapgen.outputs.project import write_project
from mapgen.outputs.report import MapPictures, picture_map
from mapgen.outputs.styles import UNCONFIRMED_RULES, qml, rules_for
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.run import MapRecord

GEOPACKAGE_FILE = "map.gpkg"
PROJECT_FILE = "map.qgz"
# Every file that `write_map` may write.
LAYER_FILES = (
    *(
        f"{stem}.{suffix}"
        for stem in (*PLURAL.values(), "unconfirmed", "coverage")
        for suffix in ("geojson", "qml")
    ),
    *(f"{stem}.{suffix}" for stem in PLURAL.values() for suffix in ("parquet", "fgb")),
    GEOPACKAGE_FILE,
    PROJECT_FILE,
)


def write_map(
    folder: Path,
    found: FeatureFile,
    comparison: Comparison | None,
    ground: Coverage,
    *,
    record: MapRecord,
    mosaic: Mosaic | None,
    settings: OutputSettings,
) -> MapPictures:
    """Write the layers and the project, put their totals in `record`, and draw them for the report."""
    layers = map_layers(found, ground, comparison)
    census = _write_geojson_files(folder, layers)
    _write_tables(folder, layers, settings)
    record.area_km2 = round(sum(area_m2(p.geometry) for p in ground.read() if p.status == "mapped") / 1e6, 6)
    record.bounds, record.totals = ground.file.bounds(), census.totals()

    extents = districts([patch.geometry.bounds for patch in ground.read()])
    view = _busiest(extents, census)
    write_project(
        folder / PROJECT_FILE, layers, record.basemap, title=settings.title, bounds=record.bounds, view=view
    )
    return picture_map(
        found, comparison, ground, districts=extents, sample=census.sample.shapes, mosaic=mosaic
    )


def _write_geojson_files(folder: Path, layers: Mapping[str, Layer]) -> Census:
    census = Census()
    for kind, name in PLURAL.items():
        features = census.watch(layers[name].read(), kind)
        write_geojson(folder / f"{name}.geojson", features, attribution=layers[name].attribution)
    write_geojson(folder / "coverage.geojson", layers["coverage"].read())
    styles = {name: rules_for(layers[name]) for name in (*PLURAL.values(), "coverage")}

    doubted = {kind: layer for kind, name in PLURAL.items() if (layer := layers.get(f"unconfirmed_{name}"))}
    if doubted:
        both = chain.from_iterable(census.watch(layer.read(), kind) for kind, layer in doubted.items())
        write_geojson(
            folder / "unconfirmed.geojson", both, attribution=next(iter(doubted.values())).attribution
        )
        styles["unconfirmed"] = UNCONFIRMED_RULES
    for name, rules in styles.items():
        (folder / f"{name}.qml").write_text(qml(rules), encoding="utf-8")
    return census


def _write_tables(folder: Path, layers: Mapping[str, Layer], settings: OutputSettings) -> None:
    for layer in layers.values():
        tables.add_to_geopackage(folder / GEOPACKAGE_FILE, layer)
    styles = {name: qml(rules_for(layer)) for name, layer in layers.items()}
    tables.add_styles_to_geopackage(folder / GEOPACKAGE_FILE, styles)
    for name in PLURAL.values():
        if "geoparquet" in settings.formats:
            tables.write_geoparquet(folder / f"{name}.parquet", layers[name])
        if "flatgeobuf" in settings.formats:
            tables.write_flatgeobuf(folder / f"{name}.fgb", layers[name])


def _busiest(extents: list[Bounds], census: Census) -> Bounds | None:
    shapes = np.array([shape.geometry for shape in census.sample.shapes], dtype=object)
    return max(
        extents, key=lambda extent: shapely.intersects(shapely.box(*extent), shapes).sum(), default=None
    )
