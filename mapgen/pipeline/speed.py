"""How fast this machine maps."""

import logging
import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from pydantic import BaseModel, PositiveFloat, ValidationError

from mapgen import installation
from mapgen.batch.threads import available_cores
from mapgen.config.recipe import Recipe
from mapgen.errors import OutputError
from mapgen.inference.backends import predictor_for, set_threads
from mapgen.model.card import ModelCard
from mapgen.model.folder import load_model
from mapgen.store.files import fingerprint, write_text

# The default network in int8 takes, for a megapixel, as long as this much float32 matrix multiplication.
_GFLOP_PER_MEGAPIXEL = 70.0
_VIEWS = {"fast": 1, "best": 8}
# CPU time for reading, vectors and outputs, as a share of the default network's.
_OTHER_WORK = 0.45
_FLOAT32_SLOWDOWN = 2.0
_MATRIX_SIDE = 1024

log = logging.getLogger(__name__)


class Speed(BaseModel):
    megapixels_per_s: PositiveFloat
    # What was timed.
    basis: str


def machine_speed(recipe: Recipe, card: ModelCard, *, may_load_model: bool) -> Speed:
    """Time the recipe's model, once for each machine. Ground that it may skip counts in full.

    Without the model or an earlier timing, matrix multiplication is timed in its place.
    """
    settings = recipe.mapping
    machine = (
        platform.node(),
        available_cores(),
        settings.device,
        installation.version(),
        [os.environ.get(name) for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")],
    )
    work = card.architecture.model_dump(), card.window_px, card.halo_px, settings.quality, settings.precision
    path = recipe.sources.cache_folder / "speed" / f"{fingerprint(machine, work)}.json"
    with suppress(OSError, ValidationError):
        return Speed.model_validate_json(path.read_bytes())
    if not may_load_model:
        return _from_matrices(recipe)
    speed = _from_model(recipe)
    try:
        write_text(path, speed.model_dump_json())
    except (OutputError, OSError) as error:
        log.debug("The timing is not kept: %s", error)
    return speed


def _from_model(recipe: Recipe) -> Speed:
    settings = recipe.mapping
    precision = settings.precision or ("float32" if settings.quality == "best" else None)
    one_view = settings.model_copy(update={"quality": "fast", "precision": precision, "skip_empty": False})
    predictor = predictor_for(load_model(recipe.model), one_view)
    card, batch = predictor.card, predictor.batch_size
    side = card.window_px + 2 * card.halo_px
    rgb = np.random.default_rng(0).integers(0, 256, (batch, 3, side, side), dtype=np.uint8)
    threads = set_threads(1)
    try:
        seconds = _best_time_s(lambda: predictor(rgb, np.ones((batch, side, side), dtype=bool)))
    finally:
        set_threads(threads)
    if predictor.device_type == "cpu":  # each core maps windows of its own
        seconds /= available_cores()
    seconds_per_megapixel = seconds / (batch * card.window_px**2 / 1e6) * _VIEWS[recipe.mapping.quality]
    # The other work stays on the CPU, however fast a GPU is.
    seconds_per_megapixel += _OTHER_WORK * _matrix_s_per_megapixel()
    return Speed(megapixels_per_s=1 / seconds_per_megapixel, basis=f"the model on {predictor.device_type}")


def _from_matrices(recipe: Recipe) -> Speed:
    settings = recipe.mapping
    in_float32 = settings.precision == "float32" or settings.quality == "best"
    passes = _VIEWS[settings.quality] * (_FLOAT32_SLOWDOWN if in_float32 else 1)
    seconds_per_megapixel = _matrix_s_per_megapixel() * (passes + _OTHER_WORK)
    basis = "matrix arithmetic on the CPU, which is rough: planning a small box times the model itself"
    return Speed(megapixels_per_s=1 / seconds_per_megapixel, basis=basis)


def _matrix_s_per_megapixel() -> float:
    matrix = np.ones((_MATRIX_SIDE, _MATRIX_SIDE), dtype=np.float32)
    return _best_time_s(lambda: matrix @ matrix) * _GFLOP_PER_MEGAPIXEL / (2 * _MATRIX_SIDE**3 / 1e9)


def _best_time_s(work: Callable[[], object]) -> float:
    """The first call warms up, and other programs only ever make a call slower."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
