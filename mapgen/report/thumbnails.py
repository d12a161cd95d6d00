"""Close-ups for the report: a few pieces of imagery, each with several sets of vectors to lay over it."""

import base64
import io
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image

from mapgen.errors import SourceError
from mapgen.geo import Feature, Grid, Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.store.features import FeatureFile
from mapgen.writers.geojson import FeatureLike

_RESOLUTION_M = 0.6
_SIDE_PX = 320
_SIDE_DEG = 0.002  # about the same length
_BLANK = (27, 34, 41)

log = logging.getLogger(__name__)

# A file, and the style for each of its features.
Overlay = tuple[FeatureFile, Callable[[Feature], str]]


@dataclass(frozen=True)
class Thumbnail:
    caption: str
    image: str | None  # a data URL
    width: int
    height: int
    panels: dict[str, dict[str, str]]  # by title, then by style: the path in SVG


def data_url(picture: Image.Image, kind: str = "jpeg") -> str:
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def place_name(longitude: float, latitude: float) -> str:
    return f"{abs(latitude):.4f}°{'NS'[latitude < 0]}, {abs(longitude):.4f}°{'EW'[longitude < 0]}"


def make_thumbnails(
    sample: Sequence[FeatureLike],
    mosaic: Mosaic | None,
    panels: Mapping[str, Sequence[Overlay]],
    *,
    count: int,
) -> list[Thumbnail]:
    return [
        make_thumbnail(window, mosaic, {title: draw_panel(window, own) for title, own in panels.items()})
        for window in choose_windows(sample, mosaic, count=count)
    ]


def choose_windows(sample: Sequence[FeatureLike], mosaic: Mosaic | None, *, count: int) -> list[Window]:
    """The places where the sample is dense, as far from each other as can be."""
    windows: list[Window] = []
    for longitude, latitude in _dense_places(sample, 3 * count):
        window = _window_at(longitude, latitude, mosaic)
        if len(windows) < count and not any(_overlaps(window, other) for other in windows):
            windows.append(window)
    return windows


def _dense_places(sample: Sequence[FeatureLike], count: int) -> list[list[float]]:
    if not sample:
        return []
    points = shapely.get_coordinates(shapely.point_on_surface([shape.geometry for shape in sample]))
    distances = np.linalg.norm(points[:, None] - points, axis=2) / _SIDE_DEG
    density = np.exp(-((2 * distances) ** 2)).sum(axis=1)
    spacing, places = np.full(len(points), np.inf), list[list[float]]()
    while len(places) < count and spacing.max() > 0.5:
        best = int(np.argmax(density * np.log1p(np.minimum(spacing, 1000)) * (spacing > 0.5)))
        places.append(points[best].tolist())
        spacing = np.minimum(spacing, distances[best])
    return places


def _window_at(longitude: float, latitude: float, mosaic: Mosaic | None) -> Window:
    """A window around a place, moved and cropped so that it shows as little blank ground as it can."""
    grid = Grid.at(longitude, _RESOLUTION_M)
    centre = grid.window(grid.to_metres(shapely.Point(longitude, latitude)).bounds)
    limits = centre.expand(_SIDE_PX)
    if mosaic is not None and (images := mosaic.images_in(centre)):
        limits = mosaic.extent(limits, image=images[0]) or limits
    width, height = min(_SIDE_PX, limits.width), min(_SIDE_PX, limits.height)
    col = min(max(centre.col - width // 2, limits.col), limits.col + limits.width - width)
    row = min(max(centre.row - height // 2, limits.row), limits.row + limits.height - height)
    return Window(grid, col, row, width, height)


def _overlaps(window: Window, other: Window) -> bool:
    shared = window.intersection(other) if window.grid == other.grid else None
    return shared is not None and 4 * shared.width * shared.height > window.width * window.height


def make_thumbnail(window: Window, mosaic: Mosaic | None, panels: dict[str, dict[str, str]]) -> Thumbnail:
    outline = window.outline()
    caption = f"{place_name(*outline.centroid.coords[0])} · {window.width * _RESOLUTION_M:.0f} m across"
    image = None
    try:
        pixels = None if mosaic is None else mosaic.read(window)
    except SourceError as error:  # a missing picture must not fail a finished map
        log.warning("A picture in the report has no imagery: %s", error)
        pixels = None
    if mosaic is not None and pixels is not None and pixels.valid.any():
        rgb = np.where(pixels.valid[..., None], pixels.rgb.transpose(1, 2, 0), np.array(_BLANK, np.uint8))
        image = data_url(Image.fromarray(rgb))
        shown = mosaic.images[np.bincount(pixels.source[pixels.valid]).argmax()]
        name = os.fsencode(shown.id).decode(errors="replace")  # JSON cannot hold a name that is not UTF-8
        caption += f" · {name}" + (f" · {shown.date}" if shown.date else "")
    return Thumbnail(caption, image, window.width, window.height, panels)


def draw_panel(window: Window, overlays: Sequence[Overlay]) -> dict[str, str]:
    """By style, the path in SVG."""
    paths: dict[str, str] = defaultdict(str)
    for file, style in overlays:
        for feature in file.near(window.outline().bounds):
            paths[f"{feature.kind} {style(feature)}"] += svg_path(feature, window)
    return dict(paths)


def svg_path(feature: Feature, window: Window) -> str:
    west, _, _, north = window.bounds_m
    visible = shapely.clip_by_rect(window.grid.to_metres(feature.geometry), *window.expand(8).bounds_m)
    parts, path = shapely.get_parts(visible), ""
    for line in shapely.get_rings(parts) if feature.kind == "building" else parts:
        xy = (shapely.get_coordinates(line) - (west, north)) / (_RESOLUTION_M, -_RESOLUTION_M)
        path += "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in xy.tolist())
    return path
