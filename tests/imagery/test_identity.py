"""A mosaic's fingerprint changes when its pixels may have, and only then."""

import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from mapgen.config.network import unsigned
from mapgen.config.recipe import Recipe
from mapgen.imagery.mosaic import open_mosaic
from mapgen.pipeline.imagery import open_imagery
from tests.support.naip import serve_naip
from tests.support.rasters import scene, window_at, write_raster, write_vrt

RGB = scene(64, 64)


@pytest.fixture
def naip():
    with serve_naip() as server:
        server.set(signed=False)
        yield server


def key(path):
    return open_mosaic([path]).cell_fingerprint(window_at(64, 64))


@pytest.mark.parametrize("etags", [True, False])
def test_a_url_changes_with_its_file_and_its_query_but_not_its_signature(naip, tmp_path, etags):
    naip.set(etags=etags)
    url = naip.add(write_raster(tmp_path / "ortho.tif", RGB))
    first = key(f"{url}?year=2018&sig=a&se=1")
    assert key(f"{url}?se=2&sig=b&year=2018") == first
    assert key(f"{url}?year=2022&sig=a&se=1") != first
    write_raster(tmp_path / "ortho.tif", 255 - RGB)
    assert key(f"{url}?year=2018&sig=a&se=1") != first


@pytest.mark.parametrize(
    "query",
    [
        "sv=1&st=1&se=2&sr=b&sp=r&skoid=1&sktid=1&skt=1&ske=1&sks=b&skv=1&sig=x",
        "X-Amz-Date=1&X-Amz-Credential=a&X-Amz-Signature=x",
        "Expires=1&Signature=x&Key-Pair-Id=k",
        "token=x",
        "__token__=x&exp=1",
    ],
)
def test_signatures_of_the_usual_stores(query):
    assert unsigned(f"https://me:pw@host/a.tif?{query}&state=ca") == "https://host/a.tif?state=ca"


def test_what_only_resembles_part_of_a_signature_is_kept():
    assert unsigned("https://host/a.tif?st=ca&sr=3857") == "https://host/a.tif?sr=3857&st=ca"


def test_a_catalogue_scene_changes_with_its_item_and_with_its_file(naip, tmp_path):
    naip.add(write_raster(tmp_path / "a.tif", RGB))
    recipe = Recipe(bbox=window_at().outline().bounds, sources=naip.settings(tmp_path))
    first = open_imagery(recipe).fingerprint()
    assert open_imagery(recipe).fingerprint() == first
    naip.items[0]["properties"]["updated"] = "2024-01-01T00:00:00Z"
    naip.set(items=naip.items)
    updated = open_imagery(recipe).fingerprint()
    write_raster(tmp_path / "a.tif", 255 - RGB)
    assert len({first, updated, open_imagery(recipe).fingerprint()}) == 3


@pytest.fixture(params=[0, 1, 3], ids="{} VRTs deep".format)
def nested(request, tmp_path):
    """A tile, and the file through which it is opened."""
    tile = top = write_raster(tmp_path / "tile.tif", RGB)
    for level in range(request.param):
        top = write_vrt(tmp_path / str(level) / "all.vrt", top)
    return tile, top


def test_a_changed_tile(nested):
    tile, top = nested
    before = key(top)
    assert key(top) == before
    write_raster(tile, 255 - RGB)
    assert key(top) != before


def test_a_changed_archive_under_a_vrt(tmp_path):
    archive, top = tmp_path / "tiles.zip", tmp_path / "all.vrt"

    def pack(rgb):
        with zipfile.ZipFile(archive, "w") as file:
            file.write(write_raster(tmp_path / "tile.tif", rgb), "tile.tif")

    pack(RGB)
    rasterio.shutil.copy(f"/vsizip/{archive.as_posix()}/tile.tif", top, driver="VRT")
    before = key(top)
    pack(255 - RGB)
    assert key(top) != before
    assert open_mosaic([top]).source.local_files() == {top, archive}


@pytest.mark.parametrize("suffix", [".msk", ".ovr"])
def test_a_sidecar_that_comes_or_goes(nested, tmp_path, suffix):
    tile, top = nested
    twin = write_raster(tmp_path / "twin" / "tile.tif", RGB)
    with rasterio.Env(TIFF_USE_OVR=True, GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(twin, "r+") as dataset:
        dataset.build_overviews([2])
        dataset.write_mask(np.eye(64, dtype=bool))
    without = key(top)
    sidecar = twin.with_name(twin.name + suffix).rename(tile.with_name(tile.name + suffix))
    assert key(top) != without
    sidecar.unlink()
    assert key(top) == without


def test_statistics_that_qgis_saves_change_nothing(nested):
    tile, top = nested
    before = key(top)
    with rasterio.open(tile) as dataset:
        dataset.stats()
    assert tile.with_name("tile.tif.aux.xml").exists()
    assert key(top) == before
