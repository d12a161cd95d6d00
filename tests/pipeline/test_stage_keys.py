"""Each setting is changed in turn, and exactly the stages that depend on it must run again.

The stitch, the comparison and the writing run every time. Numbers and switches are found by themselves, so a
new one is held to the rule of its section.
"""

import shutil
from functools import cache
from types import SimpleNamespace

import pytest
import shapely

from mapgen.batch.job import STITCH_SETTINGS, CellJob
from mapgen.config.base import Settings
from mapgen.config.loading import load_recipe
from mapgen.config.mapping import MappingSettings, VectorSettings
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.backends import open_predictor
from mapgen.inference.mapper import Mapper
from mapgen.model.folder import load_model
from mapgen.pipeline.imagery import open_imagery
from mapgen.pipeline.osm import open_labels
from mapgen.pipeline.training import TrainingStage
from mapgen.stitch.sweep import stitch_results
from mapgen.training.start import starting_models
from tests.support.scenes import small_model, write_scene
from tests.support.village import write_labels

HOUSE, STREET = shapely.box(10, 8, 26, 20), shapely.LineString([(-9, 30), (60, 30)])

# By the start of a setting's name. The longest that matches counts.
RUN_AGAIN = {
    "bands": {"training", "cells"},
    "sources": set(),
    "sources.stretch": {"training", "cells"},
    "labels": {"labels", "training"},
    "training": {"training"},
    # A job may resume on other workers.
    **{
        f"training.{name}": set() for name in ("workers", "strategy", "device", "checkpoint_every_s", "cache")
    },
    "refine": {"training"},
    "cluster": set(),
    "cluster.learning_rate_scale": {"training"},
    "mapping": {"cells"},
    "mapping.device": set(),
    "mapping.skip_empty": set(),  # this model has no screen
    "changes": set(),
    "tuning": set(),
    **{f"mapping.vectors.{name}": set() for name in STITCH_SETTINGS},
    "outputs": set(),
}
OTHER_VALUES = {
    "bands": "3,2,1",
    "sources.overpass_url": "http://127.0.0.1:9/unused",
    "labels.road_widths_m": {"residential": 5},
    "labels.buildings": {"building=roof": False},
    "training.workers": 2,
    "training.strategy": "ring",
    "training.device": "cpu",
    "training.cache": "elsewhere",
    "training.architecture.blocks": [1, 2, 1],
    "training.architecture.foundation": "dinov2-small",
    "training.subsets": {"all": {"roads": "complete"}},
    "cluster.learning_rate_scale": 2,
    "cluster.workers_per_node": 2,
    "mapping.quality": "best",
    "mapping.thresholds.road": 0.3,
    "mapping.device": "cpu",
    "outputs.formats": ["geoparquet"],
    "outputs.title": "Another",
}


def changed_numbers(settings, prefix=""):
    """Another valid value for each number and switch."""
    for name, value in settings:
        key = prefix + name
        if isinstance(value, Settings):
            yield from changed_numbers(value, f"{key}.")
        elif isinstance(value, bool):
            yield key, not value
        elif isinstance(value, int | float):
            nearby = [value + 1, value - 1, 2 * value] if value % 1 == 0 else [0.9 * value]
            yield key, next(other for other in nearby if is_valid(key, other))


def is_valid(key, value):
    try:
        load_recipe(None, {key: value})
    except InputError:
        return False
    return True


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    image = write_scene(folder / "scene.tif", (64, 64), [HOUSE], [STREET])
    given = {"imagery": image, "osm": write_labels(folder / "osm.geojson", [HOUSE, STREET])}
    given |= {"training.init": "random", "mapping.device": "cpu"}
    model, models_for = load_model(small_model(folder / "model")), {}

    @cache
    def maps_cells(bands, sources, mapping):
        mosaic = open_imagery(Recipe(imagery=(str(image),), bands=bands, sources=sources))
        cells = folder / "cells"
        if cells.exists():
            cells = shutil.copytree(cells, tmp_path_factory.mktemp("copy") / "cells")
        cell_job = CellJob(mosaic, model, mapping, cells)
        with cell_job.running():
            return len(list(cell_job.map_cells())) > cell_job.reused

    def keys(changes):
        recipe = load_recipe(None, given | changes)
        mosaic, training = open_imagery(recipe), recipe.training.model_dump_json()
        labels = open_labels(recipe, mosaic, folder)
        if training not in models_for:
            # Hints and adaptation would need the large model, and change no starting model.
            models_for[training] = starting_models(
                recipe.training.model_copy(update={"feature_distillation": 0, "adapt_encoder": False})
            )
        stage = TrainingStage(recipe, mosaic, labels, models_for[training], folder)
        return recipe, {"labels": labels.fingerprint, "training": stage.folder}

    recipe, first = keys({})
    assert maps_cells(recipe.bands, recipe.sources, recipe.mapping)
    maps_cells.cache_clear()

    def stages_run(changes):
        recipe, now = keys(changes)
        stages = {stage for stage in first if now[stage] != first[stage]}
        return stages | ({"cells"} if maps_cells(recipe.bands, recipe.sources, recipe.mapping) else set())

    return SimpleNamespace(image=image, model=model, stages_run=stages_run)


@pytest.mark.parametrize(("key", "value"), [*changed_numbers(Recipe()), *OTHER_VALUES.items()], ids=str)
def test_a_setting_runs_exactly_its_stages_again(job, key, value):
    needed = {"training.architecture.foundation": "dinov2-small"} if key.endswith("adapted_blocks") else {}
    assert job.stages_run({key: value} | needed) == RUN_AGAIN[max(filter(key.startswith, RUN_AGAIN), key=len)]


def test_only_the_stitch_reads_the_settings_that_the_key_of_a_cell_leaves_out(job):
    read = set()

    class Recording(VectorSettings):
        def __getattribute__(self, name):
            read.add(name)
            return super().__getattribute__(name)

    mapper = Mapper(open_predictor(job.model, device="cpu"), MappingSettings(vectors=Recording()))
    mosaic = open_mosaic([job.image])
    read.clear()
    cells = [mapper.map_cell(mosaic, cell) for cell in mapper.cells(mosaic)]
    assert read.isdisjoint(STITCH_SETTINGS)
    assert {feature.kind for feature in stitch_results(mapper, mosaic, cells)} == {"building", "road"}
    assert read & STITCH_SETTINGS  # some are read only where a road needs their repair
