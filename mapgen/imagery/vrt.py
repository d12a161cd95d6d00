"""The files that a virtual raster (VRT) is made of, and the check that they can be opened."""

import posixpath
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from mapgen.errors import LimitError
from mapgen.imagery.access import Access
from mapgen.imagery.limits import MAX_VRT_DEPTH

# Left, top, right and bottom, in pixels.
Box = NDArray[np.float64]

_EVERYWHERE = (-1e12, -1e12, 1e12, 1e12)


@dataclass(frozen=True)
class Member:
    location: str
    # The part of the member that is used, and where it lies in the VRT.
    source: tuple[float, ...]
    target: tuple[float, ...]


def members_of(dataset: DatasetReader, *, depth: int = 0) -> list[Member]:
    """Empty unless the dataset is a VRT. `depth` counts the VRTs that this one lies within."""
    if dataset.driver != "VRT":
        return []
    if depth >= MAX_VRT_DEPTH:
        raise LimitError(f"it nests VRTs over {MAX_VRT_DEPTH} deep, or contains itself. Build it again.")
    folder = posixpath.dirname(dataset.files[0].replace("\\", "/"))
    members: dict[Member, None] = {}
    for element in ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"]).iter():
        if element.tag in ("Overview", "VRTRasterBand"):  # the latter names a file of raw bytes
            continue
        for name in (*element.findall("SourceFilename"), *element.findall("SourceDataset")):
            location = name.text or ""
            if name.get("relativeToVRT") == "1":
                location = posixpath.join(folder, location)
            members[Member(location, _box(element.find("SrcRect")), _box(element.find("DstRect")))] = None
    return list(members)


class MemberCheck:
    """Raises GDAL's error for a read that needs a member which cannot be opened.

    GDAL reports such a member once. After that, while any VRT is open, it returns black without an error.
    """

    def __init__(self, dataset: DatasetReader, access: Access, *, depth: int = 0) -> None:
        self._members = members_of(dataset, depth=depth)
        self._targets = np.reshape([member.target for member in self._members], (-1, 4))
        self._access, self._depth = access, depth
        self._opened: dict[str, MemberCheck] = {}

    def require(self, box: Box) -> None:
        opened = self._opened  # another thread may call `forget`
        overlaps = (self._targets[:, :2] < box[2:]) & (self._targets[:, 2:] > box[:2])
        for index in np.flatnonzero(overlaps.all(axis=1)):
            member = self._members[index]
            if member.location not in opened:
                with self._access.open(member.location) as dataset:
                    opened[member.location] = MemberCheck(dataset, self._access, depth=self._depth + 1)
            opened[member.location].require(_in_member(box, member))

    def forget(self) -> None:
        """After a failed read, which may mean that a member has gone since it was checked."""
        self._opened = {}


def _box(rectangle: ElementTree.Element | None) -> tuple[float, ...]:
    if rectangle is None:
        return _EVERYWHERE
    left, top, width, height = (float(rectangle.attrib[key]) for key in ("xOff", "yOff", "xSize", "ySize"))
    return left, top, left + width, top + height


def _in_member(box: Box, member: Member) -> Box:
    if _EVERYWHERE in (member.source, member.target):  # as in a warped VRT
        return np.array(_EVERYWHERE)
    columns, rows = (
        np.interp(box[axis::2], member.target[axis::2], member.source[axis::2]) for axis in (0, 1)
    )
    return np.array([columns[0], rows[0], columns[1], rows[1]])
