"""The routes that give tiles."""

from collections.abc import Callable, Hashable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response

from mapgen.config.service import MAX_ZOOM
from mapgen.geo import Feature
from mapgen.service.cache import EncodedTile
from mapgen.service.content import Content
from mapgen.service.encoding import GEOJSON_TYPE, MVT_TYPE, PNG_TYPE, geojson_tile, overlay_tile, vector_tile
from mapgen.service.error_replies import error_responses
from mapgen.service.imagery_tiles import imagery_tile
from mapgen.service.queues import WorkQueue
from mapgen.service.schemas import FEATURE_COLLECTION
from mapgen.service.source import MapSource
from mapgen.service.state import Service
from mapgen.service.xyz import Tile


def tile_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["tiles"])
    most = service.settings.max_tile_features
    source = service.content.latest.map
    map_tile = Depends(_tile_from(source.info.min_zoom if source else 0))
    picture_tile = Depends(_tile_from(service.settings.imagery_min_zoom))

    @router.get("/tiles/{z}/{x}/{y}.geojson", **_tile_responses(GEOJSON_TYPE, FEATURE_COLLECTION))
    async def geojson(
        request: Request,
        tile: Annotated[Tile, map_tile],
        clip: Annotated[bool, Query(description="Cut features at the tile's edges.")] = True,
        limit: Annotated[int, Query(ge=1, le=most, description="Of each class, the largest.")] = most,
        unconfirmed: Annotated[bool, Query(description="Add what only the reference has.")] = False,
    ) -> Response:
        """The buildings and roads of one tile."""

        def encode(features: list[Feature], thinned: bool) -> EncodedTile:
            return EncodedTile.of(geojson_tile(tile, features, thinned=thinned, clip=clip), GEOJSON_TYPE)

        return await _map_tile(
            service, request, tile, ("geojson", clip), limit, encode, unconfirmed=unconfirmed
        )

    @router.get("/tiles/{z}/{x}/{y}.mvt", **_tile_responses(MVT_TYPE))
    async def vector(request: Request, tile: Annotated[Tile, map_tile]) -> Response:
        """A Mapbox vector tile with the layers `buildings` and `roads`."""
        return await _map_tile(
            service,
            request,
            tile,
            "mvt",
            most,
            lambda found, _: EncodedTile.of(vector_tile(tile, found), MVT_TYPE),
        )

    @router.get("/tiles/{z}/{x}/{y}.png", **_tile_responses(PNG_TYPE))
    async def overlay(request: Request, tile: Annotated[Tile, map_tile]) -> Response:
        """The map as a transparent picture."""
        return await _map_tile(
            service,
            request,
            tile,
            "png",
            most,
            lambda found, _: EncodedTile.of(overlay_tile(tile, found), PNG_TYPE),
        )

    @router.get("/imagery/{z}/{x}/{y}.png", **_tile_responses(PNG_TYPE))
    async def imagery(request: Request, tile: Annotated[Tile, picture_tile]) -> Response:
        """The served imagery, transparent where there is none."""
        content = await service.content.current()
        if (mosaic := content.imagery) is None:
            raise HTTPException(404, "No imagery is served. Start the service with --imagery or --bbox.")
        return await cached_reply(
            service,
            request,
            (tile, content.version),
            service.drawing,
            lambda: EncodedTile.of(imagery_tile(mosaic, tile), PNG_TYPE),
        )

    if service.content.latest.flights:

        @router.get("/before/{z}/{x}/{y}.png", **_tile_responses(PNG_TYPE))
        async def before(request: Request, tile: Annotated[Tile, picture_tile]) -> Response:
            """The earlier flight of a list of changes."""
            content = await service.content.current()
            if (mosaic := content.before) is None:
                raise HTTPException(404, "The earlier flight is not on this disk.")
            return await cached_reply(
                service,
                request,
                ("before", tile, content.version),
                service.drawing,
                lambda: EncodedTile.of(imagery_tile(mosaic, tile), PNG_TYPE),
            )

    return router


def _tile_from(min_zoom: int) -> Callable[..., object]:
    async def tile(
        z: Annotated[int, Path(ge=min_zoom, le=MAX_ZOOM)],
        x: Annotated[int, Path(ge=0, description="From the west.")],
        y: Annotated[int, Path(ge=0, description="From the north.")],
    ) -> Tile:
        if max(x, y) >= 2**z:
            raise HTTPException(404, f"There is no such tile: at zoom {z}, x and y are below {2**z}.")
        return Tile(z, x, y)

    return tile


def _tile_responses(media_type: str, schema: dict[str, Any] | None = None) -> dict[str, Any]:
    replies = {
        200: {"description": "The tile.", "content": {media_type: {"schema": schema or {}}}},
        304: {"description": "The tile still has the ETag in `If-None-Match`."},
    }
    return {"response_class": Response, "responses": replies | error_responses(404, 422, 502, 503)}


async def _map_tile(
    service: Service,
    request: Request,
    tile: Tile,
    form: Hashable,
    limit: int,
    encode: Callable[[list[Feature], bool], EncodedTile],
    *,
    unconfirmed: bool = False,
) -> Response:
    content = await service.content.current()
    source = await service.content.decided(map_of(content))
    queue = service.inference if source.needs_inference(tile) else service.drawing
    key = tile, form, limit, unconfirmed, content.version, source.info.review_version

    def make() -> EncodedTile:
        return encode(*source.features(tile, limit=limit, unconfirmed=unconfirmed))

    return await cached_reply(service, request, key, queue, make)


def map_of(content: Content) -> MapSource:
    if content.map is None:
        raise HTTPException(404, "No map is served. Start the service with an output folder or --imagery.")
    return content.map


async def cached_reply(
    service: Service, request: Request, key: Hashable, queue: WorkQueue, make: Callable[[], EncodedTile]
) -> Response:
    encoded = service.cache.get(key)
    service.metrics.lookups.labels("hit" if encoded else "miss").inc()
    if encoded is None:
        with queue.reserve():
            encoded = await queue.run(request, make)
        service.cache.put(key, encoded)
    return encoded.reply(request)
