"""The report of `mapgen change`: the totals, where the changes lie, and each before and after."""

import heapq
import logging
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from mapgen.config.outputs import OutputSettings
from mapgen.errors import SourceError
from mapgen.geo import Bounds, Feature, Grid, Window
from mapgen.imagery.dates import known_day
from mapgen.imagery.mosaic import Mosaic
from mapgen.report.overview import StyledGeometry, draw_overviews
from mapgen.report.thumbnails import data_url, place_name, svg_path
from mapgen.store.changes import PICTURES_FILE, ChangeRun
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.run import ImageRecord
from mapgen.store.schema import REPORT_FILE
from mapgen.writers.palette import CHANGE_COLOURS, COLOURS
from mapgen.writers.render import render

# About 2 MB of the page.
_MAX_PICTURES = 200
_MAX_DRAWN = 20_000
_RESOLUTION_M, _MIN_SIDE_M, _MAX_SIDE_PX = 0.6, 54.0, 256

# By the key of their window: the data URLs of both flights. They are kept so that a review needs no imagery.
_Pictures = dict[str, tuple[str | None, str | None]]
_PICTURES = TypeAdapter(_Pictures)

log = logging.getLogger(__name__)


def flight_name(images: Iterable[ImageRecord], fallback: str) -> str:
    """Its years, as far as the images' dates or names give them."""
    years = sorted({year for image in images for year in known_day(image.id, image.date)[:1]})
    return fallback if not years else str(years[0]) if len(years) == 1 else f"{years[0]} to {years[-1]}"


def read_pictures(folder: Path) -> _Pictures:
    try:
        return _PICTURES.validate_json((folder / PICTURES_FILE).read_bytes())
    except (OSError, ValidationError):
        return {}


def write_change_report(
    folder: Path,
    record: ChangeRun,
    changes: FeatureFile,
    coverage: Coverage,
    *,
    extents: Sequence[Bounds],
    settings: OutputSettings,
    imagery: Callable[[], tuple[Mosaic | None, Mosaic | None]],
    known: _Pictures,
) -> None:
    """`imagery` is asked for only if a picture is not `known`."""
    shown = heapq.nlargest(_MAX_PICTURES, changes.read(), key=lambda change: change.number("confidence", 1))
    windows, pictures = [_window_on(change) for change in shown], dict(known)
    for window in windows:
        if window.key not in pictures:
            before, after = (_picture(mosaic, window) for mosaic in imagery())
            pictures[window.key] = before, after
    whole = {key: pair for key, pair in pictures.items() if all(pair)}
    (folder / PICTURES_FILE).write_bytes(_PICTURES.dump_json(whole))

    ground = (StyledGeometry(p.geometry, COLOURS[p.status], 4) for p in coverage.read())
    marks = (
        StyledGeometry(change.geometry, CHANGE_COLOURS[str(change.properties["change"])], 6)
        for change in (changes.read() if record.count() <= _MAX_DRAWN else ())
    )
    page = render(
        "mapgen.report",
        "changes.html",
        record=record,
        settings=settings,
        names=(flight_name(record.before, "Before"), flight_name(record.map.images, "After")),
        change_colours=CHANGE_COLOURS,
        gaps={polygon.status for polygon in coverage.read()} - {"mapped"},
        overviews=draw_overviews(extents, chain(ground, marks), width_px=1600 if len(extents) == 1 else 720),
        cards=[
            {
                "fields": change.properties,
                "place": place_name(*change.geometry.centroid.coords[0]),
                "side": window.width,
                "path": svg_path(change, window),
                "pictures": pictures[window.key],
            }
            for change, window in zip(shown, windows, strict=True)
        ],
    )
    (folder / REPORT_FILE).write_text(page, encoding="utf-8", newline="\n")


def _window_on(change: Feature) -> Window:
    middle = change.geometry.centroid
    west, south, east, north = Grid.at(middle.x, _RESOLUTION_M).to_metres(change.geometry).bounds
    side_m = max(_MIN_SIDE_M, 1.4 * max(east - west, north - south))
    grid = Grid.at(middle.x, _RESOLUTION_M * float(np.ceil(side_m / _RESOLUTION_M / _MAX_SIDE_PX)))
    x, y = (west + east) / 2, (south + north) / 2
    return grid.window((x, y, x, y)).expand(round(side_m / 2 / grid.resolution_m))


def _picture(mosaic: Mosaic | None, window: Window) -> str | None:
    if mosaic is None:
        return None
    try:
        return data_url(Image.fromarray(mosaic.read(window).rgb.transpose(1, 2, 0)))
    except SourceError as error:  # a missing picture must not fail a finished comparison
        log.warning("A picture in the report has no imagery: %s", error)
        return None
