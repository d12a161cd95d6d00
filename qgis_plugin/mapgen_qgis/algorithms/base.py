"""What all algorithms share, and the course of one that runs a mapgen command."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputHtml,
    QgsProcessingOutputNumber,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterDefinition,
)
from qgis.PyQt.QtGui import QIcon

from .. import settings
from ..errors import PluginError
from ..job import StoppedError, run_job
from ..open_files import detached
from ..program import find_program
from .inputs import Inputs
from .results import ResultLayer, load_layers, map_layers

Outputs = dict[str, Any]


class Algorithm(QgsProcessingAlgorithm):
    """A subclass's docstring is its help in the dialog."""

    ID: ClassVar[str]
    TITLE: ClassVar[str]

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[ResultLayer] = []

    def parameters(self) -> list[QgsProcessingParameterDefinition]:
        raise NotImplementedError

    def outputs(self) -> list[object]:
        raise NotImplementedError

    def execute(self, inputs: Inputs) -> Outputs:
        """Also fills `layers`."""
        raise NotImplementedError

    def name(self) -> str:
        return self.ID

    def displayName(self) -> str:
        return self.TITLE

    def shortHelpString(self) -> str:
        paragraphs = inspect.cleandoc(self.__doc__ or "").split("\n\n")
        return "\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)

    def icon(self) -> QIcon:
        return self.provider().icon()

    def createInstance(self) -> Algorithm:
        return type(self)()

    def initAlgorithm(self, configuration: object = None) -> None:
        for parameter in self.parameters():
            self.addParameter(parameter)
        for output in self.outputs():
            self.addOutput(output)

    def processAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Outputs:
        self._inputs = Inputs(self, parameters, context, feedback)
        try:
            return self.execute(self._inputs)
        except PluginError as error:  # QGIS shows any other class with a traceback
            raise QgsProcessingException(str(error)) from None

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> Outputs:
        load_layers(self.layers, context, imagery_crs=self._inputs.imagery_crs)
        return {}  # which keeps the outputs as they are


class Command(Algorithm):
    # The parameter that names the folder which the command writes.
    FOLDER = "OUTPUT"

    def arguments(self, inputs: Inputs, folder: Path) -> list[str]:
        raise NotImplementedError

    def collect(self, folder: Path, result: dict[str, Any]) -> Outputs:
        raise NotImplementedError

    def execute(self, inputs: Inputs) -> Outputs:
        program, folder = find_program(), inputs.folder(self.FOLDER)
        arguments = self.arguments(inputs, folder)
        try:
            with detached(folder, inputs.context.project()):
                result = run_job(program, arguments, inputs.feedback)
        except StoppedError:
            raise PluginError(f"Stopped. To go on from here, run it again with the folder {folder}") from None
        return {self.FOLDER: str(folder), **self.collect(folder, result)}


class MapCommand(Command):
    """One that leaves a map in its folder."""

    def outputs(self) -> list[object]:
        return [
            QgsProcessingOutputVectorLayer("BUILDINGS", "Buildings"),
            QgsProcessingOutputVectorLayer("ROADS", "Roads"),
            QgsProcessingOutputHtml("REPORT", "Report"),
            QgsProcessingOutputNumber("FAILURES", "Files and cells that could not be mapped"),
        ]

    def collect(self, folder: Path, result: dict[str, Any]) -> Outputs:
        settings.write("last_map", str(folder))
        failures = len(result.get("failures", ()))
        self.layers = map_layers(folder, has_gaps=failures > 0)
        sources = {layer.output: layer.source for layer in self.layers if layer.output}
        return {**sources, "REPORT": result["report"], "FAILURES": failures}
