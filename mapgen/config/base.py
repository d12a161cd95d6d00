"""The base of all settings. Validated with a `Typed` context, it accepts what people type in a recipe."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

Table = dict[str, object]

PATH_REMEDY = "Give a path, in single quotes if it has backslashes"


@dataclass(frozen=True)
class Typed:
    """The validation context for a recipe file or for flags. Other callers get exact keys and values."""

    # In a file, a repeated key is a mistake. A flag replaces what came before it.
    in_file: bool


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _accept_loose_keys(cls, typed: object, info: ValidationInfo) -> object:
        """Keys may have any letter case and word separators, and `a.b: 1` stands for `a: {b: 1}`."""
        if not isinstance(info.context, Typed) or not isinstance(typed, dict):
            return typed
        names = {_folded(name): name for name in cls.model_fields}
        table: Table = {}
        for key, value in typed.items():
            first, dot, rest = str(key).partition(".")
            name = names.get(_folded(first), first)
            if value is None and name in cls.model_fields:
                continue
            value = {rest: value} if dot else value
            if info.context.in_file and name in table and not isinstance(value, dict):
                raise ValueError(f"`{name}` is given twice. Remove one")
            table = merged(table, {name: value})
        return table

    @field_validator("*", mode="wrap")
    @classmethod
    def _accept_loose_values(
        cls, value: object, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        """One value may stand for a list, and a choice is spelt as loosely as a key."""
        if not isinstance(info.context, Typed):
            return validate(value)
        if isinstance(value, list | tuple):
            value = [str(item) if isinstance(item, Path) else item for item in value if item is not None]
        elif isinstance(value, Path):
            value = str(value)
        elif isinstance(value, str) and info.context.in_file:
            value = value.strip()
        try:
            result = validate(value)
        except ValidationError as error:
            fault = error.errors()[0]
            if not fault["loc"] and fault["type"] in ("tuple_type", "list_type"):
                return validate([value])
            if not fault["loc"] and fault["type"] == "literal_error":
                choices = {_folded(word): word for word in re.findall("'(.*?)'", fault["ctx"]["expected"])}
                return validate(choices.get(_folded(str(value)), value))
            raise
        if isinstance(result, Path) and not value:  # pathlib would read it as the working folder
            raise ValueError(PATH_REMEDY)
        return result


def merged(below: Mapping[str, object], above: Mapping[str, object]) -> Table:
    """One table laid over another, section by section."""
    result = dict(below)
    for key, value in above.items():
        old = result.get(key)
        value = value.model_dump(exclude_unset=True) if isinstance(value, BaseModel) else value
        result[key] = merged(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return result


def _folded(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())
