"""`mapgen run`: train on the imagery, then map it."""

import logging
from contextlib import closing
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.distributed.launch import is_worker
from mapgen.errors import InputError
from mapgen.pipeline.folder import claim_folder, output_folder
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.mapping import MapResult, map_imagery
from mapgen.pipeline.plan import plan_job
from mapgen.pipeline.train import open_stage, publish, run_training, training_recipe

log = logging.getLogger(__name__)


def run_job(recipe: Recipe, *, truth: Path | None = None) -> MapResult:
    if is_worker():
        raise InputError(
            "Under torchrun or horovodrun, use `mapgen train`, and then map with `mapgen predict`."
        )
    recipe, out, timings = training_recipe(recipe), output_folder(recipe), dict[str, float]()
    if recipe.mapping.scheduler:
        from mapgen.batch.dask_cluster import (
            check_scheduler,  # loads Dask, which other jobs need not wait for
        )

        check_scheduler(recipe.mapping.scheduler)
    with closing(open_imagery(recipe)) as mosaic, claim_folder(out):
        stage, labels = open_stage(recipe, mosaic, timings)
        log.info("%s", plan_job(recipe, mosaic).describe())
        trained = run_training(recipe, stage, timings)
        result = map_imagery(
            recipe,
            mosaic,
            trained.model,
            labels=labels,
            training=trained.summary,
            timings=timings,
            truth=truth,
        )
        # Last, so that a run that fails while mapping leaves the earlier model with the earlier map.
        publish(out, trained)
        return result
