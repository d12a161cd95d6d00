"""Letting go of a map's files while mapgen replaces them.

Windows cannot replace an open file, and elsewhere QGIS would go on showing the old one. So a layer gets an
empty source for that time, and keeps its place, its name and its style.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from qgis.core import QgsDataProvider, QgsProject, QgsProviderRegistry, QgsVectorLayer, QgsWkbTypes
from qgis.PyQt.QtCore import QCoreApplication, QObject, Qt, QThread, pyqtSignal, pyqtSlot

from .errors import PluginError

# These are saved with the project, so one that was saved during a job finds its files again.
_SOURCE, _FIELDS = "mapgen/source", "mapgen/fields"
_STEMS = ("buildings", "roads", "unconfirmed", "coverage", "outdated_decisions", "changes")
_MAP_FILES = {"map.gpkg"} | {
    f"{stem}.{suffix}" for stem in _STEMS for suffix in ("geojson", "fgb", "parquet")
}


def file_of(layer: QgsVectorLayer) -> Path | None:
    if layer.providerType() != "ogr":
        return None
    return Path(QgsProviderRegistry.instance().decodeUri("ogr", layer.source())["path"]).resolve()


def layers_of(folder: Path, project: QgsProject) -> list[QgsVectorLayer]:
    """The project's layers that show the files of this map."""
    files = {folder.resolve() / name for name in _MAP_FILES}
    return [layer for layer in project.mapLayers().values() if file_of(layer) in files]


def detach(folder: Path, project: QgsProject) -> list[str]:
    """Returns the ids for `reattach`."""
    layers = layers_of(folder, project)
    for layer in layers:
        if layer.isEditable():
            raise PluginError(f"The layer '{layer.name()}' is being edited. Save it, and end its editing.")
    for layer in layers:
        layer.setCustomProperty(_SOURCE, layer.source())
        layer.setCustomProperty(_FIELDS, layer.fields().names())
        _set_source(layer, f"{QgsWkbTypes.displayString(layer.wkbType())}?crs=EPSG:4326", "memory")
    return [layer.id() for layer in layers]


def reattach(layer_ids: list[str], project: QgsProject) -> None:
    for layer in filter(lambda found: found is not None, map(project.mapLayer, layer_ids)):
        if source := layer.customProperty(_SOURCE):
            _set_source(layer, source, "ogr")
            # The style of a map that was never compared does not show what is new, and the reverse fails.
            if ("osm_status" in layer.customProperty(_FIELDS)) != ("osm_status" in layer.fields().names()):
                layer.loadDefaultStyle()
            for key in (_SOURCE, _FIELDS):
                layer.removeCustomProperty(key)


def reattach_all(*_: object) -> None:
    project = QgsProject.instance()
    reattach(list(project.mapLayers()), project)


@contextmanager
def detached(folder: Path, project: QgsProject | None) -> Iterator[None]:
    """For any thread."""
    if project is None:
        yield
        return
    layer_ids: list[str] = []
    _MAIN_THREAD.call(lambda: layer_ids.extend(detach(folder, project)))
    try:
        yield
    finally:
        if layer_ids:
            _MAIN_THREAD.call(lambda: reattach(layer_ids, project))


def _set_source(layer: QgsVectorLayer, source: str, provider: str) -> None:
    crs = layer.crs()
    layer.setDataSource(source, layer.name(), provider, QgsDataProvider.ProviderOptions())
    layer.setCrs(crs)
    layer.triggerRepaint()


class _MainThread(QObject):
    """A project's layers may be changed only there, and algorithms run elsewhere."""

    _called = pyqtSignal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._called.connect(self._run, Qt.ConnectionType.BlockingQueuedConnection)

    def call(self, function: Callable[[], object]) -> None:
        errors: list[PluginError] = []
        if QThread.currentThread() == QCoreApplication.instance().thread():
            self._run(function, errors)
        else:
            self._called.emit(function, errors)
        if errors:
            raise errors[0]

    @pyqtSlot(object, object)
    def _run(self, function: Callable[[], object], errors: list[PluginError]) -> None:
        try:
            function()
        except PluginError as error:
            errors.append(error)


_MAIN_THREAD = _MainThread()
