"""A real model folder whose answers are known."""

import torch
from torch import nn

from mapgen.networks.card import BUILDING, ROAD, ModelCard
from mapgen.networks.model import Model
from mapgen.networks.unet import build_network

ROOF, STREET, GRASS = (200, 40, 40), (40, 40, 200), (40, 160, 40)


@torch.no_grad()
def colour_model(folder, **card_fields):
    """Save a lean U-Net, wired by hand, that finds ROOF and STREET on GRASS.

    Walls are right to about a pixel and corners are a little rounded. Shapes must be 10 px wide or more.
    """
    card = ModelCard(**card_fields)
    network = build_network(card.architecture).eval()
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.zero_()
        elif isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()
    colours = (torch.tensor([ROOF, STREET, GRASS]) - torch.tensor(card.mean)) / torch.tensor(card.std)
    detectors = torch.linalg.inv(colours).T
    blend = torch.tensor([[0.25, 0.75, 0], [0, 0.75, 0.25]])
    network.head.bias.fill_(-12)
    for index, channel in enumerate((BUILDING, ROAD)):
        # Pooling grows a shape and pooling its negative shrinks it, so their mean keeps the outline.
        grown, shrunk = 2 * index, 2 * index + 1
        network.stem[0].weight[grown, :, 3:, 3:] = detectors[index].view(3, 1, 1) / 16
        network.stem[0].weight[shrunk] = -network.stem[0].weight[grown]
        network.stem[1].bias[shrunk] = 1
        network.skip_quarter[0].weight[index, [grown, shrunk], 0, 0] = torch.tensor([0.5, -0.5])
        network.skip_quarter[1].bias[index] = 0.5
        network.up_quarter[0].weight[index, index, 1, 1] = 1
        for corner in range(4):
            network.head.weight[4 * channel + corner, index] = 24 * blend[corner // 2].outer(
                blend[corner % 2]
            )
    Model(card, network).save(folder)
    return folder
