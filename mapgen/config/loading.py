"""From a recipe file and flags to a checked Recipe."""

import difflib
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path, PureWindowsPath
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from mapgen.config.bbox import parse_bbox
from mapgen.config.recipe import Recipe
from mapgen.config.yaml_file import MAX_RECIPE_BYTES, parse_yaml
from mapgen.errors import InputError

Table = dict[str, object]

# Settings that are text but may name a file, with the words that mean something else.
_PATH_WORDS = {"imagery": (), "osm": ("auto",), "training.init": ("imagenet", "random")}
_URL = re.compile(r"[A-Za-z][\w+.-]+://|/vsi")


def load_recipe(source: Path | str | Recipe | None, overrides: Mapping[str, object]) -> Recipe:
    """Read a recipe, a shipped one by its bare name, and lay overrides such as `training.steps` over it.

    None and empty values are not overrides. Paths in a file are relative to that file.
    """
    name = "The settings"
    table: Table = {}
    if isinstance(source, Recipe):
        table = source.model_dump(exclude_unset=True)
    elif source is not None:
        name = str(source)
        data, folder = _read(Path(source))
        typed = parse_yaml(data, name)
        if typed is None:
            raise InputError(f"{name} is empty. Write settings in it, or leave it out.")
        table = _Reader(name, folder).section(typed, Recipe)

    given = {key: value for key, value in overrides.items() if not _is_empty(value)}
    flags = _Reader("The options", None).section(given, Recipe)
    if flags.keys() & {"bbox", "area"}:  # two ways to say one thing, so either replaces both
        table = {key: value for key, value in table.items() if key not in ("bbox", "area")}
    try:
        return Recipe.model_validate(_merged(table, flags))
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        where = "The options" if key in given else name
        cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should").rstrip(".")
        if isinstance(fault["input"], dict) or not key:
            raise InputError(f"{where}: {f'in `{key}`, ' if key else ''}{cause}.") from error
        raise InputError(f"{where}: `{key}` cannot be {reprlib.repr(fault['input'])}. {cause}.") from error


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


def _merged(below: Table, above: Table) -> Table:
    result = dict(below)
    for key, value in above.items():
        old = result.get(key)
        result[key] = _merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return result


def _choices(annotation: object) -> list[object]:
    """The types that a setting accepts."""
    if get_origin(annotation) is Annotated:
        return _choices(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for part in get_args(annotation) if part is not NoneType for kind in _choices(part)]
    return [annotation]


def _section_of(annotation: object) -> type[BaseModel] | None:
    kinds = _choices(annotation)
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        if section := _section_of(field.annotation):
            yield from _keys(section, f"{prefix}{name}.")


def _spelling(word: str) -> str:
    """Letter case and word separators make no difference."""
    return re.sub(r"[\s_-]", "", word.lower())


class _Reader:
    """Brings what was typed to the spelling and the shape that the settings expect."""

    def __init__(self, name: str, folder: Path | None) -> None:
        self._name = name
        self._folder = folder

    def section(self, typed: object, model: type[BaseModel], prefix: str = "") -> Table:
        if typed is None:
            return {}
        if not isinstance(typed, dict):
            what = f"`{prefix[:-1]}`" if prefix else "a recipe"
            example = next(iter(model.model_fields), "key")
            raise InputError(f"{self._name}: {what} must be lines of `key: value`, such as `{example}: ...`.")
        names = {_spelling(name): name for name in model.model_fields}
        table: Table = {}
        for typed_key, value in typed.items():
            first, dot, rest = str(typed_key).partition(".")
            name = names.get(_spelling(first))
            if name is None:
                raise self._unknown(first, prefix, model)
            if value is None:
                continue
            annotation = model.model_fields[name].annotation
            value = self._value({rest: value} if dot else value, annotation, prefix + name)
            if name in table and not isinstance(value, dict):
                raise InputError(f"{self._name}: `{prefix}{name}` is given twice. Remove one.")
            table = _merged(table, {name: value})
        return table

    def _value(self, value: object, annotation: object, key: str) -> object:
        if isinstance(value, BaseModel):
            return value.model_dump(exclude_unset=True)
        if section := _section_of(annotation):
            return self.section(value, section, f"{key}.")
        if key == "bbox":
            return self._bbox(", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
        kinds = _choices(annotation)
        for kind in kinds:
            if get_origin(kind) in (tuple, list) and (len(kinds) == 1 or isinstance(value, list | tuple)):
                items = value if isinstance(value, list | tuple) else [value]
                return [self._value(item, get_args(kind)[0], key) for item in items if item is not None]
            if get_origin(kind) is Literal:
                for word in get_args(kind):
                    if isinstance(value, str) and _spelling(value) == _spelling(str(word)):
                        return word
        if isinstance(value, str | Path) and (Path in kinds or key in _PATH_WORDS):
            return self._path(str(value), key)
        return value.strip() if isinstance(value, str) else value

    def _bbox(self, text: str) -> object:
        try:
            return parse_bbox(text)
        except InputError as error:
            raise InputError(f"{self._name}: {error}") from error

    def _path(self, text: str, key: str) -> str:
        if text.strip().lower() in _PATH_WORDS.get(key, ()):
            return text.strip().lower()
        if _URL.match(text):
            return text
        if self._folder is not None:
            text = text.strip()
        if not text or re.search(r"[\x00-\x1f]", text):
            raise InputError(
                f"{self._name}: `{key}` cannot be {reprlib.repr(text)}. "
                "Give a path, in single quotes if it has backslashes."
            )
        text = os.path.expanduser(text)  # noqa: PTH111  (Path would rewrite a glob or a layer's name)
        if self._folder is None or PureWindowsPath(text).drive:
            return text
        return str(self._folder / text.replace("\\", "/"))

    def _unknown(self, typed: str, prefix: str, model: type[BaseModel]) -> InputError:
        typed = typed[:80]
        # A key in the wrong section is as common as a misspelt one, so the whole recipe is searched.
        homes = {key.rpartition(".")[2]: key for key in sorted(_keys(Recipe), key=len, reverse=True)}
        homes |= {name: prefix + name for name in model.model_fields}
        nearest = homes[difflib.get_close_matches(typed.lower(), homes, n=1, cutoff=0)[0]]
        return InputError(f"{self._name}: there is no key `{prefix}{typed}`. The nearest one is `{nearest}`.")
