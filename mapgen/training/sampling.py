"""How often training draws each patch."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mapgen.distributed.strategy import Strategy
from mapgen.geo import KINDS, Kind
from mapgen.model.card import Thresholds
from mapgen.store.files import write_text
from mapgen.training.arrays import ArrayFolder, Bytes
from mapgen.training.dataset import Sample, weight_name
from mapgen.training.features import FeatureCache
from mapgen.training.labelled_patches import LabelledPatches, for_each
from mapgen.training.patches import Patch
from mapgen.training.prediction import PatchPredictor
from mapgen.training.targets import Targets
from mapgen.training.variants import content_key, make_variant, orient

# A patch is drawn more often the more it holds, up to this share of labelled pixels. An empty one still is.
_BUSY_SHARE, _EMPTY_CHANCE = 0.15, 0.2
# So that a pool of unknown ground alone can still be drawn from.
_LEAST_CHANCE = 1e-12
# A mistake in the labels looks like a hard example too, so no patch may count for much more than others.
_MAX_HARDNESS = 6.0


def content_chance(targets: Targets) -> float:
    """In proportion to the known ground, and higher where much of it is labelled."""
    known = sum(float(targets[weight_name(kind)].sum(dtype=np.int64)) for kind in KINDS) / 255
    labelled = sum(int(np.count_nonzero(targets[kind] & targets[weight_name(kind)] & 128)) for kind in KINDS)
    return known * (_EMPTY_CHANCE + min(1.0, 2 * labelled / max(known, 1) / _BUSY_SHARE))


def balance(source: LabelledPatches, patches: Sequence[Patch], chances: Mapping[str, float]) -> list[Sample]:
    """A sample for each of the patches, such that each subset is drawn by its weight."""
    # An image has one light and one season, so a large one must not drown out many small ones.
    siblings = Counter(patch.rank for patch in patches)
    own = [chances[patch.key] / math.sqrt(siblings[patch.rank]) for patch in patches]
    totals: dict[str, float] = defaultdict(float)
    for patch, chance in zip(patches, own, strict=True):
        totals[patch.subset] += chance
    return [
        Sample(
            key=patch.key,
            chance=source.subsets[patch.subset].weight * chance / (totals[patch.subset] or 1) + _LEAST_CHANCE,
        )
        for patch, chance in zip(patches, own, strict=True)
    ]


def encoded_samples(
    source: LabelledPatches,
    patches: Sequence[Patch],
    chances: Mapping[str, float],
    features: FeatureCache,
    *,
    phase: str,
    strategy: Strategy,
) -> list[Sample]:
    """Samples for a model on a frozen encoder: as many of each subset's as its settings allow."""
    variants: list[tuple[Patch, int]] = []
    for name, subset in source.subsets.items():
        if own := [patch for patch in patches if patch.subset == name]:
            variants += [(patch, 0) for patch in own[: subset.encoded_patches]]
            # Past one in each orientation, variants of a few patches add little.
            count = min(subset.encoded_variants, 7 * len(own))
            variants += [(own[index % len(own)], 1 + index // len(own)) for index in range(count)]

    def encode(variant: tuple[Patch, int]) -> None:
        pixels, _ = make_variant(source.pixels.read(variant[0].key), variant[1])
        if not source.pixels.has(content_key(pixels)):
            source.pixels.write(content_key(pixels), pixels)
        features.features(pixels)

    for_each(phase, variants, encode, strategy)
    samples = balance(source, [patch for patch, _ in variants], chances)
    for sample, (patch, number) in zip(samples, variants, strict=True):
        pixels, sample.orientation = make_variant(source.pixels.read(patch.key), number)
        sample.variant_key = content_key(pixels)
    return samples


def hint_keys(
    source: LabelledPatches,
    patches: Sequence[Patch],
    features: FeatureCache,
    *,
    phase: str,
    strategy: Strategy,
) -> dict[str, str]:
    """The features of the patches that the teacher sees anyway, and of some with complete labels."""
    chosen: list[Patch] = []
    for name, subset in source.subsets.items():
        own = [patch for patch in patches if patch.subset == name]
        chosen += own[: subset.encoded_patches] if subset.buildings == subset.roads == "complete" else own

    def padded(patch: Patch) -> Bytes:
        return orient(source.pixels.read(patch.key), 0)

    def encode(patch: Patch) -> None:
        features.features(padded(patch))

    for_each(phase, chosen, encode, strategy)
    return {patch.key: content_key(padded(patch)) for patch in chosen}


def hardness(
    source: LabelledPatches,
    targets: ArrayFolder,
    predictor: PatchPredictor,
    thresholds: Thresholds,
    folder: Path,
    *,
    phase: str,
    strategy: Strategy,
) -> dict[str, float]:
    """A factor on the chance of each patch, by the share that a model gets wrong.

    Only complete labels and a teacher can tell. The gaps in partial labels would look like mistakes.
    """

    def judged_kinds(patch: Patch) -> list[Kind]:
        return [kind for kind in KINDS if source.completeness(patch, kind) != "partial"]

    patches = [patch for patch in source.patches if not patch.validation and judged_kinds(patch)]

    def measure(patch: Patch) -> None:
        if (folder / patch.key).exists():
            return
        found = predictor.predict_patch(source.pixels.read(patch.key), patch.window)
        wanted, wrong = targets.read(patch.key), np.zeros(patch.window.shape, bool)
        for kind in judged_kinds(patch):
            differs = (found.heads[kind] > 255 * getattr(thresholds, kind)) != (wanted[kind] > 127)
            wrong |= differs & (wanted[weight_name(kind)] > 0)
        write_text(folder / patch.key, str(wrong.mean()))

    for_each(phase, patches, measure, strategy)
    errors: dict[str, dict[str, float]] = defaultdict(dict)
    for patch in patches:
        errors[patch.subset][patch.key] = float((folder / patch.key).read_bytes())
    means = {name: float(np.mean(list(shares.values()))) or 1.0 for name, shares in errors.items()}
    return {
        key: 1 + min(share / means[name], _MAX_HARDNESS)
        for name, shares in errors.items()
        for key, share in shares.items()
    }
