"""The lean U-Net."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from mapgen.config.architecture import Architecture
from mapgen.networks.dinov2 import FEATURE_CHANNELS, new_updates

# The channels in which the frozen encoder's features reach the decoder.
_ADAPTER_WIDTH = 128


def conv_block(inputs: int, outputs: int, *, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def double(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


class ResidualBlock(nn.Module):
    """Starts as the identity, so that adding one to a trained network keeps its answers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*conv_block(width, width), *conv_block(width, width, kernel=1)[:2])
        nn.init.zeros_(cast(Tensor, self.branch[-1].weight))

    def forward(self, features: Tensor) -> Tensor:
        return features + cast(Tensor, self.branch(features))


class FoundationAdapter(nn.Module):
    """Turns a frozen encoder's features, at 1/8 scale, into a term for each scale of the decoder."""

    def __init__(self, wide: int, narrow: int) -> None:
        super().__init__()
        self.project = conv_block(FEATURE_CHANNELS, _ADAPTER_WIDTH, kernel=1)
        self.sixteenth = nn.Sequential(nn.AvgPool2d(2), *conv_block(_ADAPTER_WIDTH, wide, kernel=1)[:2])
        self.eighth = conv_block(_ADAPTER_WIDTH, wide)[:2]
        self.quarter = nn.Sequential(
            *conv_block(_ADAPTER_WIDTH, 4 * narrow, kernel=1)[:2], nn.PixelShuffle(2)
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        projected = self.project(features)
        return self.sixteenth(projected), self.eighth(projected), self.quarter(projected)


class LeanUNet(nn.Module):
    """A U-Net that spends next to nothing above a quarter of the resolution, where most of the cost is.

    Skips are added, not joined. Dilated layers give the wide view that the dropped last stage would.
    """

    def __init__(
        self,
        stem: nn.Sequential,
        stages: list[nn.Sequential],
        stage_widths: list[int],
        architecture: Architecture,
        *,
        channels: int,
    ) -> None:
        super().__init__()
        quarter, eighth, sixteenth = stage_widths
        wide, middle, narrow = architecture.decoder_widths
        self.deepest_width = sixteenth + wide
        self.stem = stem
        self.stages = nn.ModuleList(stages)
        self.squeeze = conv_block(sixteenth, wide, kernel=1)
        self.context = nn.Sequential(*(conv_block(wide, wide, dilation=d) for d in architecture.dilations))
        self.skip_eighth, self.up_eighth = conv_block(eighth, wide, kernel=1), conv_block(wide, middle)
        self.skip_quarter, self.up_quarter = conv_block(quarter, middle, kernel=1), conv_block(middle, narrow)
        self.head = nn.Conv2d(narrow, channels * 4, 3, padding=1)
        self.blocks_eighth, self.blocks_quarter = (
            nn.Sequential(*(ResidualBlock(width) for _ in range(count)))
            for width, count in zip((wide, narrow), architecture.decoder_blocks, strict=True)
        )
        self.adapter = FoundationAdapter(wide, middle) if architecture.foundation else None
        self.encoder_updates = (
            new_updates(architecture.adapted_blocks) if architecture.adapted_blocks else None
        )

    def forward(self, pixels: Tensor, foundation_features: Tensor | None = None) -> Tensor:
        return double(self.at_half_size(pixels, foundation_features))

    def at_half_size(self, pixels: Tensor, foundation_features: Tensor | None = None) -> Tensor:
        quarter = self.stages[0](self.stem(pixels))
        eighth = self.stages[1](quarter)
        skips = [self.squeeze(self.stages[2](eighth)), self.skip_eighth(eighth), self.skip_quarter(quarter)]
        if self.adapter is not None:
            skips = list(map(torch.add, skips, self.adapter(foundation_features)))
        features = skips[0] + self.context(skips[0])
        features = self.up_eighth(self.blocks_eighth(double(features) + skips[1]))
        features = self.blocks_quarter(self.up_quarter(double(features) + skips[2]))
        return functional.pixel_shuffle(self.head(features), 2).contiguous()
