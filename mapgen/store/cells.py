"""Mapped cells on disk, one file each, so that a run can go on where another stopped."""

import shutil
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from mapgen.geo import Window
from mapgen.store.files import atomic

_FAILED = "failed"


@dataclass(frozen=True)
class CellStore:
    root: Path
    # Fingerprints of the model with the settings that cells depend on, and of the imagery in a cell.
    method: str
    imagery: Callable[[Window], str]

    def save(self, cell: Window, data: bytes, *, predictor: str | None) -> None:
        """`predictor` is the fingerprint of the one that mapped it, or None if the cell failed.

        What a failed cell did give is kept for this run's map, and the next run maps the cell again.
        """
        with atomic(self._path(cell)) as draft:
            draft.write_bytes(
                b"%s %s\n%s" % ((predictor or _FAILED).encode(), self._checksums(cell, data), data)
            )

    def is_empty(self) -> bool:
        return not (self.root / self.method).is_dir()

    def is_finished(self, cell: Window, predictors: Collection[str]) -> bool:
        """False also for a file that is damaged, or was made from other imagery or by another predictor."""
        try:
            header, _, data = self._path(cell).read_bytes().partition(b"\n")
        except FileNotFoundError:
            return False
        predictor, _, checksums = header.partition(b" ")
        return predictor.decode(errors="replace") in predictors and checksums == self._checksums(cell, data)

    def load(self, cell: Window) -> bytes:
        return self._path(cell).read_bytes().partition(b"\n")[2]

    def tidy(self) -> None:
        """Delete the cells of other models and settings, and what a killed run left half written."""
        for folder in self.root.glob("*"):
            if folder.name != self.method:
                shutil.rmtree(folder, ignore_errors=True)
        for draft in self.root.glob(f"{self.method}/*/.*.cell"):
            draft.unlink()

    def _path(self, cell: Window) -> Path:
        # A folder per row keeps a state's cells to a few hundred in each.
        return self.root / self.method / f"z{cell.grid.zone}_{cell.row}" / f"{cell.key}.cell"

    def _checksums(self, cell: Window, data: bytes) -> bytes:
        return b"%s %08x" % (self.imagery(cell).encode(), zlib.crc32(data))
