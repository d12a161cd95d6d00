"""mapgen in QGIS. It runs mapgen as a separate program or talks to its service, and never imports it."""

from typing import Any


def classFactory(iface: Any) -> object:
    from .plugin import MapgenPlugin

    return MapgenPlugin(iface)
