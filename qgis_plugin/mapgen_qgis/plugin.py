"""What the plugin adds to QGIS: a Processing provider, a menu and a panel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qgis.core import QgsApplication, QgsProject
from qgis.PyQt.QtCore import Qt

from .algorithms.provider import MapgenProvider, icon
from .open_files import reattach_all

if TYPE_CHECKING:
    from qgis.gui import QgisInterface

    from .review.panel import ReviewPanel

_MENU = "&mapgen"


class MapgenPlugin:
    def __init__(self, iface: QgisInterface | None) -> None:
        self._iface: QgisInterface = iface
        self._provider: MapgenProvider | None = None
        self.panel: ReviewPanel | None = None

    def initProcessing(self) -> None:
        """All that qgis_process calls."""
        if self._provider is None:
            self._provider = MapgenProvider()
            QgsApplication.processingRegistry().addProvider(self._provider)

    def initGui(self) -> None:
        from qgis.PyQt.QtWidgets import QAction

        from .review.panel import ReviewPanel
        from .setup_dialog import SetupDialog

        self.initProcessing()
        window = self._iface.mainWindow()
        self.panel = ReviewPanel(self._iface)
        self._iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.panel)
        self.panel.hide()
        review, set_up = QAction(icon(), "Review a Map", window), QAction("Set Up…", window)
        review.setCheckable(True)
        self.panel.setToggleVisibilityAction(review)
        set_up.triggered.connect(lambda: SetupDialog(window).exec())
        self._actions = [review, set_up]
        for action in self._actions:
            self._iface.addPluginToMenu(_MENU, action)
        self._iface.addToolBarIcon(review)
        QgsProject.instance().readProject.connect(reattach_all)

    def unload(self) -> None:
        if self.panel is not None:
            QgsProject.instance().readProject.disconnect(reattach_all)
            self.panel.unload()
            self._iface.removeDockWidget(self.panel)
            self.panel.deleteLater()
            self.panel = None
            for action in self._actions:
                self._iface.removePluginMenu(_MENU, action)
                self._iface.removeToolBarIcon(action)
                action.deleteLater()
        QgsApplication.processingRegistry().removeProvider(self._provider)
        self._provider = None
