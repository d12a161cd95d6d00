"""From a recipe file and flags to a checked Recipe."""

import difflib
import glob
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path, PureWindowsPath

from pydantic import BaseModel, ValidationError

from mapgen.config.base import PATH_REMEDY, Table, Typed, merged
from mapgen.config.recipe import Recipe
from mapgen.config.training import FRESH_STARTS, SHIPPED_MODELS
from mapgen.config.yaml_file import MAX_RECIPE_BYTES, parse_yaml
from mapgen.errors import InputError

# Settings that are text but may name a file, with the words that mean something else.
_PATH_WORDS = {
    "imagery": (),
    "before": (),
    "after": (),
    "osm": ("auto",),
    "training.init": FRESH_STARTS,
    "training.teacher": (),
    "training.unlabelled": (),
    "tuning.imagery": (),
}
_SUBSET_IMAGERY = re.compile(r"training\.subsets\..+\.imagery")
_PATTERN_KEYS = ("imagery", "before", "after", "unlabelled")
_AREA_KEYS = {"bbox", "area", "place"}
_MODEL_KEYS = ("model", "training.init", "training.teacher")
_URL = re.compile(r"[A-Za-z][\w+.-]+://|/vsi")


def load_recipe(source: Path | str | Recipe | None, overrides: Mapping[str, object]) -> Recipe:
    """Read a recipe, a shipped one by its bare name, and lay overrides such as `training.steps` over it.

    None and empty values are not overrides. Paths in a file are relative to that file.
    """
    table: Table = {}
    if isinstance(source, Recipe):
        table = source.model_dump(exclude_unset=True)
    elif source is not None:
        data, folder = _read(Path(source))
        typed = parse_yaml(data, str(source))
        if typed is None:
            raise InputError(f"{source} is empty. Write settings in it, or leave it out.")
        table = _validated(typed, Typed(in_file=True), name=str(source), folder=folder)

    flags = {key: value for key, value in overrides.items() if not _is_empty(value)}
    if flags.keys() & _AREA_KEYS:  # three ways to say one thing, so each replaces all
        table = {key: value for key, value in table.items() if key not in _AREA_KEYS}
    if "years" in flags or flags.keys() >= {"before", "after"}:
        table = {key: value for key, value in table.items() if key not in ("before", "after", "years")}
    table = _validated(merged(table, flags), Typed(in_file=False), name="The options", folder=None)
    return Recipe.model_validate(table)


def with_absolute_paths(recipe: Recipe) -> Table:
    """The settings that were given, in a form that means the same from any folder."""
    table = recipe.model_dump(exclude_unset=True)
    return {key: _with_paths(value, key, Path.cwd()) for key, value in table.items()}


def shipped_recipes() -> dict[str, Path]:
    folder = resources.files("mapgen.pipelines")
    paths = (Path(str(entry)) for entry in folder.iterdir())
    return {path.stem: path for path in sorted(paths) if path.suffix == ".yaml"}


def _read(path: Path) -> tuple[bytes, Path | None]:
    """The file's bytes, and the folder that its paths start from: None for the working folder."""
    try:
        path = Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser fails on an unknown user)
        if not path.is_file():
            shipped = shipped_recipes()
            bare = str(path).lower().removesuffix(".yaml")
            if bare not in shipped:
                raise InputError(
                    f"{path} is not a recipe file. Check the path, or name a shipped recipe: "
                    f"{', '.join(shipped)}."
                )
            return shipped[bare].read_bytes(), None
        with path.open("rb") as file:
            return file.read(MAX_RECIPE_BYTES + 1), path.absolute().parent
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its rights.") from error


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | list | tuple | dict) and not value)


def _validated(typed: object, context: Typed, *, name: str, folder: Path | None) -> Table:
    """The settings that were given, under their exact keys and with their paths resolved."""
    try:
        table = Recipe.model_validate(typed, context=context).model_dump(exclude_unset=True)
        return {key: _with_paths(value, key, folder) for key, value in table.items()}
    except ValidationError as error:
        raise InputError(f"{name}: {_explain(error)}") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = ".".join(part for part in fault["loc"] if isinstance(part, str))
    if fault["type"] == "extra_forbidden":
        return f"there is no key `{key[:120]}`. The nearest one is `{_nearest_key(key)}`."
    if fault["type"] == "model_type":
        example = next((known for known in _keys(Recipe()) if known.rpartition(".")[0] == key), "key")
        what = f"`{key}`" if key else "a recipe"
        return f"{what} must be lines of `key: value`, such as `{example.rpartition('.')[2]}: ...`."
    if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
        return str(cause)
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should").rstrip(".")
    if isinstance(fault["input"], dict) or not key:
        return f"{f'in `{key}`, ' if key else ''}{cause}."
    return f"`{key}` cannot be {reprlib.repr(fault['input'])}. {cause}."


def _keys(settings: BaseModel, prefix: str = "") -> Iterator[str]:
    for name, value in settings:
        yield prefix + name
        if isinstance(value, BaseModel):
            yield from _keys(value, f"{prefix}{name}.")


def _nearest_key(unknown: str) -> str:
    """A key in the wrong section is as common as a misspelt one, so the whole recipe is searched."""
    section, _, word = unknown.rpartition(".")
    # Of keys with the same last word, the one in this section wins, and then the shortest.
    keys = sorted(_keys(Recipe()), key=lambda key: (key.rpartition(".")[0] == section, -len(key)))
    by_word = {key.rpartition(".")[2]: key for key in keys}
    return by_word[difflib.get_close_matches(word[:80].lower(), by_word, n=1, cutoff=0)[0]]


def _with_paths(value: object, key: str, folder: Path | None) -> object:
    if isinstance(value, dict):
        return {name: _with_paths(item, f"{key}.{name}", folder) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_paths(item, key, folder) for item in value]
    if isinstance(value, Path) or (
        isinstance(value, str) and (key in _PATH_WORDS or _SUBSET_IMAGERY.fullmatch(key))
    ):
        return _resolved(str(value), key, folder)
    return value


def _resolved(text: str, key: str, folder: Path | None) -> str:
    if text.strip().lower() in _PATH_WORDS.get(key, ()):
        return text.strip().lower()
    if _URL.match(text):
        return text
    if folder is not None:
        text = text.strip()
    if not text or re.search(r"[\x00-\x1f]", text):
        raise InputError(f"`{key}` cannot be {reprlib.repr(text)}. {PATH_REMEDY}.")
    text = os.path.expanduser(text)  # noqa: PTH111  (Path would rewrite a glob or a layer's name)
    if folder is None or PureWindowsPath(text).drive:
        return text
    if key in _MODEL_KEYS and text in SHIPPED_MODELS and not (folder / text).exists():
        return text
    if key.endswith(_PATTERN_KEYS) and re.search(r"[*?[]", text) and not (folder / text).exists():
        folder = Path(glob.escape(str(folder)))  # only what was typed is a pattern
    return str(folder / text.replace("\\", "/"))
