"""A circuit breaker, so that storage which keeps failing is not asked again for every window."""

import threading
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from rasterio.errors import RasterioIOError

PAUSE_S = 60.0
# Failures in a row, each after its retries.
_MAX_FAILURES = 2


@dataclass
class _Failures:
    count: int = 0
    cause: str = ""
    paused_until: float = 0.0


class Breaker:
    """A file that keeps failing is paused. On a host that does, each other file still gets one try, so
    that a few forbidden files cannot keep the rest from being mapped.

    A copy that is sent to another process remembers nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: dict[str, _Failures] = {}

    def __reduce__(self) -> tuple[type["Breaker"], tuple[()]]:
        return Breaker, ()

    def check(self, location: str) -> None:
        """Raises the last failure again while the file, or the service that signs it, is paused."""
        for key in (location, _signer(location)):
            if failures := self._paused(key):
                raise RasterioIOError(failures.cause)

    def may_retry(self, location: str) -> bool:
        return self._paused(_host(location)) is None

    def succeeded(self, location: str) -> None:
        with self._lock:
            for key in (location, _host(location), _signer(location)):
                self._failures.pop(key, None)

    def failed(self, location: str, cause: str) -> None:
        self._add(location, cause, pause=not self.may_retry(location))
        self._add(_host(location), cause)

    def signing_failed(self, location: str, cause: str) -> None:
        self._add(_signer(location), cause)

    def _paused(self, key: str) -> _Failures | None:
        failures = self._failures.get(key)
        return failures if failures and time.monotonic() < failures.paused_until else None

    def _add(self, key: str, cause: str, *, pause: bool = False) -> None:
        with self._lock:
            failures = self._failures.setdefault(key, _Failures())
            failures.count, failures.cause = failures.count + 1, cause
            if pause or failures.count >= _MAX_FAILURES:
                failures.paused_until = time.monotonic() + PAUSE_S


def _host(location: str) -> str:
    return urlsplit(location.removeprefix("/vsicurl/")).netloc or location.rpartition("/")[0]


def _signer(location: str) -> str:
    return f"tokens for {_host(location)}"
