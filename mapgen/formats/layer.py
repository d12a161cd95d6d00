"""A layer on its way to another program, and its rows as Arrow batches in any CRS."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from mapgen.errors import InputError
from mapgen.formats.projection import Projection
from mapgen.geo import Feature, Kind
from mapgen.geo.feature import GEOMETRY_TYPES, GeometryType
from mapgen.store.schema import PLURAL, Fields
from mapgen.writers.arrow_streams import ARROW_TYPES
from mapgen.writers.geojson import normalised_batches

_MEASURES: dict[Kind, tuple[str, ...]] = {"building": ("area_{}2",), "road": ("length_{}", "width_{}")}


@dataclass(frozen=True)
class ExportLayer:
    kind: Kind
    fields: Fields
    read: Callable[[], Iterator[Feature]]
    attribution: str | None = None

    @property
    def name(self) -> str:
        return PLURAL[self.kind]

    @property
    def geometry_type(self) -> GeometryType:
        return GEOMETRY_TYPES[self.kind]

    def schema(self, projection: Projection) -> pa.Schema:
        """The layer's fields, its measures in the projection's unit, and the geometry as WKB."""
        fields = [(name, ARROW_TYPES[kind]) for name, kind in self.fields.items()]
        if projection.unit:
            fields += [(name.format(projection.unit), pa.float64()) for name in _MEASURES[self.kind]]
        return pa.schema([*fields, ("geometry", pa.binary())])

    def batches(self, projection: Projection) -> Iterator[pa.RecordBatch]:
        schema = self.schema(projection)
        for features, lonlat in normalised_batches(self.read()):
            shapes = projection.project(lonlat)
            if not np.isfinite(shapely.get_coordinates(shapes)).all():
                raise InputError(f"{projection.crs.name} does not reach this map. Give another --crs.")
            rows = [feature.properties for feature in features]
            columns: list[object] = [
                [None if (value := row.get(name)) is None else kind(value) for row in rows]
                for name, kind in self.fields.items()
            ]
            if projection.unit and self.kind == "building":
                columns.append(shapely.area(shapes).round(1))
            elif projection.unit:
                widths = np.array([row.get("width_m") for row in rows], dtype=float) / projection.unit_m
                columns += [shapely.length(shapes).round(1), pa.array(widths.round(1), from_pandas=True)]
            yield pa.record_batch([*columns, shapely.to_wkb(shapes)], schema=schema)
