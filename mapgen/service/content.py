"""What is served: a map, its imagery and the model. They are opened again when their files change."""

import asyncio
import logging
import time
from dataclasses import dataclass
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.imagery.identity import stored_file
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.inference.backends import predictor_for
from mapgen.inference.mapper import Mapper
from mapgen.installation import has_torch
from mapgen.model.folder import CARD_FILE, WEIGHTS_FILE, Model, load_model
from mapgen.pipeline.imagery import open_imagery
from mapgen.reviewing.queue import ReviewQueues
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.service.changes import ServedFlights, open_served_flights
from mapgen.service.decided import DecidedMap
from mapgen.service.finished import FinishedMap
from mapgen.service.live import LiveMap
from mapgen.service.source import MapSource
from mapgen.service.watch import FileWatch, folders_under
from mapgen.store.changes import holds_changes, read_change_run
from mapgen.store.files import fingerprint
from mapgen.store.run import MapRecord, RunRecord, read_run
from mapgen.store.schema import CHANGE_RUN_FILE, GEOPACKAGE_FILE, RUN_FILE

# A few files are checked for every request. Each full 200 add this pause between checks.
_FILES_PER_PAUSE, _PAUSE_S = 200, 0.2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Content:
    model: Model
    mapper: Mapper
    map: MapSource | None
    imagery: Mosaic | None
    # Changes when tiles that were made earlier may be out of date.
    version: str
    watch: FileWatch
    # If the map is a list of changes. `imagery` is then the later flight.
    flights: ServedFlights | None = None

    @property
    def before(self) -> Mosaic | None:
        return self.flights.before if self.flights else None


class ContentLoader:
    """Serves the map in a folder, or else the recipe's imagery, or else only a model."""

    def __init__(self, folder: Path | None, recipe: Recipe, *, min_zoom: int, cache_bytes: int) -> None:
        self._folder, self._recipe = folder, recipe
        self._min_zoom, self._cache_bytes = min_zoom, cache_bytes
        self._checking = asyncio.Lock()
        self._fresh_until = 0.0
        self.latest = self._open(None)
        self.queues = ReviewQueues(ReviewedMap(folder.absolute())) if folder else None
        if self.queues:  # so that a damaged file of decisions stops the start, and no tile waits for them
            self.queues.reviewed.changes()

    async def current(self) -> Content:
        """As the files are now. Raises a MapgenError while they cannot be read."""
        asked_at = time.monotonic()
        async with self._checking:
            if asked_at >= self._fresh_until:  # requests that waited together share one check
                pause_s = len(self.latest.watch.stamps) // _FILES_PER_PAUSE * _PAUSE_S
                fresh_until = time.monotonic() + pause_s
                await asyncio.to_thread(self._reopen_if_changed)
                self._fresh_until = fresh_until
        return self.latest

    async def decided(self, source: MapSource) -> MapSource:
        """The map with the decisions that stand now. It stays so, whatever is decided next."""
        return await asyncio.to_thread(DecidedMap, source, self.queues) if self.queues else source

    def close(self) -> None:
        for mosaic in filter(None, (self.latest.imagery, self.latest.before)):
            mosaic.close()

    def _reopen_if_changed(self) -> None:
        if (earlier := self.latest).watch.has_changed():
            self.close()  # first, because GDAL shares the open files of VRTs
            self.latest = self._open(earlier)
            if self.latest.version != earlier.version:
                log.info("The served files have changed, and were opened again.")

    def _open(self, earlier: Content | None) -> Content:
        folder, recipe, started_ns = self._folder, self._recipe, time.time_ns()
        is_changes = folder is not None and holds_changes(folder)
        # With changes, an area is that of their flights, and does not ask for the newest NAIP.
        streams = not is_changes and (recipe.bbox or recipe.area or recipe.place)
        imagery = open_imagery(recipe) if recipe.imagery or streams else None
        model = earlier.model if earlier else None
        source: MapSource | None = None
        files: list[Path] = []
        flights = None
        if folder is not None and is_changes:
            record = read_change_run(folder)
            source, flights = FinishedMap(folder, record.map), open_served_flights(record, recipe)
            imagery = imagery if recipe.imagery else flights.after
            files += [folder / CHANGE_RUN_FILE, folder / GEOPACKAGE_FILE]
            files += flights.before.source.local_files() if flights.before else ()
        elif folder is not None:
            run = read_run(folder)
            if run.map is None:
                raise InputError(f"{folder} holds a model but no map. Give it as --model, with --imagery.")
            source = FinishedMap(folder, run.map)
            imagery = imagery or _imagery_of(run, run.map)
            files += [folder / RUN_FILE, folder / GEOPACKAGE_FILE]
            if recipe.model is None and (folder / "model" / CARD_FILE).is_file():
                model = load_model(folder / "model")
                if not (model.exports or has_torch()):
                    log.warning(
                        "Uploads are mapped with the default model, because the map's own needs torch."
                    )
                    model = None
                files += [folder / "model" / CARD_FILE, folder / "model" / WEIGHTS_FILE]
        model = model or load_model(recipe.model)
        mapper = earlier.mapper if earlier and earlier.model == model else self._mapper(model)
        files += imagery.source.local_files() if imagery else ()
        watch = FileWatch(files, folders_under(recipe.imagery), read_since_ns=started_ns)
        stamps = {path: stamp for path, stamp in watch.stamps.items() if stamp}
        version = fingerprint(mapper.predictor.fingerprint, imagery and imagery.fingerprint(), stamps)
        if earlier and earlier.version == version:  # keep the ground that is mapped already
            source, imagery, flights = earlier.map, earlier.imagery, earlier.flights
        elif source is None and imagery is not None:
            source = LiveMap(imagery, mapper, min_zoom=self._min_zoom, cache_bytes=self._cache_bytes)
        return Content(model, mapper, source, imagery, version, watch, flights)

    def _mapper(self, model: Model) -> Mapper:
        settings = self._recipe.mapping
        predictor = predictor_for(model, settings)
        log.info("Mapping on %s in %s.", predictor.device_type, predictor.precision)
        return Mapper(predictor, settings)


def _imagery_of(run: RunRecord, record: MapRecord) -> Mosaic | None:
    """The run's own files, where they still are. The map is served without them too."""
    present = [image.uri for image in record.images if stored_file(image.uri)]
    if len(present) < len(record.images):
        log.warning(
            "%d of the map's %d images are not on this disk. To show them, give --imagery or --bbox.",
            len(record.images) - len(present),
            len(record.images),
        )
    try:
        return open_mosaic(present, bands=run.bands, settings=run.sources) if present else None
    except InputError as error:
        log.warning("Serving the map without imagery. %s", error)
        return None
