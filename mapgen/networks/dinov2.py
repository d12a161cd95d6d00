"""The frozen foundation encoder of the large model: DINOv2-small (Oquab et al., 2023)."""

from functools import cache

import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torch.nn import functional

from mapgen.errors import SourceError
from mapgen.networks.low_rank import LowRankUpdates

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"

# Raise it when features would come out differently, so that cached ones are not reused.
FEATURE_VERSION = 1
# The imagery is enlarged until one of the transformer's 14 px tokens covers this many of its pixels.
FEATURE_STRIDE_PX = 8
_BLOCKS, _WIDTH = 12, 384
FEATURE_CHANNELS = 2 * _WIDTH
_TOKEN_PX = 14
_LAYERS = [7, 11]
# Attention costs the square of the tokens, so a larger picture is encoded in tiles.
_MAX_TILE_TOKENS = 32

# From the publisher's names of the weights to timm's.
_RENAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention.query": "attn.qkv",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


class Dinov2Encoder(nn.Module):
    """From normalised (N, 3, H, W) pixels to (N, FEATURE_CHANNELS, H / 8, W / 8) features."""

    def __init__(self, updates: LowRankUpdates | None = None) -> None:
        super().__init__()
        self.transformer = timm.create_model("vit_small_patch14_dinov2", dynamic_img_size=True)
        self.transformer.load_state_dict(_published_weights())
        self.eval().requires_grad_(False)
        if updates:
            updates.merge_into(self)

    def forward(self, pixels: Tensor) -> Tensor:
        rows = [torch.cat([self._encode(tile) for tile in _tiles(row, 3)], 3) for row in _tiles(pixels, 2)]
        return torch.cat(rows, 2)

    def _encode(self, tile: Tensor) -> Tensor:
        enlarged = functional.interpolate(tile, scale_factor=_TOKEN_PX / FEATURE_STRIDE_PX, mode="bicubic")
        layers = self.transformer.forward_intermediates(  # type: ignore[operator]
            enlarged, indices=_LAYERS, norm=True, intermediates_only=True
        )
        return torch.cat(layers, 1)


def new_updates(blocks: int) -> LowRankUpdates:
    """For every linear layer of the encoder's last blocks."""
    sizes = {
        "attn.qkv": (_WIDTH, 3 * _WIDTH),
        "attn.proj": (_WIDTH, _WIDTH),
        "mlp.fc1": (_WIDTH, 4 * _WIDTH),
        "mlp.fc2": (4 * _WIDTH, _WIDTH),
    }
    last = range(_BLOCKS - blocks, _BLOCKS)
    return LowRankUpdates(
        {f"transformer.blocks.{block}.{layer}": size for block in last for layer, size in sizes.items()}
    )


def _tiles(pixels: Tensor, axis: int) -> tuple[Tensor, ...]:
    tokens = pixels.shape[axis] // FEATURE_STRIDE_PX
    count = -(-tokens // _MAX_TILE_TOKENS)
    return pixels.tensor_split([FEATURE_STRIDE_PX * (tokens * cut // count) for cut in range(1, count)], axis)


@cache
def _weights_file() -> str:
    try:
        return hf_hub_download(REPOSITORY, "model.safetensors", revision=REVISION)
    except OSError as error:
        raise SourceError(
            f"Cannot download {REPOSITORY}, the encoder of the large model, from huggingface.co. "
            "Connect to the internet once, or copy the folder that HF_HOME names from a machine that has."
        ) from error


def _published_weights() -> dict[str, Tensor]:
    published, weights = safetensors.torch.load_file(_weights_file()), {}
    for name in published:
        if any(part in name for part in (".key.", ".value.", "mask_token")):
            continue
        # timm keeps the three projections of attention in one matrix.
        parts = ("query", "key", "value") if ".query." in name else ("query",)
        value = torch.cat([published[name.replace("query", part)] for part in parts])
        for theirs, ours in _RENAMES.items():
            name = name.replace(theirs, ours)
        weights[name] = value
    return weights
