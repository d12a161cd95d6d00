"""`mapgen change`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterRasterLayer,
)

from . import parameters
from .base import MapCommand
from .inputs import Inputs
from .mapping import NAIP_DATUM


class FindChanges(MapCommand):
    """Finds the buildings and roads that are new, gone or enlarged between two images of the same ground.

    After a cancel or a failure, the same output folder goes on where it stopped.
    """

    ID, TITLE = "findchanges", "Find changes between two layers"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        return [
            QgsProcessingParameterRasterLayer("BEFORE", "Earlier imagery"),
            QgsProcessingParameterRasterLayer("AFTER", "Later imagery"),
            *parameters.area(),
            parameters.model(),
            parameters.bands(),
            parameters.recipe(),
            parameters.output_folder(),
        ]

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        flights = [f"--before={inputs.imagery('BEFORE')}", f"--after={inputs.imagery('AFTER')}"]
        options = [*inputs.area(), *inputs.flags("MODEL", "BANDS")]
        return ["change", *inputs.recipe(), *flights, *options, f"--out={folder}"]


class FindNaipChanges(MapCommand):
    """Finds the buildings and roads that are new, gone or enlarged between two years of NAIP. Give an extent
    or polygons in the contiguous US.

    A state is flown every two or three years. For a year without a flight, the error lists the others.

    After a cancel or a failure, the same output folder goes on where it stopped.
    """

    ID, TITLE = "findnaipchanges", "Find changes in NAIP"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        return [
            *parameters.area(),
            parameters.year("BEFORE", "Earlier year", suggested=2020),
            parameters.year("AFTER", "Later year", suggested=2022),
            parameters.model(),
            parameters.recipe(),
            parameters.output_folder(),
        ]

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        where = [f"--years={inputs.number('BEFORE')},{inputs.number('AFTER')}", *inputs.area(required=True)]
        inputs.imagery_crs = QgsCoordinateReferenceSystem(NAIP_DATUM)
        return ["change", *inputs.recipe(), *where, *inputs.flags("MODEL"), f"--out={folder}"]
