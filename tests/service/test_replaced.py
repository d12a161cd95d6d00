"""What is served follows its files."""

import io
import os
import shutil
import time

import pytest
import rasterio.shutil
import shapely
from PIL import Image

from mapgen.model.folder import load_model
from mapgen.pipeline.api import predict
from mapgen.service.watch import FileWatch
from mapgen.service.xyz import Tile
from tests.support import scenes
from tests.support.service import HOUSES, address, running, service_for, to_lonlat

FAR_HOUSE = shapely.box(2020, 20, 2035, 35)


def tile_at(house):
    point = to_lonlat(house.centroid)
    return Tile.at(point.x, point.y, 15)


def buildings_at(client, house):
    features = client.get(address(tile_at(house), "geojson")).json()["features"]
    return sum(feature["properties"]["class"] == "building" for feature in features)


def picture_at(client, house):
    return Image.open(io.BytesIO(client.get(address(tile_at(house), "png", "imagery")).content))


def write_far_scene(path):
    return scenes.write_scene(path, (100, 100), [FAR_HOUSE], left_m=2000)


def test_everything_follows_a_replaced_map(town, tmp_path):
    out = shutil.copytree(town.out, tmp_path / "out")
    shutil.copytree(town.model, out / "model")
    with running(service_for(out)) as client:
        before = client.get("/v1/tilejson.json").json()
        assert (buildings_at(client, FAR_HOUSE), picture_at(client, FAR_HOUSE).getbbox()) == (0, None)

        predict(write_far_scene(tmp_path / "far.tif"), model=town.model, out=out)
        load_model(town.model).with_card(halo_px=48).save(out / "model")
        after = client.get("/v1/tilejson.json").json()
        assert "buildings 1, roads 0" in after["description"]
        assert shapely.box(*after["bounds"]).contains(to_lonlat(FAR_HOUSE))
        assert (before["mapgen"]["compared"], after["mapgen"]["compared"]) == (True, False)
        assert before["mapgen"]["version"] != after["mapgen"]["version"]
        assert (buildings_at(client, FAR_HOUSE), buildings_at(client, HOUSES[0])) == (1, 0)
        assert picture_at(client, FAR_HOUSE).getbbox() is not None
        assert client.get("/v1/model").json()["halo_px"] == 48


def test_a_map_that_is_gone_is_an_error_until_it_is_back_and_uploads_go_on(town, tmp_path):
    out = shutil.copytree(town.out, tmp_path / "out")
    with running(service_for(out, model=town.model)) as client:
        out.rename(tmp_path / "aside")
        assert client.get("/v1/tilejson.json").status_code == 502
        far = write_far_scene(tmp_path / "far.tif")
        assert len(client.post("/v1/predict", files={"image": far.read_bytes()}).json()["features"]) == 1
        (tmp_path / "aside").rename(out)
        assert buildings_at(client, HOUSES[0]) > 0


@pytest.mark.parametrize("served", ["tiles/a.tif", "tiles", "outer.vrt"])
def test_live_tiles_follow_their_file(town, tmp_path, served):
    image = scenes.write_scene(tmp_path / "tiles" / "a.tif", (200, 200), HOUSES[:1])
    rasterio.shutil.copy(image, tmp_path / "inner.vrt", driver="VRT")
    inner = (tmp_path / "inner.vrt").read_text("utf-8")
    (tmp_path / "outer.vrt").write_text(inner.replace("tiles/a.tif", "inner.vrt"), "utf-8")
    with running(service_for(model=town.model, imagery=[tmp_path / served])) as client:
        before = picture_at(client, HOUSES[0]).tobytes()
        assert buildings_at(client, HOUSES[0]) == 1
        image.write_bytes(scenes.write_scene(tmp_path / "new" / "a.tif", (200, 200), HOUSES[:2]).read_bytes())
        assert buildings_at(client, HOUSES[0]) == 2
        assert picture_at(client, HOUSES[0]).tobytes() != before


def test_a_new_file_in_the_folder_is_served_and_other_files_change_nothing(town, tmp_path):
    scenes.write_scene(tmp_path / "a.tif", (100, 100), HOUSES[:1])
    (tmp_path / "east").mkdir()
    service = service_for(model=town.model, imagery=[tmp_path])
    with running(service) as client:
        live_map = service.content.latest.map
        (tmp_path / "notes.txt").touch()
        assert buildings_at(client, FAR_HOUSE) == 0
        assert service.content.latest.map is live_map
        write_far_scene(tmp_path / "east" / "b.tif")
        assert buildings_at(client, FAR_HOUSE) == 1


def test_the_watch_sees_sidecars_and_what_was_written_during_the_reading(tmp_path):
    image, before_ns = tmp_path / "a.tif", time.time_ns()
    for name in ("a.tif", "a.tfw", "server.log"):
        (tmp_path / name).touch()
    assert FileWatch([image], read_since_ns=before_ns).has_changed()

    watch = FileWatch([image], read_since_ns=time.time_ns() + 10**9)
    (tmp_path / "server.log").write_bytes(os.urandom(8))
    assert not watch.has_changed()
    (tmp_path / "a.tfw").write_bytes(os.urandom(8))
    assert watch.has_changed()
