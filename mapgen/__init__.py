"""Building footprints and routable roads from aerial imagery. `__all__` is the Python API."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from mapgen.errors import InputError, MapgenError, StoppedError
from mapgen.imagery.environment import ignore_foreign_gdal
from mapgen.progress import Monitor, Progress

if TYPE_CHECKING:
    from mapgen.config.recipe import Recipe
    from mapgen.demo.run import run_demo
    from mapgen.metrics.scores import Scores
    from mapgen.pipeline.api import change, fetch, plan, predict, run, train, tune
    from mapgen.pipeline.change import ChangeResult
    from mapgen.pipeline.compare import CompareResult
    from mapgen.pipeline.compare import compare_map as compare
    from mapgen.pipeline.evaluate import evaluate_map as evaluate
    from mapgen.pipeline.export import ExportResult
    from mapgen.pipeline.export import export_map as export
    from mapgen.pipeline.fetch import FetchResult
    from mapgen.pipeline.loaded_model import LoadedModel, Prediction, load_model
    from mapgen.pipeline.mapping import MapResult
    from mapgen.pipeline.plan import Plan
    from mapgen.pipeline.review import ReviewResult
    from mapgen.pipeline.review import review_map as review
    from mapgen.pipeline.train_result import TrainResult
    from mapgen.pipeline.tune_result import TuneResult
    from mapgen.pipeline.views import FinishedMap, open_map
    from mapgen.service.command import serve

ignore_foreign_gdal()
# ONNX Runtime reads this when it is imported, and otherwise sends telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "ChangeResult",
    "CompareResult",
    "ExportResult",
    "FetchResult",
    "FinishedMap",
    "InputError",
    "LoadedModel",
    "MapResult",
    "MapgenError",
    "Monitor",
    "Plan",
    "Prediction",
    "Progress",
    "Recipe",
    "ReviewResult",
    "Scores",
    "StoppedError",
    "TrainResult",
    "TuneResult",
    "change",
    "compare",
    "evaluate",
    "export",
    "fetch",
    "load_model",
    "open_map",
    "plan",
    "predict",
    "review",
    "run",
    "run_demo",
    "serve",
    "train",
    "tune",
]

# Loaded on first use, so that importing mapgen does not load torch or GDAL.
_LAZY = {
    **{
        name: ("pipeline.api", name)
        for name in ("change", "fetch", "plan", "predict", "run", "train", "tune")
    },
    **{name: ("pipeline.loaded_model", name) for name in ("LoadedModel", "Prediction", "load_model")},
    **{name: ("pipeline.views", name) for name in ("FinishedMap", "open_map")},
    "compare": ("pipeline.compare", "compare_map"),
    "evaluate": ("pipeline.evaluate", "evaluate_map"),
    "export": ("pipeline.export", "export_map"),
    "review": ("pipeline.review", "review_map"),
    "run_demo": ("demo.run", "run_demo"),
    "serve": ("service.command", "serve"),
    "ChangeResult": ("pipeline.change", "ChangeResult"),
    "CompareResult": ("pipeline.compare", "CompareResult"),
    "ExportResult": ("pipeline.export", "ExportResult"),
    "FetchResult": ("pipeline.fetch", "FetchResult"),
    "MapResult": ("pipeline.mapping", "MapResult"),
    "Plan": ("pipeline.plan", "Plan"),
    "Recipe": ("config.recipe", "Recipe"),
    "ReviewResult": ("pipeline.review", "ReviewResult"),
    "Scores": ("metrics.scores", "Scores"),
    "TrainResult": ("pipeline.train_result", "TrainResult"),
    "TuneResult": ("pipeline.tune_result", "TuneResult"),
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'mapgen' has no attribute {name!r}")
    module, attribute = _LAZY[name]
    return getattr(import_module(f"mapgen.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__
