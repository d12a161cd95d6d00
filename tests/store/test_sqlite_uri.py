from pathlib import PurePosixPath, PureWindowsPath

import pytest

from mapgen.store.files import sqlite_uri


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath("//server/share/a b.gpkg"), "file:////server/share/a%20b.gpkg"),
        (PureWindowsPath("C:/maps/a.gpkg"), "file:///C:/maps/a.gpkg"),
        (PurePosixPath("/maps/a?.gpkg"), "file:///maps/a%3F.gpkg"),
    ],
)
def test_sqlite_is_never_given_a_host(path, expected):
    assert sqlite_uri(path, "mode=ro") == f"{expected}?mode=ro"
