"""From a labelling to the datasets of the U-Net, the screen and the CycleGAN."""

from pathlib import Path

import torch

from mapgen.distributed.strategy import Strategy
from mapgen.model.folder import Model
from mapgen.refine.labelling import Labelling
from mapgen.training.dataset import PatchDataset, Pool, Sample
from mapgen.training.features import FeatureCache
from mapgen.training.patches import Patch
from mapgen.training.prediction import PatchPredictor
from mapgen.training.sampling import balance, encoded_samples, hardness, hint_keys


def unet_dataset(
    labelling: Labelling,
    model: Model,
    *,
    teacher: Model | None = None,
    cache: Path,
    device: torch.device,
    phase: str,
    strategy: Strategy,
) -> PatchDataset:
    """The training patches, each as often as it has something to teach the model."""
    source, patches = labelling.source, _training_patches(labelling)
    chances = _chances(labelling, patches)
    if source.settings.hard_example_mining:
        factors = hardness(
            source,
            labelling.targets,
            PatchPredictor(model, device, cache),
            model.card.thresholds,
            labelling.folder / f"errors-{model.fingerprint()}",
            phase=f"{phase} hard examples",
            strategy=strategy,
        )
        chances = {key: chance * factors.get(key, 1) for key, chance in chances.items()}
    crops = source.settings.batch_size
    phase = f"{phase} features"
    if model.card.architecture.foundation and not source.settings.adapt_encoder:
        features = FeatureCache(cache, model, device)
        samples = encoded_samples(source, patches, chances, features, phase=phase, strategy=strategy)
    elif teacher and source.settings.feature_distillation:
        features = FeatureCache(cache, teacher, device)
        keys = hint_keys(source, patches, features, phase=phase, strategy=strategy)
        samples = balance(source, patches, chances)
        for sample in samples:
            sample.hint_key = keys.get(sample.key)
    else:
        return _dataset(labelling, Pool(samples=balance(source, patches, chances), crops=crops))
    return _dataset(labelling, Pool(samples=samples, crops=crops), features=features.arrays.folder)


def screen_dataset(labelling: Labelling) -> PatchDataset:
    source, patches = labelling.source, _training_patches(labelling)
    samples = balance(source, patches, _chances(labelling, patches))
    return _dataset(labelling, Pool(samples=samples, crops=source.settings.batch_size))


def cyclegan_dataset(labelling: Labelling, *, others: int, real_maps: int) -> PatchDataset:
    """Crops from anywhere, then crops whose labels are complete in every class, or failing that known."""
    source, patches = labelling.source, _training_patches(labelling)
    anywhere = [Sample(key=patch.key, chance=source.statistics[patch.key].valid_px) for patch in patches]
    mapped = [patch for patch in patches if labelling.is_well_mapped(patch)] or patches
    return _dataset(
        labelling,
        Pool(samples=anywhere, crops=others),
        Pool(samples=balance(source, mapped, _chances(labelling, mapped)), crops=real_maps),
    )


def _dataset(labelling: Labelling, *pools: Pool, features: Path | None = None) -> PatchDataset:
    return PatchDataset(
        pixels=labelling.source.pixels.folder,
        targets=labelling.targets.folder,
        features=features,
        pools=list(pools),
    )


def _training_patches(labelling: Labelling) -> list[Patch]:
    return [patch for patch in labelling.source.patches if not patch.validation]


def _chances(labelling: Labelling, patches: list[Patch]) -> dict[str, float]:
    return {patch.key: labelling.read(patch).chance for patch in patches}
