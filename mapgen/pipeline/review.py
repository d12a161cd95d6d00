"""`mapgen review`: record decisions on a finished map, and write its files again."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import cast

from mapgen.conflate.comparison import Comparison, is_from_osm
from mapgen.errors import InputError, MapgenError
from mapgen.geo import KINDS, Kind
from mapgen.geo.vectors import split_spec
from mapgen.pipeline.change_outputs import deliver_changes
from mapgen.pipeline.finished import open_finished
from mapgen.pipeline.outputs import rewrite_outputs
from mapgen.report.reference_panels import read_reference_panels
from mapgen.reviewing.decisions import Decision
from mapgen.reviewing.edited_layer import decisions_from_layer
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.store.changes import holds_changes, open_folder
from mapgen.store.coverage import Coverage
from mapgen.store.features import FeatureFile
from mapgen.store.folder import MapFolder
from mapgen.store.lock import WORK, lock_files
from mapgen.store.run import MapRecord, ReviewCounts
from mapgen.store.schema import GEOPACKAGE_FILE, PLURAL, REPORT_FILE, REVIEW_FILE

# As an id to undo: all that the latest command or click decided.
_LAST = "last"


@dataclass(frozen=True)
class ReviewResult:
    folder: Path
    report: Path
    record: MapRecord
    # By this call.
    recorded: int = 0
    undone: int = 0

    def describe(self) -> str:
        lines = [f"Decisions: {self.recorded:,} recorded, {self.undone:,} undone"]
        for kind in KINDS:
            counts = self.record.review.get(kind, ReviewCounts())
            lines.append(
                f"{PLURAL[kind].capitalize()}: {self.record.total(kind).count:,} in the map; "
                f"{counts.accepted:,} accepted, {counts.edited:,} edited, {counts.rejected:,} rejected"
            )
        return "\n".join(lines)


def review_map(
    folder: Path | str,
    *,
    accept: str | Sequence[str] = (),
    reject: str | Sequence[str] = (),
    undo: str | Sequence[str] = (),
    source: str | Path | None = None,
) -> ReviewResult:
    """Record decisions by feature id, or from the edited `FILE[:LAYER]` in `source`, and deliver the map.

    If any of them cannot be used, none is recorded. Without any, the files are only written again.
    """
    folder = Path(folder)
    accept, reject, undo = ([ids] if isinstance(ids, str) else list(ids) for ids in (accept, reject, undo))
    if both := sorted(set(accept) & set(reject)):
        raise InputError(f"`{both[0]}` is both accepted and rejected. Give it once.")
    # A map.gpkg that was edited in place no longer says what was delivered, but its GeoJSON copy does.
    own = folder / GEOPACKAGE_FILE
    from_geojson = source is not None and own.exists() and own.samefile(split_spec(source)[0])
    reviewed = ReviewedMap(folder, from_geojson=from_geojson)

    undone = reviewed.latest(name for name in undo if name != _LAST)
    undone += _last_batch(reviewed) if _LAST in undo else []
    decisions = [reviewed.judge(feature, "accepted") for feature in reviewed.find(accept)]
    decisions += [reviewed.judge(feature, "rejected") for feature in reviewed.find(reject)]
    if source is not None:
        with lock_files(folder):
            decisions = (
                decisions_from_layer(source, reviewed, open_folder(folder, from_geojson=from_geojson))
                + decisions
            )
    reviewed.record(decisions, undo=undone)
    try:
        record = deliver(folder, from_geojson=from_geojson).record
    except MapgenError as error:
        if decisions or undone:
            raise type(error)(
                f"The decisions are saved in {folder / REVIEW_FILE}, but the map's files do not show them "
                f"yet. `mapgen review {folder}` alone writes those. {error}"
            ) from error
        raise
    return ReviewResult(folder, folder / REPORT_FILE, record, len(decisions), len(undone))


def deliver(folder: Path, *, from_geojson: bool = False) -> ReviewResult:
    """Write the map's files with all decisions. It waits for another writer, and works during a rerun."""
    if holds_changes(folder):
        return ReviewResult(
            folder, folder / REPORT_FILE, deliver_changes(folder, from_geojson=from_geojson).map
        )
    with open_finished(folder) as finished, tempfile.TemporaryDirectory(dir=folder / WORK) as scratch:
        work, stored = Path(scratch), MapFolder(folder, from_geojson)
        compared = tuple(kind for kind in KINDS if kind in finished.map.references)
        record = rewrite_outputs(
            folder,
            FeatureFile.write(work / "found.sqlite", stored.as_found(compared=compared)),
            _stored_comparison(stored, compared, work) if compared else None,
            coverage=Coverage.write(work / "coverage.sqlite", stored.coverage()),
            record=finished.record,
            mosaic=finished.imagery,
            settings=finished.outputs,
            reference_panels=read_reference_panels(folder) if compared else None,
        )
    return ReviewResult(folder, folder / REPORT_FILE, cast(MapRecord, record.map))


def _last_batch(reviewed: ReviewedMap) -> list[Decision]:
    standing = reviewed.standing()
    if not standing:
        raise InputError(f"There is no decision to undo in {reviewed.folder}.")
    return [decision for decision in standing if decision.time == standing[-1].time]


def _stored_comparison(stored: MapFolder, kinds: tuple[Kind, ...], work: Path) -> Comparison:
    """The reference itself is not kept in a map's folder."""
    ours = (stored.features(kind, compared=kind in kinds) for kind in KINDS)
    features = FeatureFile.write(work / "compared.sqlite", chain.from_iterable(ours))
    unconfirmed = FeatureFile.write(
        work / "unconfirmed.sqlite", chain.from_iterable(map(stored.unconfirmed, kinds))
    )
    is_osm = any(map(is_from_osm, chain(features.read(), unconfirmed.read())))
    reference = FeatureFile.write(work / "reference.sqlite", [])
    return Comparison(features, unconfirmed, reference, kinds, is_osm, credits_osm=is_osm)
