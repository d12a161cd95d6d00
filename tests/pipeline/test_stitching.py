"""A map that is put together from parts is the map that a stream of its features gives."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
import shapely

from mapgen.batch.job import CellJob
from mapgen.config.mapping import MappingSettings
from mapgen.config.outputs import OutputSettings
from mapgen.errors import StoppedError
from mapgen.geo import KINDS
from mapgen.imagery.mosaic import open_mosaic
from mapgen.model.folder import load_model
from mapgen.pipeline import stitching
from mapgen.progress import Monitor
from mapgen.stitch import blocks
from mapgen.stitch.sweep import map_mosaic
from mapgen.store.features import FeatureFile
from mapgen.writers import statistics
from mapgen.writers.layers import map_layers
from mapgen.writers.map_files import write_layers
from tests.support.scenes import as_set, mapper_for, small_model, town, write_scene


@pytest.fixture(scope="module")
def stitched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    mosaic = open_mosaic([write_scene(folder / "a.tif", (512, 512), *town(300))])
    model = load_model(small_model(folder / "model"))

    def new_job():
        return CellJob(mosaic, model, MappingSettings(windows_per_cell=3), folder / "cells")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_PX", 256)
        parts, coverage = stitching.stitch_job(new_job(), mosaic, folder / "map")
        features = list(map_mosaic(mapper_for(folder / "model"), mosaic))
    assert len(parts.parts) > 4
    assert as_set(parts.read()) == as_set(features)
    file = FeatureFile.write(folder / "features.sqlite", features)
    return SimpleNamespace(parts=parts, file=file, coverage=coverage, mosaic=mosaic, new_job=new_job)


@pytest.mark.parametrize("kind", KINDS)
def test_parts_read_as_one_file(stitched, kind):
    parts, file = stitched.parts, stitched.file
    assert list(parts.read(kind)) == list(file.read(kind))
    assert (parts.count(kind), parts.count()) == (file.count(kind), file.count())
    assert parts.bounds() == pytest.approx(file.bounds(), abs=2e-5)
    for feature in list(file.read())[::7]:
        found = parts.near(box := feature.geometry.bounds, kind)
        assert found == file.near(box, kind)
    assert parts.near((0, 0, 1, 1)) == []


def test_parts_are_written_as_their_features_would_be(stitched, tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_SAMPLE", 10)
    written = []
    for name in ("parts", "file"):
        (folder := tmp_path / name).mkdir()
        layers = map_layers(getattr(stitched, name), stitched.coverage, None)
        counted = write_layers(folder, layers, OutputSettings())
        with closing(sqlite3.connect(folder / "map.gpkg")) as database:
            database.execute("UPDATE gpkg_contents SET last_change = ''")
            tables = list(database.iterdump())
        texts = [path.read_bytes() for path in sorted(folder.glob("*.geojson"))]
        written.append((texts, tables, counted.totals(), counted.sample.features))
    assert written[0] == written[1]
    assert len(json.loads(written[0][0][0])["features"]) == 36


def test_the_coverage_of_blocks_has_no_gaps_between_them(stitched):
    ground = shapely.union_all([patch.geometry for patch in stitched.coverage.read()])
    assert ground.area == pytest.approx(stitched.mosaic.footprint.area, rel=1e-4)


def test_a_stitch_can_be_cancelled_between_blocks(stitched, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_PX", 256)
    monitor, encoded = Monitor(), []
    monkeypatch.setattr(stitching, "encode_part", lambda part: encoded.append(part) or monitor.cancel())
    with monitor.watching(), pytest.raises(StoppedError):
        stitching.stitch_job(stitched.new_job(), stitched.mosaic, tmp_path)
    assert len(encoded) == 1
