"""The shape of a U-Net."""

from typing import Literal

from pydantic import Field, PositiveInt

from mapgen.config.base import Settings


class Architecture(Settings):
    """`lean` is our U-Net on a shortened ResNet. `unet` is segmentation-models-pytorch's, on any encoder."""

    name: Literal["lean", "unet"] = "lean"
    encoder: str = Field("tu-resnet18", pattern=r"^[\w.-]+$")
    # For `lean`: how many blocks it keeps of each of the ResNet's first three stages.
    blocks: tuple[PositiveInt, PositiveInt, PositiveInt] = (1, 1, 1)

    @property
    def stride_px(self) -> int:
        return 16 if self.name == "lean" else 32
