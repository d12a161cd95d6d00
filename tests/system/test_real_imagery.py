"""Real imagery, real STAC replies and the shipped model."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import yaml
from rasterio.warp import Resampling, calculate_default_transform
from rasterio.warp import reproject as warp

from mapgen.cli import main
from mapgen.config.mapping import MappingSettings
from mapgen.config.recipe import Recipe
from mapgen.errors import InputError
from mapgen.geo import Grid
from mapgen.imagery.mosaic import open_mosaic
from mapgen.inference.backends import open_predictor
from mapgen.inference.mapper import Mapper
from mapgen.model.folder import load_model
from mapgen.pipeline.imagery import open_imagery
from mapgen.sources.stac import read_item
from mapgen.stitch.sweep import map_mosaic
from tests.support.naip import serve_naip
from tests.support.osm_servers import OverpassServer
from tests.support.rasters import write_raster


@pytest.fixture(scope="module")
def data():
    assert os.environ.get("MAPGEN_DATA"), "Set MAPGEN_DATA to the folder of benchmark data."
    return Path(os.environ["MAPGEN_DATA"])


@pytest.fixture(scope="module")
def chips(data):
    return sorted((data / "california" / "train" / "mapped").glob("claremont_2020_*.tif"))[:4]


@pytest.fixture
def naip():
    with serve_naip() as server:
        yield server


def mapped_m2(mosaic):
    """Each pixel counts once, in the zone that owns its centre."""
    total = 0
    for cell in mosaic.cells(0.6, 512):
        rows, cols = np.nonzero(mosaic.read(cell).valid)
        total += shapely.contains_xy(
            cell.owned_m(), (cell.col + cols + 0.5) * 0.6, (cell.row + rows + 0.5) * -0.6
        ).sum()
    return total * 0.36


def test_files_as_others_wrote_them(data):
    folder = data / "formats" / "imagery"
    naip = open_mosaic([folder / "m_*.tif"])
    assert {cell.grid.zone for cell in naip.cells(0.6, 512)} == {17, 18}
    assert naip.footprint.geom_type == "Polygon"
    assert mapped_m2(naip) == pytest.approx(Grid(17, 1).to_metres(naip.footprint).area, rel=0.003)
    assert [image.date for image in naip.images] == [None, None]

    berkeley = open_mosaic([folder / "berkeley_web_mercator.tif"])
    assert mapped_m2(berkeley) == pytest.approx(1361 * 827 * 0.941**2, rel=0.01)

    with pytest.raises(InputError, match="needs RGB"):
        open_mosaic([folder / "atlanta_pan_uint16.tif"])
    grey = open_mosaic([folder / "atlanta_pan_uint16.tif"], bands="gray")
    read = grey.read(grey.extent(next(grey.cells(0.6, 1 << 15))))
    assert 40 < np.median(read.rgb[:, read.valid]) < 160


def test_recorded_stac_replies(data, naip, tmp_path, monkeypatch):
    def reply(name):
        return json.loads((data / "formats" / "stac" / f"{name}.json").read_bytes())

    items = [
        *reply("pc_naip_items"),
        reply("pc_item_al_2019"),
        *reply("pc_items_response_limit1")["features"],
    ]
    naip.set(items=items, page_size=4)
    # Nothing here reads pixels, so the public addresses in the items are never opened.
    mosaic = open_imagery(Recipe(bbox=(-125, 17, -60, 50), sources=naip.settings(tmp_path)))
    assert {image.id: str(image.date) for image in mosaic.images} == {
        item["id"]: item["properties"]["datetime"][:10] for item in items
    }
    assert {image.resolution_m for image in mosaic.images} == {0.3, 0.6}

    for name in ("AWS_REQUEST_PAYER", "AWS_NO_SIGN_REQUEST"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="billed"):
        read_item(reply("aws_naip_source_item_ma_2021"), "asset", base_url=naip.url)


def rewritten(chip, folder, how):
    """The chip as another producer would deliver it. GDAL does the warping."""
    with rasterio.open(chip) as source:
        pixels, crs, transform, bounds = source.read(), source.crs, source.transform, source.bounds
    target = {"degrees": (4326, None), "feet": (2229, 1.0), "0.3 m": (crs, 0.3), "1 m": (crs, 1.0)}.get(how)
    if target:
        new_crs = rasterio.CRS.from_user_input(target[0])
        placed, width, height = calculate_default_transform(
            crs, new_crs, 256, 256, *bounds, resolution=target[1]
        )
        moved = np.zeros((3, height, width), dtype=np.uint8)
        places = {"src_transform": transform, "src_crs": crs, "dst_transform": placed, "dst_crs": new_crs}
        warp(pixels[:3], moved, resampling=Resampling.cubic, **places)
        return write_raster(folder / chip.name, moved, crs=new_crs, transform=placed, nodata=0)
    values = {
        "12 bits": pixels.astype(np.uint16) * 16,
        "float": pixels / np.float32(255),
        "infrared": pixels[[3, 0, 1]],
    }[how]
    return write_raster(folder / chip.name, values, crs=crs, transform=transform)


@pytest.fixture(scope="module")
def buildings_of():
    mapper = Mapper(open_predictor(load_model(None)), MappingSettings())

    def buildings(paths, **options):
        found = map_mosaic(mapper, open_mosaic(paths, **options))
        return [feature.geometry for feature in found if feature.kind == "building"]

    return buildings


@pytest.mark.parametrize(
    ("how", "least_iou"),
    [
        ("12 bits", 0.97),
        ("float", 0.99),
        ("0.3 m", 0.9),
        ("feet", 0.9),
        ("degrees", 0.88),
        ("1 m", 0.8),
        ("infrared", 0.7),
    ],
)
def test_the_same_scene_in_another_form_gives_about_the_same_map(
    chips, buildings_of, tmp_path, how, least_iou
):
    usual = buildings_of(chips)
    other = buildings_of(
        [rewritten(chip, tmp_path, how) for chip in chips], bands="cir" if how == "infrared" else None
    )
    one, two = shapely.union_all(usual), shapely.union_all(other)
    print(f"{how}: {len(other)} of {len(usual)} buildings, IoU {(one & two).area / (one | two).area:.3f}")
    assert len(usual) > 30
    assert len(other) == pytest.approx(len(usual), rel=0.15)
    assert (one & two).area / (one | two).area >= least_iou


def command(*arguments):
    with pytest.raises(SystemExit) as leaving:
        main([str(argument) for argument in arguments])
    assert leaving.value.code == 0


def features(folder, names=("buildings", "roads")):
    return [json.loads((folder / f"{name}.geojson").read_bytes())["features"] for name in names]


@pytest.fixture
def served(data, chips, naip, tmp_path):
    """A recipe whose services are on loopback, with short pages and tokens, and the box of the chips."""
    for chip in chips:
        naip.add(chip, date="2020-05-17")
        naip.add(chip, date="2018-07-01", item_id=f"older_{chip.stem}")
    # A token expires during the job, but outlasts the six requests of a first read on each of a few threads.
    naip.set(page_size=3, token_uses=20)
    naip.fail("search", None, 504)
    with OverpassServer(data / "california" / "osm.osm.pbf", faults=["timeout remark"]) as overpass:
        sources = naip.settings(tmp_path, overpass_url=overpass.settings(tmp_path).overpass_url)
        recipe = tmp_path / "loopback.yaml"
        recipe.write_text(yaml.safe_dump({"sources": sources.model_dump(mode="json")}), encoding="utf-8")
        yield recipe, ",".join(map(str, open_mosaic(chips).footprint.buffer(0.001).bounds))


def test_predict_on_a_box_gives_the_map_of_the_local_files(chips, served, naip, tmp_path):
    recipe, box = served
    command("predict", "--recipe", recipe, "--bbox", box, "--out", tmp_path / "streamed")
    command("predict", *chips, "--out", tmp_path / "local")
    streamed, local = features(tmp_path / "streamed"), features(tmp_path / "local")
    assert all(streamed)
    assert {feature["properties"]["image_date"] for layer in streamed for feature in layer} == {"2020-05-17"}
    for layer in streamed:
        for feature in layer:
            feature["properties"]["image_date"] = None  # the chips do not state it
    assert streamed == local
    assert len(naip.requests("token")) > 1
    assert not any(
        b"SECRET" in path.read_bytes() for path in (tmp_path / "streamed").rglob("*") if path.is_file()
    )


def test_run_on_a_box_gives_the_model_and_the_map_of_fetched_files(served, naip, tmp_path):
    recipe, box = served
    training = ("--steps", 6, "--rounds", 0, "--init", "random", "--seed", 1)
    streamed, local = tmp_path / "streamed", tmp_path / "local"
    command("run", recipe, "--bbox", box, *training, "--out", streamed)
    command("fetch", recipe, "--bbox", box, "--out", tmp_path / "saved")
    asked = len(naip.requests())
    # The loopback settings stay in force, so a slip could not reach a public service.
    saved = tmp_path / "saved" / "recipe.yaml"
    saved.write_text(saved.read_text("utf-8") + recipe.read_text("utf-8"), encoding="utf-8")
    command("run", saved, *training, "--out", local)
    assert len(naip.requests()) == asked
    names = "buildings", "roads", "unconfirmed", "labels/buildings", "labels/roads"
    assert all(features(streamed, names)[3:])
    assert features(streamed, names) == features(local, names)
    weights = Path("model", "weights.safetensors")
    assert (streamed / weights).read_bytes() == (local / weights).read_bytes()
