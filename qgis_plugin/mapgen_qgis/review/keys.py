"""The viewer's keys, on the map and in the panel."""

from __future__ import annotations

from qgis.PyQt.QtCore import QEvent, QObject, Qt
from qgis.PyQt.QtWidgets import QWidget

from .session import ReviewSession

_Key, _Type = Qt.Key, QEvent.Type
_REVIEWING = {
    _Key.Key_A: "accept",
    _Key.Key_R: "reject",
    _Key.Key_S: "skip",
    _Key.Key_U: "undo",
    _Key.Key_T: "take_back",
    _Key.Key_E: "edit",
    _Key.Key_B: "draw_building",
    _Key.Key_L: "draw_road",
}
_SAVING = {_Key.Key_Return: "save", _Key.Key_Enter: "save"}
_CHORDS = (
    Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier | Qt.KeyboardModifier.MetaModifier
)


class ReviewKeys(QObject):
    """Not shortcuts, because QGIS has its own on S, T and R, and Qt fires neither of two."""

    def __init__(self, session: ReviewSession, widgets: list[QWidget]) -> None:
        super().__init__()
        self._session, self._widgets = session, widgets
        for widget in widgets:
            widget.installEventFilter(self)

    def remove(self) -> None:
        for widget in self._widgets:
            widget.removeEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if kind == _Type.FocusOut:  # H may be let go elsewhere
            self._session.view.peek(at_imagery=False)
        if kind not in (_Type.ShortcutOverride, _Type.KeyPress, _Type.KeyRelease):
            return False
        action = "peek" if event.key() == _Key.Key_H else self._actions().get(event.key())
        if action is None or event.modifiers() & _CHORDS:
            return False
        event.accept()
        if kind == _Type.ShortcutOverride or event.isAutoRepeat():
            return True
        if action == "peek":
            self._session.view.peek(at_imagery=kind == _Type.KeyPress)
        elif kind == _Type.KeyPress:
            self._session.act(action)
        return True

    def _actions(self) -> dict[int, str]:
        """While a layer is edited, the letters are QGIS's again, for snapping and tracing."""
        if not self._session.is_editing:
            return _REVIEWING
        # In a session of the user's own, Esc only cancels a tool's step, and must not drop all edits.
        return {**_SAVING, _Key.Key_Escape: "cancel"} if self._session.shaping else _SAVING
