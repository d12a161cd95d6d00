import numpy as np
import pytest

from mapgen.training.arrays import interleave
from mapgen.training.hints import forget_hints
from mapgen.training.pasted_ground import paste_ground

GRASS, GRAVEL, ROOF = (60, 110, 50), (200, 195, 185), (255, 0, 0)
ROOF_PLACE, ROAD_PLACE = np.s_[20:50, 20:50], np.s_[:, 150:160]


def ground(colour, *, building_weight=255, road_weight=255):
    """With a roof and a road."""
    pixels = np.full((192, 192, 4), (*colour, 255), np.uint8)
    values = {"building": 0, "edge": 0, "road": 0, "building_weight": building_weight}
    values["road_weight"] = road_weight
    targets = interleave({name: np.full((192, 192), value, np.uint8) for name, value in values.items()})
    pixels[ROOF_PLACE][..., :3] = ROOF
    targets["building"][ROOF_PLACE] = targets["road"][ROAD_PLACE] = 255
    return pixels, targets


@pytest.mark.parametrize("seed", range(12))
def test_bare_ground_alone_is_pasted_and_covers_no_label(seed):
    (pixels, targets), (before, labels) = ground(GRASS), ground(GRASS)
    changed = paste_ground((pixels, targets), ground(GRAVEL), np.random.default_rng(seed))
    assert changed.sum() > 30
    assert (pixels[changed][:, 1] > GRASS[1] + 30).all()
    for place in (ROOF_PLACE, ROAD_PLACE):
        assert (pixels[place] == before[place]).all()
    for name in ("building", "road", "building_weight"):
        assert (targets[name] == labels[name]).all()


def test_ground_that_may_hold_a_roof_is_never_pasted():
    pixels, targets = ground(GRASS)
    changed = paste_ground((pixels, targets), ground(GRAVEL, building_weight=0), np.random.default_rng(0))
    assert not changed.any()
    assert (pixels == ground(GRASS)[0]).all()


def test_ground_that_may_be_a_road_stays_unknown_for_roads():
    pixels, targets = ground(GRASS)
    changed = paste_ground((pixels, targets), ground(GRAVEL, road_weight=0), np.random.default_rng(0))
    assert changed.any()
    assert ((targets["road_weight"] == 0) == changed).all()


def test_hints_of_the_covered_ground_are_forgotten():
    hints, changed = np.ones((4, 4, 3), np.float32), np.zeros((64, 64), bool)
    changed[15:17, 40] = True
    forget_hints(hints, changed)
    assert np.argwhere(~hints.any(axis=2)).tolist() == [[0, 2], [1, 2]]
