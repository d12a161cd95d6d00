"""Everything that the routes share: the model, what is served, the queues and the cache."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.config.service import ServiceSettings
from mapgen.errors import InputError
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.inference.backends import open_predictor
from mapgen.inference.mapper import Mapper
from mapgen.model.card import ModelCard
from mapgen.model.folder import CARD_FILE, load_model
from mapgen.pipeline.imagery import open_imagery
from mapgen.service.cache import TileCache
from mapgen.service.finished import FinishedMap
from mapgen.service.live import LiveMap
from mapgen.service.monitoring import Metrics
from mapgen.service.queues import WorkQueue
from mapgen.service.source import MapSource
from mapgen.store.run import MapRecord, read_run

_DRAWING_THREADS = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    settings: ServiceSettings
    mapper: Mapper
    bands: str | None
    map: MapSource | None
    imagery: Mosaic | None
    # Apart, so that neither a long upload nor a cold view holds up tiles that only need drawing.
    uploads: WorkQueue
    inference: WorkQueue
    drawing: WorkQueue
    cache: TileCache
    metrics: Metrics

    @property
    def card(self) -> ModelCard:
        return self.mapper.predictor.card

    @property
    def queues(self) -> tuple[WorkQueue, ...]:
        return self.uploads, self.inference, self.drawing

    def close(self) -> None:
        for queue in self.queues:
            queue.close()
        if self.imagery:
            self.imagery.close()


def open_service(folder: Path | None, recipe: Recipe, settings: ServiceSettings) -> Service:
    """Serve the map in a folder, or else the recipe's imagery, or else only uploads."""
    source: MapSource | None = None
    imagery = open_imagery(recipe) if recipe.imagery or recipe.bbox or recipe.area else None
    model_folder = recipe.model
    if folder is not None:
        run = read_run(folder)
        if run.map is None:
            raise InputError(f"{folder} holds a model but no map. Give it as --model, with --imagery.")
        source = FinishedMap(folder, run.map)
        bands = run.settings.get("bands")
        imagery = imagery or _imagery_of(run.map, bands=bands if isinstance(bands, str) else None)
        if model_folder is None and (folder / "model" / CARD_FILE).is_file():
            model_folder = folder / "model"
    predictor = open_predictor(
        load_model(model_folder), quality=recipe.mapping.quality, device=recipe.mapping.device
    )
    log.info("Mapping on %s in %s.", predictor.device_type, predictor.precision)
    mapper = Mapper(predictor, recipe.mapping)
    cache_bytes = settings.cache_mb * 10**6
    if source is None and imagery is not None:
        cache_bytes //= 2
        source = LiveMap(imagery, mapper, min_zoom=settings.min_zoom, cache_bytes=cache_bytes)
    return Service(
        settings,
        mapper,
        recipe.bands,
        source,
        imagery,
        uploads=WorkQueue("upload", threads=1, capacity=settings.upload_queue),
        inference=WorkQueue("inference", threads=1, capacity=settings.tile_queue),
        drawing=WorkQueue("drawing", threads=_DRAWING_THREADS, capacity=settings.tile_queue),
        cache=TileCache(cache_bytes),
        metrics=Metrics(),
    )


def _imagery_of(record: MapRecord, *, bands: str | None) -> Mosaic | None:
    """The run's own files, where they still are. The map is served without them too."""
    present = [image.uri for image in record.images if _is_stored(image.uri)]
    if len(present) < len(record.images):
        log.warning(
            "%d of the map's %d images are not on this disk. To show them, give --imagery or --bbox.",
            len(record.images) - len(present),
            len(record.images),
        )
    try:
        return open_mosaic(present, bands=bands) if present else None
    except InputError as error:
        log.warning("Serving the map without imagery. %s", error)
        return None


def _is_stored(uri: str) -> bool:
    """True also for a member of an archive, and never for a URL."""
    path = Path(uri.removeprefix("/vsizip/"))
    return path.is_absolute() and any(file.is_file() for file in (path, *path.parents))
