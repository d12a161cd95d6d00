"""The networks that turn pixels into building, edge and road logits."""

from typing import cast

import segmentation_models_pytorch as smp
from torch import Tensor, nn
from torch.nn import functional

from mapgen.config.architecture import Architecture
from mapgen.errors import InputError, SourceError

CHANNELS = 3


def conv_block(inputs: int, outputs: int, *, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def double(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


class LeanUNet(nn.Module):
    """A U-Net that spends next to nothing above a quarter of the resolution, where most of the cost is.

    Skips are added, not joined. Dilated layers give the wide view that the dropped last stage would.
    """

    def __init__(self, architecture: Architecture, *, pretrained: bool) -> None:
        super().__init__()
        encoder = smp.encoders.get_encoder(
            architecture.encoder, depth=4, weights=_weights(architecture, pretrained)
        )
        resnet = getattr(encoder, "model", encoder)
        if not all(hasattr(resnet, part) for part in ("conv1", "bn1", "maxpool", "layer3")):
            raise InputError(
                f"The lean architecture needs a ResNet, and {architecture.encoder} is none. "
                "Set training.architecture.name to unet."
            )
        quarter, eighth, sixteenth = encoder.out_channels[-3:]
        stages = (resnet.layer1, resnet.layer2, resnet.layer3)
        # Pooling first gives the same result, and leaves ReLU a quarter of the pixels.
        self.stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.maxpool, nn.ReLU())
        self.stages = nn.ModuleList(
            stage[:count] for stage, count in zip(stages, architecture.blocks, strict=True)
        )
        self.squeeze = conv_block(sixteenth, 96, kernel=1)
        self.context = nn.Sequential(conv_block(96, 96, dilation=2), conv_block(96, 96, dilation=3))
        self.skip_eighth, self.up_eighth = conv_block(eighth, 96, kernel=1), conv_block(96, 48)
        self.skip_quarter, self.up_quarter = conv_block(quarter, 48, kernel=1), conv_block(48, 32)
        self.head = nn.Conv2d(32, CHANNELS * 4, 3, padding=1)
        nn.init.constant_(cast(Tensor, self.head.bias), -1.5)  # most ground is background

    def forward(self, pixels: Tensor) -> Tensor:
        quarter = self.stages[0](self.stem(pixels))
        eighth = self.stages[1](quarter)
        features = self.squeeze(self.stages[2](eighth))
        features = features + self.context(features)
        features = self.up_eighth(double(features) + self.skip_eighth(eighth))
        features = self.up_quarter(double(features) + self.skip_quarter(quarter))
        return double(functional.pixel_shuffle(self.head(features), 2).contiguous())


def build_network(architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
    try:
        if architecture.name == "lean":
            return LeanUNet(architecture, pretrained=pretrained)
        weights = _weights(architecture, pretrained)
        return cast(nn.Module, smp.Unet(architecture.encoder, encoder_weights=weights, classes=CHANNELS))
    except (KeyError, RuntimeError) as error:
        raise InputError(
            f"Cannot build the encoder {architecture.encoder} ({str(error)[:80]}). "
            "Name one that segmentation-models-pytorch knows, such as tu-resnet18."
        ) from error
    except OSError as error:
        raise SourceError(
            f"Cannot download the ImageNet weights of {architecture.encoder} from huggingface.co. "
            "Connect to the internet once, or leave out --init to start from the shipped model."
        ) from error


def _weights(architecture: Architecture, pretrained: bool) -> str | bool | None:
    if not pretrained:
        return None
    return True if architecture.encoder.startswith("tu-") else "imagenet"
