"""Drawing the report's pictures of training: repaired labels, their completeness, and translations."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from mapgen.geo import KINDS, Feature, Kind
from mapgen.imagery.mosaic import Mosaic
from mapgen.report.figures import TrainingFigures
from mapgen.report.overview import OverviewMap, StyledGeometry, cluster_extents, draw_overviews
from mapgen.report.summary import TrainingSummary
from mapgen.report.thumbnails import Overlay, Thumbnail, data_url, make_thumbnails
from mapgen.store.features import FeatureFile
from mapgen.writers.palette import COLOURS, RAMP
from mapgen.writers.statistics import EvenSample

_THUMBNAILS = 3
_TRANSLATED = 3
_TRANSLATIONS = {
    "image": "Image",
    "map_from_image": "Image to map",
    "image_again": "And back to image",
    "label_map": "Labels",
    "image_from_map": "Labels to image",
}
_STYLES = {"aligned": "aligned", "added": "new", "set_aside": "unconfirmed"}
_VERDICT_STYLES = {"accepted": "reference", "rejected": "unconfirmed", "reshaped": "new", "drawn": "new"}


def draw_training(training: TrainingSummary, mosaic: Mosaic | None) -> TrainingFigures:
    return TrainingFigures(
        record=training.record,
        repaired=training.repaired is not None,
        thumbnails=(_review_thumbnails if training.record.review else _label_thumbnails)(training, mosaic),
        completeness=_completeness(training.completeness) if training.completeness else {},
        translations=_translations(training.translations) if training.translations else [],
    )


def _label_thumbnails(training: TrainingSummary, mosaic: Mosaic | None) -> list[Thumbnail]:
    """The places where the repair changed most, or else where labels are dense."""
    panels: dict[str, list[Overlay]] = {"Imagery": [], "Labels as given": [(training.given, _style)]}
    if training.repaired:
        panels["Repaired labels"] = [(training.repaired, _style)]
    changed, everything = EvenSample(), EvenSample()
    for label in (training.repaired or training.given).read():
        everything.add(label)
        if label.properties.get("source") in ("added", "set_aside"):
            changed.add(label)
    count = _THUMBNAILS if training.repaired else 1
    return make_thumbnails(changed.features + everything.features[::4], mosaic, panels, count=count)


def _review_thumbnails(training: TrainingSummary, mosaic: Mosaic | None) -> list[Thumbnail]:
    sample = EvenSample()
    for shape in training.given.read():
        sample.add(shape)
    decisions: Overlay = (
        training.given,
        lambda shape: _VERDICT_STYLES.get(str(shape.properties["verdict"]), "unconfirmed"),
    )
    panels = {"Imagery": [], "Decisions": [decisions]}
    return make_thumbnails(sample.features, mosaic, panels, count=_THUMBNAILS)


def _style(label: Feature) -> str:
    return _STYLES.get(str(label.properties.get("source")), "reference")


def _completeness(patches: FeatureFile) -> dict[Kind, list[OverviewMap]]:
    extents = cluster_extents([patch.geometry.bounds for patch in patches.read()])
    return {
        kind: draw_overviews(
            extents, _patch_geometries(patches, kind), width_px=900 if len(extents) == 1 else 540
        )
        for kind in KINDS
        if patches.count(kind)
    }


def _patch_geometries(patches: FeatureFile, kind: Kind) -> Iterator[StyledGeometry]:
    for patch in patches.read(kind):
        colour = COLOURS["mapped"]
        if patch.properties.get("completeness") is not None:
            colour = RAMP[min(max(int(patch.number("completeness") * len(RAMP)), 0), len(RAMP) - 1)]
        yield StyledGeometry(patch.geometry, colour, min_px=7, outline=COLOURS["mapped"])


def _translations(path: Path) -> list[dict[str, str]]:
    with np.load(path) as arrays:
        columns = {title: arrays[name][:_TRANSLATED] for name, title in _TRANSLATIONS.items()}
    rows = range(min(map(len, columns.values())))
    return [
        {title: data_url(Image.fromarray(tiles[row])) for title, tiles in columns.items()} for row in rows
    ]
