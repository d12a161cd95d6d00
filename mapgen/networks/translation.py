"""The CycleGAN's networks beside the U-Net: the map-to-image generator and the patch discriminators."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mapgen.model.heads import REQUIRED_HEADS
from mapgen.networks.unet import conv_block, double


class ImageGenerator(nn.Module):
    """Paints imagery from a map. It works at low resolution, where it cannot hide a map in fine noise."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.fine = conv_block(len(REQUIRED_HEADS) * 4, width)
        self.coarse = nn.Sequential(
            nn.AvgPool2d(2), conv_block(width, width), conv_block(width, width, dilation=2)
        )
        self.head = nn.Conv2d(width, 3 * 4, 3, padding=1)
        # The four pixels that one position paints start alike, or a checkerboard is slow to be unlearned.
        with torch.no_grad():
            for values in self.head.parameters():
                values.copy_(values[::4].repeat_interleave(4, 0))

    def forward(self, maps: Tensor) -> Tensor:
        fine = self.fine(functional.pixel_unshuffle(functional.avg_pool2d(maps, 2), 2))
        return double(functional.pixel_shuffle(self.head(fine + double(self.coarse(fine))), 2))


def patch_discriminator(width: int = 16) -> nn.Sequential:
    """Scores each patch of about 70 px of a three-channel picture as real (1) or generated (0)."""
    layers: list[nn.Module] = [nn.AvgPool2d(2)]
    for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 3, padding=1))
