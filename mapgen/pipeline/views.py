"""What a map offers a notebook: GeoDataFrames, a graph and a picture.

Their code is imported on use, so that a command which only maps does not wait for it.
"""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mapgen.errors import InputError

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from networkx import MultiDiGraph
    from PIL.Image import Image

    from mapgen.formats.layer import ExportLayer
    from mapgen.formats.projection import CrsLike
    from mapgen.pipeline.delivered import DeliveredMap


class MapViews(ABC):
    def to_geodataframe(
        self, layer: Literal["buildings", "roads"] = "buildings", *, crs: "CrsLike | None" = None
    ) -> "GeoDataFrame":
        """In longitude and latitude, or in `crs` as `export` writes it, which keeps it on the imagery."""
        from mapgen.formats.frames import to_geodataframe

        return to_geodataframe(self._layer(layer), crs)

    def to_networkx(self) -> "MultiDiGraph":
        """The roads as OSMnx's functions take them: an edge each way, with its `length` in metres."""
        from mapgen.formats.graph import to_networkx

        return to_networkx(self._layer("roads").read())

    @abstractmethod
    def picture(self) -> "Image":
        """The map over its imagery. Of a large map, a part."""

    @abstractmethod
    def _layers(self) -> "Sequence[ExportLayer]": ...

    def _layer(self, name: str) -> "ExportLayer":
        for layer in self._layers():
            if layer.name == name:
                return layer
        raise InputError(f"A map has no layer {name!r}. Give buildings or roads.")

    def _repr_png_(self) -> bytes:
        encoded = io.BytesIO()
        self.picture().save(encoded, "png")
        return encoded.getvalue()


class FolderViews(MapViews):
    """They show the folder as it is now, so also a later comparison or review."""

    folder: Path

    def picture(self) -> "Image":
        return _delivered(self.folder).picture()

    def _layers(self) -> "Sequence[ExportLayer]":
        return _delivered(self.folder).layers


@dataclass(frozen=True)
class FinishedMap(FolderViews):
    folder: Path


def open_map(folder: Path | str) -> FinishedMap:
    """A map that was made earlier, for its GeoDataFrames, graph and picture."""
    _delivered(Path(folder))  # so that a wrong folder is named now
    return FinishedMap(Path(folder))


def _delivered(folder: Path) -> "DeliveredMap":
    from mapgen.pipeline.delivered import DeliveredMap

    return DeliveredMap(folder)
