"""From labels and decisions to what a network is trained on, with a weight map for unknown ground."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from mapgen.geo import KINDS, Kind, Window
from mapgen.labels.draw import Shape, draw, draw_edges
from mapgen.networks.card import BUILDING, EDGE
from mapgen.refine.correction import WELL_MAPPED, Correction
from mapgen.refine.sight import CHANNEL, Sight, required
from mapgen.training.batches import BUILDING_WEIGHT, ROAD_WEIGHT, TARGET_CHANNELS

WEIGHT: dict[Kind, int] = {"building": BUILDING_WEIGHT, "road": ROAD_WEIGHT}

# On incomplete ground, an unlabelled pixel with this much belief is not taught as background.
_DOUBT = 0.3
# Doubt stops short of labels, or the model would never be told that it draws them too large.
_SURE_BACKGROUND_M: dict[Kind, float] = {"building": 1.8, "road": 3.0}
_UNKNOWN_MARGIN_M = 1.5

Targets = NDArray[np.uint8]


def plain_targets(shapes: list[Shape], window: Window, trust: Mapping[Kind, float]) -> Targets:
    """The labels as they are. A class's trust, from 0 to 1, is the weight of its ground."""
    targets = np.zeros((*window.shape, TARGET_CHANNELS), np.uint8)
    targets[..., EDGE] = draw_edges(required(shapes, "building"), window)
    for kind in KINDS:
        labelled = draw(required(shapes, kind), window)
        optional = [shape for shape in shapes if shape.kind == kind and shape.optional]
        known = (draw(optional, window, grow_m=_UNKNOWN_MARGIN_M) == 0) | (labelled > 0)
        targets[..., CHANNEL[kind]] = labelled
        targets[..., WEIGHT[kind]] = known * round(255 * trust[kind])
    return targets


def corrected_targets(
    given: Mapping[str, Shape], correction: Correction, sight: Sight, trust: Mapping[Kind, float]
) -> Targets:
    shapes = []
    for kind, decided in correction.classes.items():
        shapes += [addition.shape(kind) for addition in decided.additions]
        for key, shape in given.items():
            if shape.kind == kind:
                # What the imagery does not support may be hidden by trees, so it is unknown, not background.
                unknown = shape.optional or (key in decided.verdicts and decided.verdicts[key].set_aside)
                shapes.append(Shape(kind, shape.geometry, shape.width_m, unknown).shifted(*decided.shift))
    targets = plain_targets(shapes, sight.window, trust)
    for kind, decided in correction.classes.items():
        if decided.completeness is not None and decided.completeness < WELL_MAPPED:
            far = draw(required(shapes, kind), sight.window, grow_m=_SURE_BACKGROUND_M[kind]) == 0
            targets[far & (sight.belief(kind) > _DOUBT), WEIGHT[kind]] = 0
    return targets


def inherit(targets: Targets, sight: Sight, kind: Kind) -> None:
    """Teach a model its own answer for a class that has no labels, so that it does not forget the class."""
    for channel in (BUILDING, EDGE) if kind == "building" else (CHANNEL[kind],):
        targets[..., channel] = sight.probabilities[channel]
    targets[..., WEIGHT[kind]] = 255
