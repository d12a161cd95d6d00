"""What counts as a change between two flights."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from mapgen.config.base import Settings


def _two_years(typed: object) -> tuple[int, int]:
    """From a list, or from text such as `2018,2022` or `2018-2022`. The earlier comes first."""
    text = " ".join(map(str, typed)) if isinstance(typed, list | tuple) else str(typed)
    found = re.fullmatch(r"\W*((?:19|20)\d\d)\W+((?:19|20)\d\d)\W*", text)
    if not found or found[1] == found[2]:
        raise ValueError("Give two different years, such as 2018,2022")
    first, second = sorted(map(int, found.groups()))
    return first, second


Years = Annotated[tuple[int, int], BeforeValidator(_two_years)]


class ChangeSettings(Settings):
    # Lower finds more of the real changes, among more false ones.
    min_confidence: float = Field(0.5, gt=0, lt=1)
    # Of a building, or of the part that was added to one or taken from it.
    min_area_m2: float = Field(30.0, ge=10)
    # Of connected road. The upper limit is what every window sees of a road that crosses it.
    min_length_m: float = Field(30.0, ge=10, le=75)
