"""The layers of a map, and the fields of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from mapgen.conflate.comparison import Comparison
from mapgen.geo import Kind
from mapgen.geo.feature import GEOMETRY_TYPES, GeometryType
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.parts import MapParts
from mapgen.store.schema import (
    COVERAGE_FIELDS,
    FOUND_FIELDS,
    PLURAL,
    ROADS_AS_FOUND,
    STATUS_FIELDS,
    TAG_FIELDS,
    UNCONFIRMED_FIELDS,
    UNCONFIRMED_LAYERS,
    Fields,
)
from mapgen.writers.geojson import OSM_CREDIT, FeatureLike


@dataclass(frozen=True)
class OutputLayer:
    name: str
    geometry_type: GeometryType
    fields: Fields
    read: Callable[[], Iterator[FeatureLike]]
    attribution: str | None = None
    # Set if the layer is exactly one class of the stitched map, which can then be copied unparsed.
    encoded: tuple[MapParts, Kind] | None = None


def map_layers(
    found: FeatureFile, coverage: Coverage, comparison: Comparison | None
) -> dict[str, OutputLayer]:
    """Every layer of `map.gpkg`, by name."""
    layers = []
    for kind, name in PLURAL.items():
        fields, geometry = FOUND_FIELDS[kind], GEOMETRY_TYPES[kind]
        encoded = (found, kind) if isinstance(found, MapParts) else None
        as_found = OutputLayer(name, geometry, fields, partial(found.read, kind), encoded=encoded)
        if comparison is None or kind not in comparison.kinds:
            layers.append(as_found)
            continue
        credit, added = OSM_CREDIT if comparison.credits_osm else None, {**STATUS_FIELDS, **TAG_FIELDS[kind]}
        layers += [
            OutputLayer(name, geometry, {**fields, **added}, partial(comparison.features.read, kind), credit),
            OutputLayer(
                UNCONFIRMED_LAYERS[kind],
                geometry,
                UNCONFIRMED_FIELDS[kind],
                partial(comparison.unconfirmed.read, kind),
                credit,
            ),
        ]
        if kind == "road":
            layers.append(replace(as_found, name=ROADS_AS_FOUND))
    layers.append(OutputLayer("coverage", "Polygon", COVERAGE_FIELDS, coverage.read))
    return {layer.name: layer for layer in layers}
