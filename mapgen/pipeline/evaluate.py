"""Scoring a finished map against a reference."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import shapely

from mapgen.config.labels import LabelRules
from mapgen.errors import InputError
from mapgen.geo import KINDS, Feature
from mapgen.geo.vectors import read_layer
from mapgen.imagery.mosaic import open_mosaic
from mapgen.labels.read import read_labels, require_labels
from mapgen.metrics.cells import score_map
from mapgen.metrics.scores import Scores
from mapgen.store.features import FeatureFile


def evaluate_map(
    folder: Path | str,
    *,
    reference: str | Path,
    imagery: str | Path | Sequence[str | Path],
    min_area_m2: float = 20.0,
    rules: LabelRules | None = None,
    bands: str | None = None,
) -> Scores:
    """Score the buildings.geojson and roads.geojson of a folder on the valid ground of the imagery.

    `reference` is OSM or any vector file, as `FILE[:LAYER]`, and `rules` say what its tags mean.
    Buildings under `min_area_m2` count neither as hits nor as faults.
    """
    folder, specs = Path(folder), [str(reference)]
    if not any((folder / f"{kind}s.geojson").is_file() for kind in KINDS):
        raise InputError(f"{folder} has no buildings.geojson or roads.geojson. Give the folder of a map.")
    mosaic = open_mosaic([imagery] if isinstance(imagery, str | Path) else imagery, bands=bands)
    for path, reason in mosaic.unreadable:
        raise InputError(f"Cannot score on {path}: {reason.rstrip('.')}. Replace that file or leave it out.")
    with closing(mosaic), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        labels = read_labels(
            specs, near=mosaic.footprint, rules=rules or LabelRules(), path=Path(scratch) / "reference.sqlite"
        )
        require_labels(labels, specs, mosaic.footprint)
        found = FeatureFile.write(Path(scratch) / "map.sqlite", _as_written(folder))
        extent = found.bounds()
        if extent and not mosaic.footprint.intersects(shapely.box(*extent)):
            raise InputError(
                f"The map in {folder} lies outside the imagery. Give the imagery that was mapped."
            )
        return score_map(found, labels.features, mosaic, min_area_m2=min_area_m2)


def _as_written(folder: Path) -> Iterator[Feature]:
    """Not through the label reader, which would forgive a map its duplicates."""
    for kind in KINDS:
        if (path := folder / f"{kind}s.geojson").is_file():
            for record in read_layer(path):
                yield from (
                    Feature(kind, part) for part in shapely.get_parts(record.geometry) if not part.is_empty
                )
