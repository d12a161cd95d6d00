from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .changes import FindChanges, FindNaipChanges
from .finished import Compare, RecordEdits, TrainFromReview
from .mapping import MapNaip, MapRaster
from .upload import MapOnService

_ALGORITHMS = (
    MapRaster,
    MapNaip,
    MapOnService,
    Compare,
    FindChanges,
    FindNaipChanges,
    RecordEdits,
    TrainFromReview,
)


def icon() -> QIcon:
    return QIcon(str(Path(__file__).parents[1] / "icon.svg"))


class MapgenProvider(QgsProcessingProvider):
    def id(self) -> str:
        return "mapgen"

    def name(self) -> str:
        return "mapgen"

    def icon(self) -> QIcon:
        return icon()

    def loadAlgorithms(self) -> None:
        for algorithm in _ALGORITHMS:
            self.addAlgorithm(algorithm())
