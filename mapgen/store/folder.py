"""Reading a finished map back from its folder."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import LONLAT, Feature, Kind, Value, reproject, utm_crs, zone_of
from mapgen.store.coverage import CoveragePolygon
from mapgen.store.files import fingerprint
from mapgen.store.schema import (
    FOUND_FIELDS,
    GEOPACKAGE_FILE,
    PLURAL,
    ROADS_AS_FOUND,
    SIZE_FIELDS,
    STATUS_FIELDS,
    TAG_FIELDS,
    UNCONFIRMED_FIELDS,
    Fields,
)


@dataclass(frozen=True)
class MapFolder:
    """The layers of a map, streamed from its GeoPackage.

    The user may have edited it, so fields of theirs and rows without a geometry are left out.
    """

    path: Path

    def features(self, kind: Kind) -> Iterator[Feature]:
        """The delivered features, with the fields of any comparison."""
        return self._features(PLURAL[kind], kind, {**FOUND_FIELDS[kind], **STATUS_FIELDS, **TAG_FIELDS[kind]})

    def unconfirmed(self, kind: Kind) -> Iterator[Feature]:
        return self._features(f"unconfirmed_{PLURAL[kind]}", kind, UNCONFIRMED_FIELDS[kind])

    def as_found(self, *, compared: Collection[Kind]) -> Iterator[Feature]:
        """Both classes as they were before any comparison. `compared` names those that have had one."""
        for kind, name in PLURAL.items():
            layer = ROADS_AS_FOUND if kind == "road" and kind in compared else name
            yield from self._features(layer, kind, FOUND_FIELDS[kind])

    def coverage(self) -> Iterator[CoveragePolygon]:
        return (CoveragePolygon.of(*row) for row in self._rows("coverage"))

    def _features(self, layer: str, kind: Kind, fields: Fields) -> Iterator[Feature]:
        for geometry, row in self._rows(layer):
            feature = Feature(kind, geometry, {name: row.get(name) for name in fields})
            yield feature if feature.properties["id"] else _with_identity(feature)

    def _rows(self, layer: str) -> Iterator[tuple[Geometry, dict[str, Value]]]:
        path = self.path / GEOPACKAGE_FILE
        try:
            with pyogrio.open_arrow(path, layer=layer, use_pyarrow=True, batch_size=5000) as (about, reader):
                column = about["geometry_name"]
                for batch in reader:
                    geometries = shapely.from_wkb(batch[column].to_pylist())
                    parts, owners = shapely.get_parts(shapely.force_2d(geometries), return_index=True)
                    if about["crs"] not in (None, LONLAT):
                        parts = reproject(parts, about["crs"], LONLAT)
                    rows = batch.drop_columns(column).to_pylist()
                    yield from (
                        (part, rows[owner])
                        for part, owner in zip(parts, owners, strict=True)
                        if not part.is_empty
                    )
        except (DataSourceError, DataLayerError) as error:
            raise InputError(
                f"Cannot read the layer {layer} of {path}: it is missing or damaged. Make the map again."
            ) from error


def _with_identity(drawn: Feature) -> Feature:
    """Give a feature that the user drew its id, class and size."""
    metres = reproject(drawn.geometry, LONLAT, utm_crs(zone_of(drawn.geometry.bounds[0])))
    size = metres.area if drawn.kind == "building" else metres.length
    fields: dict[str, Value] = {"id": fingerprint(drawn.geometry.wkb_hex), "class": drawn.kind}
    return replace(
        drawn, properties=drawn.properties | fields | dict.fromkeys(SIZE_FIELDS[drawn.kind], round(size, 1))
    )
