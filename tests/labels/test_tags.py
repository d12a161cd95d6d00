import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapgen.config.labels import LabelRules
from mapgen.labels.tags import parse_width_m, road_properties


def width_m(**tags):
    return road_properties(tags, LabelRules(), usual_width_m=8)["width_m"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", 7),
        ("7 m", 7),
        (" 7.25M ", 7.25),
        ("7,5", 7.5),
        ("24'", 7.32),
        ("24'6\"", 7.47),
        ("30 ft", 9.14),
        ("6;7", 6),
        *((junk, 8) for junk in ["", "narrow", "0", "-7", "700", "nan", "1e9", "5-7", "1,000"]),
    ],
)
def test_width_is_parsed_or_defaulted(text, expected):
    assert width_m(width=text) == expected


@pytest.mark.parametrize(
    ("lanes", "expected"), [("4", 14), ("2;3", 8.75), ("1", 7), ("0", 8), ("many", 8), ("99", 8), ("2;x", 8)]
)
def test_lanes_give_the_width_unless_it_is_stated(lanes, expected):
    assert width_m(lanes=lanes) == expected
    assert width_m(lanes=lanes, width="5") == 5


@pytest.mark.parametrize(
    ("tags", "optional"),
    [
        ({"highway": "service"}, True),
        ({"highway": "service", "service": "driveway"}, True),
        ({"highway": "track"}, True),
        ({"highway": "service", "service": "alley"}, False),
        ({"highway": "motorway_link"}, False),
    ],
)
def test_optional_roads(tags, optional):
    assert road_properties(tags, LabelRules(), usual_width_m=4)["optional"] is optional


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.text() | st.text("0123456789.,;'\" mft-+²٣"))
def test_any_text_gives_a_plausible_road(text):
    road = road_properties(
        dict.fromkeys(["width", "lanes", "layer", "bridge"], text), LabelRules(), usual_width_m=8
    )
    assert 2 <= road["width_m"] <= 60
    assert road["layer"] is None or abs(road["layer"]) < 100


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(20, 600), st.sampled_from(".,"), st.sampled_from(["", "m", " m", " metres"]))
def test_a_written_width_is_read_back(decimetres, mark, unit):
    assert parse_width_m(f"{decimetres // 10}{mark}{decimetres % 10}{unit}") == decimetres / 10
