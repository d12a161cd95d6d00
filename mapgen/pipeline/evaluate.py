"""Scoring a finished map against a reference."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import shapely

from mapgen.config.labels import LabelRules
from mapgen.errors import InputError
from mapgen.geo import KINDS, Feature
from mapgen.geo.area import read_area
from mapgen.geo.vectors import read_layer
from mapgen.imagery.mosaic import Mosaic, open_mosaic
from mapgen.labels.read import read_labels, require_labels
from mapgen.metrics.cells import score_map
from mapgen.metrics.scores import Scores
from mapgen.pipeline.objects import Shapes, takes_objects
from mapgen.store.accuracy import GroundScores
from mapgen.store.features import FeatureFile
from mapgen.store.staging import finish_swap

_MIN_AREA_M2 = 20.0


@takes_objects
def evaluate_map(
    folder: Path | str,
    *,
    reference: "Shapes | None",
    imagery: str | Path | Sequence[str | Path],
    ignore: "Shapes | None" = None,
    min_area_m2: float = _MIN_AREA_M2,
    rules: LabelRules | None = None,
    bands: str | None = None,
) -> Scores:
    """Score the buildings.geojson and roads.geojson of a folder on the valid ground of the imagery.

    `reference` is OSM or any vector file, as `FILE[:LAYER]`, and `rules` say what its tags mean.
    With None the ground is taken to be empty, so that all that the map holds there is false.
    The polygons of `ignore`, also a `FILE[:LAYER]`, are not scored.
    Buildings under `min_area_m2` count neither as hits nor as faults.
    """
    folder = Path(folder)
    finish_swap(folder)
    if not any((folder / f"{kind}s.geojson").is_file() for kind in KINDS):
        raise InputError(f"{folder} has no buildings.geojson or roads.geojson. Give the folder of a map.")
    ignored = read_area(None, None if ignore is None else str(ignore))
    mosaic = open_mosaic([imagery] if isinstance(imagery, str | Path) else imagery, bands=bands)
    for path, reason in mosaic.unreadable:
        raise InputError(f"Cannot score on {path}: {reason.rstrip('.')}. Replace that file or leave it out.")
    with closing(mosaic), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        expected = _read_reference(
            None if reference is None else str(reference),
            mosaic,
            rules or LabelRules(),
            Path(scratch) / "reference.sqlite",
        )
        found = FeatureFile.write(Path(scratch) / "map.sqlite", _as_written(folder))
        extent = found.bounds()
        if extent and not mosaic.footprint.intersects(shapely.box(*extent)):
            raise InputError(
                f"The map in {folder} lies outside the imagery. Give the imagery that was mapped."
            )
        return score_map(found, expected, mosaic, min_area_m2=min_area_m2, ignore=ignored)


def score_against_truth(found: FeatureFile, truth: Path, mosaic: Mosaic, work: Path) -> GroundScores:
    expected = _read_reference(truth, mosaic, LabelRules(), work / "truth.sqlite")
    scores = score_map(found, expected, mosaic, min_area_m2=_MIN_AREA_M2)
    return GroundScores(
        ground="This map, before any review",
        building_precision=scores.building_loose_precision,
        building_recall=scores.building_loose_recall,
        building_iou=scores.building_iou,
        road_precision=scores.road_precision,
        road_recall=scores.road_recall,
    )


def _read_reference(spec: str | Path | None, mosaic: Mosaic, rules: LabelRules, path: Path) -> FeatureFile:
    if spec is None:
        return FeatureFile.write(path, [])
    labels = read_labels([str(spec)], near=mosaic.footprint, rules=rules, path=path)
    require_labels(labels, [str(spec)], mosaic.footprint)
    return labels.features


def _as_written(folder: Path) -> Iterator[Feature]:
    """Not through the label reader, which would forgive a map its duplicates."""
    for kind in KINDS:
        if (path := folder / f"{kind}s.geojson").is_file():
            for record in read_layer(path):
                yield from (
                    Feature(kind, part) for part in shapely.get_parts(record.geometry) if not part.is_empty
                )
