"""What a model sees on a patch, beside the labels that were given for it."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mapgen.geo import KINDS, Feature, Kind, Window
from mapgen.labels.draw import Shape, shapes_of
from mapgen.networks.card import BUILDING, ROAD
from mapgen.networks.predictor import Predictor
from mapgen.refine.align import NO_SHIFT, Shift, find_shift
from mapgen.store.features import FeatureFile

CHANNEL: dict[Kind, int] = {"building": BUILDING, "road": ROAD}
# Labels this far outside a patch may be shifted, or be wide enough, to reach into it.
_REACH_M = 30


def label_key(label: Feature) -> str:
    """OSM ids do not tell the parts of a multipolygon apart, and other layers may have none."""
    return hashlib.blake2b(label.geometry.wkb, digest_size=8).hexdigest()


def given_labels(labels: FeatureFile, window: Window) -> dict[str, Shape]:
    features = labels.near(window.expand(round(_REACH_M / window.grid.resolution_m)).outline().bounds)
    return dict(zip(map(label_key, features), shapes_of(features, window), strict=True))


@dataclass(frozen=True)
class Sight:
    window: Window
    valid: NDArray[np.bool_]
    # (3, H, W) bytes, as the network gave them.
    probabilities: NDArray[np.uint8]
    # A model that learned from incomplete labels is timid. This is its usual probability on a real feature.
    usual: dict[Kind, float]

    def belief(self, kind: Kind) -> NDArray[np.float32]:
        """The probability of a class, with the timidity taken out."""
        scaled = self.probabilities[CHANNEL[kind]] * np.float32(1 / (255 * self.usual[kind]))
        return np.asarray(np.minimum(scaled, 1), np.float32)

    def support(self, kind: Kind, where: tuple[NDArray[np.intp], NDArray[np.intp]]) -> tuple[float, int]:
        """The mean belief on some rows and columns, and the number of valid pixels that it rests on."""
        values = self.probabilities[CHANNEL[kind]][where][self.valid[where]]
        mean = float(values.mean()) if len(values) else 0.0
        return min(1.0, mean / (255 * self.usual[kind])), len(values)

    def blended(self, other: "Sight") -> "Sight":
        mean = (self.probabilities.astype(np.uint16) + other.probabilities) // 2
        usual = {kind: (value + other.usual[kind]) / 2 for kind, value in self.usual.items()}
        return replace(self, probabilities=mean.astype(np.uint8), usual=usual)

    def shifts(self, shapes: list[Shape], max_shift_m: float) -> dict[Kind, Shift]:
        """Buildings and roads often come from different surveys, so each class has a shift of its own."""
        found: dict[Kind, Shift] = {}
        for kind in KINDS:
            found[kind] = find_shift(
                required(shapes, kind),
                self.belief(kind),
                self.valid,
                self.window,
                max_shift_m=max_shift_m,
                expected=found.get("building", NO_SHIFT),
            )
        return found


def required(shapes: list[Shape], kind: Kind) -> list[Shape]:
    return [shape for shape in shapes if shape.kind == kind and not shape.optional]


def look(
    predictor: Predictor,
    pixels: NDArray[np.uint8],
    window: Window,
    usual: dict[Kind, float],
    *,
    turns: int = 0,
) -> Sight:
    """Run the model on a patch's (H, W, 4) pixels, which it is shown after some quarter turns."""
    turned, stride = np.rot90(pixels, turns), predictor.card.stride_px
    height, width, _ = turned.shape
    padded = np.pad(turned, ((0, -height % stride), (0, -width % stride), (0, 0))).transpose(2, 0, 1)
    seen = predictor(padded[None, :3], padded[None, 3] > 0)[0, :, :height, :width]
    return Sight(window, pixels[..., 3] > 0, np.ascontiguousarray(np.rot90(seen, -turns, (1, 2))), usual)
