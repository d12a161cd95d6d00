import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.geo.wkb import MAX_COLLECTION_DEPTH, readable

MIXED = shapely.from_wkt(
    "GEOMETRYCOLLECTION (POINT (1 2), MULTILINESTRING ((0 0, 1 1)), MULTIPOLYGON (((0 0, 1 0, 1 1, 0 0))))"
)


@pytest.mark.parametrize("byte_order", [0, 1])
@pytest.mark.parametrize("options", [{"flavor": "iso"}, {"include_srid": True}])
@pytest.mark.parametrize("geometry", [MIXED, shapely.force_3d(MIXED)])
def test_every_dialect_is_readable_only_when_whole(geometry, options, byte_order):
    wkb = shapely.to_wkb(shapely.set_srid(geometry, 4326), byte_order=byte_order, **options)
    assert readable(wkb) == wkb
    assert not any(readable(wkb[:length]) for length in range(len(wkb)))


def test_nesting_up_to_the_limit():
    geometry = shapely.Point(1, 2)
    for _ in range(MAX_COLLECTION_DEPTH):
        geometry = shapely.GeometryCollection([geometry])
    assert readable(geometry.wkb)
    assert not readable(shapely.GeometryCollection([geometry]).wkb)


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 140), st.binary(max_size=4))
def test_damage_gives_an_answer_and_no_exception(at, junk):
    assert isinstance(readable(MIXED.wkb[:at] + junk + MIXED.wkb[at + len(junk) :]), bytes | None)
