"""A circuit breaker, so that storage which keeps failing is not asked again for every window."""

import threading
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from rasterio.errors import RasterioIOError

PAUSE_S = 60.0
# Failures in a row, each after its retries, that pause one file. Files refused in a row that pause a host.
_FILE_FAILURES, _HOST_FILES = 2, 3


@dataclass
class _Failures:
    locations: list[str] = field(default_factory=list)
    cause: str = ""
    paused_until: float = 0.0


class Breaker:
    """A copy that is sent to another process remembers nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: dict[str, _Failures] = {}

    def __reduce__(self) -> tuple[type["Breaker"], tuple[()]]:
        return Breaker, ()

    def check(self, location: str) -> None:
        """Raises the last failure again while the file or its host is paused."""
        for key in (location, _host(location)):
            failures = self._failures.get(key)
            if failures and time.monotonic() < failures.paused_until:
                raise RasterioIOError(failures.cause)

    def succeeded(self, location: str) -> None:
        with self._lock:
            for key in (location, _host(location)):
                self._failures.pop(key, None)

    def failed(self, location: str, cause: str, *, refused: bool) -> None:
        with self._lock:
            file = self._add(location, location, cause)
            if len(file.locations) >= _FILE_FAILURES:
                file.paused_until = time.monotonic() + PAUSE_S
            if refused:
                host = self._add(_host(location), location, cause)
                if len(set(host.locations)) >= _HOST_FILES:
                    host.paused_until = time.monotonic() + PAUSE_S

    def _add(self, key: str, location: str, cause: str) -> _Failures:
        failures = self._failures.setdefault(key, _Failures())
        failures.locations.append(location)
        failures.cause = cause
        return failures


def _host(location: str) -> str:
    return urlsplit(location.removeprefix("/vsicurl/")).netloc or location.rpartition("/")[0]
