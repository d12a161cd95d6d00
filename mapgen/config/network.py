"""What GDAL's requests and our own have in common."""

import logging
import re
from importlib.metadata import version

USER_AGENT = f"mapgen/{version('mapgen')} (building and road mapping from aerial imagery)"
MAX_WAIT_S = 120.0

_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")
_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")


def redact(text: str) -> str:
    """The text without the queries and logins of its URLs, which is where tokens are."""
    return _LOGIN.sub("", _QUERY.sub("", text))


def redact_record(record: logging.LogRecord) -> bool:
    """A filter for the loggers of libraries that quote URLs."""
    record.msg, record.args = redact(record.getMessage()), None
    return True


def pause_s(first_s: float, retry: int) -> float:
    """The pause before a retry, which is counted from 0."""
    return min(first_s * 2.0**retry, MAX_WAIT_S)
