"""The routes that describe the service: its TileJSON and its model."""

import asyncio
from typing import Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from mapgen.config.service import MAX_ZOOM
from mapgen.geo import Bounds
from mapgen.model.card import ModelCard
from mapgen.service.content import Content
from mapgen.service.decided import DecidedMap
from mapgen.service.encoding import TILE_COLOURS
from mapgen.service.error_replies import error_responses
from mapgen.service.source import MapInfo
from mapgen.service.state import Service
from mapgen.store.changes import CHANGE_FIELDS
from mapgen.store.schema import FOUND_FIELDS, PLURAL
from mapgen.writers.palette import CHANGE_COLOURS, COLOURS

VIEWER_COLOURS = TILE_COLOURS | {
    "unconfirmed": COLOURS["unconfirmed"],
    "reviewed": COLOURS["aligned"],
    "outdated": "#b48cff",
}

_TILE_TYPES = {str: "String", float: "Number", bool: "Boolean"}
_FIRST_ZOOM = 17
_NO_MAP = MapInfo("none", "Buildings and roads from the GeoTIFFs that you give it.")


class VectorLayer(BaseModel):
    id: str
    fields: dict[str, str]


class Changes(BaseModel):
    """The served features are changes between two flights, and `imagery` is the later one."""

    before: str
    after: str
    before_imagery: str | None
    colours: dict[str, str]


class Extras(BaseModel):
    """What TileJSON has no key for."""

    source: Literal["live", "finished", "none"]
    # Changes when the map or its imagery is replaced.
    version: str
    # Changes with every decision on a finished map.
    review_version: str | None
    writable: bool
    compared: bool
    colours: dict[str, str]
    # Of a finished map: `new`, `unconfirmed` and `reviewed` features, and `outdated` decisions.
    counts: dict[str, int]
    max_tile_features: int
    max_upload_mb: float
    geojson: str
    overlay: str
    imagery: str | None
    imagery_minzoom: int | None
    changes: Changes | None = None


class TileJson(BaseModel):
    tilejson: str = "3.0.0"
    name: str = "mapgen"
    scheme: str = "xyz"
    description: str
    attribution: str
    tiles: list[str]
    minzoom: int
    maxzoom: int = MAX_ZOOM
    bounds: Bounds
    center: tuple[float, float, int]
    vector_layers: list[VectorLayer]
    mapgen: Extras


def metadata_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["about"])

    @router.get("/tilejson.json", responses=error_responses(502))
    async def tilejson(request: Request, response: Response) -> TileJson:
        """What a map client needs to add the tiles. Its addresses carry the tile token, if there is one."""
        response.headers["Cache-Control"] = "private, no-cache"
        base_url = service.settings.public_url or str(request.base_url).rstrip("/")
        content = await service.content.current()
        source = content.map and await service.content.decided(content.map)
        if isinstance(source, DecidedMap):
            return _tilejson(service, content, await asyncio.to_thread(source.counted_info), base_url)
        return _tilejson(service, content, source.info if source else _NO_MAP, base_url)

    @router.get("/model", responses=error_responses(502))
    async def model() -> ModelCard:
        """The model that maps uploads and live tiles."""
        return (await service.content.current()).model.card

    return router


def _tilejson(service: Service, content: Content, info: MapInfo, base_url: str) -> TileJson:
    settings = service.settings
    query = f"?{urlencode({'token': settings.tile_token.get_secret_value()})}" if settings.tile_token else ""

    def address(route: str, suffix: str) -> str:
        return f"{base_url}/v1/{route}/{{z}}/{{x}}/{{y}}.{suffix}{query}"

    status = {"osm_status": "String", "osm_id": "String"} if info.compared else {}
    status |= {"review_outdated": "Boolean"} if info.review_version else {}
    layers = [
        VectorLayer(
            id=PLURAL[kind],
            fields={name: _TILE_TYPES[type_] for name, type_ in fields.items()} | status,
        )
        for kind, fields in (CHANGE_FIELDS if content.flights else FOUND_FIELDS).items()
    ]
    changes = content.flights and Changes(
        before=content.flights.before_name,
        after=content.flights.after_name,
        before_imagery=address("before", "png") if content.before else None,
        colours=CHANGE_COLOURS,
    )
    return TileJson(
        description=info.description,
        attribution=info.attribution or "",
        tiles=[address("tiles", "mvt")],
        minzoom=info.min_zoom,
        bounds=info.bounds,
        center=(*info.centre, max(info.min_zoom, _FIRST_ZOOM)),
        vector_layers=layers,
        mapgen=Extras(
            source=info.source,
            version=content.version,
            review_version=info.review_version,
            writable=service.writable,
            compared=info.compared,
            colours=VIEWER_COLOURS,
            counts=info.counts,
            max_tile_features=settings.max_tile_features,
            max_upload_mb=settings.max_upload_mb,
            geojson=address("tiles", "geojson"),
            overlay=address("tiles", "png"),
            imagery=address("imagery", "png") if content.imagery else None,
            imagery_minzoom=settings.imagery_min_zoom if content.imagery else None,
            changes=changes,
        ),
    )
