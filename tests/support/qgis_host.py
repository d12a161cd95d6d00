"""The other end of qgis_runner.py. Scripts see every class of qgis.core, and the functions below."""

import json
import os
import sys
from pathlib import Path

from qgis import core
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor


def describe(layer):
    about = {"valid": layer.isValid(), "crs": layer.crs().authid(), "source": layer.source()}
    if layer.isValid() and isinstance(layer, core.QgsVectorLayer):
        context = core.QgsRenderContext()
        symbols = layer.renderer().symbols(context) if layer.renderer() else []
        about |= {
            "count": layer.featureCount(),
            "fields": layer.fields().names(),
            "colours": [symbol.color().name() for symbol in symbols],
        }
    return about


def open_project(path):
    """The project, and its layers from the top down."""
    project = core.QgsProject.instance()
    assert project.read(str(path)), project.error()
    return project, project.layerTreeRoot().layerOrder()


def render(layers, crs, extent, picture, size=(600, 600)):
    """Draw the layers, the first on top, to a PNG. `extent` is west, south, east and north in `crs`."""
    settings = core.QgsMapSettings()
    settings.setLayers(layers)
    settings.setDestinationCrs(core.QgsCoordinateReferenceSystem(crs))
    settings.setOutputSize(QSize(*size))
    settings.setExtent(core.QgsRectangle(*extent))
    settings.setBackgroundColor(QColor("black"))
    job = core.QgsMapRendererParallelJob(settings)
    job.start()
    job.waitForFinished()
    assert job.renderedImage().save(str(picture))
    return [error.message for error in job.errors()]


def run_tool(name, parameters):
    """Run one of QGIS's own processing tools, and return its results with OUTPUT as a layer."""
    from qgis.analysis import QgsNativeAlgorithms

    registry = core.QgsApplication.processingRegistry()
    if not registry.providerById("native"):
        registry.addProvider(QgsNativeAlgorithms(registry))
    context, feedback = core.QgsProcessingContext(), core.QgsProcessingFeedback()
    context.setProject(core.QgsProject.instance())
    results, succeeded = registry.createAlgorithmById(name).run(parameters, context, feedback)
    return results | {"OUTPUT": context.takeResultLayer(results["OUTPUT"])} if succeeded else None


if __name__ == "__main__":
    job = json.load(sys.stdin)
    application = core.QgsApplication([], False)
    application.initQgis()
    names = vars(core) | globals() | job["values"]
    exec(job["script"], names)
    Path(job["answer"]).write_text(json.dumps(names["result"]), encoding="utf-8")
    os._exit(0)  # QGIS can crash while Python frees its objects in no fixed order
