"""The map of an output folder as it was before any decision, read by the spatial index of its GeoPackage."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from mapgen.errors import InputError
from mapgen.geo import Bounds, Feature, Kind
from mapgen.service.source import MapInfo
from mapgen.service.xyz import MARGIN_PX, Tile
from mapgen.store.changes import holds_changes
from mapgen.store.coverage import CoveragePolygon
from mapgen.store.folder import MapFolder
from mapgen.store.run import MapRecord
from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL, UNCONFIRMED_LAYERS
from mapgen.writers.geojson import OSM_CREDIT


class FinishedMap:
    """Holds no file open, so that a later run can replace the map while it is served."""

    def __init__(self, folder: Path, record: MapRecord) -> None:
        self._folder, self._path = MapFolder(folder), folder / GEOPACKAGE_FILE
        bounds = record.bounds or MapInfo.bounds
        columns = self._query("SELECT table_name, column_name FROM gpkg_geometry_columns")
        self._geometry_columns = {row["table_name"]: row["column_name"] for row in columns}
        self._unreviewed = {layer: self._folder.unreviewed(layer) for layer in self._geometry_columns}
        notes = [row["description"] for row in self._query("SELECT description FROM gpkg_contents")]
        places = [self._sample_point(layer) for layer in PLURAL.values()]
        self.info = MapInfo(
            "finished",
            f"{'Changes on' if holds_changes(folder) else 'A finished map of'} {record.area_km2:,.1f} km²",
            bounds=bounds,
            centre=next(filter(None, places), ((bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2)),
            compared=bool(record.references),
            attribution=OSM_CREDIT if OSM_CREDIT in notes else None,
        )

    def coverage(self) -> Iterator[CoveragePolygon]:
        return self._folder.coverage()

    def needs_inference(self, tile: Tile) -> bool:
        return False

    def features(self, tile: Tile, *, limit: int, unconfirmed: bool = False) -> tuple[list[Feature], bool]:
        bounds = tile.bounds(margin_px=MARGIN_PX)
        names = [*PLURAL.items(), *(UNCONFIRMED_LAYERS.items() if unconfirmed else ())]
        layers = [
            self._largest(kind, self._unreviewed[name], bounds, limit + 1)
            for kind, name in names
            if name in self._unreviewed
        ]
        kept = [feature for layer in layers for feature in layer[:limit]]
        return kept, any(len(layer) > limit for layer in layers)

    def _query(self, sql: str) -> list[dict[str, Any]]:
        try:
            _, table = pyogrio.read_arrow(self._path, sql=sql)
        except (DataSourceError, DataLayerError) as error:
            raise InputError(f"Cannot read {self._path}: {error}. Make the map again.") from error
        # A user may have added a date field, for which neither JSON nor a vector tile has a type.
        fields = [f.with_type(pa.string()) if pa.types.is_temporal(f.type) else f for f in table.schema]
        return list(table.cast(pa.schema(fields)).to_pylist())

    def _index(self, layer: str) -> str:
        return '"' + f"rtree_{layer}_{self._geometry_columns.get(layer)}".replace('"', '""') + '"'

    def _sample_point(self, layer: str) -> tuple[float, float] | None:
        middle = f"SELECT (max(rowid) + 1) / 2 FROM {layer}"
        rows = self._query(f"SELECT minx, miny FROM {self._index(layer)} WHERE id = ({middle})")
        return (rows[0]["minx"], rows[0]["miny"]) if rows else None

    def _largest(self, kind: Kind, layer: str, bounds: Bounds, count: int) -> list[Feature]:
        west, south, east, north = bounds
        # The index alone chooses, so that a tile of a whole state reads no more rows than it shows.
        rows = self._query(
            f"""SELECT layer.* FROM (
                    SELECT id, maxx - minx + maxy - miny AS size FROM {self._index(layer)}
                    WHERE maxx >= {west} AND maxy >= {south} AND minx <= {east} AND miny <= {north}
                    ORDER BY size DESC, id LIMIT {count}
                ) AS chosen CROSS JOIN {layer} AS layer ON layer.rowid = chosen.id
                ORDER BY chosen.size DESC, chosen.id"""
        )
        geometries = shapely.from_wkb([row.pop(self._geometry_columns[layer]) for row in rows])
        # A value that the user typed into `review` is not yet a decision.
        return [
            Feature(kind, shape, row | {"review": None}) for shape, row in zip(geometries, rows, strict=True)
        ]
