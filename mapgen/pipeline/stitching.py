"""Stitching a job's cells and encoding the features, in tasks that run wherever the cells were mapped.

This process only hands on bytes: cells and leftovers to the tasks, and their parts to the disk.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

import msgpack
import shapely

from mapgen.batch.job import CellJob
from mapgen.geo import Feature, Window
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.features import Origin
from mapgen.inference.mapper import StageClock
from mapgen.inference.results import CellResult
from mapgen.memory import release_freed_memory
from mapgen.stitch.blocks import Seams, block_side_px, by_block, reading_order
from mapgen.stitch.leftovers import Leftover
from mapgen.stitch.regions import Stitcher, windows_of
from mapgen.store.coverage import Coverage, CoveragePolygon
from mapgen.store.files import explain_full_disk
from mapgen.store.parts import EncodedPart, MapParts, Part
from mapgen.writers.coverage import dissolve
from mapgen.writers.parts import encode_part


@dataclass(frozen=True)
class _Outcome:
    region: Window | None
    part: EncodedPart | None
    leftover: bytes | None
    coverage: bytes | None
    cpu_s: dict[str, float]


@dataclass(frozen=True)
class _BlockTask:
    stitcher: Stitcher
    region: Window
    cells: list[bytes]
    origins: dict[str, Origin]

    def __call__(self) -> _Outcome:
        clock = StageClock()
        with clock.stage("stitching"):
            release_freed_memory()  # the gaps that mapping and the last block left
            windows = windows_of(self.region, map(CellResult.decode, self.cells))
            features, leftover = self.stitcher.block(self.region, windows, self.origins)
            coverage = [patch for window in windows for patch in window.coverage]
            del windows
        return _encode(self.region, features, leftover, coverage, clock)


@dataclass(frozen=True)
class _SeamTask:
    stitcher: Stitcher
    region: Window | None
    leftovers: list[bytes]

    def __call__(self) -> _Outcome:
        clock = StageClock()
        with clock.stage("stitching"):
            features, leftover = self.stitcher.seams(self.region, list(map(Leftover.decode, self.leftovers)))
        return _encode(self.region, features, leftover, [], clock)


def _encode(
    region: Window | None,
    features: list[Feature],
    leftover: Leftover | None,
    coverage: list[CoveragePolygon],
    clock: StageClock,
) -> _Outcome:
    with clock.stage("encoding"):
        part, rest = encode_part(features) if features else None, leftover.encode() if leftover else None
        patches = [(p.geometry.wkb, p.status, p.image_id, p.image_date) for p in dissolve(coverage)]
    return _Outcome(region, part, rest, msgpack.packb(patches) if patches else None, dict(clock.cpu_s))


def stitch_job(job: CellJob, mosaic: Mosaic, folder: Path) -> tuple[MapParts, Coverage]:
    """Map the job's cells and stitch them. What comes back lies in `folder`, which must be empty."""
    card = job.card
    stitcher, block_px = Stitcher(card.thresholds, job.settings.vectors), block_side_px(card.window_px)
    spool = _Spool(folder, block_px)

    def block_task(block: Window, cells: list[Window]) -> _BlockTask:
        images = mosaic.images_in(block.expand(2 * card.halo_px))
        origins = {image.id: Origin.of(image) for image in images}
        return _BlockTask(stitcher, block, [job.store.load(cell) for cell in cells], origins)

    def run(stage: str, round_number: int, tasks: Iterable[Callable[[], _Outcome]], count: int) -> None:
        with closing(job.run(stage, tasks, count)) as outcomes:
            for outcome in outcomes:
                spool.keep(round_number, outcome)
                job.cpu_s.update(outcome.cpu_s)

    with job.running():
        count = len({block for cell in job.cells() for block in cell.cells(block_px)})
        blocks = by_block(job.map_cells(), lambda cell: cell, block_px)
        run("Stitching blocks", 0, starmap(block_task, blocks), count)
        for number, regions in enumerate(spool.seams.rounds(), 1):
            tasks = (_SeamTask(stitcher, region, list(map(_take, files))) for region, files in regions)
            run(f"Joining seams, round {number}", number, tasks, len(regions))
    return spool.finish()


class _Spool:
    """Saves outcomes as they come, and gives them back in an order that does not depend on that."""

    def __init__(self, folder: Path, block_px: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self.seams = Seams[Path](block_px)
        self._parts: dict[tuple[int, ...], Part] = {}
        self._coverage: dict[tuple[int, ...], Path] = {}

    def keep(self, round_number: int, outcome: _Outcome) -> None:
        region = outcome.region
        place = round_number, *(reading_order(region) if region else ())
        stem = self._folder / "_".join(map(str, place))
        with explain_full_disk(stem):
            if outcome.part:
                self._parts[place] = outcome.part.save(stem)
            if outcome.coverage:
                self._coverage[place] = stem.with_suffix(".coverage")
                self._coverage[place].write_bytes(outcome.coverage)
            if region and outcome.leftover:
                stem.with_suffix(".leftover").write_bytes(outcome.leftover)
                self.seams.add(region, stem.with_suffix(".leftover"))

    def finish(self) -> tuple[MapParts, Coverage]:
        patches = (
            CoveragePolygon(shapely.from_wkb(wkb), *rest)
            for _, path in sorted(self._coverage.items())
            for wkb, *rest in msgpack.unpackb(_take(path))
        )
        coverage = Coverage.write(self._folder / "coverage.sqlite", patches)
        return MapParts(self._folder, [self._parts[place] for place in sorted(self._parts)]), coverage


def _take(path: Path) -> bytes:
    data = path.read_bytes()
    path.unlink()
    return data
