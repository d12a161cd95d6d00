import pytest

from mapgen.config.cluster import ClusterSettings
from mapgen.distributed.budget import StepBudget
from mapgen.distributed.rendezvous import LOOPBACK, RendezvousStore, serve_store


@pytest.fixture
def budget():
    server = serve_store(LOOPBACK)
    store = RendezvousStore(LOOPBACK, server.port, ClusterSettings(), server=server)
    yield lambda steps, team_size=1: StepBudget(
        store, "key", steps, team_size=team_size, world_size=2, lease_steps=4
    )
    store.close()


def take(budget, rounds, *, may_retire=False):
    return [list(budget.next_round(may_retire=may_retire)) for _ in range(rounds)]


def test_a_team_takes_a_step_for_each_member_until_the_last_round(budget):
    assert take(budget(range(10, 15), team_size=2), 5) == [[10, 11], [12, 13], [14], [], []]


def test_leases_start_with_one_step_and_then_hold_several(budget):
    first, second = budget(range(100)), budget(range(100))
    assert take(first, 2) + take(second, 1) == [[0], [1], [5]]
    assert (first.unused, first.leased()) == (3, 6)


@pytest.mark.parametrize(("may_retire", "steps"), [(True, 0), (False, 1)])
def test_a_slow_worker_leaves_the_last_steps_to_the_others(budget, may_retire, steps):
    slow, fast = budget(range(30)), budget(range(30))
    take(slow, 1)
    take(fast, 20)
    assert len(slow.next_round(may_retire=may_retire)) == steps
    assert slow.unused == 0
