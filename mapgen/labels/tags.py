"""What OSM's tags say about a road, however its mapper spelt them."""

import re
from collections.abc import Mapping

from mapgen.config.labels import LabelRules
from mapgen.geo import Value

_FOOT_M = 0.3048
_PLAUSIBLE_WIDTH_M = (2.0, 60.0)
_NUMBER = r"(\d{1,4}(?:[.,]\d+)?)"
_METRES = re.compile(rf"{_NUMBER}\s*(?:m|meters?|metres?)?")
_FEET = re.compile(
    rf"{_NUMBER}\s*(?:['\u2019\u2032]|ft\.?|feet|foot)(?:\s*{_NUMBER}\s*(?:[\"\u2033]|''|in))?"
)
_NO = ("no", "false", "f", "n", "0")


def parse_width_m(text: str) -> float | None:
    """Read `7`, `7 m`, `7,5` or `24'6"`. None for anything else, and for what no road could be."""
    text = text.partition(";")[0].strip().lower()
    if found := _METRES.fullmatch(text):
        width_m = _number(found[1])
    elif found := _FEET.fullmatch(text):
        width_m = (_number(found[1]) + _number(found[2] or "0") / 12) * _FOOT_M
    else:
        return None
    return round(width_m, 2) if _PLAUSIBLE_WIDTH_M[0] <= width_m <= _PLAUSIBLE_WIDTH_M[1] else None


def parse_lanes(text: str) -> float | None:
    """`2;3` comes from ways that were merged, and is read as the mean."""
    parts = [re.fullmatch(_NUMBER, part.strip()) for part in text.split(";")]
    counts = [_number(part[1]) for part in parts if part]
    lanes = sum(counts) / len(parts)
    return lanes if len(counts) == len(parts) and 1 <= lanes <= 12 else None


def road_class(tags: Mapping[str, str]) -> str:
    highway = tags.get("highway", "").lower()
    return "alley" if highway == "service" and tags.get("service", "").lower() == "alley" else highway


def road_properties(tags: Mapping[str, str], rules: LabelRules, *, usual_width_m: float) -> dict[str, Value]:
    lanes = parse_lanes(tags.get("lanes", ""))
    width_m = parse_width_m(tags.get("width_m", tags.get("width", "")))
    if width_m is None and lanes:
        # Lanes leave out shoulders and parking, so one lane is no proof of a narrow road.
        width_m = max(lanes * rules.lane_width_m, min(usual_width_m, 2 * rules.lane_width_m))
    layer = re.match(r"[+-]?\d{1,2}\b", tags.get("layer", ""))
    optional = rules.optional_roads.get(road_class(tags), False)
    return {
        "width_m": width_m or usual_width_m,
        "highway": tags.get("highway", "").lower() or None,
        "name": tags.get("name"),
        "oneway": tags.get("oneway"),
        "layer": int(layer[0]) if layer else None,
        "bridge": is_yes(tags.get("bridge", "no")),
        # Labels that mapgen wrote have an `optional` field in place of OSM's `service` tag.
        "optional": is_yes(tags["optional"]) if "optional" in tags and "width_m" in tags else optional,
    }


def is_yes(value: str) -> bool:
    return value.lower() not in _NO


def _number(text: str) -> float:
    return float(text.replace(",", "."))
