"""Libraries that only a notebook needs."""

from importlib import import_module
from types import ModuleType

from mapgen.errors import MapgenError


def optional_import(name: str, *, purpose: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise MapgenError(f"{purpose} needs {name}. Install it with `pip install {name}`.") from error
