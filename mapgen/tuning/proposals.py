"""Choosing the networks to try next."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from mapgen.config.tuning import TuningSettings
from mapgen.errors import InputError
from mapgen.store.trials import Proposal
from mapgen.tuning.space import Floats, NetworkGrid
from mapgen.tuning.spline import interpolate


@dataclass
class Proposer:
    grid: NetworkGrid
    settings: TuningSettings
    seed: int
    # Measures the cost of the network with this number. That takes seconds, so most costs are estimated.
    measure: Callable[[int], float]
    costs: dict[int, float] = field(default_factory=dict)

    def check_budget(self) -> None:
        cheapest = self._cost(int(self.grid.multiplications.argmin()))
        if cheapest > self.settings.max_cost:
            raise InputError(
                f"No network costs as little as {self.settings.max_cost:g} of the default model: the "
                f"cheapest costs {cheapest:.2f}. Raise --max-cost, or add smaller choices to tuning.space."
            )

    def propose(
        self, scores: Mapping[int, float | None], count: int, *, running: Sequence[int] = ()
    ) -> dict[int, Proposal]:
        """Up to `count` untried networks within the budget. A score of None is a trial that failed.

        They can be tried side by side, and beside those that are `running`.
        """
        method: Literal["spread", "spline", "random"] = self.settings.method
        predicted = None
        has_score = any(score is not None for score in scores.values())
        if method == "spline" and (len(scores) < self._spread_size or not has_score):
            method = "spread"
        elif method == "spline":
            predicted = self._predicted_scores(scores)
        chosen: dict[int, Proposal] = {}
        while len(chosen) < count:
            tried = [*scores, *running, *chosen]
            merits = self._merits(method, tried, [*running, *chosen], predicted)
            index = self._best_affordable(merits, tried)
            if index is None:
                break
            chosen[index] = Proposal(
                architecture=self.grid.architecture(index),
                cost=self.costs[index],
                proposed_by=method,
                predicted_score=None if predicted is None else predicted[index],
            )
        return chosen

    @property
    def _spread_size(self) -> int:
        """Enough to fix the spline's trend, but at most half of the trials."""
        return min(self.grid.points.shape[1] + 2, max(2, self.settings.trials // 2))

    def _predicted_scores(self, scores: Mapping[int, float | None]) -> Floats:
        # A network that ran out of memory has neighbours that would too, so a failure counts as the worst.
        worst = min(score for score in scores.values() if score is not None)
        values = np.array([worst if score is None else score for score in scores.values()])
        return interpolate(self.grid.points[list(scores)], values, self.grid.points)

    def _merits(self, method: str, tried: list[int], pending: list[int], predicted: Floats | None) -> Floats:
        if predicted is not None:
            # Side by side, the best point and its neighbours would all answer the same question.
            levels, merits = self.grid.levels, predicted.copy()
            for index in pending:
                merits -= np.abs(levels - levels[index]).max(axis=1) <= 1
            return merits
        chance = np.random.default_rng([self.seed, len(tried)]).random(len(self.grid))
        if method == "random" or not tried or not self.grid.points.size:
            return chance
        # Farthest-point sampling, with chance to break the ties.
        distances, _ = KDTree(self.grid.points[tried]).query(self.grid.points)
        return np.asarray(distances + 0.01 * chance)

    def _best_affordable(self, merits: Floats, tried: list[int]) -> int | None:
        while True:
            is_open = self._estimated_costs() <= self.settings.max_cost
            is_open[tried] = False
            if not is_open.any():
                return None
            index = int(np.where(is_open, merits, -np.inf).argmax())
            if self._cost(index) <= self.settings.max_cost:
                return index

    def _cost(self, index: int) -> float:
        if index not in self.costs:
            self.costs[index] = self.measure(index)
        return self.costs[index]

    def _estimated_costs(self) -> Floats:
        """A line over the arithmetic, corrected by a spline through its errors on the measured networks."""
        work, points = self.grid.multiplications, self.grid.points
        for end in (work.argmin(), np.argsort(work)[len(work) // 2]):
            self._cost(int(end))
        known, costs = list(self.costs), np.array(list(self.costs.values()))
        terms = np.column_stack([np.ones_like(work), work / work.max()])
        estimates = terms @ np.linalg.lstsq(terms[known], costs)[0]
        estimates += interpolate(points[known], costs - estimates[known], points)
        estimates[known] = costs
        return np.asarray(estimates)
