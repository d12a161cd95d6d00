"""Settings of the service. They come from the environment, which keeps tokens out of recipes and `ps`."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from mapgen.errors import InputError

PREFIX = "MAPGEN_"
MAX_ZOOM = 22


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    token: SecretStr | None = None
    tile_token: SecretStr | None = None
    cors_origins: Annotated[tuple[str, ...], NoDecode] = ()
    public_url: str | None = None

    # A NAIP tile has 128 Mpx, and takes 500 MB uncompressed.
    max_upload_mb: PositiveFloat = 2048
    max_upload_mpx: PositiveFloat = 300
    upload_idle_s: PositiveFloat = 60
    upload_queue: PositiveInt = 16

    # A 4K screen shows 160 tiles in each layer.
    tile_queue: PositiveInt = 512
    min_zoom: int = Field(15, ge=12, le=MAX_ZOOM)
    imagery_min_zoom: int = Field(11, ge=8, le=MAX_ZOOM)
    max_tile_features: PositiveInt = 20_000
    cache_mb: NonNegativeInt = 256

    @field_validator("token", "tile_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not re.fullmatch(r"[!-~]+", token.get_secret_value()):
            raise ValueError("a token must be ASCII, without spaces")
        return token

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split(cls, origins: object) -> object:
        return origins.replace(",", " ").split() if isinstance(origins, str) else origins

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        cleaned = tuple(origin.rstrip("/").lower() for origin in origins)
        for origin in cleaned:
            if not re.fullmatch(r"\*|https?://[^/?#]+", origin):
                raise ValueError(f"{origin} is not an origin such as https://maps.example.org")
        return cleaned

    @field_validator("public_url")
    @classmethod
    def _absolute(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.netloc or parts.query or parts.fragment:
            raise ValueError("it must be an address such as https://example.org/maps")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _tile_token_is_the_weaker(self) -> Self:
        if self.tile_token and self.token in (None, self.tile_token):
            raise ValueError(f"{PREFIX}TILE_TOKEN appears in URLs, so it needs a different {PREFIX}TOKEN too")
        return self


def read_service_settings() -> ServiceSettings:
    try:
        return ServiceSettings()
    except ValidationError as error:
        fault = error.errors()[0]
        name = PREFIX + str(fault["loc"][0]).upper() if fault["loc"] else "The environment"
        # Not chained: pydantic's own message would show the value, which may be a token.
        raise InputError(f"{name} cannot be used: {fault['msg'].removeprefix('Value error, ')}.") from None
