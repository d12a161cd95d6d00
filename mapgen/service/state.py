"""Everything that the routes share: what is served, the queues and the cache."""

from dataclasses import dataclass
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.config.service import ServiceSettings
from mapgen.config.sources import SourceSettings
from mapgen.service.cache import TileCache
from mapgen.service.content import ContentLoader
from mapgen.service.monitoring import Metrics
from mapgen.service.queues import WorkQueue
from mapgen.service.receiving import UploadReceiver

_DRAWING_THREADS = 4
_WAITING_DELIVERIES = 4


@dataclass(frozen=True)
class Service:
    settings: ServiceSettings
    content: ContentLoader
    bands: str | None
    sources: SourceSettings
    receiver: UploadReceiver
    # Apart, so that neither a long upload nor a cold view holds up tiles that only need drawing.
    uploads: WorkQueue
    inference: WorkQueue
    drawing: WorkQueue
    deciding: WorkQueue
    delivery: WorkQueue
    cache: TileCache
    metrics: Metrics
    # Whether it takes decisions.
    writable: bool

    @property
    def queues(self) -> tuple[WorkQueue, ...]:
        return self.uploads, self.inference, self.drawing, self.deciding, self.delivery

    def close(self) -> None:
        for queue in self.queues:
            queue.close()
        self.content.close()


def open_service(
    folder: Path | None, recipe: Recipe, settings: ServiceSettings, *, review: bool = False
) -> Service:
    """Serve the map in a folder, or else the recipe's imagery, or else only uploads."""
    # A live map keeps its mapped ground in half of the memory for caches.
    cache_bytes = settings.cache_mb * 10**6 // (2 if folder is None else 1)
    return Service(
        settings,
        ContentLoader(folder, recipe, min_zoom=settings.min_zoom, cache_bytes=cache_bytes),
        recipe.bands,
        recipe.sources,
        UploadReceiver(max_mb=settings.max_upload_mb, idle_s=settings.upload_idle_s),
        uploads=WorkQueue("upload", threads=1, capacity=settings.upload_queue),
        inference=WorkQueue("inference", threads=1, capacity=settings.tile_queue),
        drawing=WorkQueue("drawing", threads=_DRAWING_THREADS, capacity=settings.tile_queue),
        deciding=WorkQueue("review", threads=1, capacity=settings.tile_queue),
        delivery=WorkQueue("delivery", threads=1, capacity=_WAITING_DELIVERIES),
        cache=TileCache(cache_bytes),
        metrics=Metrics(),
        writable=review,
    )
