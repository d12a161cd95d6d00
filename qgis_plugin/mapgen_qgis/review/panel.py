"""The dock in which a map is opened and reviewed."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from qgis.core import QgsProject
from qgis.gui import QgisInterface, QgsDockWidget, QgsFileWidget
from qgis.PyQt.QtCore import Qt, QTimer
from qgis.PyQt.QtGui import QShowEvent
from qgis.PyQt.QtNetwork import QNetworkReply
from qgis.PyQt.QtWidgets import QComboBox, QGridLayout, QPushButton, QVBoxLayout, QWidget

from .. import settings
from ..errors import PluginError
from ..open_files import detach, reattach
from ..service import Service
from ..setup_dialog import text_label
from . import wording
from .keys import ReviewKeys
from .own_service import OwnService
from .reviewer import Queue
from .session import ReviewSession
from .view import remove_scratch_layers

_BUTTON_ROWS = (
    {"accept": "Accept (A)", "reject": "Reject (R)"},
    {"skip": "Skip (S)", "undo": "Undo (U)"},
    {"edit": "Edit (E)", "take_back": "Take back (T)"},
    {"draw_building": "Draw building (B)", "draw_road": "Draw road (L)"},
    {"save": "Save (Enter)", "cancel": "Drop (Esc)"},
)
_WHILE_EDITING = ("save", "cancel")


class ReviewPanel(QgsDockWidget):
    def __init__(self, iface: QgisInterface) -> None:
        super().__init__("mapgen Review", iface.mainWindow())
        self.setObjectName("mapgenReview")
        self.session: ReviewSession | None = None
        self._iface = iface
        self._own_service: OwnService | None = None
        self.message = text_label()
        self._opening, self._reviewing = self._opening_page(), self._reviewing_page()
        self._reviewing.hide()
        body = QWidget()
        body.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        layout = QVBoxLayout(body)
        for widget in (self._opening, self._reviewing, self.message):
            layout.addWidget(widget)
        layout.addStretch()
        self.setWidget(body)
        QgsProject.instance().readProject.connect(self._on_project_read)

    def showEvent(self, event: QShowEvent) -> None:
        if self.session is None and (last := settings.read("last_map")):
            self.folder.setFilePath(last)
        super().showEvent(event)

    def open_folder(self) -> None:
        if not (path := self.folder.filePath().strip()):
            self.message.setText("Choose the folder of a map.")
            return
        self._open(Path(path).expanduser().absolute())

    def open_service(self) -> None:
        if not settings.read("service"):
            self.message.setText("Give the service's address under Plugins > mapgen > Set Up.")
            return
        self._open(None)

    def close_map(self) -> None:
        session, self.session = self.session, None
        if session is not None:
            self._keys.remove()
            QgsProject.instance().layersWillBeRemoved.disconnect(self._on_removal)
            session.close()
        if self._own_service is not None:
            self._own_service.stop()
            self._own_service = None
        self._reviewing.hide()
        self._opening.show()

    def unload(self) -> None:
        QgsProject.instance().readProject.disconnect(self._on_project_read)
        self.close_map()
        remove_scratch_layers()

    def _open(self, folder: Path | None) -> None:
        self._opening.setEnabled(False)
        self.message.setText("Opening the map…")
        try:
            if folder is None:
                address = settings.read("service")
                service = Service(address, settings.token_for(address))
            else:
                self._own_service = OwnService(folder)
                service = self._own_service.connect()
                settings.write("last_map", str(folder))
            remove_scratch_layers()
            self._begin(ReviewSession(self._iface, service, folder))
        except PluginError as error:
            self.close_map()
            self.message.setText(str(error))
        finally:
            self._opening.setEnabled(True)

    def _begin(self, session: ReviewSession) -> None:
        self.session, extras = session, session.about["mapgen"]
        self._keys = ReviewKeys(session, [self._iface.mapCanvas(), self.widget(), self.queue, self.kind])
        self._layer_ids = {review.layer.id() for review in session.view.layers.values()}
        QgsProject.instance().layersWillBeRemoved.connect(self._on_removal)
        has = {"new": extras["compared"], "unconfirmed": extras["compared"]}
        has["outdated"] = extras["counts"].get("outdated")
        self.queue.clear()
        for name, title in wording.QUEUES.items():
            if has.get(name, True):
                self.queue.addItem(title, name)
        self._title.setText(session.service.address if session.folder is None else session.folder.name)
        self._error = ""
        self.message.clear()
        session.changed.connect(self._show)
        self._opening.hide()
        self._reviewing.show()
        self._show()
        self._iface.mapCanvas().setFocus()

    def _show(self) -> None:
        if (session := self.session) is None:
            return
        self.subject.setText(wording.subject(session))
        self.left.setText(wording.remaining(session))
        if session.error != self._error:
            self._error = session.error
            self.message.setText(session.error)
        self.queue.setCurrentIndex(self.queue.findData(session.reviewer.queue.name))
        self.kind.setCurrentIndex(self.kind.findData(session.reviewer.queue.kind or ""))
        self.buttons["skip"].setText("Skip (S)" if session.reviewer.in_queue else "Next (S)")
        for name, button in self.buttons.items():
            button.setEnabled(name in session.open_actions())
            button.setVisible((name in _WHILE_EDITING) == session.is_editing)

    def _act(self, name: str, *_: object) -> None:
        if self.session is not None:
            self._iface.mapCanvas().setFocus()
            self.session.act(name)

    def _choose(self, *_: object) -> None:
        if self.session is not None:
            self.session.choose(Queue(self.queue.currentData(), self.kind.currentData() or None))

    def _deliver(self) -> None:
        if (session := self.session) is None:
            return
        project = QgsProject.instance()
        try:
            layer_ids = [] if session.folder is None else detach(session.folder, project)
        except PluginError as error:
            self.message.setText(str(error))
            return

        def finish(reply: QNetworkReply) -> None:
            reattach(layer_ids, project)
            self.deliver.setEnabled(True)
            self.close_button.setEnabled(True)
            try:
                counts = session.service.wait(reply)
            except PluginError as error:
                self.message.setText(str(error))
            else:
                self.message.setText(
                    f"The files hold {counts['buildings']:,} buildings and {counts['roads']:,} roads."
                )

        self.deliver.setEnabled(False)
        self.close_button.setEnabled(False)
        self.message.setText("Writing the map's files. You can go on.")
        reply = session.service.send("review/deliver", {})
        reply.finished.connect(partial(finish, reply))

    def _on_close(self) -> None:
        if self.session is not None and self.session.has_unsaved_edits:
            self.message.setText("Save or drop your edits first.")
            return
        self.close_map()
        remove_scratch_layers()
        self._iface.mapCanvas().refresh()
        self.message.setText("Your decisions are stored. The map's files hold those up to their last update.")

    def _on_removal(self, layer_ids: list[str]) -> None:
        """As when the project is closed."""
        if self._layer_ids.intersection(layer_ids):
            self.close_map()
            QTimer.singleShot(0, remove_scratch_layers)

    def _on_project_read(self, *_: object) -> None:
        QTimer.singleShot(0, remove_scratch_layers)

    def _opening_page(self) -> QWidget:
        self.folder = QgsFileWidget()
        self.folder.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
        self.open_button, self.service_button = (
            QPushButton("Review this map"),
            QPushButton("Review on the service"),
        )
        self.open_button.clicked.connect(self.open_folder)
        self.service_button.clicked.connect(self.open_service)
        page = QWidget()
        layout = QVBoxLayout(page)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (text_label("The map's folder"), self.folder, self.open_button, self.service_button):
            layout.addWidget(widget)
        return page

    def _reviewing_page(self) -> QWidget:
        self._title, self.left, self.subject = text_label(), text_label(), text_label()
        self.subject.setMinimumHeight(3 * self.subject.fontMetrics().lineSpacing())  # so the buttons stay put
        self.subject.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._title.setStyleSheet("font-weight: bold")
        self.queue, self.kind = QComboBox(), QComboBox()
        for name, title in wording.KINDS.items():
            self.kind.addItem(title, name)
        for choice in (self.queue, self.kind):
            choice.activated.connect(self._choose)
        self.deliver, self.close_button = QPushButton("Update the map's files"), QPushButton("End the review")
        self.deliver.clicked.connect(self._deliver)
        self.close_button.clicked.connect(self._on_close)
        page = QWidget()
        grid = QGridLayout(page)
        grid.setContentsMargins(0, 0, 0, 0)
        for widget in (self._title, self.queue, self.kind, self.left, self.subject):
            grid.addWidget(widget, grid.rowCount(), 0, 1, 2)
        self.buttons: dict[str, QPushButton] = {}
        for titles in _BUTTON_ROWS:
            row = grid.rowCount()
            for column, (name, title) in enumerate(titles.items()):
                self.buttons[name] = QPushButton(title)
                self.buttons[name].clicked.connect(partial(self._act, name))
                grid.addWidget(self.buttons[name], row, column)
        for widget in (text_label("Hold H to see the imagery alone."), self.deliver, self.close_button):
            grid.addWidget(widget, grid.rowCount(), 0, 1, 2)
        return page
