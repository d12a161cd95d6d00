"""The routes, put together as an ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from fastapi import FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from pydantic import BaseModel

from mapgen.installation import version
from mapgen.service.auth import may_read, needs_full_token
from mapgen.service.coverage import coverage_routes
from mapgen.service.error_replies import add_error_handlers, error_responses
from mapgen.service.metadata import metadata_routes
from mapgen.service.monitoring import MetricsMiddleware
from mapgen.service.pages import page_routes
from mapgen.service.review import decision_routes, queue_routes
from mapgen.service.state import Service
from mapgen.service.tiles import tile_routes
from mapgen.service.upload import upload_routes


class Health(BaseModel):
    status: Literal["ok"] = "ok"


def create_app(service: Service) -> FastAPI:
    settings = service.settings

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    app = FastAPI(
        title="mapgen",
        summary="Building footprints and roads from aerial imagery.",
        version=version(),
        servers=[{"url": settings.public_url}] if settings.public_url else None,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
    )
    add_error_handlers(app)
    for router, guards in (
        (upload_routes(service), needs_full_token(settings, to="map a file")),
        (tile_routes(service), may_read(settings)),
        (metadata_routes(service), may_read(settings)),
        (coverage_routes(service), may_read(settings)),
        (queue_routes(service), may_read(settings)),
        (decision_routes(service), needs_full_token(settings, to="review")),
    ):
        app.include_router(router, dependencies=guards, responses=error_responses(401))
    app.include_router(page_routes(writable=service.writable))

    @app.get("/healthz", tags=["operations"])
    async def health() -> Health:
        """Answers once the model is loaded, and however full the queues are."""
        return Health()

    @app.get("/metrics", tags=["operations"], response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics."""
        for queue in service.queues:
            service.metrics.queued.labels(queue.name).set(queue.pending)
        service.metrics.cache_bytes.set(service.cache.size_bytes())
        return Response(generate_latest(service.metrics.registry), media_type="text/plain; version=0.0.4")

    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST"),
            allow_headers=("Authorization", "If-None-Match"),
            expose_headers=("ETag", "Retry-After"),
        )
    app.add_middleware(MetricsMiddleware, service.metrics)
    return app
