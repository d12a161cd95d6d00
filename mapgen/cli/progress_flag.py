"""`--progress`, which every command takes that ends by itself. Their functions need not know of it."""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import pairwise
from typing import Annotated

import typer

from mapgen.cli.terminal import PROGRESS_VARIABLE, current_display
from mapgen.errors import InputError

_WITHOUT = ("serve", "train_worker")
_Flag = Annotated[
    str | None,
    typer.Option(
        metavar="text|json", help="`json` writes one JSON object a line to stderr.", show_default="text"
    ),
]


def add_progress_flag(app: typer.Typer) -> None:
    for command in app.registered_commands:
        if command.callback and command.callback.__name__ not in _WITHOUT:
            command.callback = _with_flag(command.callback)


def asks_for_json(words: Sequence[str]) -> bool:
    """Known before the flags are parsed, so that a mistake in them is reported as JSON too."""
    given = [os.environ.get(PROGRESS_VARIABLE, "") if words[:1] == ["train-worker"] else ""]
    parts = (part for word in words for part in word.split("=", 1))
    given += [value for flag, value in pairwise(parts) if flag == "--progress"]
    return given[-1].lower() == "json"


def _with_flag(command: Callable[..., object]) -> Callable[..., object]:
    @wraps(command)
    def with_flag(*, progress: str | None, **options: object) -> object:
        recipe = options.get("recipe")
        if progress is None and isinstance(recipe, str):
            from mapgen.config.loading import load_recipe

            progress = load_recipe(recipe, {}).progress
        if (style := (progress or "text").lower()) not in ("text", "json"):
            raise InputError(f"--progress cannot be {style[:80]!r}. Give text or json.")
        if style == "json":
            current_display().start_json()
        current_display().start_lines()
        return command(**options)

    signature = inspect.signature(command)
    flag = inspect.Parameter("progress", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_Flag)
    vars(with_flag)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), flag])
    with_flag.__annotations__ = command.__annotations__ | {"progress": _Flag}
    return with_flag
