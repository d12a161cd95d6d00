"""The real pipeline, run on the generated town."""

import logging
from pathlib import Path

from mapgen.config.outputs import OutputSettings
from mapgen.config.recipe import Recipe
from mapgen.config.training import TrainingSettings
from mapgen.demo.town import Town, draw_town
from mapgen.installation import require_torch
from mapgen.pipeline.mapping import MapResult
from mapgen.store.lock import lock_folder

NOTE = (
    "This town is generated. Its imagery was drawn by a program, and its labels were given the faults of "
    "OpenStreetMap on purpose: missing, shifted and phantom ones. The real pipeline mapped it, "
    "trained briefly from random weights. Real imagery is harder."
)

log = logging.getLogger(__name__)


def run_demo(out: Path | str = "out/demo") -> MapResult:
    """Draw a town in `out`/town, then repair its labels and map it. Nothing is downloaded."""
    require_torch("The demo trains a model, and so")
    from mapgen.pipeline.run import run_job

    out = Path(out)
    log.info("Drawing a generated town with flawed labels. It is not a real place.")
    with lock_folder(out):
        town = draw_town(out / "town")
    return run_job(_recipe(town, out), truth=town.truth)


def _recipe(town: Town, out: Path) -> Recipe:
    return Recipe(
        imagery=(str(town.imagery),),
        osm=(str(town.osm),),
        out=out,
        training=TrainingSettings(
            init="random", rounds=2, steps=300, crop_px=96, augmentation=0.1, workers=1
        ),
        outputs=OutputSettings(title="A generated town", note=NOTE),
    )
