"""What the two flights say of one candidate."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from mapgen.changes.candidates import Candidate, disc
from mapgen.changes.edges import brightness_edges, colour_edges, correlation, unsigned
from mapgen.changes.views import ViewPair, crop, predict
from mapgen.geo import Window
from mapgen.model.predictor import Predictor
from mapgen.vectorize.arrays import Bytes, Flags

# An outline is uncertain by this much. Probabilities are read inside it, and edges up to it outside.
_RIM_M = 1.2
# What the alignment of the ground leaves, mostly because a roof leans another way in each flight.
_LEAN_M = 1.2
_SURROUNDINGS_M = 18.0
# Ground is in shade if it is darker than this share of its surroundings' median.
_SHADE_SHARE = 0.55
_MID_GREY, _GAMMAS = 128, (0.5, 1.3)


@dataclass(frozen=True)
class Evidence:
    # The model's mean probability in the flight that has the candidate, and in the other.
    presence: float
    other_presence: float
    # The correlation of the two flights' edges on the candidate, and around it. The second says how alike
    # unchanged ground looks in these flights.
    likeness: float
    usual_likeness: float
    # The share of it that lies in shade in the other flight.
    shaded: float
    # Whether it reaches the edge of the ground that both flights cover.
    is_cut: bool


def probabilities(pair: ViewPair, candidate: Candidate) -> tuple[float, float] | None:
    """`presence` and `other_presence`, which cost little. None if the flights share too little of it."""
    window, box = pair.window, candidate.box
    core = _core(candidate.mask & crop(pair.shared, window, box), box)
    if not core.any() or 4 * np.count_nonzero(core) < np.count_nonzero(_core(candidate.mask, box)):
        return None
    own, other = (crop(view.prediction[candidate.kind], window, box) for view in (pair.own, pair.other))
    return float(own[core].mean() / 255), float(other[core].mean() / 255)


def examine(pair: ViewPair, candidate: Candidate, presence: float, other_presence: float) -> Evidence:
    size_m = pair.window.grid.resolution_m
    close = pair.crop(candidate.box.expand(round(_SURROUNDINGS_M / size_m)))
    window, shared, rim = close.window, close.shared, disc(_RIM_M / size_m)
    mask = candidate.mask_in(window)
    core, with_rim = _core(mask & shared, window), _grown(mask, rim)
    compared, around = with_rim & shared, shared & ~_grown(with_rim, rim)
    if candidate.part_of:  # the old wall that it joins is in both flights
        compared &= core | ~_grown(candidate.part_of.mask_in(window) & ~mask, rim)

    brightness = [brightness_edges(view.pixels) for view in (close.own, close.other)]
    colour = [colour_edges(view.pixels) for view in (close.own, close.other)]
    fields = brightness, [unsigned(edges) for edges in brightness], colour
    lean_px = round(_LEAN_M / size_m)
    inner = candidate.box.expand(len(rim) // 2 + lean_px).slices(window)
    on_it = [
        correlation(own[inner], other[inner], compared[inner], reach_px=lean_px) for own, other in fields
    ]
    beside = [correlation(own, other, around, reach_px=0) for own, other in fields]
    grey = close.other.pixels.rgb.mean(axis=0)
    shaded = grey[core] < _SHADE_SHARE * np.median(grey[around if around.any() else shared])
    return Evidence(
        presence,
        other_presence,
        likeness=float(np.mean(on_it)),
        usual_likeness=float(np.mean(beside)),
        shaded=float(shaded.mean()),
        is_cut=bool((with_rim & ~shared).any()),
    )


def look_again(predictor: Predictor, pair: ViewPair, candidate: Candidate, first: Evidence) -> Evidence:
    """Average the probabilities with those of two more views of each flight.

    One is mirrored and has the other flight's tones. One is upside down and is exposed for the candidate.
    Paving that passes for a roof seldom passes in all three, and a roof that shade hid shows in the last.
    """
    stride = predictor.card.stride_px
    box = candidate.box.expand(round(_SURROUNDINGS_M / pair.window.grid.resolution_m))
    box = (box.intersection(pair.window) or box).snap(stride)
    close = pair.crop(box)
    shared, mask = close.shared, candidate.mask_in(box)
    core, around = _core(mask & shared, box), shared & ~mask if (shared & ~mask).any() else shared
    own, other = close.own.pixels.rgb, close.other.pixels.rgb
    total = np.array([first.presence, first.other_presence])
    for turn, pictures in (
        (_transposed, [_with_tones(own, other, around), _with_tones(other, own, around)]),
        (_upside_down, [_exposed(own, core), _exposed(other, core)]),
    ):
        valid = turn(shared)
        frame = replace(box, height=valid.shape[0], width=valid.shape[1])
        views = [replace(close.own.pixels, window=frame, rgb=turn(rgb), valid=valid) for rgb in pictures]
        total += [answer[candidate.kind][turn(core)].mean() / 255 for answer in predict(predictor, views)]
    presence, other_presence = (total / 3).tolist()
    return replace(first, presence=presence, other_presence=other_presence)


def _core(mask: Flags, window: Window) -> Flags:
    rim = disc(_RIM_M / window.grid.resolution_m)
    return np.asarray(cv2.erode(mask.view(np.uint8), rim, borderValue=(0,))) > 0


def _grown(mask: Flags, kernel: Bytes) -> Flags:
    return np.asarray(cv2.dilate(mask.view(np.uint8), kernel)) > 0


def _transposed(array: NDArray[Any]) -> NDArray[Any]:
    return array.swapaxes(-1, -2)


def _upside_down(array: NDArray[Any]) -> NDArray[Any]:
    return array[..., ::-1, ::-1]


def _with_tones(rgb: Bytes, like: Bytes, where: Flags) -> Bytes:
    own, wanted = rgb[:, where, None], like[:, where, None]
    gain = (wanted.std(axis=1, keepdims=True) + 1) / (own.std(axis=1, keepdims=True) + 1)
    toned = (rgb - own.mean(axis=1, keepdims=True)) * gain + wanted.mean(axis=1, keepdims=True)
    return np.asarray(toned.clip(0, 255), np.uint8)


def _exposed(rgb: Bytes, where: Flags) -> Bytes:
    gamma = np.log(_MID_GREY / 255) / np.log(np.clip(rgb[:, where].mean(), 1, 254) / 255)
    return np.asarray(255 * (np.arange(256) / 255) ** np.clip(gamma, *_GAMMAS), np.uint8)[rgb]
