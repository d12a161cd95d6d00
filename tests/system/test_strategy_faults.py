"""Every strategy when workers or the store are lost. A fault ends its cluster, so each test starts one."""

import os
import signal

import pytest

from mapgen.errors import ClusterError, StoppedError
from tests.support import scenarios
from tests.support.cluster import Cluster, until
from tests.support.strategies import ALL, FOR_EVER, GOSSIP, SYNCHRONOUS, layout, numbers, same

# Long enough that a busy machine loses no healthy worker.
TIMEOUT_S = 12
# For tests that wait out a frozen process, and in which no worker has to survive.
SHORT_TIMEOUT_S = 4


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
