import pytest

from mapgen.distributed.topology import FixedRing, RandomRings, others_by_distance


def test_outward_goes_both_ways_round():
    assert others_by_distance([4, 0, 2, 6], 0) == ([2, 6, 4], [4, 6, 2])


@pytest.mark.parametrize("kind", [FixedRing, RandomRings])
@pytest.mark.parametrize("size", [2, 3, 5, 17, 18, 128])
def test_links_are_mutual_bounded_and_carry_every_ring(kind, size):
    members = list(range(0, 2 * size, 2))
    topology = kind(members, 16)
    peers = {rank: topology.peers(rank) for rank in members}
    assert all(rank in peers[peer] for rank in members for peer in peers[rank])
    assert max(map(len, peers.values())) <= 16
    for turn in range(20):
        ring = topology.ring(turn)
        assert sorted(ring) == members
        assert all(ring[place - 1] in peers[rank] for place, rank in enumerate(ring))


def test_random_rings_differ_by_turn_but_not_by_worker():
    rings = [[tuple(RandomRings(range(size), 16).ring(turn)) for turn in range(60)] for size in (8, 8, 128)]
    assert rings[0] == rings[1]
    assert len(set(rings[0])) > 50
    assert len(set(rings[2])) == 8
