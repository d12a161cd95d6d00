"""Prometheus metrics and the access log."""

import logging
import time
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger(__name__)

_BUCKETS_S = (0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 60, 300)
_POLLED_ROUTES = ("/healthz", "/metrics")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("mapgen_requests", "Replies sent", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "mapgen_request_seconds", "Time to reply", ["route"], buckets=_BUCKETS_S, registry=registry
        )
        self.queued = Gauge("mapgen_queued", "Requests that wait or run", ["queue"], registry=registry)
        self.lookups = Counter("mapgen_tile_cache", "Tile look-ups", ["result"], registry=registry)
        self.cache_bytes = Gauge("mapgen_tile_cache_bytes", "Size of the cached tiles", registry=registry)


class MetricsMiddleware:
    """Counts and logs each request. The query is left out of both, because it may hold the tile token."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.monotonic(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            seconds = time.monotonic() - started
            # The pattern and not the path, or every tile would become a time series.
            route = scope["route"].path if "route" in scope else "other"
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(seconds)
            level = logging.DEBUG if route in _POLLED_ROUTES else logging.INFO
            path = quote(scope["path"].partition("?")[0])  # some clients escape the question mark
            log.log(level, "%s %s %d %.0f ms", scope["method"], path, status, seconds * 1000)
