"""Sorting the imagery into the recipe's subsets, and choosing the patches of each."""

from dataclasses import dataclass, replace

from mapgen.config.training import Subset, TrainingSettings
from mapgen.errors import InputError
from mapgen.imagery.discover import find_rasters
from mapgen.imagery.mosaic import Mosaic
from mapgen.store.features import FeatureFile
from mapgen.training.patches import Patch, choose_patches

# The subsets of the imagery that no other lists, and of `training.unlabelled`.
OTHER, UNLABELLED = "other imagery", "unlabelled imagery"


@dataclass(frozen=True)
class SubsetPatches:
    settings: Subset
    mosaic: Mosaic
    patches: list[Patch]


def choose_subsets(
    mosaic: Mosaic,
    labels: FeatureFile,
    settings: TrainingSettings,
    *,
    resolution_m: float,
    unlabelled: Mosaic | None = None,
) -> dict[str, SubsetPatches]:
    def has_building(patch: Patch) -> bool:
        return any(label.kind == "building" for label in labels.near(patch.core.outline().bounds))

    subsets, remaining = {}, set(mosaic.images)
    for name, subset in [*settings.subsets.items(), (OTHER, Subset())]:
        images = remaining
        if name != OTHER:
            listed = set(find_rasters(subset.imagery))
            images = {image for image in remaining if image.location in listed}
            if not images:
                raise InputError(
                    f"The subset `{name}` has no image. Give it `imagery` that is part of the job's "
                    "imagery, and that no subset before it lists."
                )
        remaining = remaining - images
        patches = choose_patches(
            mosaic,
            resolution_m,
            max_patches=subset.max_patches or settings.max_patches,
            images=images,
            # An even sample of open country would hold next to no buildings.
            is_preferred=has_building if subset.buildings == "complete" else None,
        )
        subsets[name] = SubsetPatches(subset, mosaic, [replace(patch, subset=name) for patch in patches])
    if unlabelled:
        subset = Subset(buildings="unknown", roads="unknown", weight=settings.unlabelled_weight)
        patches = [
            replace(patch, subset=UNLABELLED, rank=len(mosaic.images) + patch.rank)
            for patch in choose_patches(unlabelled, resolution_m, max_patches=settings.max_patches)
        ]
        subsets[UNLABELLED] = SubsetPatches(subset, unlabelled, patches)
    return {name: subset for name, subset in subsets.items() if subset.patches}
