"""Labelled patches and their labelling, as training makes them."""

import torch

from mapgen.config.labels import LabelRules
from mapgen.config.training import TrainingSettings
from mapgen.distributed.strategy import Strategy
from mapgen.imagery.mosaic import open_mosaic
from mapgen.labels.read import read_labels
from mapgen.refine.labelling import label_patches
from mapgen.training.labelled_patches import read_patches
from mapgen.training.overrides import GroundOverrides
from mapgen.training.subsets import choose_subsets

CPU = torch.device("cpu")


def labelling_of(folder, labels_file, plan, **training):
    """Of the images in folder/imagery."""
    settings, mosaic = TrainingSettings(**training), open_mosaic([folder / "imagery"])
    labels = read_labels(
        [str(labels_file)], near=mosaic.footprint, rules=LabelRules(), path=folder / "db"
    ).features
    unlabelled = open_mosaic(settings.unlabelled) if settings.unlabelled else None
    source = read_patches(
        choose_subsets(mosaic, labels, settings, resolution_m=0.6, unlabelled=unlabelled),
        labels,
        folder / "pixels",
        overrides=GroundOverrides(settings),
        settings=settings,
        strategy=Strategy(),
    )
    return label_patches(source, plan, cache=folder, device=CPU, phase="test", strategy=Strategy())
