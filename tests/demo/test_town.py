import numpy as np
import pytest
import shapely

from mapgen.config.labels import LabelRules
from mapgen.demo.town import draw_town
from mapgen.geo import Grid
from mapgen.imagery.mosaic import open_mosaic
from mapgen.labels.read import read_labels


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    return draw_town(tmp_path_factory.mktemp("town"), size_px=640)


def shapes_in(path, town, kind):
    ground = open_mosaic([town.imagery]).footprint
    labels = read_labels([str(path)], near=ground, rules=LabelRules(), path=path.with_suffix(".sqlite"))
    return Grid(11, 0.6).to_metres(np.array([label.geometry for label in labels.features.read(kind)]))


def test_the_labels_have_every_flaw(town):
    true, given = (shapely.centroid(shapes_in(path, town, "building")) for path in (town.truth, town.osm))
    distances = shapely.distance(true[:, None], given)
    off_by = distances.min(axis=0)
    assert 0.25 < np.mean(distances.min(axis=1) > 5) < 0.5  # missing
    assert np.mean((off_by > 2) & (off_by < 5)) > 0.3  # shifted
    assert np.mean(off_by < 0.1) > 0.1  # right
    assert np.sum(off_by > 5) >= 2  # phantoms
    assert len(shapes_in(town.osm, town, "road")) < len(shapes_in(town.truth, town, "road"))


def test_the_same_seed_gives_the_same_town_and_leaves_its_imagery_untouched(tmp_path):
    first = draw_town(tmp_path, size_px=128)
    labels, written = first.osm.read_bytes(), first.imagery.stat().st_mtime_ns
    again = draw_town(tmp_path, size_px=128)
    assert (again.osm.read_bytes(), again.imagery.stat().st_mtime_ns) == (labels, written)
    assert draw_town(tmp_path, seed=1, size_px=128).osm.read_bytes() != labels
