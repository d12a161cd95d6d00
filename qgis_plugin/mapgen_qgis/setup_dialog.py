"""Where the user points at the program or at a service, and learns how to install it."""

from __future__ import annotations

from qgis.gui import QgsFileWidget, QgsPasswordLineEdit
from qgis.PyQt.QtCore import QEventLoop, Qt, QTimer
from qgis.PyQt.QtGui import QFontDatabase
from qgis.PyQt.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QGroupBox,
    QLabel,
    QLineEdit,
    QVBoxLayout,
    QWidget,
)

from . import settings
from .errors import PluginError
from .program import INSTALL_COMMANDS, locate, read_lines, start
from .service import Service

_CHECK_TIMEOUT_MS = 60_000


def text_label(text: str = "") -> QLabel:
    """Paths, messages and street names must not be read as HTML."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    return label


class SetupDialog(QDialog):
    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Set Up mapgen")
        self.setMinimumWidth(560)
        self.program, self.program_state = QgsFileWidget(), text_label()
        self.address, self.token = QLineEdit(settings.read("service")), QgsPasswordLineEdit()
        self.service_state = text_label("A service can map a raster layer, and take a review.")
        self.token.setText(settings.token_for(self.address.text()))
        self.program.setFilePath(settings.read("program"))
        self.program.lineEdit().setPlaceholderText("Found by itself")
        self.program.fileChanged.connect(self._show_found)
        self.address.setPlaceholderText("http://127.0.0.1:8000")
        self.token.setPlaceholderText("Kept until QGIS ends")

        buttons = QDialogButtonBox(
            QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel
        )
        self._check = buttons.addButton("Check", QDialogButtonBox.ButtonRole.ActionRole)
        self._check.clicked.connect(self.check)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.addWidget(self._program_box())
        layout.addWidget(self._service_box())
        layout.addStretch()
        layout.addWidget(buttons)
        self._show_found()

    def accept(self) -> None:
        settings.write("program", self.program.filePath())
        settings.write("service", self.address.text().strip())
        settings.keep_token(self.address.text(), self.token.text())
        super().accept()

    def check(self) -> None:
        self._check.setEnabled(False)
        if program := self._show_found():
            self.program_state.setText(_try_program(program))
        if self.address.text().strip():
            self.service_state.setText(_try_service(self.address.text(), self.token.text().strip()))
        self._check.setEnabled(True)

    def _show_found(self, *_: object) -> str | None:
        try:
            program = locate(self.program.filePath())
        except PluginError:
            self.program_state.setText("Not found. Choose the program, or install it as below.")
            return None
        self.program_state.setText(f"Found {program}")
        return program

    def _program_box(self) -> QGroupBox:
        box = QGroupBox("The program on this computer")
        commands = text_label(INSTALL_COMMANDS)
        commands.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        commands.setIndent(16)
        form = QFormLayout(box)
        form.addRow("Program", self.program)
        form.addRow("", self.program_state)
        form.addRow(
            text_label("To install it, run this in mapgen's source folder, with Python 3.11 or later:")
        )
        form.addRow(commands)
        form.addRow(text_label("That is mapgen-lite. For training and GPUs, install “.” instead of lite."))
        return box

    def _service_box(self) -> QGroupBox:
        box = QGroupBox("Or a running service")
        form = QFormLayout(box)
        form.addRow("Address", self.address)
        form.addRow("Token", self.token)
        form.addRow("", self.service_state)
        return box


def _try_program(program: str) -> str:
    try:
        process = start(program, ["predict", "--help"], variables={"COLUMNS": "200", "TERM": "dumb"})
    except PluginError as error:
        return str(error)
    loop = QEventLoop()
    process.finished.connect(loop.quit)
    QTimer.singleShot(_CHECK_TIMEOUT_MS, loop.quit)
    loop.exec()
    lines = list(read_lines(process))
    if any("--progress" in line for line in lines):
        return f"{program} works."
    if any("--bbox" in line for line in lines):
        return f"{program} is too old for this plugin. Install it again."
    return "\n".join([f"{program} does not answer as mapgen does.", *lines[-1:]])


def _try_service(address: str, token: str) -> str:
    try:
        about = Service(address, token).get("tilejson.json")
    except PluginError as error:
        return str(error)
    if "mapgen" not in about:
        return "This is not a mapgen service."
    return f"It maps uploads{', and takes a review' if about['mapgen']['writable'] else ''}."
