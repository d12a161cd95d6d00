"""`mapgen tune`: search for the best network within a budget of mapping time."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.config.training import FRESH_STARTS
from mapgen.distributed.launch import is_worker
from mapgen.errors import InputError, MapgenError
from mapgen.model.folder import load_model
from mapgen.pipeline.folder import output_folder
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.train import open_stage, training_recipe
from mapgen.pipeline.tune_outputs import write_search
from mapgen.pipeline.tune_proxy import prepare_trials, proxy_recipe
from mapgen.pipeline.tune_result import TuneResult
from mapgen.store.files import fingerprint, write_text
from mapgen.store.lock import WORK, lock_folder
from mapgen.store.schema import CHANGE_RUN_FILE, REPORT_FILE, RUN_FILE
from mapgen.store.staging import check_replaceable
from mapgen.store.trials import RECIPE_FILE, TRIALS_FILE, SearchRecord, read_search
from mapgen.tuning.cost import CostMeter
from mapgen.tuning.runners import open_runner
from mapgen.tuning.search import Search
from mapgen.tuning.trial import TrialData

log = logging.getLogger(__name__)


def tune_job(recipe: Recipe) -> TuneResult:
    recipe, out = _from_a_fresh_start(recipe), output_folder(recipe)
    cache = (recipe.training.cache or out / WORK / "tuning-cache").absolute()
    proxy = proxy_recipe(recipe, cache)
    if recipe.tuning.imagery:  # a mistake in the job's own would show only after the search
        open_imagery(recipe, plans_only=True).close()
    with closing(open_imagery(proxy)) as mosaic, _claim_folder(out):
        stage, _ = open_stage(proxy, mosaic, {})
        # The default model repairs the labels, so the scores depend on it.
        folder = stage.folder.absolute() / f"search-{fingerprint(load_model(None).fingerprint())}"
        meter = CostMeter(recipe.mapping)
        log.info("Costs are timed in %s.", meter.backend)
        search = Search(recipe.tuning, proxy.training, meter, folder)
        search.check_budget()
        data_file = folder / "data.json"

        def write(*, finished: bool) -> SearchRecord:
            record = search.record(finished=finished)
            record.default_model = TrialData.read(data_file).default_model
            write_search(out, record, recipe)
            return record

        earlier = TrialData.read(data_file) if data_file.exists() else None
        if not (search.is_finished and earlier) or earlier.failures:
            with open_runner(recipe.tuning) as runner:
                data = prepare_trials(proxy, stage)
                if earlier and earlier.patch_keys() != data.patch_keys():
                    log.warning("Other patches could be read this time, so the trials run again.")
                    search.forget_outcomes()
                write_text(data_file, data.model_dump_json())
                search.run(runner, data_file, on_trial=lambda: write(finished=False))
        record = write(finished=True)
        failures = [f"{path}: {reason}" for path, reason in mosaic.unreadable]
        failures += TrialData.read(data_file).failures
        if record.best is None:
            raise MapgenError(f"Every trial failed. The first one says: {record.trials[0].error}")
        if not recipe.training.cache:
            shutil.rmtree(cache, ignore_errors=True)
    return TuneResult(out, out / RECIPE_FILE, out / REPORT_FILE, record.best, record.trials, failures)


def _from_a_fresh_start(recipe: Recipe) -> Recipe:
    if is_worker():
        raise InputError("Start a search without torchrun or horovodrun. It has --workers and --scheduler.")
    training = recipe.training
    shape = training.architecture
    if shape.name != "lean" or shape.foundation or not shape.encoder.startswith("tu-"):
        raise InputError(
            "The search shapes the lean network, on one of timm's ResNets and without a `foundation`. "
            "Remove training.architecture."
        )
    if training.init not in FRESH_STARTS:
        if training.init:
            log.warning("Every shape starts from ImageNet weights, so %s is not used.", training.init)
        training = training.model_copy(update={"init": "imagenet"})
    return training_recipe(recipe.model_copy(update={"training": training}))


@contextmanager
def _claim_folder(out: Path) -> Iterator[None]:
    """Lock the folder, and fail before long work starts if the results could not be written to it."""
    if (out / RUN_FILE).exists() or (out / CHANGE_RUN_FILE).exists():
        raise InputError(f"{out} holds a map or a model. Give the search another --out.")
    with lock_folder(out):
        if read_search(out) is None:
            for path in filter(Path.exists, (out / RECIPE_FILE, out / REPORT_FILE)):
                raise InputError(f"The search would replace {path}. Move it, or give another --out.")
        check_replaceable(out, (TRIALS_FILE, RECIPE_FILE, REPORT_FILE))
        yield
