"""Real imagery through real servers, mapped by the shipped model, and shown by real QGIS."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

import mapgen
from mapgen.config.mapping import MappingSettings
from mapgen.config.recipe import Recipe
from mapgen.errors import SourceError
from mapgen.imagery.mosaic import open_mosaic
from mapgen.qgis.basemap import write_basemap
from tests.support.imagery_services import PATHS, ImageryServer, Raster
from tests.support.mapserver import MapServer
from tests.support.qgis_runner import run_in_qgis
from tests.support.rasters import GRID, window_at, write_raster
from tests.support.village import overlap, read_features

WHOLE = window_at(768, 768)
BOX = WHOLE.expand(-24).outline().bounds
REAL = {
    "WMS 1.3.0": ("/mapserv", {}),
    "WMS 1.1.1 in Web Mercator": ("/mapserv?version=1.1.1", {"offered": "EPSG:3857"}),
    "WMS 1.3.0 in degrees": ("/mapserv", {"offered": "EPSG:4326"}),
    "WMTS": ("/mapcache/wmts", {}),
    "WMTS in degrees": ("/mapcache/wmts/1.0.0/WMTSCapabilities.xml?tilematrixset=WGS84", {}),
    "XYZ": ("/mapcache/gmaps/ortho@GoogleMapsCompatible/{z}/{x}/{y}.png", {}),
    "XYZ of JPEG": ("/mapcache/gmaps/ortho@GoogleMapsCompatible/{z}/{x}/{y}.jpg", {"tile_format": "JPEG90"}),
}


@pytest.fixture(scope="module")
def ortho(tmp_path_factory):
    """Nine Californian chips, side by side."""
    chips = []
    for path in sorted(Path(os.environ["MAPGEN_DATA"], "california/train/mapped").glob("*.tif"))[::57]:
        with rasterio.open(path) as dataset:
            chips.append(dataset.read((1, 2, 3)))
    return write_raster(
        tmp_path_factory.mktemp("ortho") / "ortho.tif", np.block([chips[n : n + 3] for n in (0, 3, 6)])
    )


def buildings(address, out, **fields):
    result = mapgen.predict(address, recipe=Recipe(**fields), bbox=BOX, out=out)
    assert not result.failures
    return shapely.union_all([shape for shape, _ in read_features(out / "buildings.geojson")])


@pytest.fixture(scope="module")
def local(ortho):
    found = buildings(ortho, ortho.with_name("map"))
    assert len(found.geoms) > 100
    return found


@pytest.mark.parametrize("name", REAL)
def test_a_real_server_gives_the_map_of_the_file(ortho, local, tmp_path, name):
    path, options = REAL[name]
    with MapServer(ortho, tmp_path, **options) as server:
        found = buildings(server.url + path, tmp_path / "map", sources=server.settings(tmp_path / "cache"))
    if "offered" in options:
        assert options["offered"] in server.requests[-1][1].values()
    print(f"{name}: building IoU {overlap(found, local):.3f}")
    # Compression alone changes the map.
    assert overlap(found, local) >= (0.92 if "JPEG" in name else 0.95)


def test_dask_workers_share_the_cache_and_the_connections(ortho, local, tmp_path):
    mapping = MappingSettings(workers=2, windows_per_cell=1)
    with ImageryServer({1: Raster(ortho, "2020-06-01")}, latency_s=0.1) as server:
        sources = server.settings(tmp_path / "cache", request_px=256, service_connections=3)
        found = buildings(server.address("image"), tmp_path / "map", sources=sources, mapping=mapping)
    assert overlap(found, local) >= 0.99
    assert len(server.images) == len(set(server.images))
    assert server.most_active <= 3


def test_mapservers_own_error_is_quoted(ortho, tmp_path):
    (gone := tmp_path / "gone.tif").symlink_to(ortho)
    with MapServer(gone, tmp_path) as server:
        gone.unlink()
        with pytest.raises(SourceError, match=r"answered with an error.*ortho"):
            open_mosaic([f"{server.url}/mapserv"], area=shapely.box(*BOX), settings=server.settings(tmp_path))


def test_qgis_shows_each_kind_in_its_place(ortho, tmp_path):
    with (
        ImageryServer({1: Raster(ortho, "2020-06-01")}) as made,
        MapServer(ortho, tmp_path, offered="EPSG:4326 EPSG:3857") as real,
    ):
        addresses = [*map(made.address, PATHS), f"{real.url}/mapserv", f"{real.url}/mapcache/wmts"]
        files, systems = [], []
        for number, address in enumerate(addresses):
            mosaic = open_mosaic(
                [address], area=shapely.box(*BOX), settings=made.settings(tmp_path), plans_only=True
            )
            (folder := tmp_path / str(number)).mkdir()
            (layer,) = write_basemap(folder, folder, mosaic, Recipe())
            files.append(folder / layer.file)
            systems.append(layer.crs)
        script = """
            result = []
            for file, system in zip(files, systems):
                layer = QgsRasterLayer(file)
                layer.setCrs(QgsCoordinateReferenceSystem(system))
                result.append(render([layer], crs, extent, f"{file}.png", (256, 256)))
        """
        middle = WHOLE.expand(-256)
        assert not any(
            run_in_qgis(script, files=files, systems=systems, crs=GRID.crs, extent=middle.bounds_m)
        )
    expected = open_mosaic([ortho]).read(middle).rgb.transpose(1, 2, 0)
    for address, file in zip(addresses, files, strict=True):
        shown = np.asarray(Image.open(f"{file}.png").convert("RGB"))
        assert np.corrcoef(shown.ravel(), expected.ravel())[0, 1] > 0.93, address
