"""A real model folder whose answers are known."""

import torch
from torch import nn

from mapgen.config.architecture import Architecture
from mapgen.model.card import ModelCard
from mapgen.model.heads import channel_slices
from mapgen.networks.build import build_network, load_network, to_model
from mapgen.training.targets import DRAWN_HEADS

ROOF, STREET, GRASS = (200, 40, 40), (40, 40, 200), (40, 160, 40)


@torch.no_grad()
def colour_model(folder, **card_fields):
    """Save a lean U-Net, wired by hand, that finds ROOF and STREET on GRASS.

    Walls are right to about a pixel and corners are a little rounded. Shapes must be 10 px wide or more.
    """
    card = ModelCard(**card_fields)
    network = build_network(card).eval()
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.zero_()
        elif isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()
    colours = (torch.tensor([ROOF, STREET, GRASS]) - torch.tensor(card.mean)) / torch.tensor(card.std)
    detectors = torch.linalg.inv(colours).T
    blend = torch.tensor([[0.25, 0.75, 0], [0, 0.75, 0.25]])
    network.head.bias.fill_(-12)
    for index, head in enumerate(("building", "road")):
        channel = channel_slices(card.heads)[head].start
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
    to_model(card, network).save(folder)
    return folder


@torch.no_grad()
def edited(model, edit):
    """The model after `edit` has changed its network in place."""
    network = load_network(model)
    edit(network)
    return to_model(model.card, network)


def random_model(name="lean"):
    torch.manual_seed(0)
    card = ModelCard(architecture=Architecture(name=name), heads=DRAWN_HEADS)
    network = build_network(card)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(-1, 1.5)
            module.running_mean.normal_(0, 0.3)
    if name == "lean":
        network.head.weight.data.normal_(0, 0.1)
    return to_model(card, network)
