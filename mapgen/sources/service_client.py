"""Requests to an imagery service. Its errors often come as HTTP 200, even labelled as an image."""

import json
import re
import threading
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import requests

from mapgen.config.network import MAX_WAIT_S
from mapgen.config.sources import SourceSettings
from mapgen.errors import SourceError
from mapgen.sources.http import BUSY, TryAgainError, open_session, unreachable, with_retries
from mapgen.sources.service_urls import ServiceUrl

MAX_REPLY_BYTES = 64 * 2**20

# PNG, JPEG, TIFF and BigTIFF, GIF, and WebP.
_IMAGE = re.compile(rb"\x89PNG|\xff\xd8\xff|II[*+]\0|MM\0[*+]|GIF8|RIFF....WEBP", re.DOTALL)
# The last two are ArcGIS's, for an invalid and a missing token.
_REFUSED = (401, 403, 498, 499)
_NO_TILE = (204, 404)
_OVERSIZE = re.compile(r"size limit|(image|map) size|(width|height)\b.*(range|between|exceed|large)", re.I)
_QUOTED_LENGTH = 300
_AGAIN = "Run the same command again later."


class RefusedRequestError(SourceError):
    """The service has understood the request, and will not serve it."""


class OversizeError(RefusedRequestError):
    """The service draws no image that large."""


class ServiceClient:
    """Each thread keeps its own connection."""

    def __init__(self, url: ServiceUrl, settings: SourceSettings) -> None:
        self.url, self.settings = url, settings
        self._this_thread = threading.local()

    def __reduce__(self) -> tuple[type["ServiceClient"], tuple[ServiceUrl, SourceSettings]]:
        return ServiceClient, (self.url, self.settings)

    def json(self, request: str) -> dict[str, Any]:
        def attempt() -> dict[str, Any]:
            status, body = self._get(request)
            with suppress(ValueError, RecursionError):
                reply = json.loads(body)
                if status == requests.codes.ok and isinstance(reply, dict) and "error" not in reply:
                    return reply
            raise self._failure(status, body, expected="ArcGIS's JSON")

        return with_retries(attempt, self.settings)

    def capabilities(self, request: str, *, kind: str) -> ElementTree.Element:
        """Tags lose their namespaces, on which servers disagree."""

        def attempt() -> ElementTree.Element:
            status, body = self._get(request)
            root = _parse_xml(body)
            if status == requests.codes.ok and root is not None and root.tag.endswith("Capabilities"):
                return root
            raise self._failure(status, body, expected=f"the capabilities of a {kind}")

        return with_retries(attempt, self.settings)

    def image(self, request: str, *, may_be_missing: bool) -> bytes | None:
        """One try. None for a tile that does not exist, which is how a tile service says "no imagery"."""
        status, body = self._get(request)
        if status == requests.codes.ok and _IMAGE.match(body):
            return body
        if status == requests.codes.no_content or (
            may_be_missing and (status in _NO_TILE or b"TileOutOfRange" in body[:2000])
        ):
            return None
        raise self._failure(status, body, expected="an image")

    def _get(self, request: str) -> tuple[int, bytes]:
        if not hasattr(self._this_thread, "session"):
            once = self.settings.model_copy(update={"retries": 0})
            self._this_thread.session = open_session(once, retry_statuses=())
        body = bytearray()
        try:
            with self._this_thread.session.get(request, stream=True) as response:
                for chunk in response.iter_content(2**16):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise SourceError(
                            f"{self.url.public} sent over {MAX_REPLY_BYTES // 2**20} MiB in one reply, "
                            "the limit. Give the address of one layer."
                        )
        except requests.RequestException as error:  # not chained, because it quotes the token
            raise TryAgainError(str(unreachable(self.url.public, error))) from None
        pause = response.headers.get("Retry-After", "")
        if response.status_code in BUSY and pause.isdecimal():
            raise TryAgainError(
                f"{self.url.public} is busy (HTTP {response.status_code}). {_AGAIN}",
                wait_s=min(int(pause), MAX_WAIT_S),
            )
        return response.status_code, bytes(body)

    def _failure(self, status: int, body: bytes, *, expected: str) -> SourceError:
        code, words = _stated_error(body)
        code = code or status
        if words:
            words = " ".join(self.url.scrub(words).split())
            cause = f"answered with an error: {words[:_QUOTED_LENGTH].rstrip('.')!r}"
        elif code != requests.codes.ok:
            cause = f"answered HTTP {code}"
        else:
            cause = f"did not answer with {expected}"
        cause = f"{self.url.public} {cause}"
        if code in _REFUSED:
            return SourceError(
                f"{cause}. It needs a valid token: add one to the address, as in ?token=TOKEN."
            )
        if _OVERSIZE.search(words):
            return OversizeError(f"{cause}. Set sources.request_px to its limit.")
        if 400 <= code < 500 and code not in (408, 429):
            return RefusedRequestError(f"{cause}. Check the address.")
        return TryAgainError(f"{cause}. Check the address, or run the same command again later.")


def _stated_error(body: bytes) -> tuple[int | None, str]:
    """The code and the words of an ArcGIS or an OGC error."""
    with suppress(ValueError, RecursionError, TypeError, KeyError, AttributeError):
        error = json.loads(body)["error"]
        code = error.get("code")
        words = [error.get("message") or f"code {code}", *(error.get("details") or ())]
        return code if isinstance(code, int) else None, " ".join(map(str, words))
    root = _parse_xml(body)
    if root is not None and "Exception" in root.tag:
        return None, " ".join(root.itertext()).strip() or "an exception without a text"
    return None, ""


def _parse_xml(body: bytes) -> ElementTree.Element | None:
    try:
        root = ElementTree.fromstring(body.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root
