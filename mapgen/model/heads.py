"""A network's outputs: what each is called, how it is stored, and how it turns with the image."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt, model_validator

from mapgen.config.base import Settings


class Head(Settings):
    name: str
    # The class whose labels teach it.
    kind: Literal["building", "road"]
    channels: PositiveInt = 1
    # As bytes, `sigmoid` runs from 0 to 1 and `linear` from -1 to 1.
    activation: Literal["sigmoid", "linear"] = "sigmoid"
    # 0 for values that stay as they are when the image turns. n for (cos nt, sin nt) of a direction t,
    # which is measured from the x axis (columns) towards the y axis (rows).
    rotation_order: NonNegativeInt = 0

    @model_validator(mode="after")
    def _a_direction_is_a_vector(self) -> Self:
        if self.rotation_order and (self.channels, self.activation) != (2, "linear"):
            raise ValueError("a head with a rotation_order needs two linear channels")
        return self

    @property
    def byte_scale(self) -> tuple[float, float]:
        """(a, b), such that a value v is stored as the byte a * v + b."""
        return (255.0, 0.0) if self.activation == "sigmoid" else (127.5, 127.5)

    def channel_matrix(self, linear: NDArray[np.floating]) -> NDArray[np.float64]:
        """What multiplies the channels when the image's (x, y) are turned, mirrored or scaled by `linear`."""
        if not self.rotation_order:
            return np.eye(self.channels)
        angle = self.rotation_order * np.arctan2(linear[1, 0], linear[0, 0])
        cos, sin = np.cos(angle), np.sin(angle)
        return np.asarray(np.array([[cos, -sin], [sin, cos]]) * (1, np.sign(np.linalg.det(linear))))


BUILDING = Head(name="building", kind="building")
# A band along each outline, which keeps neighbours apart.
EDGE = Head(name="edge", kind="building")
ROAD = Head(name="road", kind="road")
# The direction of the nearest wall, the same for walls at right angles: a frame field (Girard et al., 2021)
# whose two axes are square. The vector's length is its certainty.
DIRECTION = Head(name="direction", kind="building", channels=2, activation="linear", rotation_order=4)

REQUIRED_HEADS = (BUILDING, EDGE, ROAD)


def channel_slices(heads: Sequence[Head]) -> dict[str, slice]:
    """Where each head lies among a network's output channels."""
    ends = np.cumsum([head.channels for head in heads]).tolist()
    return {head.name: slice(end - head.channels, end) for head, end in zip(heads, ends, strict=True)}


def orientation_matrix(turns: int, *, mirrored: bool) -> NDArray[np.float64]:
    """The linear map back to an array's (x, y) from its copy after `np.rot90` and then `np.fliplr`."""
    turn = np.linalg.matrix_power(np.array([[0.0, -1.0], [1.0, 0.0]]), turns)
    return np.asarray(turn * ((-1, 1) if mirrored else (1, 1)))
