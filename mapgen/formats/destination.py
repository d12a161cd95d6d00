"""Putting an export in its place. It replaces an earlier export, once it is whole, and no other file."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyogrio
from pyarrow import parquet
from pyogrio.errors import DataLayerError, DataSourceError

from mapgen.errors import InputError, OutputError
from mapgen.formats.osm_files import GENERATOR
from mapgen.store.files import disk_full, held_open
from mapgen.store.schema import COMMON_FIELDS, MAP_FILES, PLURAL, REVIEW_FILE, RUN_FILE
from mapgen.store.staging import check_replaceable

# Programs add these to a Shapefile. They would describe the one that was there before.
_SHAPEFILE_SIDECARS = (".qix", ".sbn", ".sbx", ".qpj", ".shp.xml")
_HEADER_BYTES = 200


def check_destination(files: Sequence[Path]) -> None:
    for path in files:
        if path.name.lower() in (*MAP_FILES, REVIEW_FILE) and path.with_name(RUN_FILE).exists():
            raise InputError(f"{path} is the name of one of a map's own files. Give another name.")
        if path.exists() and not _is_export(path):
            raise InputError(
                f"{path} exists, and is not just an earlier export, so it is not replaced. "
                "Move it, or give another name."
            )
        if path.is_file():
            check_replaceable(path.parent, [path.name])


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yield the same name in an empty folder. If the block succeeds, what it wrote moves beside `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".mapgen-", dir=path.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new / path.name
            _move_in(new, path.parent, old)
    except PermissionError as error:
        raise held_open(path) from error
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(path) from error
        if error.errno is None:  # one of our own, with its message
            raise
        raise OutputError(f"Cannot write {path}: {error.strerror}. Give another name.") from error


def _move_in(new: Path, folder: Path, old: Path) -> None:
    """All files or none, so that a Shapefile is never made of the parts of two."""
    names = sorted(file.name for file in new.iterdir())
    sidecars = [file.stem + ending for file in new.glob("*.shp") for ending in _SHAPEFILE_SIDECARS]
    moves = [(folder / name, old / name) for name in {*names, *sidecars} if (folder / name).exists()]
    moves += [(new / name, folder / name) for name in names]
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def _is_export(path: Path) -> bool:
    """Whether the file holds mapgen's two layers and no others. JOSM signs a file that it saved."""
    name = path.name.lower()
    if path.is_dir() != name.endswith(".gdb"):
        return False
    if path.is_file() and not path.stat().st_size:
        return True
    if name.endswith((".osm", ".maproulette.geojson")):
        with path.open("rb") as file:
            return f'"{GENERATOR}"'.encode() in file.read(_HEADER_BYTES)
    try:
        if name.endswith(".parquet"):
            return COMMON_FIELDS.keys() <= set(parquet.read_schema(path).names)
        return all(_is_our_layer(path, layer) for layer, _ in pyogrio.list_layers(path))
    except (DataSourceError, DataLayerError, pa.ArrowException):
        return False


def _is_our_layer(path: Path, layer: str) -> bool:
    about = pyogrio.read_info(path, layer=layer)
    # An empty GeoJSON file has no fields.
    has_our_fields = COMMON_FIELDS.keys() <= set(about["fields"]) or about["features"] == 0
    return layer.endswith(tuple(PLURAL.values())) and has_our_fields
