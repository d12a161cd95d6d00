"""Finding files, the formats that they come in, and what is said about those that cannot be used."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from pyproj import CRS
from rasterio.control import GroundControlPoint

from mapgen.errors import InputError, LimitError
from mapgen.imagery import discover
from mapgen.imagery.mosaic import open_mosaic
from tests.support.rasters import NORTH, WEST, scene, window_at, write_raster

RGB = scene(64, 64)
WINDOW = window_at(64, 64)
WORLD_FILE = f"0.6\r\n0\r\n0\r\n-0.6\r\n{WEST + 0.3}\r\n{NORTH - 0.3}\r\n"
ESRI_PRJ = CRS.from_epsg(26911).to_wkt("WKT1_ESRI")

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def assert_shows_the_scene(*paths, tolerance=0):
    mosaic = open_mosaic(paths)
    read = mosaic.read(WINDOW)
    assert (len(mosaic.images), mosaic.unreadable) == (1, [])
    assert read.valid.all()
    assert np.abs(read.rgb.astype(int) - RGB).mean() <= tolerance


def picture(path, **profile):
    return write_raster(path, RGB, crs=None, transform=None, **profile)


@pytest.mark.parametrize(
    ("name", "profile", "tolerance"),
    [
        ("a.TIF", {"compress": "lzw", "predictor": 2, "interleave": "band"}, 0),
        ("Peña  #1 [2020] 50%?!.tiff", {"bigtiff": "yes", "compress": "zstd", "endianness": "big"}, 0),
        ("a.tif", {"driver": "COG", "compress": "webp"}, 6),
        ("a.tif", {"compress": "jpeg", "photometric": "ycbcr"}, 6),
        ("a.tif", {"tags": {"AREA_OR_POINT": "Point"}}, 0),
        ("a.tif", {"profile": "baseline"}, 0),
        ("a.jp2", {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}, 0),
        ("a.img", {"driver": "HFA"}, 0),
        ("a.bil", {"driver": "EHdr"}, 0),
        ("a.png", {"driver": "PNG"}, 0),
    ],
)
def test_formats(tmp_path, name, profile, tolerance):
    path = write_raster(
        tmp_path / "my fotos [é]" / name.replace("?", "?" * (os.name != "nt")), RGB, **profile
    )
    assert_shows_the_scene(tmp_path, tolerance=tolerance)
    assert_shows_the_scene(path, tolerance=tolerance)


def test_a_geopackage_raster_is_read_by_name_and_in_a_folder(tmp_path):
    assert_shows_the_scene(write_raster(tmp_path / "a.gpkg", RGB, driver="GPKG", tile_format="PNG"))
    assert_shows_the_scene(tmp_path)


@pytest.mark.parametrize("name", ["ortho.7z", "ortho.tar.gz", "ortho.tif.gz", "large.jpg"])
def test_what_may_be_imagery_is_not_skipped_in_silence(tmp_path, caplog, name):
    write_raster(tmp_path / "a.tif", RGB)
    (tmp_path / name).write_bytes(bytes(2**20 + 1))
    assert_shows_the_scene(tmp_path)
    assert f"Skipping {tmp_path / name}" in caplog.text


def georeferenced_in_arcgis(path, source, target, order):
    points = "".join(
        f"<{name}>{''.join(f'<Double>{value}</Double>' for value in np.ravel(values))}</{name}>"
        for name, values in {"SourceGCPs": source, "TargetGCPs": target}.items()
    )
    path.with_name(f"{path.name}.aux.xml").write_text(
        '<PAMDataset><Metadata domain="xml:ESRI" format="xml"><GeodataXform>'
        f"<PolynomialOrder>{order}</PolynomialOrder>{points}</GeodataXform></Metadata></PAMDataset>",
        encoding="ascii",
    )


def test_a_correction_that_arcgis_left_beside_the_file(tmp_path):
    path = write_raster(tmp_path / "a.tif", RGB, west=WEST + 9.6, north=NORTH + 7.2, resolution=0.5)
    corners = np.array([(0, 0), (64, 0), (0, -64), (64, -64)])
    source, target = np.add(corners * 0.5, (WEST + 9.6, NORTH + 7.2)), np.add(corners * 0.6, (WEST, NORTH))
    georeferenced_in_arcgis(path, source, target, order=1)
    assert_shows_the_scene(path)
    target[3] += 9
    georeferenced_in_arcgis(path, source, target, order=2)
    with pytest.raises(InputError, match=r"a\.tif\.aux\.xml"):
        open_mosaic([path])


@pytest.mark.parametrize(
    ("name", "driver", "world"),
    [("a.png", "PNG", "a.pgw"), ("A.JPG", "JPEG", "A.JGW"), ("a.tif", "GTiff", "a.tfw")],
)
def test_a_picture_with_a_world_file_needs_only_its_prj(tmp_path, name, driver, world):
    picture(tmp_path / name, driver=driver)
    (tmp_path / world).write_text(WORLD_FILE, encoding="ascii")
    with pytest.raises(InputError, match=r"no known coordinate system.*\.prj"):
        open_mosaic([tmp_path])
    (tmp_path / name).with_suffix(".prj").write_text(ESRI_PRJ, encoding="utf-8-sig")
    assert_shows_the_scene(tmp_path, tolerance=6 * (driver == "JPEG"))


def test_a_world_file_in_degrees_needs_no_prj(tmp_path):
    picture(tmp_path / "a.png", driver="PNG")
    (tmp_path / "a.wld").write_text("5e-6\n0\n0\n-5e-6\n-118\n34\n", encoding="ascii")
    assert open_mosaic([tmp_path]).footprint.bounds[0] == pytest.approx(-118, abs=1e-5)


def test_a_vrt_changes_with_its_source(tmp_path):
    source = write_raster(tmp_path / "tiles" / "a.tif", RGB)
    rasterio.shutil.copy(source, tmp_path / "all.vrt", driver="VRT")
    assert_shows_the_scene(tmp_path / "all.vrt")
    before = open_mosaic([tmp_path / "all.vrt"]).fingerprint()
    os.utime(source, ns=(1, 1))
    assert open_mosaic([tmp_path / "all.vrt"]).fingerprint() != before


def test_a_vrt_beside_its_tiles_does_not_double_them(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "tile.tif", RGB), tmp_path / "all.vrt", driver="VRT")
    assert_shows_the_scene(tmp_path)


def test_a_vrt_that_lost_a_tile_is_refused(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "tile.tif", RGB), tmp_path / "all.vrt", driver="VRT")
    (tmp_path / "tile.tif").unlink()
    with pytest.raises(InputError, match=r"all\.vrt.*tile\.tif"):
        open_mosaic([tmp_path])


@pytest.mark.parametrize("kind", ["tif", "jp2", "png"])
def test_zipped_imagery(tmp_path, kind):
    loose = tmp_path / "loose"
    if kind == "png":
        picture(loose / "a.png", driver="PNG")
        (loose / "a.pgw").write_text(WORLD_FILE, encoding="ascii")
        (loose / "a.prj").write_text(ESRI_PRJ, encoding="ascii")
    else:
        jp2 = {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}
        write_raster(loose / f"a.{kind}", RGB, **(jp2 if kind == "jp2" else {}))
    (tmp_path / "county").mkdir()
    with zipfile.ZipFile(tmp_path / "county" / "ortho 1.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in loose.iterdir():
            archive.write(path, f"año 2020/{path.name}")
        archive.writestr(f"__MACOSX/año 2020/._a.{kind}", "fork")
    assert_shows_the_scene(tmp_path / "county")
    assert_shows_the_scene(tmp_path / "county" / "ortho 1.ZIP")


def test_what_else_lies_in_a_folder_is_passed_by(tmp_path):
    path = write_raster(tmp_path / "deep" / "a.tif", RGB)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2])
    for name in ("._a.tif", "a.tif.xml", "a.jpg", "thumb.png", "readme.txt", "Thumbs.db", "roads.gpkg"):
        path.with_name(name).write_bytes(b"\x00\x05\x16\x07")
    path.with_name("a.tif.aux.xml").write_text("<PAMDataset/>", encoding="ascii")
    write_raster(tmp_path / "map" / "work" / "crop.tif", RGB)
    (tmp_path / "map" / "run.json").touch()
    assert_shows_the_scene(tmp_path)
    assert_shows_the_scene(tmp_path / "deep" / "a*")
    assert_shows_the_scene(tmp_path / "d*" / "*.tif", path, tmp_path / "deep" / ".." / "deep" / "a.tif")


@pytest.mark.posix
def test_a_link_that_leads_in_a_circle_is_followed_once(tmp_path):
    write_raster(tmp_path / "deep" / "a.tif", RGB)
    (tmp_path / "deep" / "loop").symlink_to(tmp_path, target_is_directory=True)
    assert_shows_the_scene(tmp_path)
    assert_shows_the_scene(tmp_path / "d*" / "*.tif")


def test_ids_are_unique(tmp_path):
    for name in ("2018/a.tif", "2020/a.tif", "b.tif", "b.tiff", "c.tif"):
        write_raster(tmp_path / name, RGB)
    ids = [image.id for image in open_mosaic([tmp_path]).images]
    assert ids == ["2020/a.tif", "2018/a.tif", "b.tif", "b.tiff", "c"]


BROKEN = {
    "page.tif": (b"\n<!DOCTYPE html><html>Sign in</html>", "web page"),
    "empty.tif": (b"", "empty"),
    "pointer.tif": (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    "county.sid": (b"msid" + bytes(200), r"MrSID.*Convert it.*--area"),
    "county.ECW": (b"e\x02" + bytes(200), r"ECW.*Convert it.*--area"),
    "half.zip": (b"PK\x03\x04" + bytes(200), "cut short"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_file_that_cannot_be_used_is_named_and_the_others_are_kept(tmp_path, caplog, name):
    content, reason = BROKEN[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{reason}"):
        open_mosaic([tmp_path])
    write_raster(tmp_path / "good.tif", RGB)
    mosaic = open_mosaic([tmp_path])
    assert [uri for uri, _ in mosaic.unreadable] == [str(tmp_path / name)]
    assert name in caplog.text
    assert mosaic.read(WINDOW).valid.all()


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("a.tif", {}),
        ("a.tif", {"compress": "deflate", "interleave": "band"}),
        ("a.tif", {"driver": "COG", "blocksize": 128}),
        ("a.tif", {"compress": "jpeg"}),
        ("a.jp2", {"driver": "JP2OpenJPEG"}),
        ("a.jpg", {"driver": "JPEG"}),
        ("a.png", {"driver": "PNG"}),
    ],
)
def test_a_truncated_file_is_found_before_it_can_fail_a_cell(tmp_path, name, profile):
    path = write_raster(tmp_path / name, scene(300, 300), **profile)
    os.truncate(path, path.stat().st_size * 3 // 4)
    with pytest.raises(InputError, match=f"{name}: it is cut short"):
        open_mosaic([tmp_path])


def test_a_zipped_mrsid_mosaic_is_not_skipped(tmp_path):
    with zipfile.ZipFile(tmp_path / "ortho.zip", "w") as archive:
        archive.writestr("ortho.sid", "msid")
    with pytest.raises(InputError, match=r"ortho\.zip/ortho\.sid.*MrSID"):
        open_mosaic([tmp_path])


CORNERS = [GroundControlPoint(row, col, WEST + col, NORTH - row) for row, col in ((0, 0), (0, 64), (64, 0))]


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"crs": None, "transform": None}, "no georeference"),
        ({"transform": None}, "no georeference"),
        ({"transform": None, "gcps": CORNERS}, "gdalwarp"),
        ({"crs": 'LOCAL_CS["site",UNIT["metre",1]]'}, "no known coordinate system"),
        ({"crs": "EPSG:4326"}, "do not fit its coordinate system"),
        ({"resolution": 30}, r"pixels measure 30 m, and only 0\.002 to 5 m"),
        ({"crs": "EPSG:32660", "transform": Affine(1, 0, 833_950, 0, -1, 100)}, "180th meridian"),
    ],
)
def test_a_raster_that_cannot_be_placed(tmp_path, profile, message):
    with pytest.raises(InputError, match=message):
        open_mosaic([write_raster(tmp_path / "a.tif", RGB, **profile)])


@pytest.mark.parametrize("name", ["missing.tif", "none/*.tif", "x" * 300, "~nobody-of-that-name/a.tif"])
def test_a_path_that_leads_nowhere(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        open_mosaic([name])


def test_a_folder_without_imagery(tmp_path):
    with pytest.raises(InputError, match="holds no imagery"):
        open_mosaic([tmp_path])


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"count": 513}, "512 bands"),
        ({"width": 4_000_000, "blockxsize": 4096, "blockysize": 4096}, "2,000 km"),
        ({"width": 20_000, "height": 20_000, "blockxsize": 16_384, "blockysize": 16_384}, "512 MiB"),
    ],
)
def test_a_small_file_that_claims_too_much_is_refused_by_its_header(tmp_path, layout, message):
    usual = {"count": 3, "width": 64, "height": 64, "dtype": "uint8", "crs": "EPSG:26911"}
    usual |= {"transform": WINDOW.transform, "tiled": True, "sparse_ok": True, "compress": "deflate"}
    rasterio.open(tmp_path / "a.tif", "w", driver="GTiff", **usual | layout).close()
    with pytest.raises(LimitError, match=message):
        open_mosaic([tmp_path])


def test_limits_on_folders_and_archives(tmp_path, monkeypatch):
    tmp_path.joinpath("deep", *"d" * 33).mkdir(parents=True)
    with pytest.raises(LimitError, match="32 folders deep"):
        open_mosaic([tmp_path / "deep"])
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number in range(4):
            archive.writestr(f"{number}.tif", "")
    for limit, message in (("MAX_FILES", "3 rasters"), ("MAX_ZIP_MEMBERS", "3 files")):
        monkeypatch.setattr(discover, limit, 3)
        with pytest.raises(LimitError, match=message):
            open_mosaic([tmp_path / "a.zip"])


def test_with_drivers_named_a_file_is_taken_alone(tmp_path):
    good = write_raster(tmp_path / "good.tif", RGB)
    assert np.array_equal(open_mosaic([good], drivers=["GTiff"]).read(WINDOW).rgb, RGB)
    rasterio.shutil.copy(good, tmp_path / "disguised.tif", driver="VRT")
    write_raster(tmp_path / "sidecar.tif", RGB, profile="baseline")
    with rasterio.open(write_raster(tmp_path / "linked.tif", RGB), "r+") as dataset:
        dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(good))
    for name, message in {
        "disguised": "not a raster",
        "sidecar": "no georef",
        "linked": "another file",
    }.items():
        with pytest.raises(InputError, match=message):
            open_mosaic([tmp_path / f"{name}.tif"], drivers=["GTiff"])


def test_the_data_of_another_gdal_is_ignored(tmp_path):
    path = write_raster(tmp_path / "a.tif", RGB, crs="EPSG:2229", west=6_500_000, north=1_800_000)
    (tmp_path / "proj.db").write_bytes(b"left by PostGIS")
    stale = dict.fromkeys(("PROJ_LIB", "PROJ_DATA", "GDAL_DATA", "GDAL_DRIVER_PATH"), str(tmp_path))
    program = """if True:
        import sys
        from mapgen.imagery.environment import ignore_foreign_gdal
        ignore_foreign_gdal()
        assert not {"rasterio", "pyproj", "numpy"} & set(sys.modules)
        from mapgen.imagery.mosaic import open_mosaic
        print(open_mosaic(sys.argv[1:]).footprint.bounds)"""
    command = [sys.executable, "-c", program, path]
    result = subprocess.run(command, env=os.environ | stale, capture_output=True, text=True, check=False)
    assert (result.stdout.strip(), result.stderr) == (str(open_mosaic([path]).footprint.bounds), "")


def test_imagery_beside_an_earlier_map_is_found(tmp_path):
    write_raster(tmp_path / "town" / "a.tif", RGB)
    for name in ("run.json", "report.html"):
        (tmp_path / "town" / name).touch()
    assert_shows_the_scene(tmp_path)


def test_a_clip_does_not_stand_for_its_whole_tile(tmp_path):
    clip = tmp_path / "clip.vrt"
    rasterio.shutil.copy(write_raster(tmp_path / "tile.tif", RGB), clip, driver="VRT")
    clip.write_bytes(clip.read_bytes().replace(b'rasterXSize="64"', b'rasterXSize="20"'))
    assert {image.id for image in open_mosaic([tmp_path]).images} == {"clip", "tile"}
