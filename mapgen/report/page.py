"""`report.html`: one page with no script and no link to anything outside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mapgen.config.outputs import OutputSettings
from mapgen.conflate.comparison import Comparison
from mapgen.geo import Bounds, Feature
from mapgen.imagery.mosaic import Mosaic
from mapgen.report.figures import TrainingFigures
from mapgen.report.overview import OverviewMap, StyledGeometry, draw_overviews
from mapgen.report.reference_panels import ReferencePanels, draw_reference_panels
from mapgen.report.thumbnails import Overlay, Thumbnail, choose_windows, draw_panel, make_thumbnail
from mapgen.store.coverage import Coverage, CoverageStatus
from mapgen.store.features import FeatureFile
from mapgen.store.run import LOW_CONFIDENCE, RunRecord
from mapgen.writers.geojson import OSM_CREDIT, FeatureLike
from mapgen.writers.palette import COLOURS, RAMP
from mapgen.writers.render import render

_THUMBNAILS = 4
# With more features than this, the overview shows only the ground: they would be a blur, and slow to draw.
_MAX_DRAWN = 20_000


@dataclass(frozen=True)
class MapPictures:
    thumbnails: list[Thumbnail]
    overviews: list[OverviewMap]
    shows_features: bool
    gaps: set[CoverageStatus]  # the statuses of ground that is not mapped
    reference_name: str | None
    reference_panels: ReferencePanels | None


def draw_map(
    found: FeatureFile,
    comparison: Comparison | None,
    coverage: Coverage,
    *,
    extents: Sequence[Bounds],
    sample: Sequence[FeatureLike],
    mosaic: Mosaic | None,
    reference_panels: ReferencePanels | None = None,
) -> MapPictures:
    """With the `reference_panels` of an earlier report, the close-ups show its places again."""
    features = comparison.features if comparison else found
    name = None if comparison is None else "OpenStreetMap" if comparison.is_osm else "the reference"
    ours: list[Overlay] = [(features, _style)]
    if comparison:
        ours.append((comparison.unconfirmed, lambda _: "unconfirmed"))
    windows = [] if reference_panels else choose_windows(sample, mosaic, count=_THUMBNAILS)
    reference_panels = reference_panels or draw_reference_panels(comparison, windows)
    theirs = reference_panels.by_window() if reference_panels else {window: {} for window in windows}
    thumbnails = [
        make_thumbnail(window, mosaic, {"Imagery": {}, **panel, "This map": draw_panel(window, ours)})
        for window, panel in theirs.items()
    ]

    shows_features = features.count() <= _MAX_DRAWN
    items = _overview_geometries(coverage, features if shows_features else None)
    overviews = draw_overviews(extents, items, width_px=1600 if len(extents) == 1 else 720)
    gaps = {p.status for p in coverage.read()} - {"mapped"}
    return MapPictures(thumbnails, overviews, shows_features, gaps, name, reference_panels)


def write_report(
    path: Path,
    record: RunRecord,
    settings: OutputSettings,
    *,
    pictures: MapPictures | None,
    training: TrainingFigures | None,
    files: Sequence[str],
) -> None:
    page = render(
        "mapgen.report",
        "report.html",
        record=record,
        settings=settings,
        pictures=pictures,
        figures=training,
        ramp=RAMP,
        low_confidence=LOW_CONFIDENCE,
        files=files,
        osm_credit=OSM_CREDIT,
    )
    path.write_text(page, encoding="utf-8", newline="\n")


def _style(feature: Feature) -> str:
    return "new" if feature.properties.get("osm_status") == "new" else "found"


def _overview_geometries(coverage: Coverage, features: FeatureFile | None) -> Iterator[StyledGeometry]:
    yield from (
        StyledGeometry(p.geometry, COLOURS[p.status], 4) for p in coverage.read() if p.status != "failed"
    )
    for feature in features.read() if features else ():
        yield StyledGeometry(feature.geometry, COLOURS["new" if _style(feature) == "new" else feature.kind])
    # Last and large, so that one failed cell shows on the map of a state.
    yield from (
        StyledGeometry(p.geometry, COLOURS["failed"], 12) for p in coverage.read() if p.status == "failed"
    )
