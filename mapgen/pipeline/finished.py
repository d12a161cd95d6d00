"""Opening a finished map to write its files again, with the settings that it was made with."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from mapgen.config.labels import LabelRules
from mapgen.config.outputs import OutputSettings
from mapgen.errors import InputError, MapgenError
from mapgen.imagery.discover import is_url
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.store.lock import lock_files
from mapgen.store.run import MapRecord, RunRecord, read_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedRun:
    record: RunRecord
    # The record's own.
    map: MapRecord
    labels: LabelRules
    outputs: OutputSettings
    # For the report's pictures. Only local files, so that nothing is downloaded.
    imagery: Mosaic | None


@contextmanager
def open_finished(folder: Path) -> Iterator[FinishedRun]:
    """No other process replaces the map's files within the block."""
    read_run(folder)  # before the lock, which would leave a file in a folder that is not ours
    with lock_files(folder):
        record = read_run(folder)
        if record.map is None:
            raise InputError(f"{folder} holds a model but no map. Make one with `mapgen predict --model`.")
        try:
            rules = LabelRules.model_validate(record.settings.get("labels", {}))
            outputs = OutputSettings.model_validate(record.settings.get("outputs", {}))
        except ValidationError as error:
            raise InputError(
                f"{folder} was made with settings that this release lacks. Upgrade mapgen."
            ) from error
        imagery = _reopen_imagery(record, record.map)
        with closing(imagery) if imagery else nullcontext():
            yield FinishedRun(record, record.map, rules, outputs, imagery)


def _reopen_imagery(record: RunRecord, mapped: MapRecord) -> Mosaic | None:
    paths = [image.uri for image in mapped.images if not is_url(image.uri)]
    try:
        return open_mosaic(paths, bands=record.bands, settings=record.sources) if paths else None
    except MapgenError as error:
        log.warning("The report's pictures will have no imagery. %s", error)
        return None
