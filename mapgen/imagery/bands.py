"""Which bands of a file make red, green and blue."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from mapgen.errors import InputError

_COLOURS = ("red", "green", "blue")
_LETTERS = {"red": "r", "green": "g", "blue": "b", "nir": "n", "infrared": "n", "ir": "n", "i": "n"}
_LETTERS |= {"alpha": "x", "a": "x", "other": "x"}
_SHORTHANDS = {"cir": "nrg", "irg": "nrg", "rgbir": "rgbn", "gray": "1,1,1", "grey": "1,1,1"}
# Blue from near-infrared, red, green and a constant: a least-squares fit to Californian NAIP.
_BLUE = (-0.213, -0.088, 1.128, 15.253)


@dataclass(frozen=True)
class Bands:
    """Band numbers, from 1: red, green and blue, or with `infrared` near-infrared, red and green."""

    numbers: tuple[int, ...]
    infrared: bool = False


USUAL_BANDS = Bands((1, 2, 3))


def parse_bands(text: str) -> Bands:
    """Read the numbers of red, green and blue ("3,2,1"), or the file's bands in order ("nir,red,green")."""
    lower = text.strip().lower()
    words = re.findall(r"[^\s,;]+", _SHORTHANDS.get(lower, lower))
    if len(words) == 3 and all(re.fullmatch(r"[1-9][0-9]{0,2}", word) for word in words):
        return Bands(tuple(map(int, words)))
    letters = [_LETTERS.get(word, word) for word in (words[0] if len(words) == 1 else words)]
    if set(letters) <= set("rgbnx"):
        for needed in ("rgb", "nrg"):
            if all(letters.count(letter) == 1 for letter in needed):
                return Bands(tuple(letters.index(letter) + 1 for letter in needed), infrared=needed == "nrg")
    raise InputError(
        f"Cannot read --bands {text[:80]!r}. Give the numbers of red, green and blue (3,2,1), "
        "the file's bands in order (blue,green,red,nir), or cir for colour-infrared."
    )


def choose_bands(dataset: DatasetReader, given: Bands | None) -> Bands:
    """Raises an InputError that is worded to follow the file's name."""
    if dataset.colorinterp[0] == ColorInterp.palette:
        return Bands((1,))
    if given:
        if max(given.numbers) > dataset.count:
            raise InputError(f"it has no band {max(given.numbers)}, only {dataset.count}. Correct --bands.")
        return given
    if dataset.count < 3:
        raise InputError(
            "it has one band of data, and the model needs RGB. Give colour imagery, "
            "or pass --bands gray to map it in grey, with less accuracy."
        )
    if named := _named_bands(dataset):
        return named
    if dataset.count > 5:
        raise InputError(
            f"it has {dataset.count} bands and does not say which are red, green and blue. "
            "Give their numbers, as in --bands 5,3,2."
        )
    return USUAL_BANDS


def order_is_unknown(dataset: DatasetReader) -> bool:
    """True for what may be satellite imagery. Unnamed bands of bytes are in NAIP's order almost always."""
    return bool(dataset.count > 3 and dataset.dtypes[0] != "uint8" and not _named_bands(dataset))


def _named_bands(dataset: DatasetReader) -> Bands | None:
    # Descriptions come first: GDAL tags any three bytes as RGB unless it is told otherwise.
    described = [(text or "").strip().lower() for text in dataset.descriptions]
    for names in (described, [meaning.name for meaning in dataset.colorinterp]):
        for needed in (_COLOURS, ("nir", "red", "green")):
            if set(needed) <= set(names):
                return Bands(tuple(names.index(name) + 1 for name in needed), infrared=needed != _COLOURS)
    return None


def natural_colour(infrared: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Red, green and an estimate of blue, from near-infrared, red and green."""
    blue = sum(np.float32(weight) * band for weight, band in zip(_BLUE, infrared, strict=False)) + _BLUE[3]
    return np.stack([infrared[1], infrared[2], np.clip(np.rint(blue), 0, 255).astype(np.uint8)])


def looks_infrared(colours: NDArray[np.uint8]) -> bool:
    """Whether (3, N) colours have much crimson and no green. Red soil and roofs lean to orange instead."""
    first, second, third = colours.astype(np.int16)
    crimson = (first > 1.3 * third) & (third > second)
    green = (second > first + 5) & (second > third + 5)
    return bool(crimson.sum() > 0.05 * len(first) and green.sum() < crimson.sum() / 2)
