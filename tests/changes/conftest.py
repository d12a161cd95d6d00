import shutil
from dataclasses import replace

import pytest

from tests.support.flights import fly_town


@pytest.fixture(scope="package")
def flown(tmp_path_factory):
    return fly_town(tmp_path_factory.mktemp("flown"))


@pytest.fixture
def copy(flown, tmp_path):
    """With an output folder that the test may change."""
    return replace(flown, out=shutil.copytree(flown.out, tmp_path / "out"))
