"""`GET /v1/coverage.geojson`: the separate areas that the served map covers."""

from collections.abc import Iterable, Iterator

import numpy as np
import shapely
from fastapi import APIRouter, Request, Response

from mapgen.geo import Feature, Value
from mapgen.service.cache import EncodedTile
from mapgen.service.encoding import GEOJSON_TYPE, feature_collection
from mapgen.service.error_replies import error_responses
from mapgen.service.state import Service
from mapgen.service.tiles import cached_reply, map_of
from mapgen.store.coverage import CoveragePolygon, polygons
from mapgen.writers.coverage import area_m2

# About 3 m. Neighbouring images leave slivers this wide between their outlines.
_SLIVER_DEGREES = 3e-5


def coverage_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["about"])

    @router.get(
        "/coverage.geojson",
        response_class=Response,
        responses={200: {"content": {GEOJSON_TYPE: {}}}} | error_responses(404, 502, 503),
    )
    async def coverage(request: Request) -> Response:
        """A polygon for each separate area, the largest first, with its name, its size and a point on it."""
        content = await service.content.current()
        source = map_of(content)

        def encode() -> EncodedTile:
            return EncodedTile.of(feature_collection(_areas(source.coverage())), GEOJSON_TYPE)

        return await cached_reply(service, request, ("coverage", content.version), service.drawing, encode)

    return router


def _areas(coverage: Iterable[CoveragePolygon]) -> Iterator[Feature]:
    pieces = [piece for piece in coverage if piece.status == "mapped"]
    shapes = np.array([piece.geometry for piece in pieces], dtype=object)
    joined = shapely.union_all(shapely.buffer(shapes, _SLIVER_DEGREES, join_style="mitre"))
    joined = joined.buffer(-_SLIVER_DEGREES, join_style="mitre").simplify(_SLIVER_DEGREES / 3)
    index = shapely.STRtree(shapes)
    for area in sorted(polygons(joined), key=lambda area: -area.area):
        first, *others = sorted({pieces[i].image_id or "" for i in index.query(area, "intersects")} or {""})
        point = area.point_on_surface()
        properties: dict[str, Value] = {
            "name": f"{first} and {len(others):,} more" if others else first,
            "area_km2": round(area_m2(area) / 1e6, 4),
            "longitude": round(point.x, 6),
            "latitude": round(point.y, 6),
        }
        yield Feature("building", area, properties)  # the kind for polygons
