"""The network's answer for a window, as bytes that are kept so that vectorizing again needs no network."""

import zlib
from collections.abc import Iterator, MutableMapping
from dataclasses import astuple, dataclass
from pathlib import Path

import msgpack
import numpy as np
from numpy.typing import NDArray

from mapgen.geo import Grid, Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.windows import WindowInput
from mapgen.model.card import ModelCard
from mapgen.model.predictor import Prediction, Predictor
from mapgen.store.files import atomic

# By the keys of `answer_keys`.
Answers = MutableMapping[str, bytes]


@dataclass(frozen=True)
class Answer:
    # The square with its halo, so that vectorizing gives what it would have given at first.
    window: Window
    valid: NDArray[np.bool_]
    heads: Prediction


def answer_keys(mosaic: Mosaic, ground: Window, card: ModelCard) -> dict[Window, str]:
    """For each square of the lattice: a path that changes with the imagery, in a folder for each row."""
    return {
        own: f"z{own.grid.zone}_{own.row}/{own.col}-{mosaic.cell_fingerprint(own.expand(card.halo_px))}"
        for own in ground.cells(card.window_px)
    }


def question(window_in: WindowInput, predictor: Predictor) -> str:
    """The pixels count too, because an image that cannot be read is left out of them."""
    pixels = window_in.pixels
    checksums = [zlib.crc32(np.ascontiguousarray(array).data) for array in (pixels.rgb, pixels.valid)]
    return f"{predictor.fingerprint} {pixels.window.key} {checksums}"


def encode_answer(window_in: WindowInput, heads: Prediction, *, to: str) -> bytes:
    arrays = {"": window_in.pixels.valid.view(np.uint8)} | heads
    packed = {name: (array.shape, zlib.compress(array.tobytes(), 1)) for name, array in arrays.items()}
    return bytes(msgpack.packb([to, astuple(window_in.pixels.window), packed]))


def decode_answer(data: bytes | None, *, to: str | None = None) -> Answer | None:
    """None if it is missing or damaged, or answers another question."""
    try:
        asked, (grid, *place), packed = msgpack.unpackb(data or b"")
        if to not in (None, asked):
            return None
        arrays = {
            name: np.frombuffer(zlib.decompress(values), np.uint8).reshape(shape)
            for name, (shape, values) in packed.items()
        }
    except (ValueError, TypeError, zlib.error):
        return None
    return Answer(Window(Grid(*grid), *place), arrays.pop("").view(np.bool_), arrays)


@dataclass(frozen=True)
class AnswerFolder(MutableMapping[str, bytes]):
    folder: Path

    def __getitem__(self, key: str) -> bytes:
        try:
            return (self.folder / key).read_bytes()
        except FileNotFoundError:
            raise KeyError(key) from None

    def __contains__(self, key: object) -> bool:
        return (self.folder / str(key)).exists()

    def __setitem__(self, key: str, data: bytes) -> None:
        with atomic(self.folder / key) as draft:
            draft.write_bytes(data)

    def __delitem__(self, key: str) -> None:
        (self.folder / key).unlink()

    def __iter__(self) -> Iterator[str]:
        return (path.relative_to(self.folder).as_posix() for path in self.folder.glob("*/*"))

    def __len__(self) -> int:
        return sum(1 for _ in self)
