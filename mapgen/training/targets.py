"""From labels to what a network is trained on.

For each class, ground is labelled, confirmed background or unknown. Unknown ground has a weight of zero.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from mapgen.geo import KINDS, Kind, Window
from mapgen.labels.draw import Label, draw, draw_edges, draw_wall_directions, required
from mapgen.model.heads import BUILDING, DIRECTION, EDGE, REQUIRED_HEADS, ROAD, Head
from mapgen.model.predictor import Prediction
from mapgen.training.arrays import Bytes
from mapgen.training.dataset import weight_name

DRAWN_HEADS = (*REQUIRED_HEADS, DIRECTION)
_UNKNOWN_MARGIN_M = 1.5

# Bytes as in a Prediction, by the name of their head, and each class's weight under its `weight_name`.
Targets = dict[str, Bytes]


def draw_targets(
    labels: Sequence[Label],
    window: Window,
    trust: Mapping[Kind, float],
    heads: Sequence[Head] = REQUIRED_HEADS,
) -> Targets:
    """The labels as they are. A class's trust, from 0 to 1, is the weight of its ground."""
    buildings = required(labels, "building")
    targets = {
        BUILDING.name: draw(buildings, window),
        EDGE.name: draw_edges(buildings, window),
        ROAD.name: draw(required(labels, "road"), window),
    }
    if DIRECTION in heads:
        scale, zero = DIRECTION.byte_scale
        targets[DIRECTION.name] = np.rint(draw_wall_directions(buildings, window) * scale + zero).astype(
            np.uint8
        )
    for kind in KINDS:
        optional = [label for label in labels if label.kind == kind and label.optional]
        known = (draw(optional, window, grow_m=_UNKNOWN_MARGIN_M) == 0) | (targets[kind] > 0)
        targets[weight_name(kind)] = known * np.uint8(round(255 * trust[kind]))
    return targets


def distil(targets: Targets, teacher: Prediction, kind: Kind, *, share: float) -> None:
    """Mix a share of a teacher's answers into a class's targets, and give it all of the unknown ground."""
    weight = targets[weight_name(kind)]
    of_labels = (1 - share) * weight.astype(np.float32) / 255
    for head in DRAWN_HEADS:
        if head.kind == kind and head.name in targets and head.name in teacher:
            mixed = of_labels * targets[head.name] + (1 - of_labels) * teacher[head.name]
            targets[head.name] = np.rint(mixed).astype(np.uint8)
    weight[:] = 255
