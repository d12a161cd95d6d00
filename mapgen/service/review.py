"""The routes under `/v1/review`: the queues, decisions, and writing the map's files."""

import logging
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel

from mapgen.errors import InputError, OutputError
from mapgen.geo import Kind
from mapgen.pipeline import review as pipeline
from mapgen.reviewing.decisions import Decision
from mapgen.reviewing.queue import QueueName, ReviewQueues
from mapgen.reviewing.reviewed_map import ReviewedMap, UnknownFeatureError
from mapgen.service.encoding import GEOJSON_TYPE, feature_collection
from mapgen.service.error_replies import error_responses
from mapgen.service.origins import own_page_only
from mapgen.service.queues import WorkQueue
from mapgen.service.review_bodies import (
    Decisions,
    Delivery,
    Drawing,
    Ids,
    Reshaping,
    Undoing,
    documented_body,
    read_body,
)
from mapgen.service.state import Service

T = TypeVar("T")

_MAX_PAGE = 1000

log = logging.getLogger(__name__)


def queue_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/review", tags=["review"])

    @router.get(
        "/queues/{name}",
        response_class=Response,
        responses={200: {"content": {GEOJSON_TYPE: {}}}} | error_responses(404, 422, 503),
    )
    async def queue(
        name: QueueName,
        kind: Annotated[Kind | None, Query(alias="class")] = None,
        after: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
        limit: Annotated[int, Query(ge=0, le=_MAX_PAGE)] = 100,
    ) -> Response:
        """A page of a queue as a FeatureCollection, with `left`, the count of the whole queue, and `next`."""
        page = await _run(
            service, service.deciding, lambda queues: queues.page(name, kind=kind, after=after, limit=limit)
        )
        body = feature_collection(page.features, left=page.left, next=page.next)
        return Response(body, media_type=GEOJSON_TYPE, headers={"Cache-Control": "no-store"})

    return router


def decision_routes(service: Service) -> APIRouter:
    async def is_writable() -> None:
        if not service.writable:
            raise HTTPException(403, "This service does not write. Start it as `mapgen serve DIR --review`.")

    router = APIRouter(
        prefix="/v1/review",
        tags=["review"],
        dependencies=[Depends(own_page_only(service.settings)), Depends(is_writable)],
        responses=error_responses(403, 409, 422, 503),
    )

    async def decide(record: Callable[[ReviewedMap], list[Decision]]) -> Decisions:
        return Decisions.of(await _run(service, service.deciding, lambda queues: record(queues.reviewed)))

    @router.post("/accept", **_taking(Ids))
    async def accept(request: Request) -> Decisions:
        """Keep features. Like every decision, it is on disk before the reply, and in the next tile."""
        body = await read_body(request, Ids)
        return await decide(lambda reviewed: reviewed.accept(body.ids))

    @router.post("/reject", **_taking(Ids))
    async def reject(request: Request) -> Decisions:
        """Leave features out."""
        body = await read_body(request, Ids)
        return await decide(lambda reviewed: reviewed.reject(body.ids))

    @router.post("/reshape", **_taking(Reshaping))
    async def reshape(request: Request) -> Decisions:
        """Give a feature another shape."""
        body = await read_body(request, Reshaping)
        return await decide(lambda reviewed: [reviewed.reshape(body.id, body.shape)])

    @router.post("/draw", **_taking(Drawing))
    async def draw(request: Request) -> Decisions:
        """Add a building as a Polygon, or a road as a LineString."""
        body = await read_body(request, Drawing)
        return await decide(lambda reviewed: [reviewed.draw(body.shape)])

    @router.post("/undo", **_taking(Undoing))
    async def undo(request: Request) -> Decisions:
        """Take decisions back, and list them."""
        body = await read_body(request, Undoing)
        return await decide(lambda reviewed: reviewed.undo(body.ids, keys=body.keys))

    @router.post("/deliver")
    async def deliver() -> Delivery:
        """Write the map's files again with all decisions, as `mapgen review` does."""
        result = await _run(
            service, service.delivery, lambda queues: pipeline.deliver(queues.reviewed.folder)
        )
        return Delivery(
            buildings=result.record.total("building").count, roads=result.record.total("road").count
        )

    return router


def _taking(body: type[BaseModel]) -> dict[str, Any]:
    return {"openapi_extra": documented_body(body), "responses": error_responses(404, 413)}


async def _run(service: Service, queue: WorkQueue, job: Callable[[ReviewQueues], T]) -> T:
    if (queues := service.content.queues) is None:
        raise HTTPException(404, "Only a finished map can be reviewed. Start the service with its folder.")
    try:
        with queue.reserve():
            return await queue.run_to_end(lambda: job(queues))
    except (InputError, OutputError) as error:
        if isinstance(error, OutputError):
            log.error("%s", error)
        folder = queues.reviewed.folder
        status = (
            404 if isinstance(error, UnknownFeatureError) else 422 if isinstance(error, InputError) else 409
        )
        raise HTTPException(status, str(error).replace(str(folder), folder.name)) from error
