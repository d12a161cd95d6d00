"""The commands that start from a finished map."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessing,
    QgsProcessingOutputFolder,
    QgsProcessingOutputHtml,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFeatureSource,
)

from . import parameters
from .base import Command, MapCommand, Outputs
from .inputs import Inputs

_SHAPES = [QgsProcessing.SourceType.TypeVectorPolygon, QgsProcessing.SourceType.TypeVectorLine]


class Compare(MapCommand):
    """Marks what a finished map has that your layer lacks (pink), and what only your layer has (dashed
    orange). Nothing is mapped again.

    Polygons are compared with the buildings, and lines with the roads: run it twice for both. Any layer of
    an OpenStreetMap file stands for the whole file.
    """

    ID, TITLE, FOLDER = "compare", "Compare a map with a layer", "MAP"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        reference = QgsProcessingParameterFeatureSource("REFERENCE", "Footprints or centrelines", _SHAPES)
        return [parameters.map_folder(), reference]

    def outputs(self) -> list[object]:
        return [QgsProcessingOutputFolder("MAP", "The map's folder"), *super().outputs()]

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        return ["compare", str(folder), f"--reference={inputs.vectors('REFERENCE')}"]


class RecordEdits(MapCommand):
    """Turns the edits that you saved in a map's buildings or roads, or in a copy of them, into decisions.
    These hold through every later run.

    A changed shape is reshaped, a new one drawn, and a deleted one rejected. You can also set the field
    “review” to accepted or rejected.

    The review panel records its edits by itself, and does not need this.
    """

    ID, TITLE, FOLDER = "recordedits", "Record an edited layer as decisions", "MAP"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        return [
            parameters.map_folder(),
            QgsProcessingParameterFeatureSource("INPUT", "Edited layer", _SHAPES),
        ]

    def outputs(self) -> list[object]:
        return [QgsProcessingOutputFolder("MAP", "The map's folder"), *super().outputs()]

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        return ["review", str(folder), f"--from={inputs.vectors('INPUT')}"]


class TrainFromReview(Command):
    """Teaches a map's model what you rejected, accepted and drew. It takes a few minutes on a CPU, and needs
    the whole of mapgen, not mapgen-lite.

    Give the output folder as the model when you map other ground. The reviewed map needs no new model,
    because its decisions always hold.

    After a cancel, the same output folder goes on from the last checkpoint.
    """

    ID, TITLE = "train", "Train from a review"

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        return [
            parameters.map_folder(),
            parameters.whole_number("STEPS", "Steps, if not the usual 400", least=1, optional=True),
            parameters.recipe(),
            parameters.output_folder(),
        ]

    def outputs(self) -> list[object]:
        return [QgsProcessingOutputFolder("MODEL", "Model"), QgsProcessingOutputHtml("REPORT", "Report")]

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        options = [f"--review={inputs.folder('MAP')}", *inputs.flags("STEPS")]
        return ["train", *inputs.recipe(), *options, f"--out={folder}"]

    def collect(self, folder: Path, result: dict[str, Any]) -> Outputs:
        return {"MODEL": result["model"], "REPORT": result["report"]}
