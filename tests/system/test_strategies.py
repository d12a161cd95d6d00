"""Every strategy on healthy workers, as real processes. Horovod must have been built: `make horovod`."""

from functools import cache

import pytest
import torch

from mapgen.errors import InputError
from tests.support import scenarios
from tests.support.cluster import run
from tests.support.strategies import ALL, FOR_EVER, GOSSIP, SYNCHRONOUS, layout, numbers, same

MIX_VALUES = {"adpsgd": [0, 4, 10, 30, 60], "ring": [0, 3, 9, 30, 60], "random-ring": [0, 3, 9, 30, 60]}


def own_scenarios(name, size, folder):
    """The scenarios that only some strategies and sizes run, each with its arguments."""
    if size == 3 and name in SYNCHRONOUS:
        yield "pull", scenarios.pull_to_own_rank, []
    if size == 4 and name not in SYNCHRONOUS:
        yield "straggle", scenarios.straggle, [folder, [2, 3] if name == "hierarchical" else [2]]
    if name in GOSSIP:
        exchanges = [1] + [0] * (size - 1) if name == "adpsgd" else [2] * size
        yield "mix", scenarios.mix_once, [MIX_VALUES[name], [0], exchanges]


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    """One cluster for each strategy and size runs every scenario. Gives the workers' results by scenario."""

    @cache
    def run_all(name, size):
        folder = tmp_path_factory.mktemp("cluster")
        extra = list(own_scenarios(name, size, folder))
        results = run(name, size, scenarios.healthy_run, folder, extra, **layout(name))
        return {part: [result[part] for result in results] for part in results[0]}

    return run_all


@pytest.fixture(params=[(name, size) for name in ALL for size in (3, 4, 5)], ids="{0[0]}-{0[1]}".format)
def healthy_run(request, results_of):
    return *request.param, results_of(*request.param)


def test_each_step_of_a_budget_is_taken_exactly_once(healthy_run):
    _, size, results = healthy_run
    assert numbers(results["whole"]) == list(range(12 * size))
    assert numbers(results["ragged"]) == list(range(100, 101 + 2 * size))
    assert same(result["done"] for result in results["ragged"]) == 101 + 2 * size
    assert numbers(results["spent"]) == []
    assert same(result["weights"] for result in results["spent"]) == [7, 7]


@pytest.mark.parametrize("phase", ["whole", "ragged"])
def test_the_consensus_holds_every_step_and_starts_from_worker_0(healthy_run, phase):
    name, size, results = healthy_run
    # Steps whose gradients are averaged count as one, and the mean is over the teams that exchange weights.
    team_size = {"allreduce": size, "horovod": size, "hierarchical": 2}.get(name, 1)
    teams = [results[phase][first : first + team_size] for first in range(0, size, team_size)]
    rounds = [
        [member["numbers"][index] for member in team if index < len(member["numbers"])]
        for team in teams
        for index in range(len(team[0]["numbers"]))
    ]
    expected = [len(rounds) / len(teams), sum(sum(steps) / len(steps) for steps in rounds) / len(teams)]
    assert same(result["weights"] for result in results[phase]) == pytest.approx(expected, rel=1e-5)


def test_workers_that_share_gradients_share_the_learning_rate(healthy_run):
    name, size, results = healthy_run
    team_size = {"hierarchical": 2}.get(name, size if name in SYNCHRONOUS else 1)
    for rank, result in enumerate(results["whole"]):
        root = results["whole"][rank - rank % team_size]
        assert result["scheduled"] == root["numbers"][: len(result["numbers"])]


def test_two_networks_learn_and_end_the_same_everywhere(healthy_run):
    _, _, results = healthy_run
    same(result["state"] for result in results["fit"])
    assert max(results["fit"][0]["losses"]) < 0.3  # a network that has learnt nothing has about 2
    assert results["fit"][0]["unused moved"] == pytest.approx(0, abs=1e-6)


def test_batch_norm_statistics_are_averaged(healthy_run):
    name, size, results = healthy_run
    by_node = {3: (0.5 + 2) / 2, 4: (0.5 + 2.5) / 2, 5: (0.5 + 2.5 + 4) / 3}
    assert same(results["statistics"]) == pytest.approx(
        by_node[size] if name == "hierarchical" else (size - 1) / 2
    )


def test_work_is_shared_and_done_before_anyone_goes_on(healthy_run):
    _, _, results = healthy_run
    assert sorted(item for result in results["shared"] for item in result["taken"]) == list("abcdefghijk")
    assert all(result["taken"] for result in results["shared"])
    assert same((result["seen"], result["once"]) for result in results["shared"]) == (11, ["once-0"])


def test_every_worker_has_the_records_of_all(healthy_run):
    _, size, results = healthy_run
    for result in results["whole"]:
        records = result["records"]
        assert [record.steps for record in records] == [len(other["numbers"]) for other in results["whole"]]
        assert all(record.waiting_s > 0 and record.distance < 1 and not record.lost for record in records)
        assert sum(record.exchanges for record in records) > 0
    assert results["leader"] == [True] + [False] * (size - 1)
    assert same(results["scale"]) > 1


def test_sigterm_to_one_worker_stops_all_at_one_state(healthy_run):
    _, _, results = healthy_run
    assert not any(result["stopped"] for result in results["whole"])
    done, stopped, _ = same(
        (result["done"], result["stopped"], result["weights"]) for result in results["stop"]
    )
    assert stopped
    assert done == len(numbers(results["stop"])) < FOR_EVER


@pytest.mark.parametrize("name", ALL)
def test_a_stopped_phase_resumes_on_fewer_workers_and_an_error_reaches_them_all(name, results_of):
    stopped = results_of(name, 3)["stop"][0]
    done = stopped["done"]
    outcomes = run(name, 2, scenarios.resume_then_fail, stopped["weights"], done, done + 20, **layout(name))
    results, errors = zip(*outcomes, strict=True)
    assert numbers(results) == list(range(done, done + 20))
    assert same(result["weights"] for result in results)[0] == pytest.approx(stopped["weights"][0] + 10)
    for error in errors:
        assert isinstance(error, InputError)
        assert "a.tif is broken." in str(error)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # The mean gradient is (w - 4) / 2.
        *[(name, [[2, 3, 3.5, 3.5]] * 3) for name in ("allreduce", "horovod", "hierarchical")],
        # The mean of the last weights, less the gradient at the worker's own: 2 - (4 - 8) / 2 = 4.
        ("delay-by-one", [[0, 2, 2, 3.5], [2, 3, 3.5, 3.5], [4, 4, 5, 3.5]]),
    ],
)
def test_synchronous_rules_by_hand(name, expected, results_of):
    # `hierarchical` is synchronous only on a single node, so it needs a cluster of its own.
    seen = results_of(name, 3)["pull"] if name in SYNCHRONOUS else run(name, 3, scenarios.pull_to_own_rank)
    assert seen == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ring", [4, 4, 4]),
        ("ring", [11, 4, 14, 13]),
        ("ring", [21, 4, 14, 33, 30]),
        # The first ring drawn for five workers is 4, 3, 1, 2, 0.
        ("random-ring", [23, 14, 4, 31, 30]),
    ],
)
def test_rings_by_hand_with_one_worker_stepping(name, expected, results_of):
    assert results_of(name, len(expected))["mix"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [3, 4, 5])
def test_adpsgd_by_hand(size, results_of):
    values, mixed = MIX_VALUES["adpsgd"][:size], results_of("adpsgd", size)["mix"]
    peer = [None, 2, 5, 15, 30].index(mixed[0])
    assert mixed == [mixed[0] if rank in (0, peer) else value for rank, value in enumerate(values)]


@pytest.mark.parametrize(
    ("name", "size", "per_node", "kind"),
    [
        ("allreduce", 4, 2, "StagedGroup"),
        ("delay-by-one", 6, 3, "StagedGroup"),
        ("allreduce", 5, 2, "TorchGroup"),
        ("hierarchical", 4, 2, "TorchGroup"),
    ],
)
def test_large_averages_in_stages_and_over_uneven_nodes(name, size, per_node, kind):
    for used, error in run(name, size, scenarios.sum_in_stages, 2_200_003, workers_per_node=per_node):
        assert used == kind
        assert error < 1e-5


@pytest.mark.parametrize("name", [*GOSSIP, "hierarchical"])
def test_nobody_waits_for_a_slow_step_and_its_worker_still_exchanges(name, results_of):
    results = results_of(name, 4)["straggle"]
    assert numbers(results) == list(range(160))
    assert len(results[2]["numbers"]) <= 2
    assert results[0]["records"][2].exchanges - results[0]["records before"][2].exchanges > 5


@pytest.mark.parametrize("size", [3, 4, 5])
def test_adpsgd_exchanges_no_more_often_than_steps_ask_for(size, results_of):
    records = results_of("adpsgd", size)["whole"][0]["records"]
    # A step makes one call at most, which both ends count.
    assert 0 < sum(record.exchanges for record in records) <= 2 * sum(record.steps for record in records)


@pytest.mark.parametrize(("name", "scale"), [("allreduce", 2), ("hierarchical", 8**0.5), ("adpsgd", 3.5)])
def test_the_learning_rate_is_higher_where_steps_are_averaged(name, scale, results_of):
    assert results_of(name, 4)["scale"] == [pytest.approx(scale)] * 4


@pytest.mark.parametrize("name", ["adpsgd", "random-ring"])
def test_few_links_are_enough(name, tmp_path):
    results = run(name, 6, scenarios.straggle, tmp_path, [], max_links=4)
    assert same(result["weights"] for result in results)[0] == pytest.approx(160 / 6)
    assert all(record.exchanges for record in results[0]["records"])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA; with two GPUs it also tries NCCL")
@pytest.mark.parametrize("name", ALL)
def test_weights_on_a_gpu(name):
    assert same(result["weights"] for result in run(name, 2, scenarios.run_phase_on_gpu))[0] == pytest.approx(
        10
    )
