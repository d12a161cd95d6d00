"""What runs on a Dask worker. The scheduler imports this module too, so torch is imported only on use."""

import pickle
import threading
from collections import ChainMap
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, cast

from distributed import WorkerPlugin, get_client, get_worker

from mapgen import installation
from mapgen.config.mapping import MappingSettings
from mapgen.errors import ClusterError
from mapgen.geo import Window
from mapgen.memory import keep_freed_memory

if TYPE_CHECKING:
    from mapgen.imagery.mosaic import Mosaic
    from mapgen.inference.mapper import Mapper

# A cell, and with `probabilities` the answers that are kept for it.
CellRequest = tuple[Window, dict[str, bytes] | None]

_loading = threading.Lock()


@dataclass(frozen=True)
class MappedCell:
    """Cells travel back through Dask, so workers need no access to the output folder."""

    data: bytes
    error: str | None
    cpu_s: dict[str, float]
    predictor: str  # its fingerprint
    # Those that the network gave just now.
    answers: dict[str, bytes] = field(default_factory=dict)


class MappingJob(WorkerPlugin):
    """The model and the imagery's description. Dask hands it to each worker once, also to those that join."""

    def __init__(self, model_files: dict[str, bytes], mosaic: "Mosaic", settings: MappingSettings) -> None:
        self._model_files, self._settings = model_files, settings
        # Unpickled in a task, where it does not hold up the worker's heartbeat.
        self._mosaic = pickle.dumps(mosaic)
        self._version = installation.version()
        self._loaded: tuple[Mapper, Mosaic] | None = None

    def open(self) -> tuple["Mapper", "Mosaic"]:
        from mapgen.inference.backends import choose_device, predictor_for
        from mapgen.inference.mapper import Mapper
        from mapgen.model.folder import load_model

        if (version := installation.version()) != self._version:
            raise ClusterError(
                f"A worker has mapgen {version}, not {self._version}. Install the same on all."
            )
        with _loading:
            if self._loaded is None:
                with TemporaryDirectory() as folder:
                    for name, content in self._model_files.items():
                        Path(folder, name).write_bytes(content)
                    model = load_model(Path(folder))
                device = choose_device(self._settings.wanted_device, index=worker_index())
                predictor = predictor_for(model, self._settings, device=device)
                self._loaded = Mapper(predictor, self._settings), pickle.loads(self._mosaic)
            return self._loaded


def map_cell(job_name: str, request: CellRequest) -> MappedCell:
    from mapgen.batch.retries import attempt_cell
    from mapgen.inference.mapper import Mapper

    mapper, mosaic = _open_job(job_name)
    (cell, kept), fresh = request, dict[str, bytes]()
    if kept is not None:
        mapper = Mapper(mapper.predictor, mapper.settings, answers=ChainMap(fresh, kept))
    result = attempt_cell(mapper, mosaic, cell)
    return MappedCell(result.encode(), result.error, result.cpu_s, mapper.predictor.fingerprint, fresh)


def predictor_fingerprint(job_name: str) -> str:
    mapper, _ = _open_job(job_name)
    return mapper.predictor.fingerprint


def worker_index() -> int:
    """What spreads workers over the GPUs that they see: a local worker's number, or else its address's rank.

    Ranks count through the whole cluster, because containers that share GPUs each have their own address.
    """
    worker = get_worker()
    if isinstance(worker.name, int):
        return worker.name
    return sum(address < worker.address for address in get_client().nthreads())


def _open_job(name: str) -> tuple["Mapper", "Mosaic"]:
    from mapgen.batch.threads import use_one_core

    keep_freed_memory()
    opened = cast(MappingJob, get_worker().plugins[name]).open()
    use_one_core()
    return opened
