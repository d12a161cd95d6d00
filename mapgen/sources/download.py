"""The downloader of large files. A broken transfer resumes where it stopped."""

import errno
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from mapgen.config.network import Signer, redact
from mapgen.config.sources import SourceSettings
from mapgen.errors import OutputError, SourceError
from mapgen.progress import track
from mapgen.sources.http import TryAgainError, open_session, unreachable, with_retries
from mapgen.store.files import disk_full

# Called with the bytes that the file holds so far.
Progress = Callable[[int], None]

_CHUNK_BYTES = 1 << 16


class MissingError(SourceError):
    """The server has no such file."""


@dataclass(frozen=True)
class RemoteFile:
    size_bytes: int | None
    # The ETag, or else the time of the last change, or else empty.
    version: str
    has_etag: bool


@dataclass(frozen=True)
class Downloader:
    settings: SourceSettings
    signer: Signer | None = None

    def stat(self, url: str) -> RemoteFile:
        """A link that is signed for GET refuses a HEAD, so this gets one byte."""

        def ask() -> RemoteFile:
            with self.get(url, byte_range="0-0") as response:
                return _remote_file(response)

        return with_retries(ask, self.settings)

    def resume(
        self,
        url: str,
        part: Path,
        *,
        max_bytes: int,
        version: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """One try at appending the rest of a file to `part`. If `version` is given, the file must have it."""
        start = part.stat().st_size if part.is_file() else 0
        with self.get(url, byte_range=f"{start}-") as response:
            if response.status_code == requests.codes.range_not_satisfiable:  # there is no more to send
                return
            if version not in (None, _remote_file(response).version):
                part.unlink(missing_ok=True)
                raise SourceError(f"{redact(url)} changed on the server. Run the command again.")
            save_body(response, part, max_bytes=max_bytes, progress=progress)

    @contextmanager
    def get(self, url: str, *, byte_range: str | None = None) -> Iterator[requests.Response]:
        """A streamed response. A transfer that breaks within the block raises a TryAgainError."""
        signed = self.signer(url) if self.signer else url
        # A range counts the bytes as they are sent, so they must not be compressed.
        headers = {"Range": f"bytes={byte_range}", "Accept-Encoding": "identity"} if byte_range else None
        # The errors are not chained, because they quote the signed URL.
        with open_session(self.settings) as session:
            try:
                response = session.get(signed, headers=headers, stream=True)
                if response.status_code != requests.codes.range_not_satisfiable:
                    response.raise_for_status()
            except requests.RequestException as error:
                raise self._failure(url, error) from None
            with response:
                try:
                    yield response
                except requests.RequestException as error:
                    raise TryAgainError(str(unreachable(url, error))) from None

    def _failure(self, url: str, error: requests.RequestException) -> SourceError:
        status = None if error.response is None else error.response.status_code
        if self.signer and status == requests.codes.forbidden:
            self.signer(url, renew=True)
            return TryAgainError(str(unreachable(url, error)))
        # S3 answers 403 for a missing file.
        return MissingError(str(unreachable(url, error))) if status in (403, 404) else unreachable(url, error)


def save_body(
    response: requests.Response, path: Path, *, max_bytes: int, progress: Progress | None = None
) -> None:
    """Stream a response into a file, or onto its end if it is a range. By default it shows its progress."""
    url, expected = redact(response.url), _remote_file(response).size_bytes or 0
    if progress is None:
        with track("Downloading (MB)", expected // 10**6) as update:
            return save_body(
                response,
                path,
                max_bytes=max_bytes,
                progress=lambda done: update(min(done, expected) // 10**6),
            )
    is_range = response.status_code == requests.codes.partial_content
    needed = expected - (path.stat().st_size if path.is_file() else 0)
    free = shutil.disk_usage(path.parent).free
    if free < needed and expected <= max_bytes:
        raise OutputError(
            f"{url} needs {needed / 1e6:,.0f} MB, and {path.parent} has {free / 1e6:,.0f} MB free. "
            "Free space, or set sources.cache or --out to another disk."
        )
    with _writing(path), path.open("ab" if is_range else "wb") as file:
        for chunk in response.iter_content(_CHUNK_BYTES):
            if max(file.tell() + len(chunk), expected) > max_bytes:
                raise SourceError(
                    f"{url} sends over {max_bytes / 1e6:,.0f} MB, which is the limit. "
                    "Choose a smaller area, or download the file yourself."
                )
            file.write(chunk)
            progress(file.tell())
    return None


def _remote_file(response: requests.Response) -> RemoteFile:
    is_range = response.status_code == requests.codes.partial_content
    size = response.headers.get("Content-Range" if is_range else "Content-Length", "").rpartition("/")[2]
    version = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
    return RemoteFile(int(size) if size.isdecimal() else None, version, "ETag" in response.headers)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (requests.RequestException, SourceError):  # both are OSErrors too
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(path) from error
        raise OutputError(f"Cannot write {path}: {error.strerror}. Give another folder.") from error
