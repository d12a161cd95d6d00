"""Turns decoders' warnings about corrupt data into errors. GDAL only logs them, and returns wrong pixels."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rasterio.errors import RasterioIOError

# Some encoders pad a sound image with a few bytes.
_DAMAGE = re.compile(r"Corrupt JPEG data(?!: \d extraneous).*|Premature end of JPEG file|PackBitsDecode.*")
_LOGGERS = [logging.getLogger(f"rasterio.{name}") for name in ("_env", "_err")]

_this_thread = threading.local()


@contextmanager
def failing_on_damage() -> Iterator[None]:
    for logger in _LOGGERS:
        logger.addFilter(_note_damage)
        if not logger.isEnabledFor(logging.WARNING):  # a silenced logger calls no filter
            logger.setLevel(logging.WARNING)
    _this_thread.damage = None
    yield
    if damage := _this_thread.damage:
        raise RasterioIOError(damage)


def _note_damage(record: logging.LogRecord) -> bool:
    if found := _DAMAGE.search(record.getMessage()):
        _this_thread.damage = found[0]
    return True
