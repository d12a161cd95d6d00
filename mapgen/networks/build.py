"""From a card to a network, and between a network and a model's weights."""

from copy import deepcopy
from typing import Any, cast

import safetensors.torch
import segmentation_models_pytorch as smp
import torch
from torch import Tensor, nn

from mapgen.config.architecture import Architecture
from mapgen.errors import InputError, SourceError
from mapgen.model.card import ModelCard
from mapgen.model.folder import Model, wrong_weights
from mapgen.model.heads import channel_slices
from mapgen.networks.dinov2 import Dinov2Encoder
from mapgen.networks.unet import LeanUNet

# Most ground is background.
_START_LOGIT = -1.5


def build_network(card: ModelCard, *, pretrained: bool = False) -> nn.Module:
    """A network whose output is the heads' channels before their activations, as (N, C, H, W)."""
    architecture, channels = card.architecture, sum(head.channels for head in card.heads)
    try:
        if architecture.name == "unet":
            weights = _imagenet_weights(architecture) if pretrained else None
            return cast(nn.Module, smp.Unet(architecture.encoder, encoder_weights=weights, classes=channels))
        network = LeanUNet(*_shortened_resnet(architecture, pretrained), architecture, channels=channels)
    except (KeyError, RuntimeError, TypeError) as error:
        raise InputError(
            f"Cannot build the encoder {architecture.encoder} ({str(error)[:80]}). "
            "Name one that segmentation-models-pytorch knows, such as tu-resnet18."
        ) from error
    except OSError as error:
        raise SourceError(
            f"Cannot download the ImageNet weights of {architecture.encoder} from huggingface.co. "
            "Connect to the internet once, or leave out --init to start from the shipped model."
        ) from error
    weight, bias = (values.data.view(channels, -1) for values in network.head.parameters())
    for head, rows in zip(card.heads, channel_slices(card.heads).values(), strict=True):
        if head.activation == "sigmoid":
            bias[rows] = _START_LOGIT
        else:  # a vector of no length says "unsure" until it is trained
            weight[rows] = bias[rows] = 0
    return network


def load_network(model: Model) -> nn.Module:
    """A new module with the model's weights, in evaluation mode."""
    # Building draws random weights, which must not move a caller's random numbers on.
    with torch.random.fork_rng(devices=[]):
        network = build_network(model.card)
    try:
        network.load_state_dict(safetensors.torch.load(model.weights))
    except RuntimeError as error:
        raise wrong_weights(model.folder) from error
    return network.eval()


def load_encoder(model: Model) -> Dinov2Encoder:
    """The encoder of a model that has a `foundation`, as that model has adapted it."""
    network = load_network(model)
    assert isinstance(network, LeanUNet)
    return Dinov2Encoder(network.encoder_updates)


def to_model(card: ModelCard, network: nn.Module) -> Model:
    state = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    return Model(card, safetensors.torch.save(state))


def reshape_model(model: Model, card: ModelCard) -> Model:
    """A model of another shape, which starts from those of the weights that fit."""
    network = build_network(card)
    _copy_what_fits(safetensors.torch.load(model.weights), network)
    return to_model(card, network)


def _copy_what_fits(weights: dict[str, Tensor], network: nn.Module) -> None:
    """Copy by name. Where the widths differ, the first channels are copied."""
    for name, target in network.state_dict().items():
        if name in weights:
            shared = tuple(slice(min(sizes)) for sizes in zip(target.shape, weights[name].shape, strict=True))
            target[shared] = weights[name][shared]


def _shortened_resnet(
    architecture: Architecture, pretrained: bool
) -> tuple[nn.Sequential, list[nn.Sequential], list[int]]:
    """The stem, the first three stages and their widths."""
    name = architecture.encoder
    encoder = smp.encoders.get_encoder(
        name, depth=4, weights=_imagenet_weights(architecture) if pretrained else None
    )
    if architecture.widths:
        if not name.startswith("tu-"):
            raise InputError(f"`widths` needs one of timm's encoders, such as tu-resnet18, and not {name}.")
        whole = encoder.state_dict()
        encoder = smp.encoders.get_encoder(name, depth=4, channels=(*architecture.widths, 512))
        if pretrained:
            _copy_what_fits(whole, encoder)
            # Another first width needs a shortcut that ImageNet's network lacks. It starts as a slice too.
            for name, weight in encoder.state_dict().items():
                if name not in whole and weight.ndim == 4:
                    nn.init.dirac_(weight)
    resnet = getattr(encoder, "model", encoder)
    if not all(hasattr(resnet, part) for part in ("conv1", "bn1", "maxpool", "layer3")):
        raise InputError(
            f"The lean architecture needs a ResNet, and {name} is none. "
            "Set training.architecture.name to unet."
        )
    stages = [
        nn.Sequential(*stage[:count], *(_new_block(stage[-1], name) for _ in range(count - len(stage))))
        for stage, count in zip(
            (resnet.layer1, resnet.layer2, resnet.layer3), architecture.blocks, strict=True
        )
    ]
    # Pooling first gives the same result, and leaves ReLU a quarter of the pixels.
    stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.maxpool, nn.ReLU())
    return stem, stages, encoder.out_channels[-3:]


def _new_block(like: Any, encoder: str) -> nn.Module:
    """One more block than the encoder has. Its last batch norm is zero, so it starts as the identity."""
    if like.downsample is not None:
        raise InputError(f"{encoder} has no block that can be repeated. Lower `blocks`, or use tu-resnet18.")
    block: nn.Module = deepcopy(like)
    layers = [layer for layer in block.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    for layer in layers:
        layer.reset_parameters()
    nn.init.zeros_([layer for layer in layers if isinstance(layer, nn.BatchNorm2d)][-1].weight)
    return block


def _imagenet_weights(architecture: Architecture) -> str | bool:
    return True if architecture.encoder.startswith("tu-") else "imagenet"
