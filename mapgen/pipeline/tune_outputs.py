"""The files of a search: its trials, the recipe that trains its choice, and its report."""

import hashlib
import logging
import re
import shutil
from pathlib import Path

import yaml
from pydantic_core import to_jsonable_python

from mapgen.config.base import merged
from mapgen.config.loading import with_absolute_paths
from mapgen.config.network import redact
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
_NO_TOKENS = "# Logins and parameters that may be tokens were left out of its URLs. Add them again.\n"
# Those that say which imagery a service shows. Any other may be a token.
_PUBLIC_PARAMETER = re.compile(
    r"(service|request|version|map|layers?|styles?|format|time|tilematrixset)=|\w+=\{[\w-]+\}$", re.IGNORECASE
)


def write_search(out: Path, record: SearchRecord, recipe: Recipe) -> None:
    earlier, path = read_search(out), out / RECIPE_FILE
    if record.best is None:
        if not (earlier and earlier.best):  # until there is a new choice, an earlier search stays whole
            write_text(out / TRIALS_FILE, record.model_dump_json(indent=2) + "\n")
        return
    text = _recipe_text(recipe, record.best)
    record.recipe_checksum = hashlib.sha256(text.encode()).hexdigest()
    if path.exists() and checksum(path) not in (record.recipe_checksum, earlier and earlier.recipe_checksum):
        _keep_copy(path, "edited")
    if earlier and any(trial.score is not None and trial not in record.trials for trial in earlier.trials):
        _keep_copy(out / TRIALS_FILE, "earlier")
    # First, because it is what shows that the other two are ours.
    write_text(out / TRIALS_FILE, record.model_dump_json(indent=2) + "\n")
    write_text(path, text)
    write_text(out / REPORT_FILE, render_search(record, planned=recipe.tuning.trials))


def _keep_copy(path: Path, kind: str) -> None:
    kept = shutil.copy(path, path.with_stem(f"{path.stem}-{kind}-{checksum(path)[:8]}"))
    log.warning("The %s %s is kept as %s.", kind, path.name, kept)


def _recipe_text(recipe: Recipe, best: Trial) -> str:
    training: dict[str, object] = {
        "architecture": best.architecture.model_dump(exclude={"foundation", "adapted_blocks"})
    }
    # Without a screen, a cheaper network would be the slower one on open country.
    has_choice = {"screen_steps", "default_screen"} & recipe.training.model_fields_set
    if not has_choice and recipe.training.resolution_m == load_model(None).card.resolution_m:
        training["default_screen"] = True
    table = to_jsonable_python(merged(with_absolute_paths(recipe), {"training": training, "out": "trained"}))
    public = _without_tokens(table)
    text = yaml.safe_dump(public, allow_unicode=True, sort_keys=False, default_flow_style=None, width=110)
    return _HEADER + (_NO_TOKENS if public != table else "") + text


def _without_tokens(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_tokens(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_tokens, value))
    if isinstance(value, str) and "://" in value:
        kept = [part for part in value.partition("?")[2].split("&") if _PUBLIC_PARAMETER.match(part)]
        return redact(value).partition("?")[0] + ("?" if kept else "") + "&".join(kept)
    return value
