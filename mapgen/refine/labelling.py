"""One pass over the training ground, which leaves each patch its targets and the decisions behind them."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from mapgen.config.training import RefineSettings
from mapgen.distributed.strategy import Strategy
from mapgen.geo import KINDS, Kind
from mapgen.networks.model import Model
from mapgen.networks.predictor import Predictor
from mapgen.refine.correction import Correction, Judge
from mapgen.refine.ground import Ground, for_each_patch
from mapgen.refine.sight import CHANNEL, Sight, look
from mapgen.refine.targets import WEIGHT, Targets, corrected_targets, inherit, plain_targets
from mapgen.refine.validation import Validation
from mapgen.store.files import write_text
from mapgen.training.batches import Pool
from mapgen.training.patches import Patch, PatchArrays, held_out_mask

# A patch is drawn more often the more it holds, up to this share of labelled pixels. An empty one still is.
_BUSY_SHARE, _EMPTY_CHANCE = 0.15, 0.2
# From this completeness on, additions leave a patch whose map can be shown as an example of a complete one.
_REPAIRABLE = 0.6


class PatchLabels(BaseModel):
    trust: dict[Kind, float]
    # How often training should draw the patch.
    chance: float
    correction: Correction | None = None


@dataclass(frozen=True)
class Scored:
    """A model, with its thresholds set, and how it did on validation ground."""

    model: Model
    validation: Validation


@dataclass(frozen=True)
class Labelling:
    ground: Ground
    folder: Path

    @property
    def targets(self) -> PatchArrays:
        return PatchArrays(self.folder / "targets")

    def read(self, patch: Patch) -> PatchLabels:
        return PatchLabels.model_validate_json(self._path(patch).read_bytes())

    def make(
        self,
        name: str,
        strategy: Strategy,
        settings: RefineSettings,
        *,
        device: str,
        teacher: Scored | None,
        second: Scored | None = None,
        min_completeness: float | None = None,
        trust_all: bool = False,
        inherited: tuple[Kind, ...] = (),
    ) -> None:
        """With `min_completeness`, the teacher corrects the labels, and patches below it stay unknown."""
        ground = self.ground
        held_out = [patch for patch in ground.patches if patch.validation]
        viewers = [
            (Predictor(scored.model, device=device), scored.validation.usual)
            for scored in (teacher, second or teacher)
            if scored
        ]

        def sight_of(patch: Patch, viewer: int) -> Sight:
            # The second viewer is the first, or comes from it. Shown the patch turned, it errs differently.
            predictor, usual = viewers[viewer]
            return look(predictor, ground.pixels.read(patch), patch.window, usual, turns=viewer)

        def label(patch: Patch) -> None:
            if self._path(patch).exists() and self.targets.has(patch):
                return
            given = ground.given(patch)
            seen = sight_of(patch, 0) if min_completeness is not None or inherited else None
            trust: dict[Kind, float] = dict.fromkeys(KINDS, 0.0)
            correction = None
            if teacher and seen and min_completeness is not None:
                sight = seen.blended(sight_of(patch, 1))
                judge = Judge(sight, seen if second else None, teacher.model.card.thresholds, settings)
                correction = judge.correct(given, ground.kinds)
                for kind, decided in correction.classes.items():
                    trust[kind] = float(
                        decided.completeness is None or decided.completeness >= min_completeness
                    )
                targets = corrected_targets(given, correction, sight, trust)
            else:
                trust |= {
                    kind: 1.0 if trust_all else ground.first_trust(patch, kind) for kind in ground.kinds
                }
                targets = plain_targets(list(given.values()), patch.window, trust)
            if seen:
                for kind in inherited:
                    inherit(targets, seen, kind)
            unusable = (ground.pixels.read(patch)[..., 3] == 0) | held_out_mask(patch, held_out)
            targets[unusable, min(WEIGHT.values()) :] = 0
            self.targets.write(patch, targets)
            result = PatchLabels(trust=trust, chance=_chance(targets), correction=correction)
            write_text(self._path(patch), result.model_dump_json())

        for_each_patch(name, ground.patches, label, strategy)

    def known_pool(self, crops: int) -> Pool:
        """The training patches, as often as they have something to teach."""
        return self._pool_of(self._training_patches(), crops)

    def whole_pool(self, crops: int) -> Pool:
        """The training patches by their ground alone, trusted or not."""
        patches = self._training_patches()
        return Pool(patches, [self.ground.surveys[patch.key].valid_px for patch in patches], crops)

    def well_mapped_pool(self, crops: int) -> Pool:
        """Patches whose labels are complete in every class, or failing that the known ones."""
        patches = [patch for patch in self._training_patches() if self._is_well_mapped(patch)]
        return self._pool_of(patches or self._training_patches(), crops)

    def _pool_of(self, patches: list[Patch], crops: int) -> Pool:
        # An image has one light and one season, so a large one must not drown out many small ones.
        siblings = Counter(patch.rank for patch in patches)
        chances = [self.read(patch).chance / math.sqrt(siblings[patch.rank]) + 1e-9 for patch in patches]
        return Pool(patches, chances, crops)

    def _is_well_mapped(self, patch: Patch) -> bool:
        correction = self.read(patch).correction
        if correction is None:
            return all(self.ground.looks_mapped(patch, kind) for kind in self.ground.kinds)
        return all((decided.completeness or 0) >= _REPAIRABLE for decided in correction.classes.values())

    def _training_patches(self) -> list[Patch]:
        return [patch for patch in self.ground.patches if not patch.validation]

    def _path(self, patch: Patch) -> Path:
        return self.folder / "patches" / f"{patch.key}.json"


def _chance(targets: Targets) -> float:
    known = sum(float(targets[..., WEIGHT[kind]].sum(dtype=np.int64)) for kind in KINDS) / 255
    labelled = sum(
        int(np.count_nonzero(targets[..., CHANNEL[kind]] & targets[..., WEIGHT[kind]] & 128))
        for kind in KINDS
    )
    return known * (_EMPTY_CHANCE + min(1.0, 2 * labelled / max(known, 1) / _BUSY_SHARE))
