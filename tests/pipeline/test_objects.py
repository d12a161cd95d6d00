"""Arrays, datasets, GeoDataFrames and geometry give what their files give."""

import logging

import geopandas
import numpy as np
import pandas
import pytest
import rasterio
import rioxarray
import shapely
import xarray
from rasterio.vrt import WarpedVRT

import mapgen
from tests.support.rasters import write_raster
from tests.support.scenes import GRID, NORTH, WEST, small_model
from tests.support.village import HOUSES, MAIN_STREET, SIDE_STREET, in_metres, write_labels, write_village

CRS = "EPSG:26911"

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rioxarray")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return write_village(tmp_path_factory.mktemp("objects") / "village.tif")


@pytest.fixture(scope="module")
def model_folder(image):
    return small_model(image.with_name("model"))


@pytest.fixture(scope="module")
def model(model_folder):
    return mapgen.load_model(model_folder, device="cpu")


@pytest.fixture(scope="module")
def expected(image, model_folder):
    result = mapgen.predict(image, model=model_folder, out=image.with_name("map"))
    assert (result.buildings, result.roads) == (9, 3)
    return shapes_of(result)


@pytest.fixture
def dataset(image):
    with rasterio.open(image) as opened:
        yield opened


@pytest.fixture
def array(image):
    with rioxarray.open_rasterio(image) as opened:
        yield opened


def shapes_of(result):
    return {shape.wkb for name in ("buildings", "roads") for shape in result.to_geodataframe(name).geometry}


def place(dataset):
    return {"transform": dataset.transform, "crs": dataset.crs}


def frame(shapes, **columns):
    return geopandas.GeoDataFrame(columns, geometry=list(map(in_metres, shapes)), crs=CRS)


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels,
        lambda pixels: pixels.transpose(1, 2, 0),
        lambda pixels: np.concatenate([pixels, pixels[1:2] // 2]),
    ],
    ids=["bands first", "bands last", "near-infrared"],
)
def test_a_numpy_array(model, dataset, expected, convert):
    assert shapes_of(model.predict(convert(dataset.read()), **place(dataset))) == expected


@pytest.mark.parametrize("dtype", ["int64", "float16", ">u2"])
def test_other_numbers_are_scaled_as_a_files_are(model, dataset, tmp_path, dtype):
    file = write_raster(tmp_path / "deep.tif", dataset.read().astype(np.uint16), west=WEST, north=NORTH)
    result = model.predict(dataset.read().astype(dtype), **place(dataset))
    assert (result.buildings, shapes_of(result)) == (9, shapes_of(model.predict(file)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array,
        lambda array: array.transpose("x", "y", "band").chunk(100),
        lambda array: array.sortby("y"),
        lambda array: array.assign_coords(band=["red", "green", "blue"])[::-1],
        lambda array: array.assign_attrs(long_name=("red", "green", "blue"))[::-1],
        lambda array: array.assign_coords(band=["red", "green", "blue"]).to_dataset("band"),
    ],
    ids=["as opened", "lazy and turned", "south first", "named", "described", "dataset"],
)
def test_an_xarray_array(model, array, expected, convert):
    assert shapes_of(model.predict(convert(array))) == expected


def test_a_slice_of_an_xarray_array_keeps_its_place_and_date(model, array):
    part = array[:, 70:, 150:].expand_dims(time=[np.datetime64("2020-06-01")])
    buildings = model.predict(part).to_geodataframe(crs=CRS)
    assert list(buildings.image_date) == ["2020-06-01"] * 2
    assert buildings.union_all().hausdorff_distance(frame(HOUSES[5::3]).union_all()) < 1.5


def test_datasets_that_are_no_plain_file(model, image, dataset, expected):
    with rasterio.MemoryFile(image.read_bytes()) as memory, memory.open() as held:
        assert shapes_of(model.predict(held)) == expected
    with pytest.raises(mapgen.InputError, match="is closed"):
        model.predict(held)
    with WarpedVRT(dataset, transform=dataset.transform, width=128, height=256) as west:
        assert model.predict(west).buildings == 6
    assert set(model.predict(dataset).to_geodataframe().image_id) == {"village"}


def test_a_mask_and_an_area_leave_ground_out(model, dataset):
    pixels = np.ma.masked_array(dataset.read())
    pixels[:, :, 128:] = np.ma.masked
    assert model.predict(pixels, **place(dataset)).buildings == 6
    north = shapely.box(0, 0, 150, 45)
    for area in (frame([north]).to_crs(2229), GRID.to_lonlat(in_metres(north))):
        assert model.predict(dataset, area=area).buildings == 3


def test_a_loaded_model_leaves_no_file_and_its_result_has_a_picture(model, array, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    result = model.predict(array)
    assert not list(tmp_path.iterdir())
    assert repr(result) == "Prediction(buildings=9, roads=3)"
    assert result.to_networkx().number_of_edges() == 6
    assert (40, 160, 40) in {colour for _, colour in result.picture().getcolors(10**6)}


def test_a_folder_keeps_an_array_so_that_the_same_call_resumes(
    dataset, model_folder, expected, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    pixels, options = dataset.read(), {"model": model_folder, "out": tmp_path, **place(dataset)}
    mapgen.predict(pixels, **options)
    assert shapes_of(mapgen.predict(pixels.copy(), **options)) == expected
    assert "Reused" in caplog.text
    with rasterio.open(tmp_path / "basemap_1.xml") as basemap:
        assert (basemap.read()[:3] == pixels).all()

    (tmp_path / "inputs" / "mine").mkdir()
    for width in (128, 64, 32):
        result = mapgen.predict(pixels[:, :, :width], **options)
    assert result.buildings < 6
    assert len(list(tmp_path.glob("inputs/*/array.tif"))) == 2
    assert (tmp_path / "inputs" / "mine").exists()


def test_labels_references_and_areas(image, model_folder, tmp_path):
    """The buildings are as OSMnx gives them, and the roads are a county's, in feet."""
    buildings = frame(HOUSES[:5], building=["yes"] * 5, levels=[1, None, np.inf, 2, 3], nodes=[[1, 2]] * 5)
    buildings.index = pandas.MultiIndex.from_tuples(("way", number) for number in range(1, 6))
    roads = frame([MAIN_STREET], name=['=O\'Brien "Peñasco"'], built=[pandas.Timestamp("1990-01-01")])
    west = frame([shapely.box(0, 0, 100, 153)])
    result = mapgen.predict(
        image,
        osm=[buildings, roads.to_crs(2229)],
        area=west.geometry,
        model=model_folder,
        out=tmp_path / "map",
    )
    assert sorted(result.to_geodataframe().osm_id.dropna()) == ["way/1", "way/2", "way/4", "way/5"]
    assert set(result.to_geodataframe("roads").name.dropna()) == set(roads.name)

    lonlat = [GRID.to_lonlat(in_metres(shape)) for shape in (*HOUSES, MAIN_STREET, SIDE_STREET)]
    assert mapgen.compare(result.folder, reference=lonlat[:2]).record.total("building", "new").count == 4
    file = write_labels(tmp_path / "truth.geojson", [*HOUSES, MAIN_STREET, SIDE_STREET])
    east = frame([shapely.box(100, 0, 160, 160)])
    from_objects, from_file = (
        mapgen.evaluate(result.folder, reference=truth, imagery=image, ignore=east)
        for truth in (lonlat, file)
    )
    assert from_objects == from_file
    assert from_objects.building_f1 == 1


def test_a_box_may_be_a_frames_bounds(image, model_folder, tmp_path):
    box = frame([shapely.box(0, 0, 150, 45)]).to_crs(4269).total_bounds
    assert mapgen.predict(image, bbox=box, model=model_folder, out=tmp_path).buildings == 3


def test_objects_that_cannot_be_placed_are_refused(model, image, dataset, array):
    pixels, placed = dataset.read(), place(dataset)
    for imagery, options, cause in [
        (pixels, {}, "`transform` and its `crs`"),
        (pixels, placed | {"transform": dataset.transform.to_gdal()}, "from_gdal"),
        (pixels, placed | {"crs": "EPSG:0"}, "not a CRS"),
        (pixels[None], placed, "shape"),
        (pixels[0], placed, "one band"),
        (pixels > 0, placed, "holds bool"),
        (image, placed, "one array"),
        ({"pixels": pixels}, {}, "cannot be a dict"),
        ([], {}, "No imagery"),
        (array.drop_vars("spatial_ref"), {}, "no CRS"),
        (array.drop_vars(["x", "y"]), {}, "no x and y"),
        (array.sel(y=slice(NORTH - 50, NORTH)), {}, "order of its slices"),
        (array[:, :, [0, 1, 2, 3, 100]], {}, "evenly spaced"),
        (xarray.concat([array] * 2, "time"), {}, "Select one image"),
        (xarray.DataArray(pixels), {}, "Cannot place"),
        (image, {"area": shapely.box(WEST, NORTH - 50, WEST + 50, NORTH)}, "not in longitude and latitude"),
        (image, {"area": frame([])}, "no geometry"),
        (image, {"area": pandas.DataFrame({"x": [1]})}, "cannot be a DataFrame"),
    ]:
        with pytest.raises(mapgen.InputError, match=cause):
            model.predict(imagery, **options)
    with pytest.raises(mapgen.InputError, match="load_model"):
        mapgen.predict(array)
