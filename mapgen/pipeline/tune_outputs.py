"""The files of a search: its trials, the recipe that trains its choice, and its report."""

import hashlib
import logging
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from mapgen.config.base import merged
from mapgen.config.loading import with_absolute_paths
from mapgen.config.network import unsigned
from mapgen.config.recipe import Recipe
from mapgen.model.folder import load_model
from mapgen.report.search import render_search
from mapgen.store.checksums import checksum
from mapgen.store.files import write_text
from mapgen.store.schema import REPORT_FILE
from mapgen.store.trials import RECIPE_FILE, TRIALS_FILE, SearchRecord, Trial, read_search

log = logging.getLogger(__name__)

_HEADER = (
    "# The network that `mapgen tune` chose, with the job's other settings. `mapgen train` takes this file.\n"
)
_NO_TOKENS = "# Tokens and logins were left out of its URLs. Add them again before you train.\n"


def write_search(out: Path, record: SearchRecord, recipe: Recipe) -> None:
    assert record.best
    text, earlier, path = _recipe_text(recipe, record.best), read_search(out), out / RECIPE_FILE
    record.recipe_checksum = hashlib.sha256(text.encode()).hexdigest()
    if path.exists() and checksum(path) not in (record.recipe_checksum, earlier and earlier.recipe_checksum):
        kept = path.replace(path.with_stem(f"recipe-edited-{checksum(path)[:8]}"))
        log.warning("%s was edited, so it is kept as %s.", path, kept.name)
    # First, because it is what shows that the other two are ours.
    write_text(out / TRIALS_FILE, record.model_dump_json(indent=2) + "\n")
    write_text(path, text)
    write_text(out / REPORT_FILE, render_search(record, planned=recipe.tuning.trials))


def _recipe_text(recipe: Recipe, best: Trial) -> str:
    training: dict[str, object] = {"architecture": best.architecture.model_dump(exclude={"foundation"})}
    # Without a screen, a cheaper network would be the slower one on open country.
    has_choice = {"screen_steps", "default_screen"} & recipe.training.model_fields_set
    if not has_choice and recipe.training.resolution_m == load_model(None).card.resolution_m:
        training["default_screen"] = True
    given = with_absolute_paths(recipe)
    given.pop("tuning", None)
    table = to_jsonable_python(merged(given, {"training": training, "out": "trained"}))
    public = _without_tokens(table)
    text = yaml.safe_dump(public, allow_unicode=True, sort_keys=False, default_flow_style=None, width=110)
    return _HEADER + (_NO_TOKENS if public != table else "") + text


def _without_tokens(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_tokens(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_tokens, value))
    if isinstance(value, str) and "://" in value and len(unsigned(value)) < len(value.rstrip("?&")):
        return unsigned(value)
    return value
