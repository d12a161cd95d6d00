"""The runtimes that can run a model. Each is imported on use, because torch takes seconds to load."""

from mapgen.config.mapping import Quality
from mapgen.model.folder import Model
from mapgen.model.predictor import Predictor


def open_predictor(model: Model, *, quality: Quality = "fast", device: str | None = None) -> Predictor:
    """Without a device, the fastest that works."""
    from mapgen.inference.backends.pytorch import TorchPredictor

    return TorchPredictor(model, quality=quality, device=device)


def choose_device(name: str | None, *, index: int = 0) -> str:
    """Such as cpu or cuda:1. Workers on one node pass their index, to spread over its GPUs."""
    from mapgen.inference.backends import pytorch

    return pytorch.choose_device(name, index)


def set_threads(count: int) -> int:
    """Set the threads that one call of a predictor may use, and return the earlier number."""
    from mapgen.inference.backends import pytorch

    return pytorch.set_threads(count)
