"""Keeping the pages of other sites from writing through a reviewer's browser."""

import ipaddress
from collections.abc import Callable
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from mapgen.config.service import PREFIX, ServiceSettings


def own_page_only(settings: ServiceSettings) -> Callable[[Request], object]:
    """CORS only hides a reply, so the request itself is refused. Programs send neither header, and pass."""
    public = urlsplit(settings.public_url or "")

    async def check(request: Request) -> None:
        host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
        # Browsers send this only over HTTPS or to loopback. Unlike Host, a proxy leaves it as it is.
        if site := request.headers.get("Sec-Fetch-Site"):
            is_own = site == "same-origin"
        else:
            own_hosts = {host, public.netloc.lower()} - {""}
            is_own = origin is None or origin.lower().partition("://")[2] in own_hosts
        if not is_own:
            raise HTTPException(403, "Only the service's own page may write, and not one of another site.")
        # A site can point its own name at this address, and is then the same origin. It has no token.
        if not settings.token and not _is_own_name(host, public.hostname):
            raise HTTPException(
                403,
                "Without a token, writing works only at localhost or an IP address. "
                f"Use one of those, or set {PREFIX}TOKEN or {PREFIX}PUBLIC_URL.",
            )

    return check


def _is_own_name(host: str, public_name: str | None) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        if name not in ("localhost", public_name):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
