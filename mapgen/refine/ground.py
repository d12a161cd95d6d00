"""The training ground: its cached patches, its labels, and how far the labels alone can be trusted."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from mapgen import progress
from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.errors import InputError, SourceError
from mapgen.geo import KINDS, Kind
from mapgen.imagery.mosaic import Mosaic
from mapgen.labels.draw import Shape, draw
from mapgen.refine.sight import given_labels, required
from mapgen.store.features import FeatureFile
from mapgen.store.files import write_text
from mapgen.training.patches import Patch, PatchArrays, choose_patches, read_pixels, split_by_ground

log = logging.getLogger(__name__)

# A patch looks mapped if its labels cover this share of what they cover on the usual labelled patch.
_MAPPED_DENSITY = 0.25
# OSM has nearly every US road, so ground without even a road is more likely empty than unmapped.
_EMPTY_GROUND_TRUST = 0.3


class Survey(BaseModel):
    valid_px: int = 0
    labelled_share: dict[Kind, float] = {}
    failure: str | None = None


@dataclass(frozen=True)
class Ground:
    patches: list[Patch]
    pixels: PatchArrays
    labels: FeatureFile
    surveys: dict[str, Survey]
    # The classes that have labels here, with the labelled share from which a patch looks mapped.
    mapped_share: dict[Kind, float]
    failures: list[str]
    settings: TrainingSettings

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(self.mapped_share)

    def given(self, patch: Patch) -> dict[str, Shape]:
        """The labels on a patch by their keys, with roads as wide as a model should learn them."""
        narrowest, widest = self.settings.min_road_width_m, self.settings.max_road_width_m
        return {
            key: replace(shape, width_m=min(max(shape.width_m, narrowest), widest))
            if shape.kind == "road"
            else shape
            for key, shape in given_labels(self.labels, patch.window).items()
        }

    def looks_mapped(self, patch: Patch, kind: Kind) -> bool:
        return self.surveys[patch.key].labelled_share[kind] >= self.mapped_share.get(kind, np.inf)

    def first_trust(self, patch: Patch, kind: Kind) -> float:
        """The weight of a patch's labels before there is a model to ask."""
        if self.looks_mapped(patch, kind):
            return 1.0
        roadless = "road" in self.kinds and not any(self.surveys[patch.key].labelled_share.values())
        return _EMPTY_GROUND_TRUST if roadless else 0.0

    def validation_cases(self) -> list[tuple[Patch, list[Kind]]]:
        """Patches with the classes that they can judge. Unmapped ones would count right answers as wrong."""
        judges: dict[Kind, list[Patch]] = {}
        for kind in self.kinds:
            mapped = [patch for patch in self.patches if self.looks_mapped(patch, kind)]
            judges[kind] = [patch for patch in mapped if patch.validation] or mapped[:8]
        patches = {patch.key: patch for chosen in judges.values() for patch in chosen}
        return [(patch, [kind for kind in judges if patch in judges[kind]]) for patch in patches.values()]


def for_each_patch(
    name: str, patches: Sequence[Patch], work: Callable[[Patch], None], strategy: Strategy
) -> None:
    """Share the patches among the workers, a few at a time so that leasing costs little."""
    size = 8
    with progress.track(name, len(patches)) as show:

        def work_from(first: int) -> None:
            for patch in patches[first : first + size]:
                work(patch)
            show(min(first + size, len(patches)))

        strategy.share(name, range(0, len(patches), size), work_from)


def prepare_ground(
    mosaic: Mosaic,
    labels: FeatureFile,
    folder: Path,
    *,
    resolution_m: float,
    settings: TrainingSettings,
    strategy: Strategy,
) -> Ground:
    patches, pixels = choose_patches(mosaic, resolution_m, settings), PatchArrays(folder)

    def survey(patch: Patch) -> None:
        if pixels.has(patch):
            return
        try:
            image = read_pixels(mosaic, patch)
        except SourceError as error:
            write_text(folder / f"{patch.key}.json", Survey(failure=str(error)).model_dump_json())
            return
        valid, shapes = image[..., 3] > 0, list(given_labels(labels, patch.window).values())
        shares = {
            kind: float(draw(required(shapes, kind), patch.window)[valid].sum()) / (255 * max(1, valid.sum()))
            for kind in KINDS
        }
        write_text(
            folder / f"{patch.key}.json",
            Survey(valid_px=valid.sum(), labelled_share=shares).model_dump_json(),
        )
        pixels.write(patch, image)

    for_each_patch("Reading imagery", patches, survey, strategy)
    surveys = {
        patch.key: Survey.model_validate_json((folder / f"{patch.key}.json").read_bytes())
        for patch in patches
    }
    failures = sorted({found.failure for found in surveys.values() if found.failure})
    patches = [patch for patch in patches if surveys[patch.key].valid_px]
    if not patches:
        raise InputError(
            failures[0]
            if failures
            else "The imagery is blank or too small to train on. Check its size and its nodata value."
        )

    mapped_share: dict[Kind, float] = {}
    for kind in KINDS:
        if shares := [share for patch in patches if (share := surveys[patch.key].labelled_share[kind])]:
            mapped_share[kind] = _MAPPED_DENSITY * float(np.median(shares))
    if not mapped_share:
        raise InputError(
            "No labelled building or road lies on the imagery, so there is nothing to learn from. "
            "Give labels for this ground, or map it with `mapgen predict`, which needs none."
        )
    labelled = [any(surveys[patch.key].labelled_share.values()) for patch in patches]
    patches = split_by_ground(patches, labelled, settings.validation_share)
    ground = Ground(patches, pixels, labels, surveys, mapped_share, failures, settings)
    for kind in ground.kinds:
        if not any(patch.validation and ground.looks_mapped(patch, kind) for patch in patches):
            log.warning(
                "Too little ground has %ss to hold any out, so their scores come from training ground.", kind
            )
    return ground
