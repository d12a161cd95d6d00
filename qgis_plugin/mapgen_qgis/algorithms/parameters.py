"""Parameters that several algorithms have."""

from __future__ import annotations

from qgis.core import (
    QgsProcessing,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
)

from .. import settings

_FOLDER = QgsProcessingParameterFile.Behavior.Folder
_FIRST_NAIP_YEAR = 2003


def area() -> list[QgsProcessingParameterDefinition]:
    polygons = [QgsProcessing.SourceType.TypeVectorPolygon]
    return [
        QgsProcessingParameterExtent("EXTENT", "Within this extent", optional=True),
        QgsProcessingParameterFeatureSource("AREA", "Within these polygons", polygons, optional=True),
    ]


def place() -> QgsProcessingParameterDefinition:
    return QgsProcessingParameterString(
        "PLACE", "Within this US town or county, such as Chico, CA", optional=True
    )


def year(name: str, title: str, *, suggested: int | None = None) -> QgsProcessingParameterDefinition:
    """It is optional unless a year is suggested."""
    parameter = whole_number(name, title, least=_FIRST_NAIP_YEAR, optional=suggested is None)
    parameter.setGuiDefaultValueOverride(suggested)
    return parameter


def whole_number(name: str, title: str, *, least: int, optional: bool) -> QgsProcessingParameterDefinition:
    whole = QgsProcessingParameterNumber.Type.Integer
    return QgsProcessingParameterNumber(name, title, whole, optional=optional, minValue=least)


def map_folder() -> QgsProcessingParameterDefinition:
    parameter = QgsProcessingParameterFile("MAP", "The map's folder", _FOLDER)
    parameter.setGuiDefaultValueOverride(settings.read("last_map") or None)
    return parameter


def output_folder() -> QgsProcessingParameterDefinition:
    return QgsProcessingParameterFolderDestination("OUTPUT", "Output folder (the same one resumes)")


def model() -> QgsProcessingParameterDefinition:
    return QgsProcessingParameterFile("MODEL", "Model folder, “small” or “large”", _FOLDER, optional=True)


def quality() -> QgsProcessingParameterDefinition:
    choices = ["Fast", "Best (eight times as slow)"]
    return _advanced(QgsProcessingParameterEnum("QUALITY", "Quality", choices, defaultValue=0))


def bands() -> QgsProcessingParameterDefinition:
    title = "Bands, if not red, green and blue first (such as 5,3,2 or cir)"
    return _advanced(QgsProcessingParameterString("BANDS", title, optional=True))


def recipe() -> QgsProcessingParameterDefinition:
    title, kinds = "Recipe with more settings", "YAML (*.yaml *.yml)"
    return _advanced(QgsProcessingParameterFile("RECIPE", title, optional=True, fileFilter=kinds))


def _advanced(parameter: QgsProcessingParameterDefinition) -> QgsProcessingParameterDefinition:
    parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
    return parameter
