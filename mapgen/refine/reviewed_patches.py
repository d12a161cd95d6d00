"""The patches of a reviewed map. Ground is known where a decision was made, and nowhere else."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import SourceError
from mapgen.geo import KINDS, Feature, Kind
from mapgen.imagery.dates import known_day
from mapgen.imagery.mosaic import Mosaic
from mapgen.labels.draw import Label, draw, labels_in_metres, pixels_under, required
from mapgen.model.card import ModelCard
from mapgen.store.features import FeatureFile
from mapgen.training.arrays import ArrayFolder, Bytes, interleave
from mapgen.training.dataset import weight_name
from mapgen.training.labelled_patches import as_learned, for_each, labels_near
from mapgen.training.overrides import GroundOverrides
from mapgen.training.patches import Patch, choose_patches, read_pixels
from mapgen.training.targets import Targets, draw_targets

# Patches without a decision, on which the model is held to what it knew.
_OTHER_PATCHES = 64
# A decision also settles the ground this close to its shape, where the model's answer fades out.
MARGIN_M = 1.8
# An accepted outline is the model's own, and learning it hard only makes the model bolder everywhere.
_ACCEPTED_WEIGHT, _CORRECTED_WEIGHT = 0.04, 0.3


@dataclass(frozen=True)
class Review:
    # The map as the decisions leave it, at least near them.
    features: FeatureFile
    # The shapes that were judged or drawn, with their decision's `key`, `verdict` and `flight`.
    # A shape that a decision replaced has no verdict.
    decided: FeatureFile


@dataclass(frozen=True)
class Site:
    """The part of a decision that lies in the core of one patch."""

    key: str
    kind: Kind
    verdict: str
    # Indices into the patch's flattened pixels.
    pixels: NDArray[np.intp]


@dataclass(frozen=True)
class ReviewedPatches:
    patches: list[Patch]
    sites: dict[str, list[Site]]  # by the key of their patch
    pixels: ArrayFolder
    targets: ArrayFolder
    failures: list[str]


def read_reviewed_patches(
    review: Review, mosaic: Mosaic, card: ModelCard, settings: TrainingSettings, folder: Path
) -> ReviewedPatches:
    """Cache every patch that has a decision, and a sample of the others, in `folder`."""
    result = ReviewedPatches([], {}, ArrayFolder(folder / "pixels"), ArrayFolder(folder / "targets"), [])
    overrides = GroundOverrides(settings)

    def read(patch: Patch) -> None:
        try:
            pixels = read_pixels(mosaic, patch)
        except SourceError as error:
            result.failures.append(str(error))
            return
        if not pixels[..., 3].any():
            return
        decided = _decided_on(review, patch)
        shapes = [as_learned(shape, settings) for shape in labels_in_metres(decided, patch.window)]
        # Undecided neighbours are drawn too, or a reject would take a bite out of them.
        labels = [
            as_learned(label, settings) for label in labels_near(review.features, patch.window).values()
        ]
        targets = draw_targets(labels, patch.window, dict.fromkeys(KINDS, 1.0), card.heads)
        for kind in KINDS:
            targets[weight_name(kind)] = _weights(patch, kind, decided, shapes) * (pixels[..., 3] > 0)
        overrides.apply(targets, patch.window)
        result.pixels.write(patch.key, pixels)
        result.targets.write(patch.key, interleave(targets))
        result.patches.append(patch)
        result.sites[patch.key] = _sites(patch, decided, shapes, targets)

    # On the stride, as the windows of mapping are, so that the model makes the same mistakes here as there.
    chosen = [
        replace(patch, window=patch.window.snap(card.stride_px))
        for patch in _choose(review, mosaic, card.resolution_m, settings)
    ]
    for_each("Reading imagery", chosen, read, Strategy())
    return result


def flight_of(image_id: str | None, image_date: str | None) -> str:
    """As much of the day as is known. Two may be the same flight if one starts with the other."""
    return "".join(f"{part}/" for part in known_day(image_id, image_date))


def _choose(review: Review, mosaic: Mosaic, resolution_m: float, settings: TrainingSettings) -> list[Patch]:
    shapes = shapely.STRtree([shape.geometry for shape in review.decided.read()])
    images = {image for image in mosaic.images if len(shapes.query(image.footprint))}
    everywhere = choose_patches(mosaic, resolution_m, max_patches=sys.maxsize, images=images)
    decided = [patch for patch in everywhere if _decided_on(review, patch)]
    others = choose_patches(mosaic, resolution_m, max_patches=min(settings.max_patches, _OTHER_PATCHES))
    return list({patch.key: patch for patch in decided + others}.values())


def _decided_on(review: Review, patch: Patch) -> list[Feature]:
    """Not the decisions made on another flight: a house may have been built or torn down in between."""
    flown = flight_of(patch.image.id, patch.image.date.isoformat() if patch.image.date else None)
    return [
        shape
        for shape in review.decided.near(patch.window.outline().bounds)
        if (seen := str(shape.properties["flight"])).startswith(flown) or flown.startswith(seen)
    ]


def _weights(patch: Patch, kind: Kind, decided: list[Feature], shapes: list[Label]) -> Bytes:
    corrected = [
        shape
        for feature, shape in zip(decided, shapes, strict=True)
        if feature.properties["verdict"] != "accepted"
    ]
    weights = np.zeros(patch.window.shape, np.uint8)
    for own, weight in ((shapes, _ACCEPTED_WEIGHT), (corrected, _CORRECTED_WEIGHT)):
        weights[draw(required(own, kind), patch.window, grow_m=MARGIN_M) > 127] = round(255 * weight)
    return weights


def _sites(patch: Patch, decided: list[Feature], shapes: list[Label], targets: Targets) -> list[Site]:
    in_core, sites = core_mask(patch), []
    for feature, shape in zip(decided, shapes, strict=True):
        where, verdict = pixels_under(shape, patch.window), feature.properties["verdict"]
        # Not the pixels that a later decision overrides, nor those where a rejected road met a real one.
        counts = (targets[shape.kind][where] > 127) == (verdict != "rejected")
        counts &= in_core[where] & (targets[weight_name(shape.kind)][where] > 0)
        if verdict and counts.any():
            pixels = np.ravel_multi_index(where, patch.window.shape)[counts]
            sites.append(Site(str(feature.properties["key"]), shape.kind, str(verdict), pixels))
    return sites


def core_mask(patch: Patch) -> NDArray[np.bool_]:
    mask = np.zeros(patch.window.shape, bool)
    mask[patch.core.slices(patch.window)] = True
    return mask
