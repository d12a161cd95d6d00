"""The CRS that a user asks for, its unit, and the way there from longitude and latitude."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError

from mapgen.errors import InputError
from mapgen.geo import LONLAT, Bounds, reproject, transformer
from mapgen.geo.crs import G

# What `--crs` and the arguments named `crs` take. Objects of rasterio and pyproj have `to_wkt`.
CrsLike = str | int | Path | CRS

_MAX_PRJ_BYTES = 100_000
# A zone's CRS is commonly used a little beyond its edge.
_BEYOND_AREA_DEG = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Projection:
    crs: CRS

    @classmethod
    def of(cls, given: CrsLike | None) -> "Projection":
        """From a code, a name, WKT, a PROJ string or a .prj file. Without one, longitude and latitude."""
        named = " ".join(str(given).split())[:80]
        try:
            crs = CRS.from_user_input(LONLAT if given is None else _definition(given))
            if len(crs.axis_info) > 2:  # it would also rewrite Web Mercator's datum
                crs = crs.to_2d()
            if not (crs.is_projected or crs.is_geographic):
                raise InputError(f"{named} ({crs.name}) is a {crs.type_name}. Give a CRS for maps.")
            transformer(LONLAT, crs.to_wkt())
        except ProjError as error:
            raise InputError(
                f"`{named}` is not a CRS on Earth that PROJ knows. "
                "Give a code such as EPSG:2226, WKT, or a .prj file."
            ) from error
        return cls(crs)

    @property
    def unit_m(self) -> float:
        return self.crs.axis_info[0].unit_conversion_factor

    @property
    def unit(self) -> str | None:
        """For the names of fields, such as `ft`. None for metres and degrees, which need no more fields."""
        if not self.crs.is_projected or self.unit_m == 1:
            return None
        name = self.crs.axis_info[0].unit_name.lower()
        known = {"foot": "ft", "feet": "ft", "yard": "yd", "kilomet": "km", "mile": "mi", "link": "lk"}
        return next((short for word, short in known.items() if word in name), "crs")

    def project(self, lonlat: G) -> G:
        """By the transformation that the imagery was read with, so that features land on it again."""
        return reproject(lonlat, LONLAT, self.crs.to_wkt())

    def warn_if_far_from(self, bounds: Bounds) -> None:
        area = self.crs.area_of_use
        if area is None or area.west > area.east:  # unknown, or across the antimeridian
            return
        if shapely.box(*area.bounds).distance(shapely.box(*bounds)) > _BEYOND_AREA_DEG:
            log.warning(
                "The map lies outside the area that %s is made for, so shapes and sizes are distorted. "
                "Check the zone.",
                self.crs.name,
            )


def _definition(given: CrsLike) -> str | int | CRS:
    if not isinstance(given, str | Path):
        return given
    text = str(given).strip()
    if text.lower().endswith((".prj", ".wkt")):
        try:
            with Path(text).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_MAX_PRJ_BYTES)
        except OSError as error:
            raise InputError(f"Cannot read {text}: {error.strerror}. Check the path.") from error
    # PROJ takes any other words for a part of some CRS's name, and guesses.
    if not re.search(r"^\d+$|[:=\[{]", text) and CRS(text).name.lower() != text.lower():
        raise ProjError(text)
    return text
