"""HTTP with an honest User-Agent, a timeout and bounded retries."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import requests
from requests.adapters import HTTPAdapter
from tenacity import RetryCallState
from urllib3.util import Retry

from mapgen.config.network import (
    MAX_WAIT_S,
    TLS_REMEDY,
    USER_AGENT,
    ca_bundle,
    last_error,
    redact,
    redact_record,
    retrying,
)
from mapgen.config.sources import SourceSettings
from mapgen.errors import SourceError

T = TypeVar("T")

BUSY = (429, 500, 502, 503, 504)

log = logging.getLogger(__name__)


class TryAgainError(SourceError):
    """A fault that may pass, such as a busy server or a broken transfer."""

    def __init__(self, message: str, *, wait_s: float = 0.0) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class _BoundedRetry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), MAX_WAIT_S)


class _Adapter(HTTPAdapter):
    """Gives every request a timeout: without one, a silent server would hang the job."""

    def __init__(self, retry: Retry, timeout_s: float) -> None:
        super().__init__(max_retries=retry)
        self._timeout_s = timeout_s

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        options["timeout"] = options.get("timeout") or self._timeout_s
        return super().send(request, *args, **options)


def open_session(settings: SourceSettings, *, retry_statuses: tuple[int, ...] = BUSY) -> requests.Session:
    """A session that retries failed connections and busy servers, and honours Retry-After.

    When the retries are spent, the last response is returned, so the caller checks its status.
    A caller with its own rules for waiting passes `retry_statuses=()`.
    """
    retry = _BoundedRetry(
        total=settings.retries,
        backoff_factor=settings.retry_wait_s,
        backoff_max=MAX_WAIT_S,
        status_forcelist=retry_statuses,
        respect_retry_after_header=bool(retry_statuses),
        allowed_methods=None,  # our POSTs are searches, and change nothing
        raise_on_status=False,
    )
    for name in ("urllib3.connectionpool", "urllib3.util.retry"):
        logging.getLogger(name).addFilter(redact_record)
    session = requests.Session()
    session.verify = ca_bundle() or True
    session.headers["User-Agent"] = USER_AGENT
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(retry, settings.timeout_s))
    return session


def with_retries(attempt: Callable[[], T], settings: SourceSettings) -> T:
    """Call again after each TryAgainError. This covers what a session cannot retry, such as a broken body."""

    def warn(state: RetryCallState) -> None:
        cause = str(last_error(state)).rpartition(". ")[0]
        log.warning("%s. Trying again in %.0f s.", cause, state.upcoming_sleep)

    return retrying(settings, lambda error: isinstance(error, TryAgainError), before_sleep=warn)(attempt)


def unreachable(url: str, error: requests.RequestException) -> SourceError:
    """A failed request as one sentence that holds no token."""
    if error.response is not None:
        cause = f"it answered HTTP {error.response.status_code}"
    elif isinstance(error, requests.Timeout) or "timed out" in str(error):
        cause = "it did not answer in time"
    elif isinstance(error, requests.exceptions.SSLError):
        cause = f"its certificate is not trusted ({TLS_REMEDY})"
    else:
        cause = "the connection failed"
    return SourceError(
        f"Cannot get {redact(url)}: {cause}. Check the address and the network, then run the command again."
    )
