"""Reading a finished map back from its folder."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import Feature, Kind, Value
from mapgen.store.coverage import CoveragePolygon
from mapgen.store.schema import FOUND_FIELDS, GEOPACKAGE_FILE, PLURAL, ROADS_AS_FOUND


@dataclass(frozen=True)
class MapFolder:
    """The layers of a map, streamed from its GeoPackage."""

    path: Path

    def features(self, kind: Kind) -> Iterator[Feature]:
        """The delivered features, with the fields of any comparison."""
        return (Feature(kind, *row) for row in self._rows(PLURAL[kind]))

    def unconfirmed(self, kind: Kind) -> Iterator[Feature]:
        return (Feature(kind, *row) for row in self._rows(f"unconfirmed_{PLURAL[kind]}"))

    def as_found(self, *, compared: Collection[Kind]) -> Iterator[Feature]:
        """Both classes as they were before any comparison. `compared` names those that have had one."""
        for kind, name in PLURAL.items():
            layer = ROADS_AS_FOUND if kind == "road" and kind in compared else name
            for geometry, row in self._rows(layer):
                yield Feature(kind, geometry, {key: row.get(key) for key in FOUND_FIELDS[kind]})

    def coverage(self) -> Iterator[CoveragePolygon]:
        return (CoveragePolygon.of(*row) for row in self._rows("coverage"))

    def _rows(self, layer: str) -> Iterator[tuple[Geometry, dict[str, Value]]]:
        path = self.path / GEOPACKAGE_FILE
        try:
            with pyogrio.open_arrow(path, layer=layer, use_pyarrow=True, batch_size=5000) as (about, reader):
                column = about["geometry_name"]
                for batch in reader:
                    geometries = shapely.from_wkb(batch[column].to_pylist())
                    yield from zip(geometries, batch.drop_columns(column).to_pylist(), strict=True)
        except (DataSourceError, DataLayerError) as error:
            raise InputError(
                f"Cannot read the layer {layer} of {path}: it is missing or damaged. Make the map again."
            ) from error
