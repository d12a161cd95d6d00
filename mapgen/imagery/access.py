"""How GDAL is set up to open a file or a URL, and what happens when that fails."""

import itertools
import logging
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.env import set_gdal_config
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from tenacity import Retrying

from mapgen.config.network import TLS_REMEDY, USER_AGENT, Signer, ca_bundle, redact, redact_record, retrying
from mapgen.config.sources import SourceSettings
from mapgen.errors import MapgenError, SourceError
from mapgen.imagery.breaker import Breaker
from mapgen.imagery.discover import is_url

T = TypeVar("T")

GDAL_ERRORS = (RasterioError, CPLE_BaseError, CRSError, UnicodeError)
# For GeoTIFFs, GDAL's own cache only serves the reads in progress. Its default is 5% of the machine.
CACHE_BYTES = 8 * 2**20
# For other formats and for large blocks. It holds a row of windows across a VRT of strips 25,000 px wide.
LARGE_CACHE_BYTES = 64 * 2**20

# Requests that run ahead of the reads, in one process. Ten hide 150 ms at about 30 megapixels a second.
CONNECTIONS = 10

# GDAL's fast path for a small PNG returns wrong pixels for a truncated one, without an error.
STRICT_PNG = {"GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO"}

# The first refusal may be an expired token, and the second a clock that is a little off.
_MAX_REFUSALS = 3
_REFUSAL = re.compile(r"(code: |HTTP )40[139]|certificate|Access ?Denied", re.IGNORECASE)
_FINAL = re.compile(r"response code: 4(04|10)|Range downloading not supported")


@dataclass(frozen=True)
class Access:
    # With drivers named, a file is taken alone: no sidecar, overview or other file is opened for it.
    drivers: tuple[str, ...] | None = None
    settings: SourceSettings = field(default_factory=SourceSettings)
    signer: Signer | None = None
    breaker: Breaker = field(default_factory=Breaker, compare=False)

    def open(self, location: str, **options: int) -> DatasetReader:
        """Open and read within `attempt`, which sets GDAL's options."""
        url = self.signer(location) if self.signer and is_url(location) else location
        # rasterio.open takes one driver at most.
        return DatasetReader(url, driver=self.drivers and list(self.drivers), sharing=False, **options)

    def attempt(self, location: str, action: Callable[[], T]) -> T:
        """Run an action that opens the location. One on a URL is retried, with a new token."""
        set_up_gdal()

        def run() -> T:
            with rasterio.Env(**self._options(location)):
                return action()

        if not is_url(location):
            return run()
        self.breaker.check(location)
        try:
            result = self._retrying(location)(run)
        except SourceError as error:  # from the token service
            self.breaker.signing_failed(location, str(error).rpartition(". ")[0])
            raise
        except GDAL_ERRORS as error:
            self.breaker.failed(location, cause_of(error))
            raise
        self.breaker.succeeded(location)
        return result

    def attempt_early(self, location: str, action: Callable[[], object]) -> None:
        """One try, ahead of need. A failure is left for the read that needs the result to meet and report."""
        set_up_gdal()
        with suppress(MapgenError, *GDAL_ERRORS), rasterio.Env(**self._options(location)):
            self.breaker.check(location)
            if self.breaker.may_retry(location):
                action()

    def _retrying(self, location: str) -> Retrying:
        refusals = itertools.count(1)

        def may_pass(error: BaseException) -> bool:
            if not isinstance(error, GDAL_ERRORS) or _FINAL.search(str(error)):
                return False
            if _is_refusal(cause_of(error)) and next(refusals) >= _MAX_REFUSALS:
                return False
            return self.breaker.may_retry(location)

        def renew_token(_: object) -> None:
            if self.signer:
                self.signer(location, renew=True)

        return retrying(self.settings, may_pass, before_sleep=renew_token)

    def _options(self, location: str) -> dict[str, str]:
        if is_url(location):
            finds_sidecars = redact(location).lower().endswith((".png", ".jpg", ".jpeg"))
        else:
            finds_sidecars = not self.drivers
        timeout_s = str(max(1, round(self.settings.timeout_s)))
        # A local VRT may name URLs, so the HTTP options are always set.
        options = {
            # TRUE looks for each sidecar by name. Listing the folder for each file would take quadratic time.
            "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE" if finds_sidecars else "EMPTY_DIR",
            # Warnings from GDAL's own threads would not reach `failing_on_damage`.
            "VRT_NUM_THREADS": "1",
            "GDAL_HTTP_USERAGENT": USER_AGENT,
            "GDAL_HTTP_CONNECTTIMEOUT": timeout_s,
            "GDAL_HTTP_LOW_SPEED_TIME": timeout_s,
            "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
            "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
            # GDAL would otherwise cache a failed request, so that no retry could succeed.
            "CPL_VSIL_CURL_NON_CACHED": "/vsi",
            **STRICT_PNG,
        }
        if bundle := ca_bundle():
            options["GDAL_HTTP_CAPATH" if Path(bundle).is_dir() else "GDAL_CURL_CA_BUNDLE"] = bundle
        return options


def network_remedy(cause: str) -> str:
    if "certificate" in cause.lower():
        return f"Check the address or, {TLS_REMEDY}"
    if _is_refusal(cause):
        return "The storage refuses access. Check the link's token or your credentials"
    return "Check the address and the network"


def _is_refusal(cause: str) -> bool:
    return _REFUSAL.search(cause) is not None


def cause_of(error: BaseException) -> str:
    """GDAL's own words, which rasterio puts at the end of a chain, without any token."""
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(redact(str(error)).split()).rstrip(".")


def cap_gdal_cache(size_bytes: int) -> None:
    if "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", size_bytes)


@cache
def set_up_gdal() -> None:
    cap_gdal_cache(CACHE_BYTES)
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # we raise our own error for it
    for name in ("_base", "_env", "_err", "_io", "env"):
        logging.getLogger(f"rasterio.{name}").addFilter(redact_record)
