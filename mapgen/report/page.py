"""`report.html`: one page with no script and no link to anything outside it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from mapgen.config.outputs import OutputSettings
from mapgen.conflate.comparison import Comparison
from mapgen.export.geojson import OSM_CREDIT, FeatureLike
from mapgen.export.palette import COLOURS
from mapgen.export.render import render
from mapgen.geo import Bounds, Feature
from mapgen.imagery.mosaic import Mosaic
from mapgen.report.overview import OverviewMap, StyledGeometry, draw_overviews
from mapgen.report.thumbnails import Overlay, Thumbnail, make_thumbnails
from mapgen.store.coverage import Coverage, CoverageStatus
from mapgen.store.features import FeatureFile
from mapgen.store.run import RunRecord

_VIEWS = 4
# With more features than this, the overview shows only the ground: they would be a blur, and slow to draw.
_MAX_DRAWN = 20_000
_TRAINING = re.compile(r'<section id="training">.*?</section>', re.DOTALL)


@dataclass(frozen=True)
class MapPictures:
    views: list[Thumbnail]
    sheets: list[OverviewMap]
    shows_features: bool
    gaps: set[CoverageStatus]  # the statuses of ground that is not mapped
    reference_name: str | None


def picture_map(
    found: FeatureFile,
    comparison: Comparison | None,
    ground: Coverage,
    *,
    extents: Sequence[Bounds],
    sample: Sequence[FeatureLike],
    mosaic: Mosaic | None,
) -> MapPictures:
    features = comparison.features if comparison else found
    name = None if comparison is None else "OpenStreetMap" if comparison.is_osm else "the reference"
    panels: dict[str, list[Overlay]] = {"Imagery": []}
    ours: list[Overlay] = [(features, _style)]
    if comparison:
        panels["OpenStreetMap" if comparison.is_osm else "Reference"] = [
            (comparison.reference, lambda _: "reference")
        ]
        ours.append((comparison.unconfirmed, lambda _: "unconfirmed"))
    views = make_thumbnails(sample, mosaic, panels | {"This map": ours}, count=_VIEWS)

    shows_features = features.count() <= _MAX_DRAWN
    marks = _marks(ground, features if shows_features else None)
    sheets = draw_overviews(extents, marks, width_px=1600 if len(extents) == 1 else 720)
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
        "mapgen.report",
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


def _marks(ground: Coverage, features: FeatureFile | None) -> Iterator[StyledGeometry]:
    yield from (
        StyledGeometry(p.geometry, COLOURS[p.status], 4) for p in ground.read() if p.status != "failed"
    )
    for feature in features.read() if features else ():
        yield StyledGeometry(feature.geometry, COLOURS["new" if _style(feature) == "new" else feature.kind])
    # Last and large, so that one failed cell shows on the map of a state.
    yield from (
        StyledGeometry(p.geometry, COLOURS["failed"], 12) for p in ground.read() if p.status == "failed"
    )
