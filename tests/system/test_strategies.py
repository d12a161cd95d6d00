"""One suite over all strategies, with real processes. Horovod must have been built: `make horovod`."""

import os
import signal
from operator import attrgetter
from typing import get_args

import pytest
import torch

from mapgen.config.training import StrategyName
from mapgen.errors import ClusterError, InputError, StoppedError
from tests.support import scenarios
from tests.support.cluster import Cluster, run, until

ALL = get_args(StrategyName)
GOSSIP = ("adpsgd", "ring", "random-ring")
SYNCHRONOUS = ("allreduce", "horovod", "delay-by-one")
# Long enough that a busy machine loses no healthy worker.
TIMEOUT_S = 12
# For tests that wait out a frozen process, and in which no worker has to survive.
SHORT_TIMEOUT_S = 4
FOR_EVER = 10**6


def layout(name):
    return {"workers_per_node": 2} if name == "hierarchical" else {}


def numbers(results):
    return sorted(number for result in results for number in result["numbers"])


def same(values):
    first, *others = values
    assert all(other == first for other in others)
    return first


@pytest.fixture(
    scope="module", params=[(name, size) for name in ALL for size in (3, 4, 5)], ids="{0[0]}-{0[1]}".format
)
def healthy_run(request, tmp_path_factory):
    name, size = request.param
    results = run(name, size, scenarios.healthy_run, tmp_path_factory.mktemp("results"), **layout(name))
    return name, size, {part: [result[part] for result in results] for part in results[0]}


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
def test_a_stopped_phase_resumes_with_another_number_of_workers(name):
    stopped = run(name, 3, scenarios.stop_on_sigterm, **layout(name))[0]
    done = stopped["done"]
    results = run(name, 2, scenarios.resume, stopped["weights"], done, done + 20, **layout(name))
    assert numbers(results) == list(range(done, done + 20))
    assert same(result["weights"] for result in results)[0] == pytest.approx(stopped["weights"][0] + 10)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        # The mean gradient is (w - 4) / 2.
        *[(name, [[2, 3, 3.5, 3.5]] * 3) for name in ("allreduce", "horovod", "hierarchical")],
        # The mean of the last weights, less the gradient at the worker's own: 2 - (4 - 8) / 2 = 4.
        ("delay-by-one", [[0, 2, 2, 3.5], [2, 3, 3.5, 3.5], [4, 4, 5, 3.5]]),
    ],
)
def test_synchronous_rules_by_hand(name, expected):
    assert run(name, 3, scenarios.pull_to_own_rank) == [pytest.approx(row) for row in expected]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 3, 9], [4, 4, 4]),
        ([0, 3, 9, 30], [11, 4, 14, 13]),
        ([0, 3, 9, 30, 60], [21, 4, 14, 33, 30]),
    ],
)
def test_ring_by_hand_with_one_worker_stepping(values, expected):
    size = len(values)
    assert run("ring", size, scenarios.mix_once, values, [0], [2] * size) == pytest.approx(expected, abs=1e-4)


def test_random_ring_by_hand():
    values = [0, 3, 9, 30, 60]
    # The first ring drawn for five workers is 4, 3, 1, 2, 0.
    assert run("random-ring", 5, scenarios.mix_once, values, [0], [2] * 5) == pytest.approx(
        [23, 14, 4, 31, 30], abs=1e-4
    )


@pytest.mark.parametrize("size", [3, 4, 5])
def test_adpsgd_by_hand(size):
    values = [0, 4, 10, 30, 60][:size]
    mixed = run("adpsgd", size, scenarios.mix_once, values, [0], [1] + [0] * (size - 1))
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


@pytest.mark.parametrize(("name", "slow"), [*((name, [2]) for name in GOSSIP), ("hierarchical", [2, 3])])
def test_nobody_waits_for_a_slow_step_and_its_worker_still_exchanges(name, slow, tmp_path):
    results = run(name, 4, scenarios.straggle, tmp_path, slow, **layout(name))
    assert numbers(results) == list(range(160))
    assert len(results[2]["numbers"]) <= 2
    assert results[0]["records"][2].exchanges > 5


def test_adpsgd_exchanges_no_more_often_than_steps_ask_for(tmp_path):
    records = run("adpsgd", 4, scenarios.straggle, tmp_path, [])[0]["records"]
    # A step makes one call at most, which both ends count.
    assert 0 < sum(record.exchanges for record in records) <= 2 * 160


@pytest.mark.parametrize(("name", "scale"), [("allreduce", 2), ("hierarchical", 8**0.5), ("adpsgd", 3.5)])
def test_the_learning_rate_is_higher_where_steps_are_averaged(name, scale):
    assert run(name, 4, attrgetter("learning_rate_scale"), **layout(name)) == [pytest.approx(scale)] * 4


@pytest.mark.parametrize("name", ["adpsgd", "random-ring"])
def test_few_links_are_enough(name, tmp_path):
    results = run(name, 6, scenarios.straggle, tmp_path, [], max_links=4)
    assert same(result["weights"] for result in results)[0] == pytest.approx(160 / 6)
    assert all(record.exchanges for record in results[0]["records"])


@pytest.mark.parametrize(
    ("name", "size", "faults", "survivors"),
    [
        *((name, 5, {1: "kill", 3: "freeze"}, [0, 2, 4]) for name in GOSSIP),
        ("hierarchical", 7, {3: "kill", 4: "freeze"}, [0, 1, 6]),
    ],
)
def test_training_goes_on_without_killed_and_frozen_workers(name, size, faults, survivors, tmp_path):
    with Cluster(
        name, size, scenarios.inject_faults, tmp_path, faults, 200, peer_timeout_s=TIMEOUT_S, **layout(name)
    ) as cluster:
        first, second = zip(*cluster.results(survivors), strict=True)
        frozen = max(faults)
        cluster.signal(frozen, signal.SIGCONT)
        assert isinstance(cluster.outcome(frozen), ClusterError)
    assert same(result["done"] for result in first) == 200
    same(result["weights"] for result in first)
    assert len(list(tmp_path.glob("item-*"))) == 7
    assert numbers(second) == list(range(60))
    before, after = first[0]["records"], second[0]["records"]
    assert [record.rank for record in after if not record.lost] == survivors
    assert after[survivors[-1]].exchanges > before[survivors[-1]].exchanges


def test_a_worker_that_hangs_with_a_healthy_heartbeat_is_given_up_and_ends(tmp_path):
    settings = {"step_timeout_s": TIMEOUT_S, "peer_timeout_s": TIMEOUT_S}
    with Cluster("adpsgd", 3, scenarios.inject_faults, tmp_path, {2: "hang"}, 60, **settings) as cluster:
        _, second = cluster.results([0, 1])[0]
        assert [record.lost for record in second["records"]] == [False, False, True]
        until(lambda: cluster.workers[2][0].exitcode == 1)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize(("name", "victim"), [*((name, 2) for name in SYNCHRONOUS), ("adpsgd", 0)])
def test_the_loss_of_a_needed_worker_ends_the_rest_with_a_message(name, victim, fault, tmp_path):
    timeout_s = SHORT_TIMEOUT_S if fault == "freeze" else TIMEOUT_S
    with Cluster(
        name, 3, scenarios.inject_faults, tmp_path, {victim: fault}, FOR_EVER, peer_timeout_s=timeout_s
    ) as cluster:
        for error in cluster.outcomes({0, 1, 2} - {victim}):
            assert isinstance(error, ClusterError)
            assert "Run the same command again" in str(error)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("name", ALL)
def test_the_loss_of_the_store_gives_exit_code_1(name, number, tmp_path):
    timeout_s = SHORT_TIMEOUT_S if number == signal.SIGSTOP else TIMEOUT_S
    with Cluster(
        name, 3, scenarios.inject_faults, tmp_path, {}, FOR_EVER, peer_timeout_s=timeout_s, **layout(name)
    ) as cluster:
        until(lambda: len(list(tmp_path.glob("stepping-*"))) == 3)
        # Under Horovod the store is in worker 0.
        os.kill((cluster.host or cluster.workers[0][0]).pid, number)
        for error in cluster.outcomes([0, 1, 2] if cluster.host else [1, 2]):
            assert error.exit_code == 1
            assert "rendezvous store" in str(error)


def test_leases_of_lost_workers_expire_and_a_slow_one_is_kept(tmp_path):
    with Cluster(
        "ring", 4, scenarios.lose_lease_holders, tmp_path, 2 * TIMEOUT_S, peer_timeout_s=TIMEOUT_S
    ) as cluster:
        by_leader, by_slow = cluster.results([0, 3])
    assert by_slow
    assert sorted(by_leader + by_slow) == list(range(9))


@pytest.mark.parametrize("name", ALL)
def test_an_error_in_shared_work_reaches_every_worker_with_its_exit_code(name):
    with Cluster(name, 3, scenarios.fail_in_work, "share", **layout(name)) as cluster:
        for error in cluster.outcomes():
            assert isinstance(error, InputError)
            assert "a.tif is broken." in str(error)


def test_an_unexpected_error_keeps_its_traceback_on_one_worker():
    with Cluster("adpsgd", 3, scenarios.fail_in_work, "once") as cluster:
        own, *others = cluster.outcomes()
    assert isinstance(own, ZeroDivisionError)
    assert same((type(error), str(error)) for error in others) == (
        ClusterError,
        "Worker 0, merging: ZeroDivisionError('oops')",
    )


def test_a_stop_ends_shared_work_early():
    with Cluster("adpsgd", 3, scenarios.stop_in_work) as cluster:
        assert [type(error) for error in cluster.outcomes()] == [StoppedError] * 3


def test_workers_with_different_networks_are_refused():
    with Cluster("allreduce", 3, scenarios.disagree) as cluster:
        for error in cluster.outcomes():
            assert "2 weights), but worker 1 to phase (10 steps, 3 weights)" in str(error)


def test_a_worker_that_never_starts_is_named():
    with Cluster("adpsgd", 3, scenarios.disagree, absent=[2], start_timeout_s=TIMEOUT_S) as cluster:
        for error in cluster.outcomes():
            assert f"Worker 2 did not start within {TIMEOUT_S} s" in str(error)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA; with two GPUs it also tries NCCL")
@pytest.mark.parametrize("name", ALL)
def test_weights_on_a_gpu(name):
    assert same(result["weights"] for result in run(name, 2, scenarios.run_phase_on_gpu))[0] == pytest.approx(
        10
    )
