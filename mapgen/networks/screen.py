"""The screen: a tiny network that tells which blocks are worth the U-Net's time."""

from typing import cast

from torch import Tensor, nn

from mapgen.networks.unet import conv_block

_WIDTHS = 16, 32, 48
_DILATIONS = 1, 2, 4


class ScreenNetwork(nn.Module):
    """From (N, 3, H, W) pixels to one logit for each block of 16 px, at a thirtieth of the U-Net's cost."""

    def __init__(self) -> None:
        super().__init__()
        quarter, eighth, sixteenth = _WIDTHS
        self.encoder = nn.Sequential(
            _shrink(3, quarter, stride=4),
            conv_block(quarter, quarter),
            _shrink(quarter, eighth, stride=2),
            conv_block(eighth, eighth),
            _shrink(eighth, sixteenth, stride=2),
        )
        self.context = nn.ModuleList(conv_block(sixteenth, sixteenth, dilation=d) for d in _DILATIONS)
        self.head = nn.Conv2d(sixteenth, 1, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.encoder(pixels)
        for layer in self.context:
            features = features + layer(features)
        return cast(Tensor, self.head(features))


def _shrink(inputs: int, outputs: int, *, stride: int) -> nn.Sequential:
    """An even kernel keeps each answer in the middle of its block."""
    convolution = nn.Conv2d(inputs, outputs, 4, stride, padding=(4 - stride) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
