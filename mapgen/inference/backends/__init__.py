"""The runtimes that can run a model. Each is imported on use, because torch takes seconds to load."""

import sys

from mapgen.config.mapping import MappingSettings, Precision, Quality
from mapgen.errors import InputError
from mapgen.inference.backends.hardware import has_fast_int8, may_have_gpu
from mapgen.installation import has_torch, require_torch
from mapgen.model.exports import INT8_FILE
from mapgen.model.folder import Model
from mapgen.model.predictor import Predictor


def open_predictor(
    model: Model,
    *,
    quality: Quality = "fast",
    device: str | None = None,
    precision: Precision | None = None,
    skip_empty: bool = True,
) -> Predictor:
    """Without a device or a precision, the fastest that works. `best` quality takes no shortcut by itself."""
    exports, fast = model.exports, quality == "fast"
    has_int8 = exports is not None and INT8_FILE in exports.graphs
    if precision == "int8" and not (has_int8 and device in (None, "cpu")):
        raise InputError("int8 needs the CPU, and a model that has it. Leave mapping.precision out.")
    if exports and (precision == "int8" or choose_device(device) == "cpu"):
        from mapgen.inference.backends.onnx_runtime import OnnxPredictor

        precision = precision or ("int8" if fast and has_int8 and has_fast_int8() else "float32")
        return OnnxPredictor(model, quality=quality, precision=precision, skip_empty=skip_empty and fast)
    is_large = model.card.architecture.foundation
    require_torch("The large model" if is_large else f"{model.folder}, a model without ONNX files,")
    from mapgen.inference.backends.pytorch import TorchPredictor, dtype_of

    return TorchPredictor(model, quality=quality, device=device, dtype=dtype_of(precision))


def predictor_for(model: Model, settings: MappingSettings, *, device: str | None = None) -> Predictor:
    """`device` replaces that of the settings."""
    predictor = open_predictor(
        model,
        quality=settings.quality,
        device=device or settings.device,
        precision=settings.precision,
        skip_empty=settings.skip_empty,
    )
    # Its answers do not depend on the thresholds, so its fingerprint stays.
    predictor.card = model.card.with_thresholds(settings.thresholds)
    return predictor


def choose_device(name: str | None, *, index: int = 0) -> str:
    """Such as cpu or cuda:1. Workers on one node pass their index, to spread over its GPUs."""
    if name == "cpu" or (name is None and not (has_torch() and may_have_gpu())):
        return "cpu"
    require_torch(f"The device {name}")
    from mapgen.inference.backends import pytorch

    return pytorch.choose_device(name, index)


def set_threads(count: int) -> int:
    """Set the threads that one call of a torch predictor may use, and return the earlier number."""
    if f"{__name__}.pytorch" not in sys.modules:
        return count
    from mapgen.inference.backends import pytorch

    return pytorch.set_threads(count)
