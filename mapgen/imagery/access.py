"""How GDAL is set up to open a file or a URL, and what happens when that fails."""

import logging
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.env import set_gdal_config
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from mapgen.config.network import USER_AGENT, Signer, redact, redact_record, retrying
from mapgen.config.sources import SourceSettings
from mapgen.imagery.discover import is_url

T = TypeVar("T")

GDAL_ERRORS = (RasterioError, CPLE_BaseError, CRSError, UnicodeError)
# Enough for a row of windows across a striped file 25,000 px wide. GDAL's default is 5% of the machine.
CACHE_BYTES = 64 * 2**20

_FINAL = re.compile(r"response code: 4(04|10)|Range downloading not supported")


@dataclass(frozen=True)
class Access:
    # With drivers named, a file is taken alone: no sidecar, overview or other file is opened for it.
    drivers: tuple[str, ...] | None = None
    settings: SourceSettings = field(default_factory=SourceSettings)
    signer: Signer | None = None

    def open(self, location: str, **options: int) -> DatasetReader:
        """Open and read within `attempt`, which sets GDAL's options."""
        url = self.signer(location) if self.signer and is_url(location) else location
        # rasterio.open takes one driver at most.
        return DatasetReader(url, driver=self.drivers and list(self.drivers), sharing=False, **options)

    def attempt(self, location: str, action: Callable[[], T]) -> T:
        """Run an action that opens the location. One on a URL is retried, with a new token."""
        _set_up_gdal()

        def run() -> T:
            with rasterio.Env(**self._options(location)):
                return action()

        def renew_token(_: object) -> None:
            if self.signer:
                self.signer(location, renew=True)

        return (
            retrying(self.settings, _may_pass, before_sleep=renew_token)(run) if is_url(location) else run()
        )

    def _options(self, location: str) -> dict[str, str]:
        if not is_url(location):
            # Listing the folder for each of its files would take quadratic time.
            return {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR" if self.drivers else "TRUE"}
        needs_sidecars = redact(location).lower().endswith((".png", ".jpg", ".jpeg"))
        timeout_s = str(max(1, round(self.settings.timeout_s)))
        return {
            "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE" if needs_sidecars else "EMPTY_DIR",
            "GDAL_HTTP_USERAGENT": USER_AGENT,
            "GDAL_HTTP_CONNECTTIMEOUT": timeout_s,
            "GDAL_HTTP_LOW_SPEED_TIME": timeout_s,
            "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
            "GDAL_HTTP_MERGE_CONSECUTIVE_RANGES": "YES",
            # GDAL would otherwise cache a failed request, so that no retry could succeed.
            "CPL_VSIL_CURL_NON_CACHED": "/vsi",
        }


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, GDAL_ERRORS) and not _FINAL.search(str(error))


def cause_of(error: BaseException) -> str:
    """GDAL's own words, which rasterio puts at the end of a chain, without any token."""
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(redact(str(error)).split()).rstrip(".")


@cache
def _set_up_gdal() -> None:
    if "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # we raise our own error for it
    for name in ("_base", "_env", "_err", "_io", "env"):
        logging.getLogger(f"rasterio.{name}").addFilter(redact_record)
