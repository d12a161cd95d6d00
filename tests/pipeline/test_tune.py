"""Whole searches through the Python API, with a handful of steps."""

import json
import shutil
from itertools import count

import pytest
import yaml

import mapgen
from mapgen.config.loading import load_recipe
from mapgen.errors import InputError, MapgenError, SourceError, StoppedError
from mapgen.model.exports import SCREEN_FILE
from mapgen.model.folder import load_model
from mapgen.pipeline.tune_outputs import write_search
from mapgen.pipeline.tune_proxy import proxy_recipe
from mapgen.store.trials import read_search
from mapgen.training import labelled_patches
from mapgen.tuning import cost, trial
from tests.support.village import TUNING_RECIPE, write_tuning_job, write_village


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """With real timings, and started from a folder that the later commands are not in."""
    folder = tmp_path_factory.mktemp("tune") / "Zoë's job [2024]"
    folder.mkdir()
    write_tuning_job(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        mapgen.tune("job.yaml", imagery="*.tif", out="search")
    return folder / "search"


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Timing takes most of a short search, so here a network's cost is its share of the default's weights."""
    write_tuning_job(tmp_path)
    default_size = len(load_model(None).weights)
    monkeypatch.setattr(cost.CostMeter, "cost", lambda _, model: len(model.weights) / default_size)
    return {"recipe": tmp_path / "job.yaml", "out": tmp_path / "search"}


@pytest.fixture
def fits(monkeypatch):
    """The shapes that were trained. Those at the positions in `fits.failing` run out of memory."""

    class Fits(list):
        failing = ()

    def fit(dataset, model, *arguments, real=trial.fit, **options):
        shapes.append(model.card.architecture)
        if len(shapes) - 1 in shapes.failing:
            raise MemoryError("out of <memory>")
        return real(dataset, model, *arguments, **options)

    shapes = Fits()
    monkeypatch.setattr(trial, "fit", fit)
    return shapes


def test_it_writes_its_trials_and_a_report(searched):
    record = json.loads((searched / "trials.json").read_bytes())
    trials = record["trials"]
    assert len({json.dumps(own["architecture"]) for own in trials}) == 3
    assert all(0 < own["cost"] <= 0.8 and 0 < own["score"] <= 1 for own in trials)
    assert [own["proposed_by"] for own in trials] == ["spread", "spline", "spline"]
    assert record["finished"]
    assert record["default_shape"]["cost"] == 1
    # It takes the village's flat rectangles for bare ground, so it is scored but need not score.
    assert record["default_model"]["iou"].keys() == trials[0]["iou"].keys()
    assert 0 <= record["default_model"]["score"] <= 1
    page = (searched / "report.html").read_text(encoding="utf-8")
    assert page.count("<circle") == 3
    assert "Default model, as shipped" in page
    assert not (searched / "work" / "tuning-cache").exists()


def test_its_recipe_trains_the_choice(searched):
    result = mapgen.train(searched / "recipe.yaml", rounds=0)
    model = load_model(result.model)
    assert result.folder == searched / "trained"
    assert model.card.architecture == read_search(searched).best.architecture
    assert model.exports.graphs[SCREEN_FILE] == load_model(None).exports.graphs[SCREEN_FILE]
    with pytest.raises(InputError, match="holds a search"):
        mapgen.train(searched / "recipe.yaml", out=searched)


def test_an_edited_recipe_is_kept_and_tokens_are_left_out(searched, tmp_path):
    out = shutil.copytree(searched, tmp_path / "search", ignore=shutil.ignore_patterns("work", "trained"))
    edited = (out / "recipe.yaml").read_text(encoding="utf-8") + "# mine\n"
    (out / "recipe.yaml").write_text(edited, encoding="utf-8")
    url = "https://example.org/wms?LAYERS=ortho"
    for _ in range(2):
        write_search(out, read_search(out), mapgen.Recipe(imagery=[f"{url}&subscription-key=secret"]))
    assert [path.read_text(encoding="utf-8") for path in out.glob("recipe-edited-*")] == [edited]
    assert yaml.safe_load((out / "recipe.yaml").read_bytes())["imagery"] == [url]
    assert b"Add them again" in (out / "recipe.yaml").read_bytes()


def test_a_stopped_search_resumes_and_more_trials_extend_it(job, fits, tmp_path):
    def stop_in_the_third(_):
        if len(fits) == 3:
            monitor.cancel()

    monitor = mapgen.Monitor(stop_in_the_third)
    with monitor.watching(), pytest.raises(StoppedError):
        mapgen.tune(**job)
    stopped = read_search(job["out"])
    assert (stopped.finished, len(stopped.trials)) == (False, 1)
    assert "1 of 3 trials are done" in (job["out"] / "report.html").read_text(encoding="utf-8")

    resumed = mapgen.tune(**job)
    assert len(fits) == 5
    assert fits[2] == fits[3]
    assert mapgen.tune(**job).trials == resumed.trials
    assert mapgen.tune(**job, trials=4).trials[:3] == resumed.trials
    assert len(fits) == 6

    unbroken = mapgen.tune(job["recipe"], out=tmp_path / "unbroken")
    assert [(own.architecture, own.score) for own in unbroken.trials] == [
        (own.architecture, own.score) for own in resumed.trials
    ]


def test_a_failed_trial_is_recorded_and_tried_again_by_the_same_command(job, fits):
    fits.failing = (1,)
    result = mapgen.tune(**job)
    assert [own.error for own in result.trials] == ["out of <memory>", None, None]
    assert read_search(job["out"]).trials[0].score is None
    assert "Trial 1: out of &lt;memory&gt;" in result.report.read_text(encoding="utf-8")
    assert all(own.score for own in mapgen.tune(**job).trials)
    assert fits[4:] == [fits[1]]


def test_if_every_trial_fails_the_cause_is_told_and_nothing_is_chosen(job, fits):
    fits.failing = range(9)
    with pytest.raises(MapgenError, match=r"Every trial failed.*out of <memory>"):
        mapgen.tune(**job, trials=2)
    assert not (job["out"] / "recipe.yaml").exists()
    assert [own.score for own in read_search(job["out"]).trials] == [None, None]


def test_trials_run_again_once_a_missing_patch_can_be_read(job, fits, monkeypatch):
    write_village(job["recipe"].with_name("village.tif"), shape=(256, 700))
    calls = count()

    def read_pixels(mosaic, patch, real=labelled_patches.read_pixels):
        if next(calls) == 1:
            raise SourceError("HTTP 503")
        return real(mosaic, patch)

    with monkeypatch.context() as outage:
        outage.setattr(labelled_patches, "read_pixels", read_pixels)
        assert mapgen.tune(**job, trials=1).failures == ["HTTP 503"]
    assert mapgen.tune(**job, trials=1).failures == []
    assert fits[2:] == fits[:2]
    assert len(list(job["out"].glob("trials-earlier-*.json"))) == 1


def test_within_the_budget_the_default_models_shape_is_the_first_trial(job, fits):
    result = mapgen.tune(**job, trials=2, max_cost=1)
    assert len(fits) == 2
    assert result.trials[0] == read_search(job["out"]).default_shape


def test_without_a_start_the_recipe_has_imagenet(job, caplog):
    job["recipe"].write_text(TUNING_RECIPE.replace("init: random", "init: large"), encoding="utf-8")
    result = mapgen.tune(**job, trials=1)
    training = load_recipe(result.recipe, {}).training
    assert (training.init, training.steps) == ("imagenet", 3)
    assert "large is not used" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_cost": 0.001}, "the cheapest costs"),
        ({"max_cost": 0}, "tuning.max_cost"),
        ({"trials": 0}, "tuning.trials"),
    ],
)
def test_bad_options_are_refused_before_any_trial(job, fits, options, message):
    with pytest.raises(InputError, match=message):
        mapgen.tune(**job, **options)
    assert not fits


@pytest.mark.parametrize("name", ["recipe.yaml", "report.html", "trials.json", "run.json"])
def test_it_replaces_no_file_that_is_not_its_own(job, name):
    job["out"].mkdir()
    (job["out"] / name).write_bytes(b"mine")
    with pytest.raises(InputError, match="another --out"):
        mapgen.tune(**job)
    assert (job["out"] / name).read_bytes() == b"mine"


def test_a_proxy_has_fewer_patches_and_steps_and_its_own_imagery(tmp_path):
    town, farms = (str(write_village(tmp_path / name)) for name in ("town.tif", "farms.tif"))
    subsets = {"town": {"imagery": [town]}, "farms": {"imagery": [farms], "buildings": "complete"}}
    recipe = mapgen.Recipe(
        imagery=[town, farms],
        place="Chico, CA",
        training={"subsets": subsets},
        tuning={"imagery": [farms], "max_patches": 7, "steps": 5},
    )
    proxy = proxy_recipe(recipe, tmp_path)
    assert (proxy.imagery, proxy.place, proxy.training.steps) == ((farms,), None, 5)
    assert [(own.buildings, own.max_patches) for own in proxy.training.subsets.values()] == [("complete", 7)]
