"""Large files over HTTP. A broken transfer goes on where it stopped, unless the file has changed."""

import errno
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from mapgen.config.network import redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import OutputError, SourceError
from mapgen.sources.cache import TryAgainError, with_retries
from mapgen.sources.http import open_session, unreachable
from mapgen.sources.tokens import TokenSigner
from mapgen.store.files import disk_full

_CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Download:
    url: str
    path: Path
    size_bytes: int
    # The server's name for this version of the file.
    version: str

    @property
    def part(self) -> Path:
        """Where the bytes gather. Hidden, so that a search for imagery passes it by."""
        name = hashlib.sha256(f"{redact(self.url)} {self.version} {self.size_bytes}".encode()).hexdigest()[
            :12
        ]
        return self.path.with_name(f".{name}.part")

    @property
    def done(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == self.size_bytes

    @property
    def missing_bytes(self) -> int:
        if self.done:
            return 0
        return self.size_bytes - (self.part.stat().st_size if self.part.is_file() else 0)


@dataclass(frozen=True)
class Downloader:
    settings: SourceSettings
    signer: TokenSigner | None

    def prepare(self, url: str, path: Path) -> Download:
        """Ask for the size. A link that is signed for GET refuses a HEAD, so this gets one byte."""

        def ask() -> Download:
            with self._get(url, "bytes=0-0") as response:
                partial = response.status_code == requests.codes.partial_content
                size = response.headers.get("Content-Range" if partial else "Content-Length", "").split("/")[
                    -1
                ]
                if not size.isdecimal():
                    raise SourceError(f"{redact(url)} does not tell its size. Download it yourself.")
                return Download(url, path, int(size), _version(response))

        return with_retries(ask, retries=self.settings.retries, wait_s=self.settings.retry_wait_s)

    def complete(self, download: Download, progress: Callable[[int], None]) -> None:
        """Fill `download.part`, and report the number of bytes in it. The caller checks it and moves it."""

        def advance() -> None:
            start = download.size_bytes - download.missing_bytes
            with self._get(download.url, f"bytes={start}-") as response:
                if _version(response) != download.version:
                    download.part.unlink(missing_ok=True)
                    raise SourceError(f"{redact(download.url)} changed on the server. Run the command again.")
                _save(response, download, progress)
            if download.missing_bytes:
                raise TryAgainError(f"{redact(download.url)} ended early. Run the same command again.")

        if download.missing_bytes > 0:
            with_retries(advance, retries=self.settings.retries, wait_s=self.settings.retry_wait_s)

    @contextmanager
    def _get(self, url: str, byte_range: str) -> Iterator[requests.Response]:
        signed = self.signer(url) if self.signer else url
        headers = {"Range": byte_range, "Accept-Encoding": "identity"}
        # The errors are not chained, because they quote the signed URL.
        with open_session(self.settings) as session:
            try:
                response = session.get(signed, headers=headers, stream=True)
                response.raise_for_status()
            except requests.RequestException as error:
                if self.signer and error.response is not None and error.response.status_code == 403:
                    self.signer(url, renew=True)
                    raise TryAgainError(str(unreachable(url, error))) from None
                raise unreachable(url, error) from None
            with response:
                try:
                    yield response
                except requests.RequestException as error:
                    raise TryAgainError(str(unreachable(url, error))) from None


def _version(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")


def _save(response: requests.Response, download: Download, progress: Callable[[int], None]) -> None:
    resumed = response.status_code == requests.codes.partial_content
    try:
        with download.part.open("ab" if resumed else "wb") as file:
            for chunk in response.iter_content(_CHUNK_BYTES):
                file.write(chunk[: download.size_bytes - file.tell()])
                progress(file.tell())
                if file.tell() == download.size_bytes:
                    break
    except requests.RequestException:  # it is an OSError too
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(download.path) from error
        raise OutputError(f"Cannot write {download.part}: {error.strerror}. Give another folder.") from error
