"""The real U-Net task on a network small enough to train in a second."""

import torch
from torch import nn

from mapgen.networks.unet import conv_block
from mapgen.training.task import UNetTask


def tiny_network():
    torch.manual_seed(0)
    return nn.Sequential(conv_block(3, 16, kernel=1), conv_block(16, 16), nn.Conv2d(16, 3, 1))


def tiny_task(device=None):
    return UNetTask(tiny_network(), device or torch.device("cpu"), learning_rate=0.1)
