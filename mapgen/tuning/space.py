"""The networks of a search space, as numbered points in a unit cube."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapgen.config.architecture import Architecture
from mapgen.config.tuning import SearchSpace

Floats = NDArray[np.float64]

# Of a ResNet-18.
_STEM_WIDTH, _OWN_WIDTHS = 64, (64, 128, 256)
# Five channels, each for four pixels.
_HEAD_WIDTH = 20


class NetworkGrid:
    def __init__(self, space: SearchSpace, *, encoder: str = Architecture().encoder) -> None:
        self._encoder = encoder
        self._choices: list[tuple[Any, ...]] = list(product(*(choices for _, choices in space)))
        sizes = np.array([len(choices) for _, choices in space])
        # Each network's place among the choices of each axis.
        self.levels: NDArray[np.intp] = np.indices(tuple(sizes)).reshape(len(sizes), -1).T
        # An axis with one choice is left out, because a spline cannot be fitted along it.
        self.points: Floats = self.levels[:, sizes > 1] / (sizes[sizes > 1] - 1)
        self.multiplications: Floats = np.array([multiplications_per_px(*own) for own in self._choices])

    def __len__(self) -> int:
        return len(self._choices)

    def architecture(self, index: int) -> Architecture:
        first_width, deep_widths, blocks, dilations, decoder_widths, decoder_blocks = self._choices[index]
        return Architecture(
            name="lean",
            encoder=self._encoder,
            widths=(first_width, *deep_widths),
            blocks=blocks,
            dilations=dilations,
            decoder_widths=decoder_widths,
            decoder_blocks=decoder_blocks,
        )

    def index_of(self, architecture: Architecture) -> int | None:
        widths = with_widths(architecture).widths
        assert widths
        rest = architecture.dilations, architecture.decoder_widths, architecture.decoder_blocks
        choices = widths[0], widths[1:], architecture.blocks, *rest
        known = architecture.encoder == self._encoder and choices in self._choices
        return self._choices.index(choices) if known else None


def with_widths(architecture: Architecture) -> Architecture:
    """The same network with its encoder's own widths spelt out, as those of the grid are."""
    return Architecture(**architecture.model_dump() | {"widths": architecture.widths or _OWN_WIDTHS})


def multiplications_per_px(
    first_width: int,
    deep_widths: Sequence[int],
    blocks: Sequence[int],
    dilations: Sequence[int],
    decoder_widths: Sequence[int],
    decoder_blocks: Sequence[int],
) -> float:
    """Those of a lean network's convolutions, for an encoder of basic residual blocks."""
    widths, (wide, middle, narrow) = (first_width, *deep_widths), decoder_widths
    total = 49 * 3 * _STEM_WIDTH / 4
    for before, width, count, area in zip(
        (_STEM_WIDTH, *widths), widths, blocks, (16, 64, 256), strict=False
    ):
        shortcut = before * width if before != width or area > 16 else 0
        total += (9 * before * width + 9 * (2 * count - 1) * width**2 + shortcut) / area
    total += (widths[2] * wide + 9 * len(dilations) * wide**2) / 256
    total += (widths[1] * wide + 10 * decoder_blocks[0] * wide**2 + 9 * wide * middle) / 64
    total += (
        widths[0] * middle + 9 * (middle + _HEAD_WIDTH) * narrow + 10 * decoder_blocks[1] * narrow**2
    ) / 16
    return total
