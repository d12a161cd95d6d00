"""The output folder of a command, and the checks on it that come before any long work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.geo.vectors import split_spec
from mapgen.store.checksums import Checksums
from mapgen.store.lock import lock_files, lock_folder
from mapgen.store.schema import (
    CHANGE_RUN_FILE,
    LABEL_FILES,
    MAP_FILES,
    MAP_PATTERNS,
    REPORT_FILE,
    REVIEW_FILE,
    RUN_FILE,
)
from mapgen.store.staging import check_replaceable, finish_swap
from mapgen.store.trials import TRIALS_FILE


def output_folder(recipe: Recipe) -> Path:
    if recipe.out is None:
        raise InputError("Nothing says where the results go. Give --out DIR.")
    if recipe.out.exists() and not recipe.out.is_dir():
        raise InputError(f"{recipe.out} is a file. Give a folder as --out.")
    return recipe.out


@contextmanager
def claim_folder(out: Path) -> Iterator[None]:
    """Lock the folder for one command, and check that the command will be able to write its results."""
    with lock_folder(out):
        with lock_files(out):
            check_outputs(out)
        yield


def check_outputs(out: Path) -> None:
    """Fail before long work starts if a file that a run replaces is not ours, or another program holds it."""
    finish_swap(out)
    if (out / CHANGE_RUN_FILE).exists():
        raise InputError(f"{out} holds a list of changes. Give another --out.")
    if (out / TRIALS_FILE).exists() and not (out / RUN_FILE).exists() and (out / REPORT_FILE).exists():
        raise InputError(f"{out} holds a search, whose report would be replaced. Give another --out.")
    if not (out / RUN_FILE).exists():
        checksums = Checksums.read(out)  # training writes its labels before there is a record
        for name in _replaced(out, with_labels=True):
            if not checksums.is_as_written(out, name):
                raise InputError(
                    f"A run would replace or delete {out / name}, and no {RUN_FILE} beside it says that "
                    "mapgen wrote it. Move it, or give another --out."
                )
    check_replaceable(out, MAP_FILES + LABEL_FILES)
    if (out / REVIEW_FILE).exists():
        from mapgen.reviewing.decisions import read_decisions  # loads Arrow and a second GDAL

        read_decisions(out)


def check_inputs(recipe: Recipe, out: Path, *, trains: bool) -> None:
    """Refuse labels or an area that the run's own results would replace."""
    replaced = [out / name for name in _replaced(out, with_labels=trains)]
    for spec in (*recipe.osm, recipe.area):
        if spec and spec != "auto" and any(map(split_spec(spec)[0].samefile, replaced)):
            raise InputError(
                f"{spec} is an input, and this run would replace it. Move it, or give another --out."
            )


def _replaced(out: Path, *, with_labels: bool) -> list[str]:
    matches = sorted(path.name for pattern in MAP_PATTERNS for path in out.glob(pattern))
    return [
        name
        for name in (*MAP_FILES, *(LABEL_FILES if with_labels else ()), *matches)
        if (out / name).is_file()
    ]
