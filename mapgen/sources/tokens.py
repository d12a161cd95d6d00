"""Signing asset URLs when they are opened, because a token lasts 45 minutes and a job may last days."""

import threading
from urllib.parse import urlparse

import requests
from planetary_computer.sas import BLOB_STORAGE_DOMAIN, SASToken
from planetary_computer.settings import DEFAULT_SAS_TOKEN_ENDPOINT, Settings
from planetary_computer.utils import parse_blob_url

from mapgen.config.sources import PLANETARY_COMPUTER, SourceSettings
from mapgen.errors import SourceError
from mapgen.sources.http import open_session, unreachable

_RENEW_BEFORE_S = 60


class TokenSigner:
    """Holds one token for each storage container. A copy that is sent to a worker holds none.

    planetary_computer.sign asks without a timeout and cannot be told that a token was refused,
    so the request is made here.
    """

    def __init__(self, url: str, settings: SourceSettings) -> None:
        self._url, self._settings = url.rstrip("/"), settings
        self._lock = threading.Lock()
        self._tokens: dict[str, SASToken] = {}

    def __reduce__(self) -> tuple[type["TokenSigner"], tuple[str, SourceSettings]]:
        return TokenSigner, (self._url, self._settings)

    def __call__(self, url: str, *, renew: bool = False) -> str:
        if urlparse(url).query:  # the catalogue has signed it
            return url
        source = self.token_url(url)
        with self._lock:
            token = self._tokens.get(source)
            if renew or token is None or token.ttl() < _RENEW_BEFORE_S:
                token = self._tokens[source] = self._request(source)
        return str(token.sign(url).href)

    def token_url(self, asset_url: str) -> str:
        """Azure has the account in the host's name, and its emulators at the start of the path."""
        parsed = urlparse(asset_url)
        on_azure = parsed.netloc.endswith(BLOB_STORAGE_DOMAIN)
        return "/".join([self._url, *(parse_blob_url(parsed) if on_azure else parsed.path.split("/")[1:3])])

    def _request(self, url: str) -> SASToken:
        key = Settings.get().subscription_key if self._url == DEFAULT_SAS_TOKEN_ENDPOINT else None
        try:
            with open_session(self._settings) as session:
                response = session.get(url, headers={"Ocp-Apim-Subscription-Key": key} if key else None)
                response.raise_for_status()
        except requests.RequestException as error:
            raise unreachable(url, error) from error
        try:
            return SASToken.model_validate_json(response.content)
        except ValueError:
            raise SourceError(f"{url} did not answer with a token. Check sources.token_url.") from None


def signer_for(settings: SourceSettings) -> TokenSigner | None:
    usual = DEFAULT_SAS_TOKEN_ENDPOINT if settings.stac_url.rstrip("/") == PLANETARY_COMPUTER else None
    url = settings.token_url or usual
    return TokenSigner(url, settings) if url else None
