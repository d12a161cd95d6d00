"""Who may use `/v1`. The token opens all of it, and the tile token only what reads the served map."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Security, params
from fastapi.security import APIKeyQuery, HTTPAuthorizationCredentials, HTTPBearer
from pydantic import SecretStr

from mapgen.config.service import ServiceSettings

Bearer = Annotated[HTTPAuthorizationCredentials | None, Security(HTTPBearer(auto_error=False))]
InUrl = Annotated[str | None, Security(APIKeyQuery(name="token", scheme_name="TileToken", auto_error=False))]


def may_read(settings: ServiceSettings) -> list[params.Depends]:
    async def check(bearer: Bearer, in_url: InUrl) -> None:
        in_header = bearer.credentials if bearer else None
        # URLs end up in project files and in the logs of proxies, so the full token never works in one.
        if not _matches(in_header, settings.token, settings.tile_token) and not _matches(
            in_url, settings.tile_token
        ):
            raise _unauthorized()

    return _if_protected(settings, check)


def needs_full_token(settings: ServiceSettings, *, to: str) -> list[params.Depends]:
    async def check(bearer: Bearer) -> None:
        in_header = bearer.credentials if bearer else None
        if _matches(in_header, settings.tile_token):
            raise HTTPException(403, f"This token only reads tiles. Use the full token to {to}.")
        if not _matches(in_header, settings.token):
            raise _unauthorized()

    return _if_protected(settings, check)


def _if_protected(settings: ServiceSettings, check: Callable[..., Awaitable[None]]) -> list[params.Depends]:
    return [Depends(check)] if settings.token else []


def _matches(given: str | None, *tokens: SecretStr | None) -> bool:
    return given is not None and any(
        secrets.compare_digest(given.encode(), token.get_secret_value().encode()) for token in tokens if token
    )


def _unauthorized() -> HTTPException:
    detail = "The token is missing or wrong. Send it in the header `Authorization: Bearer TOKEN`."
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
