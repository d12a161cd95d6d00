"""Comparing a finished map with any layer, without new inference."""

import tempfile
import time
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import cast

import shapely

from mapgen.conflate.comparison import Comparison, is_from_osm
from mapgen.errors import InputError
from mapgen.geo import KINDS, Kind
from mapgen.geo.vectors import split_spec
from mapgen.labels.read import read_labels, require_labels
from mapgen.pipeline.finished import open_finished
from mapgen.pipeline.folder import claim_folder
from mapgen.pipeline.objects import Shapes, takes_objects
from mapgen.pipeline.outputs import rewrite_outputs
from mapgen.pipeline.reference import compare_with_files
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.folder import MapFolder
from mapgen.store.lock import WORK
from mapgen.store.run import MapRecord, read_run
from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL, REPORT_FILE, RUN_FILE


@dataclass(frozen=True)
class CompareResult:
    folder: Path
    report: Path
    record: MapRecord
    kinds: tuple[Kind, ...]  # the classes that the reference has

    def describe(self) -> str:
        lines = []
        for kind in self.kinds:
            totals = {status: self.record.total(kind, status) for status in ("mapped", "new", "unconfirmed")}
            if (outside := self.record.total(kind, "not_compared")).count:
                totals["not compared"] = outside
            parts = (
                f"{total.count:,} {status}"
                if kind == "building"
                else f"{total.length_m / 1000:,.2f} km {status}"
                for status, total in totals.items()
            )
            lines.append(f"{PLURAL[kind].capitalize()}: {', '.join(parts)}")
        return "\n".join(lines)


@takes_objects
def compare_map(folder: Path | str, *, reference: Shapes) -> CompareResult:
    """Give the map in a folder its status against `FILE[:LAYER]`, and write its files again.

    A class that the reference lacks keeps any earlier comparison, so footprints and centrelines can come
    from two files.
    """
    folder, started = Path(folder), time.monotonic()
    read_run(folder)  # before the lock, which would leave a file in a folder that is not ours
    spec = _reference_spec(str(reference))
    with (
        claim_folder(folder),
        open_finished(folder) as finished,
        tempfile.TemporaryDirectory(dir=folder / WORK) as scratch,
    ):
        record, mapped, work, stored = finished.record, finished.map, Path(scratch), MapFolder(folder)
        coverage = Coverage.write(work / "coverage.sqlite", stored.coverage())
        ground = shapely.union_all(
            [polygon.geometry for polygon in coverage.read() if polygon.status == "mapped"]
        )
        if ground.is_empty:
            raise InputError(f"{folder} covers no ground, so there is nothing to compare. Map other imagery.")
        labels = read_labels([spec], near=ground, rules=finished.labels, path=work / "reference.sqlite")
        require_labels(labels, [spec], ground)

        earlier = tuple(mapped.references)
        found = FeatureFile.write(work / "found.sqlite", stored.as_found(compared=earlier))
        comparison = compare_with_files(
            found, labels.features, coverage, work, specs=[spec], is_extract=labels.is_extract
        )
        kinds = comparison.kinds
        mapped.references |= dict.fromkeys(kinds, Path(spec).name)
        kept = {kind: count for kind, count in mapped.beyond_reference.items() if kind not in kinds}
        mapped.beyond_reference = kept | comparison.beyond_reference
        record.timings_s["comparing"] = round(time.monotonic() - started, 3)
        record = rewrite_outputs(
            folder,
            found,
            _with_earlier(comparison, stored, earlier, work),
            coverage=coverage,
            record=record,
            mosaic=finished.imagery,
            settings=finished.outputs,
        )
    return CompareResult(folder, folder / REPORT_FILE, cast(MapRecord, record.map), kinds)


def _reference_spec(reference: str | Path) -> str:
    """The folder of a map stands for its GeoPackage. Its other files repeat that, or are not the map."""
    path, layer = split_spec(reference)
    if not (path / RUN_FILE).is_file():
        return str(reference)
    return str(path / GEOPACKAGE_FILE) + (f":{layer}" if layer else "")


def _with_earlier(
    comparison: Comparison, stored: MapFolder, earlier: tuple[Kind, ...], work: Path
) -> Comparison:
    kept = next((kind for kind in earlier if kind not in comparison.kinds), None)
    if kept is None:
        return comparison
    ours = chain(comparison.features.read(comparison.kinds[0]), stored.features(kept))
    theirs = chain(comparison.unconfirmed.read(), stored.unconfirmed(kept))
    features = FeatureFile.write(work / "joined.sqlite", ours)
    unconfirmed = FeatureFile.write(work / "joined_unconfirmed.sqlite", theirs)
    from_osm = any(map(is_from_osm, chain(features.read(kept), unconfirmed.read(kept))))
    return replace(comparison, features=features, unconfirmed=unconfirmed, kinds=KINDS, credits_osm=from_osm)
