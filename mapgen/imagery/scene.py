"""The radiometry that the tiles of one scene share, so that no seam shows between them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import median_high

import shapely

from mapgen.geo.area import area_km2
from mapgen.imagery.image import Image
from mapgen.imagery.stretch import Levels, Stretch, forced_stretch, stretch_for

# A smaller tile of an ordinary scene may hold nothing but shadow or a pale roof.
_MIN_OWN_STRETCH_KM2 = 0.02
# A tile of water is this much darker than its scene. A file that differs by more has another bit depth.
_MAX_WHITE_RATIO = 6.0
# About 2 m, for tiles that only nearly touch.
_GAP_DEGREES = 2e-5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SceneRadiometry:
    # The value that becomes 255, by image id, for the tiles that are not of bytes.
    whites: Mapping[str, float] = field(default_factory=dict)
    stretch: Stretch | None = None
    # As in SourceSettings: None stretches only what is plainly dark or hazy.
    stretches: bool | None = None

    def white_of(self, image: Image, own: float) -> float:
        shared = self.whites.get(image.id, own)
        return shared if max(shared / own, own / shared) <= _MAX_WHITE_RATIO else own

    def stretch_of(self, image: Image, levels: Levels | None) -> Stretch | None:
        """`levels` is None for an image with too few pixels to judge, which follows its scene."""
        if self.stretches is not None or levels is None or (self.stretch and self.stretch.suits(levels)):
            return self.stretch
        own = stretch_for([levels])
        if own is None or image.id in self.whites:  # the shared scale has set its exposure
            return None
        if area_km2(image.footprint) < _MIN_OWN_STRETCH_KM2:
            _warn_once(f"{image.uri} looks {own.fault}, unlike the other files, and is read as it is.")
            return None
        _warn_once(_stretch_notice(image.uri, own))
        return own

    def key_of(self, image: Image) -> tuple[object, ...]:
        """What, beside its own file, changes the image's pixels. Empty for ordinary imagery."""
        key = (self.whites.get(image.id), self.stretch, self.stretches)
        return key if any(part is not None for part in key) else ()


def touch(images: Sequence[Image]) -> bool:
    """Whether any two of the images touch or overlap, as tiles of a scene do."""
    tree = shapely.STRtree([image.footprint for image in images])
    return any(len(tree.query(image.footprint, "dwithin", _GAP_DEGREES)) > 1 for image in images)


def shared_whites(tiles: Sequence[Image], sampled_whites: Sequence[float]) -> dict[str, float]:
    return dict.fromkeys((tile.id for tile in tiles), median_high(sampled_whites)) if sampled_whites else {}


def shared_stretch(sampled: Sequence[Levels], *, forced: bool) -> Stretch | None:
    if forced:
        return forced_stretch(sampled)
    if stretch := stretch_for(sampled):
        log.warning("%s", _stretch_notice("The imagery", stretch))
    elif sampled and all(levels.has_low_contrast for levels in sampled):
        log.warning(
            "The imagery has little contrast. If that is from haze, smoke or underexposure, and not from "
            "plain ground, set sources.stretch to true."
        )
    return stretch


def _stretch_notice(name: str, stretch: Stretch) -> str:
    return (
        f"{name} looks {stretch.fault}, so its contrast is stretched. "
        "Set sources.stretch to false to read it as it is."
    )


@lru_cache(maxsize=1024)  # and not for every window
def _warn_once(message: str) -> None:
    log.warning("%s", message)
