"""Plain arrays on disk, which is all that fitting reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mapgen.store.files import atomic

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class ArrayFolder:
    """One array for each key, mapped from disk so that memory does not grow with their number."""

    folder: Path

    def has(self, key: str) -> bool:
        return self._path(key).exists()

    def read(self, key: str) -> NDArray[Any]:
        return np.asarray(np.load(self._path(key), mmap_mode="r"))

    def write(self, key: str, array: NDArray[Any]) -> None:
        with atomic(self._path(key)) as draft:
            np.save(draft, np.ascontiguousarray(array))

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npy"


def interleave(arrays: Mapping[str, Bytes]) -> NDArray[np.void]:
    """One (H, W) array with a named field for each (H, W) or (C, H, W) array, so that they crop together."""
    fields = np.dtype([(name, np.uint8, array.shape[:-2]) for name, array in arrays.items()])
    planes = [plane for array in arrays.values() for plane in array.reshape(-1, *array.shape[-2:])]
    return with_fields(np.dstack(planes), fields)


def as_channels(records: NDArray[np.void]) -> Bytes:
    """The fields of (..., H, W) records as (..., H, W, C) bytes."""
    return np.ascontiguousarray(records)[..., None].view(np.uint8)


def with_fields(channels: Bytes, fields: np.dtype[np.void]) -> NDArray[np.void]:
    return np.ascontiguousarray(channels).view(fields)[..., 0]


def pad_to_stride(array: NDArray[Any], stride_px: int) -> NDArray[Any]:
    """An (H, W, C) array with zeros below and to the right, which are blank ground and unknown ground."""
    height, width, _ = array.shape
    return np.pad(array, ((0, -height % stride_px), (0, -width % stride_px), (0, 0)))
