from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.config.labels import LabelRules
from mapgen.config.loading import load_recipe, shipped_recipes
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError, LimitError

TEXT = """\
# Été
imagery: [naip é, "https://example.org/a.tif"]
bbox: [-118.25, 34.05, -118.24, 34.06]
osm: auto
out: 2024
labels:
  road_widths_m:
    residential: 8.5
  optional_roads:
    track: false
training:
  steps: 1500
  init: imagenet
mapping:
  quality: best
"""


@pytest.fixture
def load(tmp_path):
    def load(data, **overrides):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return load_recipe(path, {key.replace("__", "."): value for key, value in overrides.items()})

    return load


def test_reads_a_recipe(load, tmp_path):
    recipe = load(TEXT)
    assert recipe.imagery == (str(tmp_path / "naip é"), "https://example.org/a.tif")
    assert (recipe.osm, recipe.out) == (("auto",), tmp_path / "2024")
    assert recipe.bbox == (-118.25, 34.05, -118.24, 34.06)
    assert (recipe.training.steps, recipe.training.init, recipe.mapping.quality) == (1500, "imagenet", "best")
    assert recipe.labels.road_widths_m == LabelRules().road_widths_m | {"residential": 8.5}
    assert recipe.labels.optional_roads == {"service": True, "track": False}


SAME = {
    **{encoding: TEXT.encode(encoding) for encoding in ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"]},
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "no-break spaces": TEXT.replace("  ", "\xa0\xa0").replace(": ", ":\xa0"),
    "trailing tabs": TEXT.replace("\n", "\t\n"),
    "keys": TEXT.replace("osm:", "OSM:").replace("road_widths_m", "Road-Widths-M").replace("resid", "Resid"),
    "words": TEXT.replace("auto", "AUTO").replace("best", "Best").replace("imagenet", "ImageNet"),
    "booleans": TEXT.replace("false", "No"),
    "leading zero": TEXT.replace("1500", "01500"),
    "quoted number": TEXT.replace("1500", "'1500'"),
    "typed box": TEXT.replace("[-118.25, 34.05, -118.24, 34.06]", "\u2212118.25 34.05, -118.24,34.06"),
    "dotted key": TEXT.replace("mapping:\n  quality", "mapping.quality"),
    "empty section": TEXT + "cluster:\n",
    "merge key": TEXT.replace("  quality: best", "  <<: {quality: fast}\n  quality: best"),
}


@pytest.mark.parametrize("saved", SAME)
def test_however_it_was_typed_and_saved(load, saved):
    assert load(SAME[saved]) == load(TEXT)


def test_paths_start_from_the_recipe_and_flags_from_the_working_folder(load, tmp_path):
    recipe = load("osm: 'gis\\county.gpkg:roads'\nmodel: ~/m\ntraining: {init: start}", out=Path("here"))
    assert recipe.osm == (str(tmp_path / "gis" / "county.gpkg:roads"),)
    assert (recipe.model, recipe.out) == (Path.home() / "m", Path("here"))
    assert recipe.training.init == str(tmp_path / "start")


def test_a_flag_overrides_only_its_own_key(load):
    recipe = load(TEXT, training__steps=7, training__init=None, imagery=[], osm=["a.pbf"], area=Path("a.shp"))
    assert (recipe.training.steps, recipe.training.init, recipe.osm) == (7, "imagenet", ("a.pbf",))
    assert (len(recipe.imagery), recipe.bbox, recipe.area) == (2, None, Path("a.shp"))
    changed = load_recipe(recipe, {"labels.road_widths_m.alley": 5})
    assert changed.labels.road_widths_m == recipe.labels.road_widths_m | {"alley": 5}
    assert changed.model_copy(update={"labels": recipe.labels}) == recipe


def test_without_a_recipe_the_defaults_hold():
    assert load_recipe(None, {"year": None}) == Recipe()


def test_shipped_recipes_load_by_name_with_paths_from_the_working_folder():
    assert shipped_recipes()
    for name, path in shipped_recipes().items():
        assert str(path.parent) not in load_recipe(name.upper(), {}).model_dump_json()
    with pytest.raises(InputError, match=rf"nowhere is not a recipe.*{name}"):
        load_recipe("nowhere", {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("imagry: a", r"no key `imagry`.*`imagery`"),
        ("training:\n  stpes: 5", r"no key `training.stpes`.*`training.steps`"),
        ("quality: best", r"no key `quality`.*`mapping.quality`"),
        ("year: 2020\nyear: 2022", r"line 2: `year` is given twice"),
        ("year: 2020\nYear: 2022", r"`year` is given twice"),
        ("training:\n\tsteps: 5", r"line 2.*spaces, not tabs"),
        ('out: "C:\\data"', r"single quotes"),
        ('out: "D:\\new"', r"single quotes"),
        ('out: ""', r"Give a path"),
        ("imagery: *.tif", r"in quotes"),
        ("```yaml\nyear: 2020\n```", r"Remove the ```"),
        ("year: soon", r"`year` cannot be 'soon'"),
        ("mapping: {quality: good}", r"'fast' or 'best'"),
        ("mapping: best", r"`mapping` must be lines"),
        ("labels: {road_widths_m: {alley: -4}}", r"`labels.road_widths_m.alley` cannot be"),
        ("labels: {road_widths_m: {alley: '4,5'}}", r"cannot be '4,5'"),
        ("bbox: [34.05, -118.25, 34.06, -118.24]", r"latitude first"),
        ("- a\n- b", r"key: value"),
        ("# nothing\n", r"is empty"),
        ("out: !!python/name:os.getcwd", r"YAML tag"),
        ("II*\0\x08\0\0\0", r"plain text"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(InputError, match=rf"recipe\.yaml.*{message}") as raised:
        load(text)
    assert "\n" not in str(raised.value)


def test_a_bad_flag_is_not_blamed_on_the_file(load):
    with pytest.raises(InputError, match=r"^The options: `mapping\.workers` cannot be -1"):
        load(TEXT, mapping__workers=-1)


@pytest.mark.parametrize(
    "text",
    [
        "#" * 1_000_001,
        "imagery: " + "[" * 100_000,
        "imagery: &all [*all]",
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
    ],
    ids=["size", "nesting", "cycle", "aliases"],
)
def test_limits(load, text):
    with pytest.raises(LimitError):
        load(text)


KEYS = st.sampled_from(
    [*Recipe.model_fields, *LabelRules.model_fields, "steps", "init", "training.steps", ""]
)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=6)
    | st.sampled_from(["~x", "auto"])
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS | SCALARS, inner, max_size=2),
    max_leaves=5,
)
EDITS = st.builds(
    lambda at, cut, text: TEXT[:at] + text + TEXT[at + cut :],
    st.integers(0, len(TEXT)),
    st.integers(0, 9),
    st.text("\n\t :-[]{}&*!?|>'\"\\%<.aU0\0\ufeff", max_size=5),
)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.dictionaries(KEYS, VALUES, max_size=2).map(yaml.safe_dump).map(str.encode)
    | EDITS.map(str.encode)
    | st.binary()
)
def test_any_file_gives_a_recipe_or_a_message(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_bytes(data)
    with suppress(InputError):
        assert isinstance(load_recipe(path, {}), Recipe)


def test_loose_spelling_is_for_recipes_and_not_for_programs(load):
    assert load("Training: {strategy: Random_Ring}").training.strategy == "random-ring"
    with pytest.raises(ValueError, match="Training"):
        Recipe(Training={})
