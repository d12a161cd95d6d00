"""`mapgen train`: write a model and repaired labels, on one worker or several."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.config.training import FRESH_STARTS
from mapgen.distributed.launch import is_worker, join, launch_local
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError
from mapgen.imagery.mosaic import Mosaic
from mapgen.networks.device import default_workers
from mapgen.pipeline.folder import check_inputs, claim_folder, output_folder
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.learning import LearningStage
from mapgen.pipeline.osm import OpenLabels, open_labels
from mapgen.pipeline.outputs import write_labels, write_training_report
from mapgen.pipeline.train_result import TrainResult
from mapgen.pipeline.training import Trained, TrainingStage
from mapgen.progress import timed
from mapgen.store.lock import WORK
from mapgen.store.run import RunRecord
from mapgen.store.schema import REPORT_FILE
from mapgen.training.start import starting_models

log = logging.getLogger(__name__)


def train_job(recipe: Recipe) -> TrainResult | None:
    """Under torchrun or horovodrun, rank 0 writes the results and the other workers return None."""
    if recipe.training.review:
        return _learn_from_review(recipe, recipe.training.review)
    recipe, out, timings = training_recipe(recipe), output_folder(recipe), dict[str, float]()
    with _joined(recipe) as strategy:
        if strategy and strategy.rank != 0:
            _train_with(recipe, strategy)
            return None
        with closing(open_imagery(recipe)) as mosaic, claim_folder(out):
            stage, labels = open_stage(recipe, mosaic, timings)
            trained = run_training(recipe, stage, timings, strategy)
            record = RunRecord.of(recipe, timings_s=timings, skipped_labels=labels.skipped)
            return _write_results(recipe, trained, mosaic, record)


def _learn_from_review(recipe: Recipe, folder: Path) -> TrainResult:
    if is_worker():
        raise InputError("Learning from a review takes one process. Start it without torchrun or horovodrun.")
    out, timings = output_folder(recipe), dict[str, float]()
    if out.resolve() == folder.resolve():
        raise InputError(f"{out} holds the reviewed map, whose report would be replaced. Give another --out.")
    stage = LearningStage(recipe, folder)
    _check_models(recipe, out, stage.start.folder)
    with closing(stage.open_imagery()) as mosaic, claim_folder(out):
        with timed(timings, "training"):
            trained = stage.learn(mosaic, out / WORK)
        return _write_results(recipe, trained, mosaic, RunRecord.of(stage.recipe, timings_s=timings))


def _write_results(recipe: Recipe, trained: Trained, mosaic: Mosaic, record: RunRecord) -> TrainResult:
    out = output_folder(recipe)
    publish(out, trained)
    write_training_report(out, trained.summary, record=record, mosaic=mosaic, settings=recipe.outputs)
    unreadable = [f"{path}: {reason}" for path, reason in mosaic.unreadable]
    return TrainResult(out, out / "model", out / REPORT_FILE, unreadable + trained.failures)


def worker_job(recipe: Recipe) -> None:
    """One of the local workers of a job that holds the folder's lock and writes the results itself."""
    with closing(join(recipe.training.strategy, recipe.cluster, device=recipe.training.device)) as strategy:
        _train_with(recipe, strategy)


def _train_with(recipe: Recipe, strategy: Strategy) -> None:
    with closing(open_imagery(recipe)) as mosaic:
        stage, _ = open_stage(recipe, mosaic, {})
        if not stage.is_finished:
            stage.train(strategy)


def run_training(
    recipe: Recipe, stage: TrainingStage, timings: dict[str, float], strategy: Strategy | None = None
) -> Trained:
    workers = recipe.training.workers or default_workers(recipe.training.device)
    with timed(timings, "training"):
        if stage.is_finished:
            log.info("This training has been done already, and its model is used again.")
        elif strategy or workers == 1:
            stage.train(strategy or Strategy())
        else:
            with tempfile.TemporaryDirectory() as folder:
                settings = Path(folder, "settings.json")
                settings.write_text(recipe.model_dump_json(exclude_unset=True), encoding="utf-8")
                launch_local(workers, ["train-worker", str(settings)], strategy=recipe.training.strategy)
        return stage.result()


@contextmanager
def _joined(recipe: Recipe) -> Iterator[Strategy | None]:
    """The cluster, if torchrun or horovodrun started this process."""
    if not is_worker():
        yield None
        return
    with closing(join(recipe.training.strategy, recipe.cluster, device=recipe.training.device)) as strategy:
        yield strategy


def open_stage(recipe: Recipe, mosaic: Mosaic, timings: dict[str, float]) -> tuple[TrainingStage, OpenLabels]:
    work, models = output_folder(recipe) / WORK, starting_models(recipe.training)
    with timed(timings, "labels"):
        labels = open_labels(recipe, mosaic, work)
    assert labels is not None
    return TrainingStage(recipe, mosaic, labels, models, work), labels


def publish(out: Path, trained: Trained) -> None:
    trained.model.save(out / "model")
    trained.accuracy.write(out / "model")
    write_labels(out, trained.labels)


def training_recipe(recipe: Recipe) -> Recipe:
    if recipe.training.review:
        raise InputError("`training.review` is for `mapgen train`. Map with its model by `mapgen predict`.")
    out = output_folder(recipe).resolve()
    _check_models(recipe, out, recipe.training.init, recipe.training.teacher)
    check_inputs(recipe, out, trains=True)
    if recipe.osm:
        return recipe
    if recipe.imagery:
        raise InputError("Training needs labels. Give --osm FILE, or --osm auto to download them.")
    return recipe.model_copy(update={"osm": ("auto",)})


def _check_models(recipe: Recipe, out: Path, *starts: str | Path | None) -> None:
    if recipe.model:
        raise InputError("`model` is for predict and serve. To train from a model, give it as --init.")
    replaced = out.resolve(), out.resolve() / "model"
    for given in starts:
        if given and given not in FRESH_STARTS and Path(given).resolve() in replaced:
            raise InputError(
                f"The new model would replace {given}, which it starts from. Give another --out."
            )
