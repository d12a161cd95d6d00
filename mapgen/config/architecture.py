"""The shape of a U-Net."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mapgen.config.base import Settings

Depth = Annotated[int, Field(ge=1, le=40)]
Width = Annotated[int, Field(ge=8, le=1024)]
ExtraDepth = Annotated[int, Field(ge=0, le=8)]
Dilations = Annotated[tuple[Annotated[int, Field(ge=1, le=16)], ...], Field(min_length=1, max_length=8)]


class Architecture(Settings):
    """`lean` is our U-Net on a shortened ResNet. `unet` is segmentation-models-pytorch's, on any encoder."""

    name: Literal["lean", "unet"] = "lean"
    encoder: str = Field("tu-resnet18", pattern=r"^[\w.-]+$")

    # The rest is for `lean`. The blocks and channels of the encoder's stages at 1/4, 1/8 and 1/16 scale.
    blocks: tuple[Depth, Depth, Depth] = (1, 1, 1)
    # None is the encoder's own.
    widths: tuple[Width, Width, Width] | None = None
    # One context layer at 1/16 scale for each.
    dilations: Dilations = (2, 3)
    # The channels that the decoder passes on from 1/16, 1/8 and 1/4 scale.
    decoder_widths: tuple[Width, Width, Width] = (96, 48, 32)
    # Residual blocks at 1/8 and 1/4 scale.
    decoder_blocks: tuple[ExtraDepth, ExtraDepth] = (0, 0)
    # A frozen encoder whose features join the decoder. Its weights come from its publisher.
    foundation: Literal["dinov2-small"] | None = None
    # This many of its last blocks get low-rank updates, which are part of the model's own weights.
    adapted_blocks: int = Field(0, ge=0, le=12)

    @property
    def stride_px(self) -> int:
        return 16 if self.name == "lean" else 32

    @model_validator(mode="after")
    def _lean_settings_need_lean(self) -> Self:
        # `blocks` is left out, because cards and recipes of format 1 may give it with `unet`.
        for name in ("widths", "dilations", "decoder_widths", "decoder_blocks", "foundation"):
            if self.name != "lean" and getattr(self, name) != Architecture.model_fields[name].default:
                raise ValueError(f"`{name}` is a setting of the lean architecture alone")
        return self
