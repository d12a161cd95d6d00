"""A network's cost: its time for a pixel on the backend that maps, as a share of the default model's."""

import time
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mapgen.config.mapping import MappingSettings
from mapgen.inference.backends import predictor_for, set_threads
from mapgen.inference.backends.onnx_runtime import OnnxPredictor, normalise
from mapgen.model.exports import FLOAT32_FILE, INT8_FILE, Exports
from mapgen.model.folder import Model, load_model
from mapgen.model.predictor import Predictor
from mapgen.networks.onnx_graphs import float32_graph, int8_graph

_REPEATS = 4
_CALIBRATION_PX = 64


class CostMeter:
    """Neither network skips empty ground, and the time does not depend on the weights or the pixels."""

    def __init__(self, settings: MappingSettings) -> None:
        precision = settings.precision or ("float32" if settings.quality == "best" else None)
        self._settings = settings.model_copy(
            update={"quality": "fast", "precision": precision, "skip_empty": False}
        )
        self._default = predictor_for(load_model(None), self._settings)

    @property
    def backend(self) -> str:
        return f"{self._default.precision} on the {self._default.device_type}"

    def cost(self, model: Model) -> float:
        """The two take turns and their best times count, so other work on the machine hardly matters."""
        predictors = predictor_for(self._exported(model), self._settings), self._default
        threads = set_threads(1)
        try:
            times = [[_seconds_per_m2(predictor) for predictor in predictors] for _ in range(_REPEATS)]
        finally:
            set_threads(threads)
        own, default = np.min(times, axis=0)
        return round(float(own / default), 3)

    def _exported(self, model: Model) -> Model:
        if not isinstance(self._default, OnnxPredictor):
            return model
        graphs = {FLOAT32_FILE: float32_graph(model)}
        if self._default.precision == "int8":
            rgb = _noise((3, _CALIBRATION_PX, _CALIBRATION_PX))
            graphs[INT8_FILE] = int8_graph(
                model, [normalise(rgb, np.ones_like(rgb[0], bool), model.card)[None]]
            )
        return replace(model, exports=Exports(graphs))


def _seconds_per_m2(predictor: Predictor) -> float:
    card, batch = predictor.card, predictor.batch_size
    side = card.window_px + 2 * card.halo_px
    rgb, valid = _noise((batch, 3, side, side)), np.ones((batch, side, side), bool)
    clock = time.thread_time if predictor.device_type == "cpu" else time.perf_counter
    started = clock()
    predictor(rgb, valid)
    return (clock() - started) / (batch * (card.window_px * card.resolution_m) ** 2)


def _noise(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
