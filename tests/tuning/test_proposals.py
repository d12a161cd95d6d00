"""The search on made-up scores and costs, whose optimum is known."""

import numpy as np
import pytest

from mapgen.config.tuning import SearchSpace, TuningSettings
from mapgen.errors import InputError
from mapgen.tuning.proposals import Proposer
from mapgen.tuning.space import NetworkGrid

GRID = NetworkGrid(SearchSpace())
# As on a real processor, the arithmetic does not explain all of the cost.
COSTS = 0.2 + GRID.multiplications / 32_000 + 0.05 * GRID.points[:, 5] - 0.04 * GRID.points[:, 0] ** 2


def hill(seed, grid=GRID):
    """A score with one top somewhere in the space, and axes that matter unequally."""
    random = np.random.default_rng(seed)
    top, weights = random.random(grid.points.shape[1]), random.uniform(0.02, 0.2, grid.points.shape[1])
    return 0.9 - (grid.points - top) ** 2 @ weights


def search(score, *, seed=0, side_by_side=1, until=None, grid=GRID, costs=COSTS, **settings):
    proposer, tried = Proposer(grid, TuningSettings(**settings), seed, costs.__getitem__), {}
    while len(tried) < proposer.settings.trials and until not in tried:
        wave = proposer.propose(tried, side_by_side)
        if not wave:
            break
        tried |= {index: score[index] for index in wave}
    return tried, proposer


def test_the_spline_finds_a_known_optimum_in_fewer_trials_than_random_search():
    grid = NetworkGrid(SearchSpace(dilations=[(2, 3)], blocks=[(1, 1, 1)]))
    costs, needed = 0.2 + grid.multiplications / 32_000, {"spline": [], "random": []}
    for seed in range(30):
        score = hill(seed, grid)
        optimum = int(np.where(costs <= 0.8, score, 0).argmax())
        for method, counts in needed.items():
            tried, _ = search(
                score,
                seed=seed,
                until=optimum,
                grid=grid,
                costs=costs,
                method=method,
                trials=60,
                max_cost=0.8,
            )
            counts.append(len(tried) if optimum in tried else np.inf)
    assert np.median(needed["spline"]) < 30
    assert np.median(needed["random"]) > 60
    assert np.mean(np.less(needed["spline"], needed["random"])) >= 0.8


@pytest.mark.parametrize("side_by_side", [1, 4])
def test_with_noisy_scores_and_few_trials_it_chooses_better_than_random_search(side_by_side):
    regrets = {"spline": [], "random": []}
    for seed in range(20):
        # Larger is better, by ever less, as with real networks.
        true = 0.7 + np.sqrt(GRID.points + 0.1) @ np.random.default_rng(seed).uniform(0, 0.06, 6)
        noisy = true + np.random.default_rng(seed).normal(0, 0.003, len(GRID))
        for method, own in regrets.items():
            tried, _ = search(noisy, seed=seed, side_by_side=side_by_side, method=method, max_cost=0.6)
            own.append(true[COSTS <= 0.6].max() - true[max(tried, key=tried.get)])
    assert np.mean(regrets["spline"]) < 0.7 * np.mean(regrets["random"])


def test_it_keeps_to_the_budget_and_measures_few_networks_in_vain():
    tried, proposer = search(GRID.multiplications / 1e5, max_cost=0.5, trials=20)
    assert len(tried) == 20
    assert 0.48 < COSTS[list(tried)].max() <= 0.5
    assert len(proposer.costs) < 40


def test_networks_that_are_tried_side_by_side_are_not_neighbours():
    tried, proposer = search(hill(1), trials=16)
    wave = list(proposer.propose(tried, 4))
    steps_apart = np.abs(GRID.levels[wave][:, None] - GRID.levels[wave]).max(axis=2)
    assert steps_apart[np.triu_indices(4, 1)].min() >= 2


def test_it_turns_away_from_networks_that_fail():
    too_large = GRID.levels[:, 1] >= 3
    score = np.where(too_large, None, 0.5 + GRID.points.mean(axis=1))
    tried, _ = search(score, trials=24, max_cost=3)
    assert too_large[list(tried)[8:]].mean() < 0.4


def test_it_goes_on_while_every_trial_fails():
    assert len(search([None] * len(GRID), trials=12)[0]) == 12


@pytest.mark.parametrize("first_width", [[64], [32, 48, 64]])
def test_a_small_space_is_tried_whole(first_width):
    one_each = {name: choices[:1] for name, choices in SearchSpace()}
    grid = NetworkGrid(SearchSpace(**one_each | {"first_width": first_width}))
    tried, _ = search(np.ones(3), grid=grid, costs=np.full(3, 0.5), trials=5)
    assert sorted(tried) == list(range(len(first_width)))


def test_a_budget_below_the_cheapest_network_is_refused():
    with pytest.raises(InputError, match=rf"the cheapest costs {COSTS[0]:.2f}"):
        Proposer(GRID, TuningSettings(max_cost=0.1), 0, COSTS.__getitem__).check_budget()
