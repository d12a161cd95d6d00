"""The patches of a job: their cached pixels, their labels, and how far the labels alone can be trusted."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from mapgen import progress
from mapgen.config.training import Completeness, Subset, TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError, SourceError
from mapgen.geo import KINDS, Feature, Kind, Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.labels.draw import Label, draw, labels_in_metres, required
from mapgen.store.features import FeatureFile
from mapgen.store.files import write_text
from mapgen.training.arrays import ArrayFolder
from mapgen.training.overrides import GroundOverrides
from mapgen.training.patches import Patch, read_pixels, split_by_ground
from mapgen.training.subsets import SubsetPatches

log = logging.getLogger(__name__)

Item = TypeVar("Item")

# A patch looks mapped if its labels cover this share of what they cover on the usual labelled patch.
_MAPPED_DENSITY = 0.25
# OSM has nearly every US road, so ground without even a road is more likely empty than unmapped.
_EMPTY_GROUND_TRUST = 0.3
# Labels this far outside a patch may be shifted, or be wide enough, to reach into it.
_REACH_M = 30


class PatchStatistics(BaseModel):
    valid_px: int = 0
    labelled_share: dict[Kind, float] = {}
    failure: str | None = None


@dataclass(frozen=True)
class LabelledPatches:
    patches: list[Patch]
    subsets: dict[str, Subset]
    pixels: ArrayFolder
    labels: FeatureFile
    overrides: GroundOverrides
    statistics: dict[str, PatchStatistics]
    # The classes that have labels here, with the labelled share from which a patch looks mapped.
    mapped_share: dict[Kind, float]
    failures: list[str]
    settings: TrainingSettings

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(self.mapped_share)

    def completeness(self, patch: Patch, kind: Kind) -> Completeness:
        return self.subsets[patch.subset].completeness(kind)

    def given(self, patch: Patch) -> dict[str, Label]:
        """The labels on a patch by their keys."""
        return {
            key: as_learned(label, self.settings)
            for key, label in labels_near(self.labels, patch.window).items()
            if self.completeness(patch, label.kind) != "unknown"
        }

    def looks_mapped(self, patch: Patch, kind: Kind) -> bool:
        if (completeness := self.completeness(patch, kind)) != "partial":
            return completeness == "complete"
        return self.statistics[patch.key].labelled_share[kind] >= self.mapped_share.get(kind, np.inf)

    def first_trust(self, patch: Patch, kind: Kind) -> float:
        """The weight of a patch's partial labels before there is a model to ask."""
        if self.looks_mapped(patch, kind):
            return 1.0
        roadless = "road" in self.kinds and not any(self.statistics[patch.key].labelled_share.values())
        return _EMPTY_GROUND_TRUST if roadless else 0.0

    def validation_patches(self) -> list[tuple[Patch, list[Kind]]]:
        """Patches with the classes that they can judge. Unmapped ones would count right answers as wrong."""
        judges: dict[Kind, list[Patch]] = {}
        for kind in self.kinds:
            mapped = [patch for patch in self.patches if self.looks_mapped(patch, kind)]
            held_out = [patch for patch in mapped if patch.validation]
            labelled = [patch for patch in mapped if self.statistics[patch.key].labelled_share[kind]]
            judges[kind] = held_out + ([] if any(patch.validation for patch in labelled) else labelled[:8])
        patches = {patch.key: patch for chosen in judges.values() for patch in chosen}
        return [(patch, [kind for kind in judges if patch in judges[kind]]) for patch in patches.values()]


def label_key(label: Feature) -> str:
    """OSM ids do not tell the parts of a multipolygon apart, and other layers may have none."""
    return hashlib.blake2b(label.geometry.wkb, digest_size=8).hexdigest()


def as_learned(label: Label, settings: TrainingSettings) -> Label:
    """A road as wide as a model should learn it."""
    width_m = min(max(label.width_m, settings.min_road_width_m), settings.max_road_width_m)
    return replace(label, width_m=width_m) if label.kind == "road" else label


def for_each(name: str, items: Sequence[Item], work: Callable[[Item], None], strategy: Strategy) -> None:
    """Share the items among the workers, a few at a time so that leasing costs little."""
    size = 8
    with progress.track(name, len(items)) as show:

        def work_from(first: int) -> None:
            for item in items[first : first + size]:
                work(item)
            show(min(first + size, len(items)))

        strategy.share(name, range(0, len(items), size), work_from)


def read_patches(
    subsets: dict[str, SubsetPatches],
    labels: FeatureFile,
    folder: Path,
    *,
    overrides: GroundOverrides,
    settings: TrainingSettings,
    strategy: Strategy,
) -> LabelledPatches:
    """Cache the pixels in `folder`, and hold out validation ground in each subset."""
    pixels = ArrayFolder(folder)
    chosen = [patch for subset in subsets.values() for patch in subset.patches]
    for_each(
        "Reading imagery",
        chosen,
        lambda patch: _read(patch, subsets[patch.subset].mosaic, labels, pixels),
        strategy,
    )
    statistics = {
        patch.key: PatchStatistics.model_validate_json((folder / f"{patch.key}.json").read_bytes())
        for patch in chosen
    }
    failures = sorted({found.failure for found in statistics.values() if found.failure})
    patches: list[Patch] = []
    for subset in subsets.values():
        own = [patch for patch in subset.patches if statistics[patch.key].valid_px]
        judges = [_can_judge(subset.settings, statistics[patch.key]) for patch in own]
        patches += split_by_ground(own, judges, settings.validation_share)
    if not patches:
        raise InputError(
            failures[0]
            if failures
            else "The imagery is blank or too small to train on. Check its size and its nodata value."
        )

    rules = {name: subset.settings for name, subset in subsets.items()}
    mapped_share: dict[Kind, float] = {}
    for kind in KINDS:
        shares: dict[Completeness, list[float]] = {"partial": [], "complete": [], "unknown": []}
        for patch in patches:
            if share := statistics[patch.key].labelled_share[kind]:
                shares[rules[patch.subset].completeness(kind)].append(share)
        if usual := shares["partial"] or shares["complete"]:
            mapped_share[kind] = _MAPPED_DENSITY * float(np.median(usual))
    if not mapped_share:
        raise InputError(
            "No labelled building or road lies on the imagery, so there is nothing to learn from. "
            "Give labels for this ground, or map it with `mapgen predict`, which needs none."
        )
    result = LabelledPatches(
        patches, rules, pixels, labels, overrides, statistics, mapped_share, failures, settings
    )
    for kind in result.kinds:
        if any(kind in kinds and not patch.validation for patch, kinds in result.validation_patches()):
            log.warning(
                "Too little ground has %ss to hold any out, so their scores come from training ground.", kind
            )
    return result


def _read(patch: Patch, mosaic: Mosaic, labels: FeatureFile, pixels: ArrayFolder) -> None:
    if pixels.has(patch.key):
        return
    path = pixels.folder / f"{patch.key}.json"
    try:
        image = read_pixels(mosaic, patch)
    except SourceError as error:
        write_text(path, PatchStatistics(failure=str(error)).model_dump_json())
        return
    valid, near = image[..., 3] > 0, list(labels_near(labels, patch.window).values())
    shares = {
        kind: float(draw(required(near, kind), patch.window)[valid].sum()) / (255 * max(1, valid.sum()))
        for kind in KINDS
    }
    write_text(path, PatchStatistics(valid_px=valid.sum(), labelled_share=shares).model_dump_json())
    pixels.write(patch.key, image)


def _can_judge(subset: Subset, statistics: PatchStatistics) -> bool:
    return any(
        subset.completeness(kind) == "complete"
        or (subset.completeness(kind) == "partial" and statistics.labelled_share[kind] > 0)
        for kind in KINDS
    )


def labels_near(labels: FeatureFile, window: Window) -> dict[str, Label]:
    features = labels.near(window.expand(round(_REACH_M / window.grid.resolution_m)).outline().bounds)
    return dict(zip(map(label_key, features), labels_in_metres(features, window), strict=True))
