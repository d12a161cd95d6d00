"""An open review: what each action does, one at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QEvent, QObject, QPointF, Qt, QTimer, pyqtSignal
from qgis.PyQt.QtGui import QMouseEvent
from qgis.PyQt.QtWidgets import QAction, QApplication

from ..errors import PluginError
from ..service import Json, Service
from .layer import ReviewLayer, SavedEdit
from .reviewer import Queue, Reviewer
from .tiles import features_in
from .view import MapView

# These are about the feature on the screen, and must never fall on one that the user has not seen.
_ON_SIGHT = ("accept", "reject", "take_back", "edit")
_SETTLE_MS = 150


class ReviewSession(QObject):
    changed = pyqtSignal()

    def __init__(self, iface: QgisInterface, service: Service, folder: Path | None) -> None:
        super().__init__()
        self.about = service.get("tilejson.json")
        if not self.about.get("mapgen", {}).get("writable"):
            raise PluginError("This service takes no decisions. Start it as `mapgen serve DIR --review`.")
        self.service, self.folder = service, folder
        self.reviewer = Reviewer(service, Queue("new" if self.about["mapgen"]["compared"] else "uncertain"))
        self.reviewer.count()
        self.error, self.is_thinned = "", False
        # edit or draw, while a shape that a key began is open
        self.shaping: str | None = None
        self._iface, self._canvas = iface, iface.mapCanvas()
        self.view = MapView(self._canvas, self.about, folder)
        self._shown: Json | None = None
        self._steps: deque[Callable[[], object]] = deque()
        self._is_busy = self._is_closed = False
        self._saved: deque[tuple[ReviewLayer, list[SavedEdit]]] = deque()
        self._refresh_soon = QTimer(self)
        self._refresh_soon.setSingleShot(True)
        self._refresh_soon.setInterval(_SETTLE_MS)
        self._refresh_soon.timeout.connect(lambda: self._in_turn(self._refresh))
        self._canvas.extentsChanged.connect(self._refresh_soon.start)
        for review in self.view.layers.values():
            self._follow(review)
        self._iface.setActiveLayer(self.view.layers["building"].layer)
        self._refresh_soon.start()

    @property
    def is_editing(self) -> bool:
        return any(review.layer.isEditable() for review in self.view.layers.values())

    @property
    def has_unsaved_edits(self) -> bool:
        return any(review.layer.isModified() for review in self.view.layers.values())

    @property
    def is_idle(self) -> bool:
        return not (self._is_busy or self._steps or self._saved or self._refresh_soon.isActive())

    def open_actions(self) -> set[str]:
        if self.is_editing:
            return {"save", "cancel"}
        actions = {"skip", "draw_building", "draw_road"} | ({"undo"} if self.reviewer.can_undo else set())
        if feature := self.reviewer.feature:
            actions |= {"accept", "reject", "edit"}
            actions |= {"take_back"} if feature["properties"].get("review") else set()
        return actions

    def act(self, name: str) -> None:
        reviewer, seen = self.reviewer, self._shown
        actions: dict[str, Callable[[], None]] = {
            "accept": partial(reviewer.judge, "accept"),
            "reject": partial(reviewer.judge, "reject"),
            "skip": reviewer.skip,
            "undo": reviewer.undo,
            "take_back": reviewer.take_back,
            "edit": self._edit,
            "draw_building": partial(self._draw, "building"),
            "draw_road": partial(self._draw, "road"),
            "save": self._save,
            "cancel": self._drop,
        }

        def step() -> None:
            if name in self.open_actions() and (name not in _ON_SIGHT or seen is reviewer.feature):
                self.error = ""
                self._refresh_soon.start()
                actions[name]()

        self._in_turn(step)

    def choose(self, queue: Queue) -> None:
        self._in_turn(partial(self.reviewer.choose, queue))

    def close(self) -> None:
        self._is_closed = True
        self._canvas.extentsChanged.disconnect(self._refresh_soon.start)
        self._refresh_soon.stop()
        self.service.abort()
        self.view.close()

    def _in_turn(self, step: Callable[[], object]) -> None:
        """Keys arrive while a step waits for the service. An undo that is typed ahead must come after it."""
        self._steps.append(step)
        if self._is_busy:
            return
        self._is_busy = True
        try:
            while self._steps and not self._is_closed:
                try:
                    self._steps.popleft()()
                except PluginError as error:
                    self.error = str(error)
                if not self._is_closed:
                    self._show()
        finally:
            self._is_busy = False
            self._steps.clear()

    def _show(self) -> None:
        feature = self.reviewer.feature
        if feature is not None and feature is not self._shown:
            self.view.go_to(feature)
        self._shown = feature
        self.view.outline(None if self.is_editing else feature)
        self.changed.emit()

    def _refresh(self) -> None:
        features, self.is_thinned = features_in(self.view.extent(), self.service, self.about)
        if not (self._saved or self._is_closed):
            self.view.show(features)
        self.reviewer.count()

    def _follow(self, review: ReviewLayer) -> None:
        layer = review.layer
        edits: list[SavedEdit] = []

        def before_saving(*_: object) -> None:
            edits[:] = review.unsaved_edits()

        def after_saving() -> None:
            if edits:
                self._saved.append((review, edits[:]))
                self._later(self._record)

        layer.beforeCommitChanges.connect(before_saving)
        layer.afterCommitChanges.connect(after_saving)
        layer.editingStarted.connect(lambda: self._later(lambda: None))
        layer.editingStopped.connect(lambda: self._later(self._end_shaping))
        layer.featureAdded.connect(self._on_added)
        layer.selectionChanged.connect(lambda *_: self._pick(review))

    def _on_added(self, fid: int) -> None:
        if self.shaping == "draw" and fid < 0:  # saving adds it again, with a lasting id
            self._later(self._commit)

    def _later(self, step: Callable[[], object]) -> None:
        """QGIS is still at work on the layer when it signals."""
        QTimer.singleShot(0, lambda: self._in_turn(step))

    def _pick(self, review: ReviewLayer) -> None:
        selected = review.layer.selectedFeatureIds()
        if len(selected) != 1 or self.is_editing or (feature := review.features.get(selected[0])) is None:
            return

        def step() -> None:
            review.layer.removeSelection()  # its colour would hide the roof
            if feature["properties"]["id"] != self.reviewer.feature_id:
                self.reviewer.pick(feature)
                self._shown = feature  # the view stays where the user has put it

        self._later(step)

    def _edit(self) -> None:
        if feature := self.reviewer.feature:
            self.view.go_to(feature, to_edit=True)
            self._refresh()
            self._begin_shaping(
                "edit", feature["properties"]["class"], self._iface.actionVertexToolActiveLayer()
            )

    def _draw(self, kind: str) -> None:
        self.reviewer.pick(None)
        self._begin_shaping("draw", kind, self._iface.actionAddFeature())

    def _begin_shaping(self, mode: str, kind: str, tool: QAction) -> None:
        self.shaping, layer = mode, self.view.layers[kind].layer
        self._iface.setActiveLayer(layer)
        layer.startEditing()
        tool.trigger()
        self._canvas.setFocus()  # the tool may have opened a panel

    def _end_shaping(self) -> None:
        if self.shaping and not self.is_editing:
            self.shaping = None
            self._iface.actionPan().trigger()

    def _save(self) -> None:
        if self.shaping == "draw" and not self.has_unsaved_edits:
            # QGIS ends a drawing on a right click, and has no call for it.
            right, place = Qt.MouseButton.RightButton, QPointF(self._canvas.mouseLastXY())
            for kind in (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonRelease):
                click = QMouseEvent(kind, place, place, right, right, Qt.KeyboardModifier.NoModifier)
                QApplication.sendEvent(self._canvas.viewport(), click)
        else:
            self._commit()

    def _commit(self) -> None:
        for review in self.view.layers.values():
            if review.layer.isEditable() and not review.layer.commitChanges():
                raise PluginError(" ".join(review.layer.commitErrors()))

    def _drop(self) -> None:
        if self.shaping == "draw":
            self._canvas.mapTool().clean()
        for review in self.view.layers.values():
            review.layer.rollBack()

    def _record(self) -> None:
        """What the service refuses is put back as an unsaved edit, so that it can be corrected."""
        review, saved = self._saved.popleft()
        self.error = ""
        refused = self.reviewer.record([each.edit for each in saved])
        if self._is_closed:
            return
        review.reset()
        self._refresh_soon.start()
        if refused:
            review.layer.startEditing()
            for index in refused:
                saved[index].redo()
            self._iface.actionVertexToolActiveLayer().trigger()
            self.shaping = self.shaping and "edit"
            self.error = f"{len(refused)} of {len(saved)} edits not stored. {next(iter(refused.values()))}"
        self.reviewer.follow_edits()
