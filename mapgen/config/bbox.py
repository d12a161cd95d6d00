"""A bounding box as people type it: west, south, east and north, in degrees."""

import math
import re
from collections.abc import Sequence

from mapgen.errors import InputError

Bounds = tuple[float, float, float, float]

_EXAMPLE = "Give west,south,east,north in degrees, as in -117.73,34.09,-117.70,34.11."
# Word processors and web pages turn a minus into one of these.
_DASHES = str.maketrans(dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}", "-"))
_SEPARATORS = re.compile(r"[\s,;()\[\]'\"\N{DEGREE SIGN}]+")


def parse_bbox(text: str) -> Bounds:
    """Read W,S,E,N, with any spaces, brackets or quotes around the numbers."""
    if ";" in text and text.count(";") == 3:  # where lists take semicolons, decimals take commas
        text = text.replace(",", ".")
    words = [word for word in _SEPARATORS.split(text.translate(_DASHES)) if word]
    try:
        west, south, east, north = map(float, words)
    except ValueError:
        raise InputError(f"The box {text[:100]!r} is not four numbers. {_EXAMPLE}") from None
    return check_bbox((west, south, east, north))


def check_bbox(bounds: Bounds) -> Bounds:
    if not all(map(math.isfinite, bounds)):
        raise InputError(f"The box {bounds} is not four numbers. {_EXAMPLE}")
    west, south, east, north = bounds
    box = f"The box {describe_bounds(bounds)}"
    if max(map(abs, bounds)) > 180 or min(max(abs(west), abs(east)), max(abs(south), abs(north))) > 90:
        raise InputError(f"{box} is not in degrees, or not in order. {_EXAMPLE}")
    if max(abs(south), abs(north)) > 90:
        swapped = min(south, north), min(west, east), max(south, north), max(west, east)
        raise InputError(f"{box} seems to have latitude first. Swap it to {describe_bounds(swapped)}.")
    if west >= east or south >= north:
        raise InputError(
            f"{box} is empty: west must be less than east, and south less than north. {_EXAMPLE}"
        )
    return bounds


def describe_bounds(bounds: Sequence[float]) -> str:
    """The bounds in the form that --bbox takes."""
    return ",".join(f"{round(value, 5):.10g}" for value in bounds)
