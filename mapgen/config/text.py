"""Bytes to text, for files saved in UTF-8, UTF-16, UTF-32 or Windows-1252."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from charset_normalizer import from_bytes

# Left to choose among all encodings, the detector takes a short Spanish name for Chinese.
NARROW = ("utf_8", "cp1252", "latin_1")
_ENCODINGS = (*NARROW, "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
# The detector's default rejects text that is mostly punctuation, as JSON is.
_MAX_NOISE = 100.0
_SAMPLE_BYTES = 1 << 16
_BOM = "\ufeff"


def decode(data: bytes, *, encodings: tuple[str, ...] = _ENCODINGS) -> str:
    return data.decode(_encoding_of(data, encodings), "replace").removeprefix(_BOM)


def read_chunks(path: Path, size: int) -> Iterator[str]:
    """Stream a file of any length, `size` characters at a time."""
    with path.open(encoding=_encoding_of(_sample(path), _ENCODINGS), errors="replace", newline="") as file:
        yield file.read(size).removeprefix(_BOM)
        yield from iter(partial(file.read, size), "")


def _encoding_of(data: bytes, encodings: tuple[str, ...]) -> str:
    matches = from_bytes(data, cp_isolation=list(encodings), threshold=_MAX_NOISE, preemptive_behaviour=False)
    # Other text is hardly ever valid UTF-8, but the detector may rank mixed scripts below Windows-1252.
    is_utf8 = b"\0" not in data and any("utf_8" in match.could_be_from_charset for match in matches)
    return best.encoding if (best := matches.best()) and not is_utf8 else "utf_8"


def _sample(path: Path) -> bytes:
    """The first block that is not plain ASCII, which may come late in a file."""
    with path.open("rb") as file:
        blocks = iter(partial(file.read, _SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        # Do not end within a character.
        while not sample[-1:].isascii() and len(sample) < 2 * _SAMPLE_BYTES and (more := file.read(4)):
            sample += more
    return sample
