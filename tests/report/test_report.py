import base64
import io
import re

import numpy as np
import pytest
import shapely
from PIL import Image, ImageColor

from mapgen.config.outputs import OutputSettings
from mapgen.config.recipe import Recipe
from mapgen.geo import Feature
from mapgen.imagery.mosaic import open_mosaic
from mapgen.pipeline.compare import compare_map
from mapgen.pipeline.outputs import write_training_report
from mapgen.pipeline.review import review_map
from mapgen.report.overview import cluster_extents
from mapgen.report.summary import TrainingSummary
from mapgen.store.features import FeatureFile
from mapgen.store.history import LabelCounts, RoundRecord, StartRecord, TrainingRecord, WorkerRecord
from mapgen.store.run import RunRecord, read_run
from mapgen.writers.palette import COLOURS, RAMP
from mapgen.writers.statistics import EvenSample
from tests.support.maps import flat_image, lonlat, outline, village, write_map


@pytest.fixture
def imagery(tmp_path):
    return [flat_image(tmp_path / "scene.tif")]


@pytest.fixture
def training(tmp_path):
    counts = {"building": LabelCounts(osm=11, aligned=222, added=3333, set_aside=44)}
    rounds = [
        RoundRecord(round=0, steps=50, seconds=9, iou={"building": 0.412, "road": None}, score=0.4),
        RoundRecord(
            round=1, steps=50, seconds=9, iou={"building": 0.687}, score=0.6, counts=counts, cyclegan_iou=0.5
        ),
    ]
    workers = [WorkerRecord(rank=0, steps=87, waiting_s=1.5, distance=0.0123)]
    workers += [WorkerRecord(rank=1, steps=13, waiting_s=600, lost=True)]
    record = TrainingRecord(
        device="cpu",
        precision="float32",
        strategy="adpsgd",
        rounds=rounds,
        best_round=1,
        stop_reason="done",
        workers=workers,
        start=StartRecord(iou={"building": 0.2}, score=0.25),
    )
    repaired = [outline(None, 20 * n, 40) for n in range(1, 5)]
    for label, source in zip(repaired, ("osm", "aligned", "added", "set_aside"), strict=True):
        label.properties["source"] = source
    patches = [
        Feature("building", lonlat(shapely.box(0, south, 150, south + 150)), {"completeness": share})
        for south, share in ((0, 1.0), (150, None), (800_000, 0.05))
    ]
    names = ("image", "map_from_image", "image_again", "label_map", "image_from_map")
    np.savez(tmp_path / "pairs.npz", **dict.fromkeys(names, np.zeros((2, 16, 16, 3), np.uint8)))
    files = (
        FeatureFile.write(tmp_path / f"{n}.sqlite", f)
        for n, f in enumerate((village()[1], repaired, patches))
    )
    return TrainingSummary(record, *files, tmp_path / "pairs.npz")


def page_of(out):
    return (out / "report.html").read_text(encoding="utf-8")


def overview_colours(page):
    """The colours on each overview map."""
    encoded = re.findall(r"data:image/png;base64,([^\"]+)", page)
    pictures = (Image.open(io.BytesIO(base64.b64decode(text))).convert("RGB") for text in encoded)
    return [{colour for _, colour in picture.getcolors()} for picture in pictures]


def test_imagery_osm_and_the_map_stand_side_by_side(tmp_path, imagery):
    found, reference = village()
    write_map(tmp_path / "out", imagery, found, reference=reference)
    page = page_of(tmp_path / "out")
    assert re.findall(r'class="tag">([^<]+)', page)[:3] == ["Imagery", "OpenStreetMap", "This map"]
    styles = set(re.findall(r'<path class="([^"]+)"', page))
    assert styles >= {"building reference", "building found", "building new", "road found", "road new"}
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "incomplete" not in page


def test_the_reference_stays_in_the_close_ups_through_reviews(tmp_path, imagery):
    out, (found, reference) = tmp_path / "out", village()
    write_map(out, imagery, found, reference=reference)
    pattern = r'class="tag">[^<]+|<path class="\w+ reference"[^>]+'
    before = re.findall(pattern, page_of(out))
    for name in ("b30_30", "b90_30"):
        review_map(out, reject=name)
        assert re.findall(pattern, page_of(out)) == before

    (out / "report_reference.json").unlink()
    review_map(out)
    assert re.findall(r'class="tag">([^<]+)', page_of(out))[:2] == ["Imagery", "This map"]


def test_a_failed_cell_is_drawn_and_listed(tmp_path, imagery):
    record = write_map(tmp_path / "out", imagery, [], failing=[4])
    page = page_of(tmp_path / "out")
    assert "This map is incomplete" in page
    assert record.map.failed_cells[0].cell in page
    assert "The disk &lt;fell&gt; out." in page
    assert ImageColor.getrgb(COLOURS["failed"]) in overview_colours(page)[0]


@pytest.mark.posix
def test_names_stay_text_and_tokens_stay_out(tmp_path):
    image = flat_image(tmp_path / "<script>alert(1).tif")
    recipe = Recipe(osm=("https://example.org/<script>.pbf?token=secret",))
    found, reference = village()
    write_map(tmp_path / "out", [image], found, reference=reference, recipe=recipe, note="<script>")
    assert "<script" not in page_of(tmp_path / "out")
    assert "&lt;script&gt;alert(1)" in page_of(tmp_path / "out")
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


def test_training_alone_gets_a_report(tmp_path, imagery, training):
    out, record = tmp_path / "out", RunRecord.of(Recipe())
    write_training_report(
        out, training, record=record, mosaic=open_mosaic(imagery), settings=OutputSettings()
    )
    assert {path.name for path in out.glob("[!.]*.*")} == {"report.html", "report_training.json", "run.json"}
    assert (read_run(out).training, read_run(out).map) == (training.record, None)
    page = page_of(out)
    cells = set(re.findall(r"<td>([^<]+)", page))
    assert cells >= {"41%", "69%", "0.250", "3,333", "222", "87", "1 (lost)", "10.0 min", "0.01230"}
    assert all(f'class="building {style}"' in page for style in ("aligned", "new", "unconfirmed"))
    assert page.count('alt="Labels to image"') == 2
    north, south = overview_colours(page)
    assert ImageColor.getrgb(RAMP[-1]) in north - south
    assert ImageColor.getrgb(RAMP[0]) in south - north


def test_a_later_comparison_keeps_the_training_section(tmp_path, imagery, training):
    out = tmp_path / "out"
    write_map(out, imagery, village()[0], training=training)
    section = re.search(r'<section id="training">.*</section>', page_of(out), re.DOTALL)[0]
    (out / "report.html").unlink()
    compare_map(out, reference=out / "buildings.geojson")
    assert section in page_of(out)
    assert "Against the reference" in page_of(out)


@pytest.mark.parametrize("content", [None, b"{", b'{"format_version": 1}'])
def test_without_its_figures_the_training_section_keeps_its_tables(tmp_path, imagery, training, content):
    out = tmp_path / "out"
    write_map(out, imagery, village()[0], training=training)
    for name in ("report.html", "report_training.json"):
        (out / name).unlink()
    if content:
        (out / "report_training.json").write_bytes(content)
    compare_map(out, reference=out / "buildings.geojson")
    assert set(re.findall(r"<td>([^<]+)", page_of(out))) >= {"41%", "69%", "1 (lost)"}


def test_a_map_made_without_training_drops_the_earlier_section(tmp_path, imagery, training):
    out = tmp_path / "out"
    write_map(out, imagery, village()[0], training=training)
    write_map(out, imagery, village()[0])
    compare_map(out, reference=out / "buildings.geojson")
    assert 'id="training"' not in page_of(out)
    assert not (out / "report_training.json").exists()


def test_towns_far_apart_get_an_overview_each():
    random = np.random.default_rng(0)
    towns = [(-121.8, 39.7), (-118.5, 34.0), (-116.5, 33.8)]
    corners = [town + random.uniform(0, 0.04, 2) for town in towns for _ in range(170)]
    extents = cluster_extents([(*corner, *(corner + 0.0015)) for corner in corners])
    assert np.array(extents) == pytest.approx(
        np.array([(x, y, x + 0.04, y + 0.04) for x, y in towns]), abs=0.003
    )
    assert len(cluster_extents([(x, 40, x + 0.01, 40.01) for x in random.uniform(-120, -70, 500)])) <= 6


def test_the_sample_is_bounded_and_even():
    sample = EvenSample()
    for number in range(100_000):
        sample.add(number)
    assert sample.features == list(range(0, 100_000, 128))


def test_training_keeps_the_settings_of_the_folders_map(tmp_path, imagery, training):
    out, record = tmp_path / "out", RunRecord.of(Recipe(year=2022, training={"steps": 7}))
    write_map(out, imagery, [], recipe=Recipe(year=2020))
    write_training_report(
        out, training, record=record, mosaic=open_mosaic(imagery), settings=OutputSettings()
    )
    settings = read_run(out).settings
    assert (settings["year"], settings["training"]["steps"]) == (2020, 7)
