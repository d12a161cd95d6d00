"""Moving a finished result into its folder, in steps that a later run can complete after a kill.

1. The plan is written. From here on the result is whole, and a later run finishes the swap.
2. The earlier files move out: to `edits-N` in the folder if they are the user's, else to `replaced`.
3. `new` is renamed `incoming`, which records that no earlier file is left.
4. The new files move in.

So files of two results never lie side by side. The caller holds `lock_files`.
"""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from mapgen.store.checksums import CHECKSUMS_FILE, Checksums, checksum
from mapgen.store.files import write_text
from mapgen.store.lock import WORK

log = logging.getLogger(__name__)


class _Plan(BaseModel):
    names: list[str]  # in the order in which they move in
    edits: str  # the folder for the user's files


class Swap:
    def __init__(self, out: Path) -> None:
        self._out, self._root = out, out / WORK / "staging"
        self.new = self._root / "new"
        self._incoming, self._plan_file = self._root / "incoming", self._root / "plan.json"
        # Release 0.1 wrote no plan. It moved the earlier files here, once all new ones were whole.
        self._old_of_release_0_1 = self._root / "old"
        self._moves: list[tuple[Path, Path]] = []

    @property
    def is_unfinished(self) -> bool:
        return self._plan_file.exists() or self._old_of_release_0_1.is_dir()

    def run(self, names: Sequence[str]) -> None:
        """Replace the named files by those in `new`, and remove the rest of them. An error undoes it all."""
        try:
            self._write_plan(names)
            self._move_files()
        except BaseException:  # Ctrl-C too
            self._undo()
            self._plan_file.unlink(missing_ok=True)
            raise
        self._close()

    def resume(self) -> None:
        """Finish what a killed run began."""
        if not self._plan_file.exists():
            self.new.mkdir(exist_ok=True)
            self._write_plan([name for name in _files_in(self.new) if not name.endswith(".sqlite")])
        if self._old_of_release_0_1.is_dir():
            self._old_of_release_0_1.replace(self._out / self._plan().edits)
        self._move_files()
        self._close()

    def clean_up(self) -> None:
        """Delete the staging folder, unless a later run needs it to finish the swap."""
        if not self.is_unfinished:
            shutil.rmtree(self._root, ignore_errors=True)
            with suppress(OSError):  # other stages keep their files there
                self._root.parent.rmdir()

    def _plan(self) -> _Plan:
        return _Plan.model_validate_json(self._plan_file.read_bytes())

    def _write_plan(self, names: Sequence[str]) -> None:
        checksums = Checksums.read(self._out)
        for name in names:
            checksums.sha256.pop(name, None)
            if (self.new / name).exists():
                with (self.new / name).open("rb+") as file:
                    os.fsync(file.fileno())
                checksums.sha256[name] = checksum(self.new / name)
        write_text(self.new / CHECKSUMS_FILE, checksums.model_dump_json(indent=2))
        edits = next(name for n in count(1) if not os.path.lexists(self._out / (name := f"edits-{n}")))
        write_text(self._plan_file, _Plan(names=[CHECKSUMS_FILE, *names], edits=edits).model_dump_json())

    def _move_files(self) -> None:
        plan, out = self._plan(), self._out
        if not self._incoming.exists():
            checksums = Checksums.read(out)
            # All are checked before the first moves, so that the folder is incomplete only for an instant.
            is_ours = {
                name: name == CHECKSUMS_FILE or checksums.is_as_written(out, name)
                for name in reversed(plan.names)
                if (out / name).exists()
            }
            for name, ours in is_ours.items():
                self._move(
                    out / name, self._root / "replaced" / name if ours else _free(out / plan.edits / name)
                )
            self._move(self.new, self._incoming)
        for name in plan.names:
            if (self._incoming / name).exists():
                if (out / name).exists():  # made after the swap began
                    self._move(out / name, _free(out / plan.edits / name))
                self._move(self._incoming / name, out / name)

    def _move(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        self._moves.append((source, target))  # first, because Ctrl-C can come right after the rename
        source.replace(target)

    def _undo(self) -> None:
        """In reverse order, so that a kill on the way leaves a state that `resume` can finish."""
        for source, target in reversed(self._moves):
            if not os.path.lexists(source):
                source.parent.mkdir(exist_ok=True)
                target.replace(source)
            with suppress(OSError):  # a folder that was made for the file goes if it is empty again
                os.removedirs(target.parent)

    def _close(self) -> None:
        edits = self._out / self._plan().edits
        if names := _files_in(edits):
            log.warning(
                "Files that you may have edited or made were moved to %s, so as not to replace them: %s.",
                edits,
                ", ".join(names),
            )
        self._plan_file.unlink()


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _free(path: Path) -> Path:
    while os.path.lexists(path):
        path = path.with_stem(f"{path.stem}_")
    return path
