import pytest

from tests.support.maps import flat_image, village, write_map


@pytest.fixture
def remap(tmp_path):
    """Writes the map, as a run that found these features would."""

    def write(features, *, image="scene.tif", **options):
        write_map(tmp_path / "out", [flat_image(tmp_path / image)], features, **options)
        return tmp_path / "out"

    return write


@pytest.fixture
def out(remap):
    found, reference = village()
    return remap(found, reference=reference)
