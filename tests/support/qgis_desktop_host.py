"""The other end of qgis_desktop.py, which runs in QGIS. Scripts see qgis.core and the names below."""

import faulthandler
import json
import os
import sys
import traceback

from qgis import core, utils
from qgis.PyQt.QtCore import QEventLoop, QPoint, Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication, QLabel

SCRIPT_TIMEOUT_S = 600

iface = utils.iface
project = core.QgsProject.instance()
canvas = iface.mapCanvas()
errors = []


def install(archive):
    """As Plugins > Install from ZIP does."""
    import pyplugin_installer

    pyplugin_installer.instance().installFromZipFile(archive)
    assert "mapgen_qgis" in utils.active_plugins
    core.QgsSettings().sync()
    iface.mainWindow().resize(1200, 720)
    iface.mainWindow().activateWindow()


def panel():
    return utils.plugins["mapgen_qgis"].panel


def pause(milliseconds):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def wait_until(condition):
    while not (errors or condition()):
        pause(20)


def settle():
    pause(30)
    wait_until(lambda: panel().session is None or panel().session.is_idle)


def press(*keys):
    """Letters, or names such as Return, to the widget that has the focus."""
    for key in keys:
        QTest.keyClick(QApplication.focusWidget(), getattr(Qt.Key, f"Key_{key}"))
        settle()


def click(x, y):
    """On the map, in the project's CRS."""
    pixel = canvas.getCoordinateTransform().transform(x, y)
    place = QPoint(round(pixel.x()), round(pixel.y()))
    QTest.mouseMove(canvas.viewport(), place)
    pause(100)
    QTest.mouseClick(canvas.viewport(), Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier, place)


def layer_named(name):
    (layer,) = project.mapLayersByName(name)
    return layer


def describe_layers():
    def describe(layer):
        symbols = layer.renderer().symbols(core.QgsRenderContext())
        colours = [symbol.color().name() for symbol in symbols]
        return {"count": layer.featureCount(), "crs": layer.crs().authid(), "colours": colours}

    layers = project.mapLayers().values()
    return {layer.name(): describe(layer) for layer in layers if isinstance(layer, core.QgsVectorLayer)}


class Feedback(core.QgsProcessingFeedback):
    def __init__(self):
        super().__init__(False)
        self.stages, self.percentages, self.errors, self.said = [], [], [], []
        self.progressChanged.connect(
            lambda percentage: self.percentages.append((self.stages[-1], percentage))
        )

    def setProgressText(self, text):
        self.stages.append(text)

    def reportError(self, text, fatalError=False):
        self.errors.append(text)

    def pushInfo(self, text):
        self.said.append(text)

    pushWarning = pushCommandInfo = pushInfo


def run_algorithm(name, parameters, cancel_when=None):
    """As its dialog does: on another thread, and then the layers are added."""
    from processing.gui.Postprocessing import handleAlgorithmResults

    algorithm = core.QgsApplication.processingRegistry().algorithmById(f"mapgen:{name}")
    feedback, context, ended = Feedback(), core.QgsProcessingContext(), []
    context.setProject(project)
    task = core.QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback)
    task.executed.connect(lambda *outcome: ended.extend(outcome))
    core.QgsApplication.taskManager().addTask(task)
    if cancel_when:
        wait_until(lambda: ended or cancel_when(feedback))
        feedback.cancel()
    wait_until(lambda: ended)
    succeeded, outputs = ended
    if succeeded:
        handleAlgorithmResults(algorithm, context, core.QgsProcessingFeedback())
    facts = {name: getattr(feedback, name) for name in ("stages", "percentages", "errors", "said")}
    return {"succeeded": succeeded, "outputs": outputs, "layers": describe_layers(), **facts}


def new_project(*rasters):
    project.clear()
    for path in rasters:
        layer = project.addMapLayer(core.QgsRasterLayer(path, os.path.basename(path)))  # noqa: PTH119
        pause(50)
        project.setCrs(layer.crs())
        canvas.setExtent(layer.extent())
    pause(50)


def refuse_questions():
    if (dialog := QApplication.activeModalWidget()) is not None:
        errors.append(f"QGIS asks: {[label.text() for label in dialog.findChildren(QLabel)]}")
        dialog.close()


def serve():
    watch = QTimer(interval=500, timeout=refuse_questions)
    watch.start()
    sys.excepthook = lambda *error: errors.append("".join(traceback.format_exception(*error)))
    names = vars(core) | globals()
    with os.fdopen(int(os.environ["ANSWERS_FD"]), "w", encoding="utf-8") as answers:
        os.set_inheritable(answers.fileno(), False)
        for line in os.fdopen(0, encoding="utf-8"):
            job = json.loads(line)
            names |= job["values"] | {"result": None}
            faulthandler.dump_traceback_later(SCRIPT_TIMEOUT_S, exit=True, file=2)
            try:
                exec(job["script"], names)
            except Exception:  # noqa: BLE001
                errors.append(traceback.format_exc())
            print(
                json.dumps({"result": names["result"], "errors": errors}, default=str),
                file=answers,
                flush=True,
            )
            errors.clear()
            faulthandler.cancel_dump_traceback_later()
    utils.unloadPlugin("mapgen_qgis")
    os._exit(0)


QTimer.singleShot(0, serve)
