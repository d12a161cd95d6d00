"""Reading a finished map back from its folder."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import LONLAT, Bounds, Feature, Kind, Value, reproject, utm_crs, zone_of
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
    UNCONFIRMED_LAYERS,
    UNREVIEWED,
    Fields,
)

_IDS_IN_QUERY = 500


class _Query(NamedTuple):
    bbox: Bounds | None = None
    where: str | None = None


@dataclass(frozen=True)
class MapFolder:
    """The layers of a map, streamed from its GeoPackage.

    The user may have edited it, so fields of theirs and rows without a geometry are left out.
    """

    path: Path
    # Read the delivered layers from their GeoJSON files, because the GeoPackage holds the user's edits.
    from_geojson: bool = False

    def unreviewed(self, layer: str) -> str:
        """The name of the layer as it was before any decision."""
        return UNREVIEWED + layer if UNREVIEWED + layer in self._layers else layer

    def features(self, kind: Kind, *, compared: bool = True) -> Iterator[Feature]:
        """The features before any decision, with the fields of a comparison."""
        return self._unreviewed(PLURAL[kind], kind, _fields(kind, compared=compared))

    def unconfirmed(self, kind: Kind) -> Iterator[Feature]:
        """Before any decision."""
        return self._unreviewed(UNCONFIRMED_LAYERS[kind], kind, UNCONFIRMED_FIELDS[kind])

    def as_found(self, *, compared: Collection[Kind]) -> Iterator[Feature]:
        """Both classes before any comparison or decision. `compared` names those that were compared."""
        for kind, name in PLURAL.items():
            layer = ROADS_AS_FOUND if kind == "road" and kind in compared else name
            yield from self._unreviewed(layer, kind, FOUND_FIELDS[kind])

    def search(self, kind: Kind, *, bounds: Bounds | None = None, ids: Sequence[str] = ()) -> list[Feature]:
        """Found and unconfirmed features before any decision, in some bounds or else by id."""
        # No id holds a control character, and GDAL would end the query at a NUL.
        quoted = ["'" + name.replace("'", "''") + "'" for name in ids if name.isprintable()]
        batches = (quoted[first : first + _IDS_IN_QUERY] for first in range(0, len(quoted), _IDS_IN_QUERY))
        queries = (
            [_Query(bbox=bounds)] if bounds else [_Query(where=f"id IN ({','.join(b)})") for b in batches]
        )
        return [
            feature
            for layer, fields in self._layers_of(kind).items()
            for query in queries
            for feature in self._unreviewed(layer, kind, fields, query)
        ]

    def delivered(self, kind: Kind) -> Iterator[Feature]:
        """Found and unconfirmed features with the decisions that were known when the files were written."""
        for layer, fields in self._layers_of(kind).items():
            yield from self._features(layer, kind, fields, _Query())

    def coverage(self, bounds: Bounds | None = None) -> Iterator[CoveragePolygon]:
        return (CoveragePolygon.of(*row) for row in self._rows("coverage", _Query(bbox=bounds)))

    @cached_property
    def _layers(self) -> set[str]:
        with self._explain_errors("buildings"):
            return {name for name, _ in pyogrio.list_layers(self.path / GEOPACKAGE_FILE)}

    def _layers_of(self, kind: Kind) -> dict[str, Fields]:
        compared = UNCONFIRMED_LAYERS[kind] in self._layers
        unconfirmed = {UNCONFIRMED_LAYERS[kind]: UNCONFIRMED_FIELDS[kind]} if compared else {}
        return {PLURAL[kind]: _fields(kind, compared=compared), **unconfirmed}

    def _unreviewed(
        self, layer: str, kind: Kind, fields: Fields, query: _Query | None = None
    ) -> Iterator[Feature]:
        for feature in self._features(self.unreviewed(layer), kind, fields, query or _Query()):
            feature.properties["review"] = None  # a value that the user typed is not yet a decision
            yield feature

    def _features(self, layer: str, kind: Kind, fields: Fields, query: _Query) -> Iterator[Feature]:
        for geometry, row in self._rows(layer, query):
            if row.get("class") in (kind, None) or layer not in UNCONFIRMED_LAYERS.values():
                feature = Feature(kind, geometry, {name: row.get(name) for name in fields})
                yield feature if feature.properties["id"] else _with_identity(feature)

    def _source(self, layer: str) -> tuple[Path, dict[str, Any]]:
        if self.from_geojson and layer in (*PLURAL.values(), *UNCONFIRMED_LAYERS.values()):
            return self.path / f"{layer.split('_')[0]}.geojson", {"DATE_AS_STRING": "YES"}
        return self.path / GEOPACKAGE_FILE, {"layer": layer}

    @contextmanager
    def _explain_errors(self, layer: str) -> Iterator[None]:
        try:
            yield
        except (DataSourceError, DataLayerError) as error:
            raise InputError(
                f"Cannot read the layer {layer} of {self._source(layer)[0]}: "
                "it is missing or damaged. Make the map again."
            ) from error

    def _rows(self, layer: str, query: _Query) -> Iterator[tuple[Geometry, dict[str, Value]]]:
        path, options = self._source(layer)
        options |= query._asdict() | {"use_pyarrow": True, "batch_size": 5000}
        with self._explain_errors(layer), pyogrio.open_arrow(path, **options) as (about, reader):
            column = about["geometry_name"] or "wkb_geometry"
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


def _fields(kind: Kind, *, compared: bool) -> Fields:
    return {**FOUND_FIELDS[kind], **STATUS_FIELDS, **TAG_FIELDS[kind]} if compared else FOUND_FIELDS[kind]


def _with_identity(drawn: Feature) -> Feature:
    """Give a feature that the user drew its id, class and size."""
    metres = reproject(drawn.geometry, LONLAT, utm_crs(zone_of(drawn.geometry.bounds[0])))
    size = metres.area if drawn.kind == "building" else metres.length
    fields: dict[str, Value] = {"id": fingerprint(drawn.geometry.wkb_hex), "class": drawn.kind}
    return replace(
        drawn, properties=drawn.properties | fields | dict.fromkeys(SIZE_FIELDS[drawn.kind], round(size, 1))
    )
