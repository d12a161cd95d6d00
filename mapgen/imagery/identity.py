"""Stamps that change when a raster's pixels may have changed, so that old results are never reused."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rasterio.io import DatasetReader

from mapgen.config.network import unsigned
from mapgen.errors import SourceError
from mapgen.imagery.access import GDAL_ERRORS, Access
from mapgen.imagery.discover import is_http, is_url
from mapgen.imagery.radiometry import sample_windows
from mapgen.imagery.vrt import members_of

if TYPE_CHECKING:
    from mapgen.sources.download import RemoteFile

# GDAL finds these beside a file by its name. They supply its mask and its overviews.
_SIDECARS = (".msk", ".MSK", ".ovr", ".OVR", ".msk.ovr")
_SAMPLE_PX, _SAMPLES = 32, 3


def stamps_of(
    location: str, dataset: DatasetReader, access: Access, remote: "RemoteFile | None"
) -> dict[str, object]:
    """A stamp for the file, and for each file that GDAL reads with it, through VRTs of any depth.

    `remote` is the file's `remote_version`.
    """
    stamps: dict[str, object] = {}
    _add_stamps(location, dataset, access, stamps, remote, depth=0)
    return stamps


def _add_stamps(
    location: str,
    dataset: DatasetReader,
    access: Access,
    stamps: dict[str, object],
    remote: "RemoteFile | None",
    *,
    depth: int,
) -> None:
    if is_url(location):
        stamps[location] = _remote_stamp(location, dataset, remote)
    else:
        # Not the .aux.xml, to which QGIS writes statistics whenever it shows a file.
        files = [file for file in dataset.files if not is_url(file) and not file.lower().endswith(".aux.xml")]
        stamps |= {normal_path(file): _local_stamp(file) for file in (location, *files)}
    for member in dict.fromkeys(member.location for member in members_of(dataset, depth=depth)):
        if not is_url(member):
            member = normal_path(member)
            sidecars = filter(os.path.isfile, (member + suffix for suffix in _SIDECARS))
            stamps |= {file: _local_stamp(file) for file in (member, *sidecars)}
        if is_url(member) or member.lower().endswith(".vrt"):
            with suppress(*GDAL_ERRORS), access.open(member) as inner:  # its cells will fail, and say why
                _add_stamps(member, inner, access, stamps, remote_version(member, access), depth=depth + 1)


def normal_path(file: str) -> str:
    """Without `..`, and with the double slash that makes the archive of a `/vsizip//` path absolute."""
    prefix = "/vsizip/" if file.startswith("/vsizip/") else ""
    return prefix + os.path.normpath(file.removeprefix(prefix))


def stored_file(uri: str) -> Path | None:
    """The file on disk, which for a member of an archive is the archive. None for a URL or a missing file."""
    path = Path(uri.removeprefix("/vsizip/"))
    return None if is_url(uri) else next((file for file in (path, *path.parents) if file.is_file()), None)


def _local_stamp(file: str) -> tuple[int, int] | str:
    stored = stored_file(file)
    return (stored.stat().st_size, stored.stat().st_mtime_ns) if stored else file


def remote_version(location: str, access: Access) -> "RemoteFile | None":
    """The size and ETag of an HTTP URL, if its server tells them."""
    if not is_http(url := location.removeprefix("/vsicurl/")):
        return None
    from mapgen.sources.download import Downloader  # a job on local files need not import an HTTP client

    with suppress(SourceError):
        return Downloader(access.settings).stat(url)
    return None


def _remote_stamp(location: str, dataset: DatasetReader, remote: "RemoteFile | None") -> list[object]:
    url = location.removeprefix("/vsicurl/")
    # A time of change counts whole seconds, and some servers give the same one for every file.
    return [unsigned(url), remote, None if remote and remote.has_etag else _pixel_digest(dataset)]


def _pixel_digest(dataset: DatasetReader) -> str:
    digest = hashlib.sha256()
    for window in sample_windows(dataset.shape, size_px=_SAMPLE_PX, per_side=_SAMPLES):
        digest.update(dataset.read(window=window).tobytes())
    return digest.hexdigest()
