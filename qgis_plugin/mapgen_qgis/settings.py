"""What the plugin remembers."""

from __future__ import annotations

import os
from typing import Literal

from qgis.core import QgsSettings

Key = Literal["program", "service", "last_map"]

# By the service's address. QGIS's settings are a plain file, so tokens last only until QGIS ends.
_tokens: dict[str, str] = {}


def read(key: Key) -> str:
    return str(QgsSettings().value(f"mapgen/{key}", "", type=str))


def write(key: Key, value: str) -> None:
    QgsSettings().setValue(f"mapgen/{key}", value)


def token_for(address: str) -> str:
    return _tokens.get(address.strip().rstrip("/")) or os.environ.get("MAPGEN_TOKEN", "")


def keep_token(address: str, token: str) -> None:
    _tokens[address.strip().rstrip("/")] = token.strip()
