"""When an image was taken, and which of two images is the newer."""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path

from mapgen.imagery.image import Image

DATE_TAG = "ACQUISITION_DATE"

_FLIGHT_TAGS = (DATE_TAG, "ACQUISITIONDATETIME", "ACQUISITIONDATE", "EXIF_DATETIMEORIGINAL", "NITF_IDATIM")
_DAY = re.compile(r"\s*((?:19|20)\d\d)[-:/]?(\d\d)[-:/]?(\d\d)")
# The first date in a name is the flight in NAIP's m_3607717_sw_18_1_20160620_20160901.tif.
_NAMED = re.compile(r"(?<!\d)(19[3-9]\d|20[0-4]\d)(?:-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01]))?(?!\d)")


def flight_date(tags: Mapping[str, str], name: str) -> date | None:
    upper = {key.upper(): value for key, value in tags.items()}
    for tag in _FLIGHT_TAGS:
        if day := _parse(upper.get(tag, "")):
            return day
    # Some programs put the time of export in this tag, so it is dropped if the name has another year.
    day, named_year = _parse(upper.get("TIFFTAG_DATETIME", "")), _named_day(name)[0]
    return day if day and named_year in (0, day.year) else None


def date_sidecar(raster: Path, day: date) -> tuple[Path, str]:
    """The path and the text of a sidecar that GDAL, and so QGIS too, reads as a tag of the raster."""
    text = f'<PAMDataset><Metadata><MDI key="{DATE_TAG}">{day.isoformat()}</MDI></Metadata></PAMDataset>\n'
    return raster.with_name(f"{raster.name}.aux.xml"), text


def precedence(image: Image) -> tuple[int, int, int, float, str]:
    """Sorts the winner of an overlap first: the newest, then the sharpest, then by id.

    A name is only a hint, so it orders images and is never reported as a date.
    """
    year, month, day = image.date.timetuple()[:3] if image.date else _named_day(image.id)
    return -year, -month, -day, round(image.resolution_m, 2), image.id


def _named_day(name: str) -> tuple[int, int, int]:
    found = _NAMED.search(name)
    return (int(found[1]), int(found[2] or 0), int(found[3] or 0)) if found else (0, 0, 0)


def known_day(name: str | None, day: str | None) -> tuple[int, ...]:
    """An image's ISO date, or else as much of the year, month and day as its name gives."""
    parts = parsed.timetuple()[:3] if (parsed := _parse(day or "")) else _named_day(name or "")
    return tuple(part for part in parts if part)


def _parse(text: str) -> date | None:
    found = _DAY.match(text)
    try:
        return date(int(found[1]), int(found[2]), int(found[3])) if found else None
    except ValueError:
        return None
