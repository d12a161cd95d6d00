"""`report.html`: one page with no script and no link to anything outside it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from mapgen.config.outputs import OutputSettings
from mapgen.geo import Bounds, Feature
from mapgen.imagery.mosaic import Mosaic
from mapgen.labels.compare import Comparison
from mapgen.outputs.atlas import Mark, Sheet, draw_sheets
from mapgen.outputs.geojson import OSM_CREDIT, Shape
from mapgen.outputs.palette import COLOURS
from mapgen.outputs.render import render
from mapgen.outputs.views import Drawing, View, make_views
from mapgen.store.coverage import Coverage, Status
from mapgen.store.features import FeatureFile
from mapgen.store.run import RunRecord

_VIEWS = 4
# With more features than this, the overview shows only the ground: they would be a blur, and slow to draw.
_MAX_DRAWN = 20_000
_TRAINING = re.compile(r'<section id="training">.*?</section>', re.DOTALL)


@dataclass(frozen=True)
class MapPictures:
    views: list[View]
    sheets: list[Sheet]
    shows_features: bool
    gaps: set[Status]  # the statuses of ground that is not mapped
    reference_name: str | None


def picture_map(
    found: FeatureFile,
    comparison: Comparison | None,
    ground: Coverage,
    *,
    districts: Sequence[Bounds],
    sample: Sequence[Shape],
    mosaic: Mosaic | None,
) -> MapPictures:
    features = comparison.features if comparison else found
    name = None if comparison is None else "OpenStreetMap" if comparison.is_osm else "the reference"
    panels: dict[str, list[Drawing]] = {"Imagery": []}
    ours: list[Drawing] = [(features, _style)]
    if comparison:
        panels["OpenStreetMap" if comparison.is_osm else "Reference"] = [
            (comparison.reference, lambda _: "reference")
        ]
        ours.append((comparison.unconfirmed, lambda _: "unconfirmed"))
    views = make_views(sample, mosaic, panels | {"This map": ours}, count=_VIEWS)

    shows_features = features.count() <= _MAX_DRAWN
    marks = _marks(ground, features if shows_features else None)
    sheets = draw_sheets(districts, marks, width_px=1600 if len(districts) == 1 else 720)
    return MapPictures(views, sheets, shows_features, {p.status for p in ground.read()} - {"mapped"}, name)


def write_report(
    path: Path,
    record: RunRecord,
    settings: OutputSettings,
    *,
    pictures: MapPictures | None,
    training_section: str,
    files: Sequence[str],
) -> None:
    page = render(
        "report.html",
        record=record,
        settings=settings,
        pictures=pictures,
        training_section=Markup(training_section),
        files=files,
        osm_credit=OSM_CREDIT,
    )
    path.write_text(page, encoding="utf-8", newline="\n")


def earlier_training_section(path: Path) -> str:
    """The part of a folder's report that cannot be drawn again once the work files are gone."""
    match = _TRAINING.search(path.read_text(encoding="utf-8", errors="replace")) if path.is_file() else None
    return match[0] if match else ""


def _style(feature: Feature) -> str:
    return "new" if feature.properties.get("osm_status") == "new" else "found"


def _marks(ground: Coverage, features: FeatureFile | None) -> Iterator[Mark]:
    yield from (Mark(p.geometry, COLOURS[p.status], 4) for p in ground.read() if p.status != "failed")
    for feature in features.read() if features else ():
        yield Mark(feature.geometry, COLOURS["new" if _style(feature) == "new" else feature.kind])
    # Last and large, so that one failed cell shows on the map of a state.
    yield from (Mark(p.geometry, COLOURS["failed"], 12) for p in ground.read() if p.status == "failed")
