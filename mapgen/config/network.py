"""What GDAL's HTTP requests share with ours: the User-Agent, retries, and keeping tokens out of text."""

import logging
import os
import re
from collections.abc import Callable
from typing import Protocol

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from mapgen.config.sources import SourceSettings
from mapgen.installation import version

USER_AGENT = f"mapgen/{version()} (building and road mapping from aerial imagery)"
MAX_WAIT_S = 120.0

TLS_REMEDY = "behind a proxy, set REQUESTS_CA_BUNDLE to its certificate"

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GDAL_CURL_CA_BUNDLE")
_CREDENTIAL = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|policy|key-pair-id|exp(ires)?"
    r"|[\w-]*(token|signature)_*|sig|api_?key|auth|hmac|jwt)=",
    re.IGNORECASE,
)
# The other parts of an Azure signature. Without one, `st` may be a state.
_SAS_PART = re.compile(r"(s[eiprstv]|sip|spr|srt|ses|sk[a-z]+|s[acu]o?id|sdd)=")
# A value may be typed with spaces and quotes, as in `layers=Ortho 2024`, so the query goes on to the last
# parameter that comes before another URL.
_QUERY = re.compile(r"\?[^\s'\"]*=(?:(?:(?!://).)*&[\w.%-]+=)?[^\s'\"]*")
# Up to the last @, because a user's name may be an email address.
_LOGIN = re.compile(r"(?<=://)[^/\s]+@")


class Signer(Protocol):
    def __call__(self, url: str, *, renew: bool = False) -> str:
        """The URL with a token. `renew` asks for a new one, because the last may have been refused."""


def redact(text: str) -> str:
    """The text without the queries and logins of its URLs, which is where tokens are."""
    return _LOGIN.sub("", _QUERY.sub("", text))


def unsigned(url: str) -> str:
    """The URL without its login, signature or token, but with the parameters that may choose a file."""
    address, _, query = url.partition("?")
    parts = query.split("&")
    if any(part.startswith("sig=") for part in parts):
        parts = [part for part in parts if not _SAS_PART.match(part)]
    kept = sorted(part for part in parts if part and not _CREDENTIAL.match(part))
    return _LOGIN.sub("", address) + ("?" if kept else "") + "&".join(kept)


def ca_bundle() -> str | None:
    """The certificates that the user trusts in place of the usual ones, as behind a TLS proxy."""
    return next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)


def redact_record(record: logging.LogRecord) -> bool:
    """A filter for the loggers of libraries that quote URLs."""
    record.msg, record.args = redact(record.getMessage()), None
    return True


def retrying(
    settings: SourceSettings,
    when: Callable[[BaseException], bool],
    *,
    before_sleep: Callable[[RetryCallState], None],
) -> Retrying:
    """Retries the errors that `when` accepts. The pause doubles, or is the error's `wait_s` if longer."""
    backoff = wait_exponential(multiplier=settings.retry_wait_s, max=MAX_WAIT_S)
    return Retrying(
        retry=retry_if_exception(when),
        stop=stop_after_attempt(settings.retries + 1),
        wait=lambda state: max(backoff(state), getattr(last_error(state), "wait_s", 0.0)),
        before_sleep=before_sleep,
        reraise=True,
    )


def last_error(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None
