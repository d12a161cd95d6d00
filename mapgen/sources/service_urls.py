"""The address of an imagery service: its kind, the parameters to pass on, and what must stay secret."""

import re
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from mapgen.config.network import redact

ServiceKind = Literal["arcgis", "wms", "wmts", "xyz"]

ARCGIS_PATH = re.compile(r"(.*/(ImageServer|MapServer))(?:/(\d+|export(?:Image)?|tile/?))?/?$", re.IGNORECASE)

_FILE = re.compile(r"\.(g?tiff?|jp2|j2k|vrt|img|ntf|png|jpe?g|zip|gpkg)$", re.IGNORECASE)
_WMTS_PATH = re.compile(r"(?<![a-z])wmts", re.IGNORECASE)
_WMS_PATH = re.compile(r"(?<![a-z])(wms|ows$|mapserv(?![a-z]))", re.IGNORECASE)
# What a pasted request says of its own picture. We ask for another.
_OF_ONE_REQUEST = {
    *("service", "request", "version", "acceptversions", "bbox", "width", "height", "crs", "srs", "format"),
    *("transparent", "bgcolor", "exceptions", "tilematrix", "tilerow", "tilecol"),
    *("f", "size", "bboxsr", "imagesr", "pixeltype", "interpolation", "dpi"),
}
# These choose imagery. Any other parameter may be a token.
_PUBLIC = {
    *("map", "layer", "layers", "style", "styles", "time", "tilematrixset", "blanktile"),
    *("bandids", "mosaicrule", "renderingrule", *_OF_ONE_REQUEST),
}
_MIN_SECRET_LENGTH = 4


def service_kind(url: str) -> ServiceKind | None:
    """Judged by the address alone. None for a file."""
    if not url.lower().startswith(("http://", "https://")):
        return None
    path, _, query = unquote(url).partition("#")[0].partition("?")
    path = "/" + "/".join(path.split("/")[3:])
    named = {key.lower(): value.lower() for key, value in parse_qsl(query)}
    if re.search(r"\{(z|zoom|level|x|col|tilecol)\}", f"{path}?{query}", re.IGNORECASE):
        return "xyz"
    if named.get("service") in ("wms", "wmts"):
        return "wms" if named["service"] == "wms" else "wmts"
    if _FILE.search(path):
        return None
    if ARCGIS_PATH.match(path):
        return "arcgis"
    if _WMTS_PATH.search(path):
        return "wmts"
    return "wms" if _WMS_PATH.search(path) or "layers" in named else None


@dataclass(frozen=True)
class ServiceUrl:
    # Without the query.
    base: str = field(repr=False)
    parameters: tuple[tuple[str, str], ...] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "ServiceUrl":
        base, _, query = url.strip().partition("#")[0].partition("?")
        # A plus sign in a token is not a space.
        return cls(base, tuple(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True)))

    @property
    def public(self) -> str:
        return redact(self.base)

    @property
    def secrets(self) -> list[str]:
        """Values that may be tokens."""
        values = [value for key, value in self.parameters if key.lower() not in _PUBLIC and "{" not in value]
        login = urlsplit(self.base).netloc.rpartition("@")[0]
        return [value for value in (*values, unquote(login.rpartition(":")[2])) if value]

    def get(self, name: str) -> str | None:
        return next((value for key, value in self.parameters if key.lower() == name.lower()), None)

    def request(self, base: str | None = None, /, **parameters: object) -> str:
        """With the user's parameters, such as a token, but for those that are given here. None drops one.

        Braces stay as they are, for the fields of a template.
        """
        replaced = _OF_ONE_REQUEST | {key.lower() for key in parameters}
        kept = [(key, value) for key, value in self.parameters if key.lower() not in replaced]
        query = urlencode(kept, quote_via=quote, safe=":/,")
        own = {key: value for key, value in parameters.items() if value is not None}
        query = "&".join(filter(None, [query, urlencode(own, quote_via=quote, safe=":/,{}")]))
        address = base or self.base
        return (
            f"{address.rstrip('?&')}{'&' if '?' in address.rstrip('?') else '?'}{query}" if query else address
        )

    def scrub(self, text: str) -> str:
        """A server may quote the token in its error."""
        for secret in self.secrets:
            if len(secret) >= _MIN_SECRET_LENGTH:
                text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return redact(text)
