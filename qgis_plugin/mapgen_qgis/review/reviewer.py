"""One person's way through the review queues: where they are, and the steps that they can undo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..service import Json, Service, ServiceError


class Queue(NamedTuple):
    name: str
    # building, road, or None for both
    kind: str | None = None


class Edit(NamedTuple):
    """A request for one decision."""

    verb: str
    body: Json


@dataclass(frozen=True)
class _Step:
    keys: Sequence[str]  # of its decisions; a skip has none
    queue: Queue
    cursor: str | None
    feature: Json | None
    in_queue: bool


class Reviewer:
    def __init__(self, service: Service, queue: Queue) -> None:
        self.queue = queue
        # What a decision would be about, and whether the queue gave it or the user picked it.
        self.feature: Json | None = None
        self.in_queue = False
        self.left: int | None = None
        # Whether the queue has just started again, at what was skipped.
        self.wrapped = False
        self._service = service
        self._before: str | None = None  # the queue's cursors on both sides of the feature
        self._past: str | None = None
        self._steps: list[_Step] = []

    @property
    def feature_id(self) -> str | None:
        return None if self.feature is None else str(self.feature["properties"]["id"])

    @property
    def can_undo(self) -> bool:
        return bool(self._steps)

    def choose(self, queue: Queue) -> None:
        self.queue, self._before = queue, None
        self.resume()

    def pick(self, feature: Json | None) -> None:
        self.feature, self.in_queue, self.wrapped = feature, False, False

    def count(self) -> None:
        self.left = self._page(limit=0)["left"]

    def resume(self) -> None:
        """Go to the feature that is due."""
        self.pick(None)  # if the request fails, no key may decide on the last feature again
        page = self._page(limit=1, after=self._before)
        if not page["features"] and page["left"]:
            page, self._before, self.wrapped = self._page(limit=1), None, True
        self.feature = next(iter(page["features"]), None)
        self.in_queue, self.left, self._past = self.feature is not None, page["left"], page.get("next")

    def skip(self) -> None:
        if self.in_queue:
            self._remember([])
            self._before = self._past
        self.resume()

    def judge(self, verb: str) -> None:
        self._remember([self._send(Edit(verb, {"ids": [self.feature_id]}))])
        self._move_on()

    def record(self, edits: Sequence[Edit]) -> dict[int, str]:
        """Store them as one step. Returns why each refused one was refused, by its index."""
        keys, refused, is_settled = [], {}, False
        for index, edit in enumerate(edits):
            try:
                keys.append(self._send(edit))
            except ServiceError as error:
                refused[index] = str(error)
            else:
                is_settled |= self.feature_id in edit.body.get("ids", [edit.body.get("id", "")])
        if keys:
            self._remember(keys)
        if is_settled:
            self._leave()
        return refused

    def follow_edits(self) -> None:
        """After `record`: on to the next feature, if the present one was decided."""
        if self.in_queue and self.feature is None:
            self.resume()
        else:
            self.count()

    def undo(self) -> None:
        """By the decisions' keys, so that another reviewer's later decision on the feature stays."""
        step = self._steps[-1]
        try:
            if step.keys:
                self._service.post("review/undo", {"keys": step.keys})
        except ServiceError as error:
            if error.status == 404:  # someone else has undone it, and it must not bar earlier steps
                self._steps.pop()
            raise
        self._steps.pop()
        self.queue, self._before = step.queue, step.cursor
        if step.in_queue:
            self.resume()
        else:
            self.pick(step.feature)
            self.count()

    def take_back(self) -> None:
        """Undo the decision that stands on the feature, whoever made it."""
        self._service.post("review/undo", {"ids": [self.feature_id]})
        self._steps.clear()  # one of them may be that decision
        self._move_on()

    def _move_on(self) -> None:
        self._leave()
        self.follow_edits()

    def _leave(self) -> None:
        self.feature = None
        if self.in_queue:
            self._before = self._past

    def _remember(self, keys: Sequence[str]) -> None:
        self._steps.append(_Step(keys, self.queue, self._before, self.feature, self.in_queue))

    def _send(self, edit: Edit) -> str:
        return str(self._service.post(f"review/{edit.verb}", edit.body)["decisions"][0]["key"])

    def _page(self, *, limit: int, after: str | None = None) -> Json:
        route = f"review/queues/{self.queue.name}"
        return self._service.get(route, limit=limit, after=after, **{"class": self.queue.kind})
