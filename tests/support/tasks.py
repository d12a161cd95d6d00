"""The real segmentation task on a network small enough to train in a second."""

import torch
from torch import nn

from mapgen.model.card import ModelCard
from mapgen.networks.unet import conv_block
from mapgen.training.batches import Batch
from mapgen.training.task import SegmentationTask


def tiny_network():
    torch.manual_seed(0)
    return nn.Sequential(conv_block(3, 16, kernel=1), conv_block(16, 16), nn.Conv2d(16, 3, 1))


def tiny_task(device=None):
    return SegmentationTask(tiny_network(), ModelCard(), device or torch.device("cpu"), learning_rate=0.1)


def batch_of(pixels, maps, weight):
    """From (N, 3, H, W) maps of building, edge and road, and an (N, 1, H, W) weight for both classes."""
    targets = dict(zip(("building", "edge", "road"), maps.split(1, 1), strict=True))
    return Batch(
        pixels, torch.ones_like(weight, dtype=torch.bool), targets, {"building": weight, "road": weight}
    )
