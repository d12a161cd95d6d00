"""A recipe's YAML as plain lists, tables and strings, within limits on size and nesting."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

import yaml

from mapgen.config.text import decode
from mapgen.errors import InputError, LimitError

MAX_RECIPE_BYTES = 1_000_000
MAX_RECIPE_DEPTH = 16
MAX_RECIPE_VALUES = 50_000  # counted with every alias written out

_MERGE = "tag:yaml.org,2002:merge"
# Pasted from a web page, an indent is made of no-break spaces, which YAML reads as part of the key.
_ODD_SPACES = re.compile(r"^[ \u00a0]+|(?<=[:,-])\u00a0|[ \t\u00a0]+(?=\r?$)", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for each setting to read: YAML 1.1 takes 010 for 8, and 1e-3 for a word."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"`{key.value}` is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(data: bytes, name: str) -> object:
    if len(data) > MAX_RECIPE_BYTES:
        raise LimitError(
            f"{name} is over {MAX_RECIPE_BYTES // 10**6} MB, the limit for a recipe. "
            "Name a folder or a glob in place of a long list of files."
        )
    text = _ODD_SPACES.sub(lambda spaces: " " * len(spaces[0]), decode(data).rstrip("\x1a"))
    try:
        _check_limits(text, name)
        return yaml.load(text, _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: {error.problem}. {_remedy(str(error.problem))}") from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{name} holds characters that YAML forbids. Save it as plain text.") from error


def _remedy(problem: str) -> str:
    if "'\\t'" in problem:
        return "Indent with spaces, not tabs."
    if "'`'" in problem:
        return "Remove the ``` lines that came with the copied text."
    if "escape" in problem:
        return "Put Windows paths in single quotes, or write them with forward slashes."
    if "alphabetic or numeric" in problem or "undefined alias" in problem:
        return "Put a value that starts with * or & in quotes."
    return "Correct the YAML there."


def _check_limits(text: str, name: str) -> None:
    """Count on the stream of events, before anything recurses or expands."""
    values = 0
    unclosed: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent) and event.tag:
            raise InputError(f"{name} uses the YAML tag {event.tag}. Remove it, or put the value in quotes.")
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            if event.anchor:
                sizes[event.anchor] = MAX_RECIPE_VALUES  # an alias inside its own anchor has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        if isinstance(event, yaml.NodeEvent):
            values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > MAX_RECIPE_DEPTH:
            raise LimitError(f"{name} nests deeper than {MAX_RECIPE_DEPTH} levels. Check its brackets.")
        if values > MAX_RECIPE_VALUES:
            raise LimitError(
                f"{name} holds over {MAX_RECIPE_VALUES:,} values with its aliases written out. Shorten it."
            )
