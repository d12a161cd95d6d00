"""How far a model agrees with the decisions of a review."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from rasterio.features import rasterize

from mapgen.config.mapping import VectorSettings
from mapgen.distributed.strategy import Strategy
from mapgen.geo import KINDS, Kind
from mapgen.model.folder import Model
from mapgen.refine.reviewed_patches import ReviewedPatches, Site, core_mask
from mapgen.store.history import Agreement, ReviewLearning
from mapgen.training.arrays import ArrayFolder
from mapgen.training.dataset import weight_name
from mapgen.training.labelled_patches import for_each
from mapgen.training.patches import Patch
from mapgen.training.prediction import PatchPredictor
from mapgen.vectorize.buildings import find_buildings
from mapgen.vectorize.thresholds import above, resolve_overlaps

# The errors up to which a model agrees with a decision.
_TOLERATED_REJECT, _TOLERATED_OTHER = 0.2, 0.5


@dataclass(frozen=True)
class Findings:
    """What one model finds on the patches: for each class, the number of each pixel's feature, or 0."""

    source: ReviewedPatches
    arrays: ArrayFolder

    def errors(self, patch: Patch) -> list[tuple[Site, float]]:
        """The share of a reject that is still found, of a road that is not, or 1 - IoU for a building."""
        found, in_core = self.arrays.read(patch.key).ravel(), core_mask(patch).ravel()
        area_px = np.bincount(found["building"][in_core])
        return [(site, _error(site, found, area_px)) for site in self.source.sites[patch.key]]

    def agreed(self) -> Counter[tuple[Kind, str, bool]]:
        """The decisions by class, by verdict and by whether the model agrees."""
        excess: dict[tuple[Kind, str, str], float] = {}
        for patch in self.source.patches:
            for site, error in self.errors(patch):
                tolerated = _TOLERATED_REJECT if site.verdict == "rejected" else _TOLERATED_OTHER
                decision = site.kind, site.verdict, site.key
                excess[decision] = excess.get(decision, 0) + (error - tolerated) * len(site.pixels)
        return Counter((kind, verdict, own <= 0) for (kind, verdict, _), own in excess.items())


def find_on_patches(
    source: ReviewedPatches, model: Model, *, cache: Path, device: torch.device, phase: str
) -> Findings:
    arrays = ArrayFolder(cache / f"found-{model.fingerprint()}")
    predictor, thresholds = PatchPredictor(model, device, cache), model.card.thresholds

    def find(patch: Patch) -> None:
        if arrays.has(patch.key):
            return
        window = patch.window
        heads = resolve_overlaps(
            predictor.predict_patch(source.pixels.read(patch.key), window).heads, thresholds
        )
        found = np.zeros(window.shape, [("building", np.uint16), ("road", np.uint8)])
        found["road"] = above(heads["road"], thresholds.road)
        # As outlines, because roofs that merge or shrink away are lost to the map with most pixels right.
        if outlines := find_buildings(heads, window, thresholds, VectorSettings()):
            numbered = [(outline, number) for number, (outline, _) in enumerate(outlines, start=1)]
            found["building"] = rasterize(numbered, window.shape, transform=window.transform, dtype="uint16")
        arrays.write(patch.key, found)

    for_each(phase, source.patches, find, Strategy())
    return Findings(source, arrays)


def compare_findings(before: Findings, after: Findings) -> ReviewLearning:
    first, last = before.agreed(), after.agreed()
    agreements = [
        Agreement(
            kind=kind,
            verdict=verdict,
            decisions=first[kind, verdict, True] + first[kind, verdict, False],
            before=first[kind, verdict, True],
            after=last[kind, verdict, True],
        )
        for kind, verdict in sorted({key[:2] for key in first})
    ]
    return ReviewLearning(agreements=agreements, unchanged=_unchanged(before, after))


def _error(site: Site, found: NDArray[np.void], area_px: NDArray[np.intp]) -> float:
    numbers = found[site.kind][site.pixels]
    covered = np.count_nonzero(numbers) / len(numbers)
    if site.verdict == "rejected":
        return float(covered)
    if site.kind == "road" or not covered:
        return float(1 - covered)
    shared_px = np.bincount(numbers, minlength=len(area_px))
    return float(1 - (shared_px / (len(numbers) + area_px - shared_px))[1:].max())


def _unchanged(before: Findings, after: Findings) -> dict[Kind, float]:
    shared, covered = Counter[Kind](), Counter[Kind]()
    for patch in before.source.patches:
        targets = before.source.targets.read(patch.key)
        for kind in KINDS:
            undecided = targets[weight_name(kind)] == 0
            first, last = (own.arrays.read(patch.key)[kind][undecided] > 0 for own in (before, after))
            shared[kind] += int(np.count_nonzero(first & last))
            covered[kind] += int(np.count_nonzero(first | last))
    return {kind: shared[kind] / covered[kind] for kind in KINDS if covered[kind]}
