"""Saving whole scenes to a folder. The same version of a file is downloaded only once."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from mapgen.config.network import redact, unsigned
from mapgen.errors import SourceError
from mapgen.sources.download import Downloader, Progress
from mapgen.sources.http import TryAgainError, with_retries
from mapgen.store.files import write_text


@dataclass(frozen=True)
class SceneFile:
    url: str
    path: Path
    size_bytes: int
    # The server's name for this version of the file.
    version: str

    @classmethod
    def ask(cls, downloader: Downloader, url: str, path: Path) -> "SceneFile":
        remote = downloader.stat(url)
        if remote.size_bytes is None:
            raise SourceError(f"{redact(url)} does not tell its size. Download it yourself.")
        return cls(url, path, remote.size_bytes, remote.version)

    @property
    def part(self) -> Path:
        """The unfinished download. It is hidden, so that a search for imagery skips it."""
        return self.path.with_name(f".{self._identity}.part")

    @property
    def done(self) -> bool:
        if self._record.is_file() and self._record.read_bytes() != self._identity.encode():
            return False
        return self.path.is_file() and self.path.stat().st_size == self.size_bytes

    @property
    def missing_bytes(self) -> int:
        if self.done:
            return 0
        return self.size_bytes - (self.part.stat().st_size if self.part.is_file() else 0)

    def download(self, downloader: Downloader, progress: Progress) -> None:
        """Fill `part`. The caller checks it, and then calls `finish`."""

        def attempt() -> None:
            downloader.resume(
                self.url, self.part, max_bytes=self.size_bytes, version=self.version, progress=progress
            )
            if self.missing_bytes:
                raise TryAgainError(f"{redact(self.url)} ended early. Run the same command again.")

        if self.missing_bytes > 0:
            with_retries(attempt, downloader.settings)

    def finish(self) -> None:
        self.part.replace(self.path)
        write_text(self._record, self._identity)

    @property
    def _identity(self) -> str:
        digest = hashlib.sha256(f"{unsigned(self.url)} {self.version} {self.size_bytes}".encode())
        return digest.hexdigest()[:12]

    @property
    def _record(self) -> Path:
        """Says which version the saved file is."""
        return self.path.with_name(f".{self.path.name}.version")
