"""The report of a search: accuracy against cost, and every trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mapgen.store.trials import SearchRecord
from mapgen.writers.render import render

# The plot's area within its SVG.
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 780, 24, 400


@dataclass(frozen=True)
class Axis:
    """Round ticks that span some values, between two places on the page."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float) -> "Axis":
        span = max(max(values) - min(values), 0.01)
        unit = 10 ** math.floor(math.log10(span / 8))
        step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 8)
        first, last = math.floor(min(values) / step), math.floor(max(values) / step + 1.2)
        return cls([round(number * step, 6) for number in range(first, last + 1)], start, end)

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def render_search(record: SearchRecord, *, planned: int) -> str:
    trials = [trial for trial in (*record.trials, record.default_shape) if trial]
    scores = [own.score for own in (*trials, record.default_model) if own and own.score is not None]
    return render(
        "mapgen.report",
        "search.html",
        record=record,
        planned=planned,
        x=Axis.over([0, 1, *(trial.cost for trial in trials)], _LEFT, _RIGHT),
        y=Axis.over(scores, _BOTTOM, _TOP),
    )
