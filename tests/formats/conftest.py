import shutil

import pytest
import shapely

from mapgen.geo import Feature
from tests.support.maps import flat_image, house, lonlat, road, village, way, write_map

NAMES = ["=SUM(A1)", 'O\'Brien "Peñasco" <&> 路']


@pytest.fixture(scope="session")
def compared_map(tmp_path_factory):
    """A village in which a house, a courtyard house and three roads are new. Tests must not change it."""
    base, (found, reference) = tmp_path_factory.mktemp("compared"), village()
    yard = lonlat(shapely.box(200, 20, 240, 60) - shapely.box(210, 30, 230, 50))
    found += [Feature("building", yard, house(200, 20).properties | {"area_m2": 1200.0})]
    found += [road((150, 250), (200, 250)), road((150, 250), (100, 200))]
    found[-1].properties["width_m"] = None
    reference[3:4] = [
        way("way/4", (10, 101), (150, 101), name=NAMES[0]),
        way("way/6", (150, 101), (290, 101), name=NAMES[1]),
    ]
    write_map(base / "map", [flat_image(base / "=scène.tif")], found, reference=reference)
    return base / "map"


@pytest.fixture
def own_map(compared_map, tmp_path):
    return shutil.copytree(compared_map, tmp_path / "map")
