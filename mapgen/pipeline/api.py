"""The commands as Python functions. An argument overrides the recipe, and None leaves it alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mapgen.config.loading import load_recipe
from mapgen.config.mapping import Quality
from mapgen.config.recipe import Recipe
from mapgen.config.training import StrategyName
from mapgen.installation import require_torch
from mapgen.pipeline.objects import Labels, Rasters, Shapes, Transform, in_output_folder

if TYPE_CHECKING:
    from mapgen.formats.projection import CrsLike
    from mapgen.pipeline.change import ChangeResult
    from mapgen.pipeline.fetch import FetchResult
    from mapgen.pipeline.mapping import MapResult
    from mapgen.pipeline.plan import Plan
    from mapgen.pipeline.train_result import TrainResult
    from mapgen.pipeline.tune_result import TuneResult

# Jobs are imported once their settings are known to be good, because torch takes seconds to load.

Location = str | Path
Locations = Location | Sequence[Location]
Box = tuple[float, float, float, float] | str
RecipeSource = Recipe | Location | None

_KEYS = {
    **{
        name: f"training.{name}"
        for name in ("rounds", "steps", "seed", "init", "strategy", "teacher", "unlabelled", "review")
    },
    **{name: f"mapping.{name}" for name in ("quality", "scheduler", "probabilities")},
}
_TUNING = ("trials", "steps", "max_cost", "workers", "scheduler")


def recipe_from(arguments: Mapping[str, object], *, sections: Sequence[str] = ()) -> Recipe:
    """The recipe that a command's arguments describe. `workers` and `device` go to each of the sections."""
    overrides = {_KEYS.get(name, name): value for name, value in in_output_folder(arguments).items()}
    source = overrides.pop("recipe", None)
    assert source is None or isinstance(source, Recipe | str | Path)
    for name in ("workers", "device"):
        value = overrides.pop(name, None)
        overrides |= {f"{section}.{name}": value for section in sections}
    return load_recipe(source, overrides)


def run(
    recipe: RecipeSource = None,
    *,
    imagery: Rasters = (),
    bbox: Box | None = None,
    area: "Shapes | None" = None,
    place: str | None = None,
    year: int | None = None,
    bands: str | None = None,
    osm: Labels = (),
    out: Location | None = None,
    rounds: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    init: Location | None = None,
    teacher: Location | None = None,
    unlabelled: Rasters = (),
    strategy: StrategyName | None = None,
    workers: int | None = None,
    device: str | None = None,
    quality: Quality | None = None,
    scheduler: str | None = None,
    probabilities: bool | None = None,
) -> "MapResult":
    """Train on the imagery while repairing its labels, then map it. Check `failures` on the result."""
    settings = recipe_from(locals(), sections=("training", "mapping"))
    require_torch("Training")
    from mapgen.pipeline.run import run_job

    return run_job(settings)


def train(
    recipe: RecipeSource = None,
    *,
    imagery: Rasters = (),
    bbox: Box | None = None,
    area: "Shapes | None" = None,
    place: str | None = None,
    year: int | None = None,
    bands: str | None = None,
    osm: Labels = (),
    out: Location | None = None,
    rounds: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    init: Location | None = None,
    teacher: Location | None = None,
    unlabelled: Rasters = (),
    strategy: StrategyName | None = None,
    workers: int | None = None,
    device: str | None = None,
    review: Location | None = None,
) -> "TrainResult | None":
    """Write a model and repaired labels. Under torchrun or horovodrun, ranks other than 0 return None.

    With `review`, the folder of a reviewed map, tune that map's model on its decisions instead.
    """
    settings = recipe_from(locals(), sections=("training",))
    require_torch("Training")
    from mapgen.pipeline.train import train_job

    return train_job(settings)


def tune(
    recipe: RecipeSource = None,
    *,
    imagery: Rasters = (),
    bbox: Box | None = None,
    area: "Shapes | None" = None,
    place: str | None = None,
    year: int | None = None,
    bands: str | None = None,
    osm: Labels = (),
    out: Location | None = None,
    trials: int | None = None,
    steps: int | None = None,
    max_cost: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
) -> "TuneResult":
    """Search for the best network within `max_cost`, and write a recipe that trains it.

    `max_cost` is a multiple of the default model's mapping time, and `steps` are those of each trial.
    """
    arguments = {f"tuning.{name}" if name in _TUNING else name: value for name, value in locals().items()}
    settings = recipe_from(arguments, sections=("training",))
    require_torch("Tuning")
    from mapgen.pipeline.tune import tune_job

    return tune_job(settings)


def predict(
    imagery: Rasters = (),
    *,
    transform: "Transform | None" = None,
    crs: "CrsLike | None" = None,
    recipe: RecipeSource = None,
    bbox: Box | None = None,
    area: "Shapes | None" = None,
    place: str | None = None,
    year: int | None = None,
    bands: str | None = None,
    osm: Labels = (),
    out: Location | None = None,
    model: Location | None = None,
    workers: int | None = None,
    device: str | None = None,
    quality: Quality | None = None,
    scheduler: str | None = None,
    probabilities: bool | None = None,
) -> "MapResult":
    """Map imagery with a model, by default the shipped one. Check `failures` on the result.

    `transform` and `crs` say where a numpy array lies.
    """
    settings = recipe_from(locals(), sections=("mapping",))
    from mapgen.pipeline.predict import predict_job

    return predict_job(settings)


def change(
    recipe: RecipeSource = None,
    *,
    before: Locations = (),
    after: Locations = (),
    years: Sequence[int] | str | None = None,
    bbox: Box | None = None,
    area: "Shapes | None" = None,
    place: str | None = None,
    bands: str | None = None,
    out: Location | None = None,
    model: Location | None = None,
    workers: int | None = None,
    device: str | None = None,
    quality: Quality | None = None,
    scheduler: str | None = None,
) -> "ChangeResult":
    """List what is new, gone or enlarged between two flights. Check `failures` on the result."""
    settings = recipe_from(locals(), sections=("mapping",))
    from mapgen.pipeline.change import change_job

    return change_job(settings)


def fetch(
    recipe: RecipeSource = None,
    *,
    imagery: Rasters = (),
    bbox: Box | None = None,
    area: "Shapes | None" = None,
    place: str | None = None,
    year: int | None = None,
    out: Location | None = None,
) -> "FetchResult":
    """Save NAIP and OSM for machines without a network."""
    settings = recipe_from(locals())
    from mapgen.pipeline.fetch import fetch_inputs

    return fetch_inputs(settings)


def plan(
    recipe: RecipeSource = None,
    *,
    imagery: Rasters = (),
    bbox: Box | None = None,
    area: "Shapes | None" = None,
    place: str | None = None,
    year: int | None = None,
    bands: str | None = None,
) -> "Plan":
    """Estimate the cells, bytes and hours of a map."""
    settings = recipe_from(locals())
    from mapgen.pipeline.plan import plan_job

    return plan_job(settings)
