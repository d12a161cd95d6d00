"""From what the user typed (files, folders, globs, archives, URLs) to a list of rasters."""

import glob
import logging
import os
import re
import sqlite3
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePath, PurePosixPath

from mapgen.config.network import redact
from mapgen.errors import InputError, LimitError
from mapgen.imagery.limits import MAX_FILES, MAX_FOLDER_DEPTH, MAX_ZIP_MEMBERS
from mapgen.store.files import sqlite_uri
from mapgen.store.lock import WORK
from mapgen.store.schema import INPUTS_FOLDER, MAP_PATTERNS

# No GDAL that pip installs can read these. They are listed so that they are reported, and not skipped.
PROPRIETARY = {".sid": "MrSID", ".ecw": "ECW"}

_RASTERS = {".tif", ".tiff", ".gtif", ".btf", ".jp2", ".j2k", ".vrt", ".img", ".ntf", ".nitf", ".bil", ".bip"}
_RASTERS |= {".bsq", ".pix", ".jpx", ".jpf", ".ers", ".mrf", *PROPRIETARY}
# These may hold imagery or something else, so the user is told that they were not searched.
_CONTAINERS = (
    *(".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".tif.gz", ".tiff.gz", ".jp2.gz"),
    *(".kmz", ".mbtiles", ".pmtiles", ".tpk", ".tpkx", ".nc", ".hdf", ".h5", ".adf"),
)
_MAX_THUMBNAIL_BYTES = 2**20
# Without a sidecar that places it, one of these in a folder is a thumbnail or a screenshot.
_PICTURES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif"}
_URL = re.compile(r"(https?|s3|gs|az)://|/vsi(curl|s3|gs|az)[/?]", re.IGNORECASE)

log = logging.getLogger(__name__)


def is_url(uri: str) -> bool:
    return _URL.match(uri) is not None


def is_http(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def find_rasters(paths: Sequence[str | Path]) -> list[str]:
    """Each raster once, as GDAL names it."""
    found: dict[str, None] = {}
    for path in map(str, paths):
        matched = False
        for uri in _expand(path):
            found[uri], matched = None, True
            if len(found) > MAX_FILES:
                raise LimitError(f"{path} holds over {MAX_FILES:,} rasters, the limit. Map it in parts.")
        if not matched:
            raise InputError(
                f"{path} holds no imagery. Give GeoTIFF, JPEG 2000 or VRT files, "
                "or PNG or JPEG files with world files."
            )
    return list(found)


def _expand(text: str) -> Iterator[str]:
    if is_url(text) or text.startswith("/vsizip/"):
        yield text
        return
    if not text.strip():
        raise InputError("An imagery path is empty. Give a raster, a folder, a glob or a URL.")
    # os.path, unlike pathlib, takes an unknown ~name or an overlong name for a missing file.
    text = os.path.expanduser(text)  # noqa: PTH111
    if os.path.isfile(text):  # noqa: PTH113
        path = _absolute(Path(text))
        yield from _members(path) if path.suffix.lower() == ".zip" else [str(path)]
        return
    matches = [text] if os.path.isdir(text) else sorted(glob.glob(text, recursive=True))  # noqa: PTH112, PTH207
    if not matches:
        raise InputError(f"{redact(text)} does not exist, and matches no file. Check the path.")
    seen: set[Path] = set()
    listings: dict[Path, set[str]] = {}
    for path in (_absolute(Path(match)) for match in matches):
        if path.is_dir():
            yield from _walk(path, seen, depth=0)
        else:
            if path.parent not in listings:
                listings[path.parent] = {entry.name.lower() for entry in _entries(path.parent)}
            yield from _rasters_in(path, listings[path.parent])


def _absolute(path: Path) -> Path:
    """A link to a file keeps its own name and its own sidecars."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}. Check its permissions.") from error


def _walk(folder: Path, seen: set[Path], *, depth: int) -> Iterator[str]:
    if folder in seen:  # a link leads back here
        return
    seen.add(folder)
    if depth > MAX_FOLDER_DEPTH:
        raise LimitError(f"{folder} lies over {MAX_FOLDER_DEPTH} folders deep, the limit. Name it directly.")
    entries = _entries(folder)
    names = {entry.name.lower() for entry in entries}
    if depth and "run.json" in names:  # an earlier map, which may lie beside its imagery
        own = (WORK, INPUTS_FOLDER, *MAP_PATTERNS)
        entries = [entry for entry in entries if not any(map(entry.match, own))]
    for entry in entries:
        if not entry.is_dir():
            yield from _rasters_in(entry, names)
        elif not _hidden(entry.name):
            yield from _walk(entry.resolve(), seen, depth=depth + 1)


def _rasters_in(path: Path, siblings: set[str]) -> Iterator[str]:
    if path.suffix.lower() == ".zip" and not _hidden(path.name):
        yield from _members(path)
    elif _is_raster(PurePath(path.name), siblings) or _has_tiles(path):
        yield str(path)
    elif not _hidden(path.name):
        _warn_if_imagery(path, siblings)


def _has_tiles(path: Path) -> bool:
    """Whether it is a GeoPackage with a raster. Most hold only vectors."""
    if path.suffix.lower() != ".gpkg" or _hidden(path.name):
        return False
    try:
        with closing(sqlite3.connect(sqlite_uri(path, "immutable=1"), uri=True)) as database:
            return bool(database.execute("SELECT 1 FROM gpkg_contents WHERE data_type = 'tiles'").fetchone())
    except sqlite3.Error:
        return False


def _warn_if_imagery(path: Path, siblings: set[str]) -> None:
    if path.name.lower().endswith(_CONTAINERS):
        log.warning("Skipping %s. If it holds imagery, unpack it, or give its path by itself.", path)
    elif path.suffix.lower() in _PICTURES and f"{path.stem.lower()}.tif" not in siblings:
        with suppress(OSError):
            if path.stat().st_size > _MAX_THUMBNAIL_BYTES:
                log.warning("Skipping %s, which has no world file to say where it lies.", path)


def _members(archive: Path) -> Iterator[str]:
    try:
        with zipfile.ZipFile(archive) as opened:
            members = sorted(opened.namelist())
    except (zipfile.BadZipFile, OSError):
        yield str(archive)  # it fails to open as a raster too, and is then reported by name
        return
    if len(members) > MAX_ZIP_MEMBERS:
        raise LimitError(f"{archive} holds over {MAX_ZIP_MEMBERS:,} files, the limit. Unpack it first.")
    names = {member.lower() for member in members}
    for member in members:
        if _is_raster(PurePosixPath(member), names):
            yield f"/vsizip/{archive.as_posix()}/{member}"
        elif member.lower().endswith((".zip", *_CONTAINERS)) and not _hidden(PurePosixPath(member).name):
            log.warning("Skipping %s in %s. If it holds imagery, unpack it.", member, archive)


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_raster(path: PurePath, siblings: set[str]) -> bool:
    suffix = path.suffix.lower()
    if any(map(_hidden, path.parts)):
        return False
    if suffix not in _PICTURES:
        return suffix in _RASTERS
    stem = path.with_suffix("").as_posix().lower()
    if f"{stem}.tif" in siblings:  # a preview, and the world file is the TIFF's
        return False
    sidecars = (f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld", f"{suffix}.aux.xml")
    return any(stem + sidecar in siblings for sidecar in sidecars)
