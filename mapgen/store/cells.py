"""Mapped cells on disk, one file each, so that a run can go on where another stopped."""

import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mapgen.geo import Window
from mapgen.store.files import atomic

_FINISHED, _FAILED = b"finished", b"failed"


@dataclass(frozen=True)
class CellStore:
    root: Path
    # Fingerprints of the model with its settings, and of the imagery in a cell.
    method: str
    imagery: Callable[[Window], str]

    def save(self, cell: Window, data: bytes, *, finished: bool) -> None:
        """What a failed cell did give is kept for this run's map, and the next run maps the cell again."""
        with atomic(self._path(cell)) as draft:
            draft.write_bytes(self._header(cell, data, _FINISHED if finished else _FAILED) + b"\n" + data)

    def is_finished(self, cell: Window) -> bool:
        """False also for a file that is damaged, or was made from other imagery."""
        try:
            header, _, data = self._path(cell).read_bytes().partition(b"\n")
        except FileNotFoundError:
            return False
        return header == self._header(cell, data, _FINISHED)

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

    def _header(self, cell: Window, data: bytes, state: bytes) -> bytes:
        return b"%s %s %08x" % (state, self.imagery(cell).encode(), zlib.crc32(data))
