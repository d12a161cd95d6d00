"""Checksums of the files that mapgen wrote to a folder, which tell them from what the user made or edited."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

CHECKSUMS_FILE = ".mapgen-checksums.json"

# It holds the journal mode and a counter, which QGIS changes by merely opening a GeoPackage.
_SQLITE_HEADER_BYTES = 100


class Checksums(BaseModel):
    format_version: Literal[1] = 1
    sha256: dict[str, str] = {}  # by path within the folder

    @classmethod
    def read(cls, folder: Path) -> "Checksums":
        """Empty if the list is missing or damaged. Every file then counts as the user's, and none is lost."""
        try:
            return cls.model_validate_json((folder / CHECKSUMS_FILE).read_bytes())
        except (FileNotFoundError, ValidationError):
            return cls()

    def is_as_written(self, folder: Path, name: str) -> bool:
        return name in self.sha256 and self.sha256[name] == checksum(folder / name)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        if path.suffix == ".gpkg":
            file.seek(_SQLITE_HEADER_BYTES)
        return hashlib.file_digest(file, "sha256").hexdigest()
