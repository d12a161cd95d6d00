"""From the decisions on each patch to one set of repaired labels, which follows the winning image."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import shapely
from shapely import Geometry

from mapgen.geo import Feature, Grid, Kind, Value
from mapgen.refine.align import NO_SHIFT, Shift
from mapgen.refine.correction import Addition, ClassCorrection, Verdict
from mapgen.refine.labelling import Labelling
from mapgen.refine.missing import SAME_ROAD_M, join_ends
from mapgen.training.labelled_patches import label_key
from mapgen.training.patches import Patch

_METRES_PER_DEGREE = 111_000
# A road takes the shift of a patch this near, so that it does not kink at the edge of the imagery.
_SHIFT_REACH_M = 60
_ROAD_STEP_M = 40
_SAME_BUILDING_SHARE = 0.3


@dataclass(frozen=True)
class _Decided:
    patch: Patch
    correction: ClassCorrection


class RepairedLabels:
    """Holds the decisions, which the training sample bounds, and streams the given labels past them."""

    def __init__(self, labelling: Labelling, round_number: int) -> None:
        self._source = labelling.source
        self._round = round_number
        self._patches = sorted(self._source.patches, key=lambda patch: patch.rank)
        self._cores = shapely.STRtree([patch.core.outline() for patch in self._patches])
        self._labels = {patch.key: labelling.read(patch) for patch in self._patches}
        self._verdicts: dict[str, list[tuple[_Decided, Verdict]]] = defaultdict(list)
        for kind in self._source.kinds:
            for decided in self._decided(kind):
                for key, verdict in decided.correction.verdicts.items():
                    self._verdicts[key].append((decided, verdict))

    def features(self) -> Iterator[Feature]:
        roads = []
        for label in self._source.labels.read():
            seen = self._verdicts.get(label_key(label), [])
            repaired = self._building(label, seen) if label.kind == "building" else self._road(label, seen)
            if label.kind == "road" and seen and repaired.properties["source"] != "set_aside":
                roads.append(repaired.geometry)
            yield repaired
        yield from self._added_buildings()
        yield from self._added_roads(roads)

    def completeness(self) -> Iterator[Feature]:
        for kind in self._source.kinds:
            for decided in self._decided(kind):
                patch, outline = decided.patch, decided.patch.core.outline()
                if not self._is_covered(patch, outline.centroid):
                    trusted = self._labels[patch.key].trust[kind] > 0
                    yield Feature(
                        kind, outline, {"completeness": decided.correction.completeness, "trusted": trusted}
                    )

    def _decided(self, kind: Kind) -> Iterator[_Decided]:
        for patch in self._patches:
            correction = self._labels[patch.key].correction
            if correction and kind in correction.classes:
                yield _Decided(patch, correction.classes[kind])

    def _building(self, label: Feature, seen: list[tuple[_Decided, Verdict]]) -> Feature:
        if not seen:
            return self._with_provenance(label, "osm", NO_SHIFT, None)
        most = max(verdict.pixels for _, verdict in seen)
        decided, verdict = min(
            seen, key=lambda pair: (2 * pair[1].pixels < most, pair[0].patch.rank, -pair[1].pixels)
        )
        shift, grid = decided.correction.shift, decided.patch.core.grid
        if verdict.set_aside or shift == NO_SHIFT:
            return self._with_provenance(
                label, "set_aside" if verdict.set_aside else "osm", NO_SHIFT, verdict.confidence
            )
        moved = grid.to_lonlat(shapely.transform(grid.to_metres(label.geometry), lambda xy: xy + shift))
        return self._with_provenance(replace(label, geometry=moved), "aligned", shift, verdict.confidence)

    def _road(self, label: Feature, seen: list[tuple[_Decided, Verdict]]) -> Feature:
        pixels = sum(verdict.pixels for _, verdict in seen)
        confidence = (
            round(sum(verdict.confidence * verdict.pixels for _, verdict in seen) / pixels, 3)
            if seen
            else None
        )
        if seen and all(verdict.set_aside for _, verdict in seen) and _mostly_seen(label, seen):
            return self._with_provenance(label, "set_aside", NO_SHIFT, confidence)
        # The shift depends on the place alone, so roads that share a node still do afterwards.
        points = shapely.get_coordinates(
            shapely.segmentize(label.geometry, _ROAD_STEP_M / _METRES_PER_DEGREE)
        )
        shifts = self._road_shifts(points)
        if not shifts.any():
            return self._with_provenance(label, "osm", NO_SHIFT, confidence)
        scale = np.column_stack([np.cos(np.radians(points[:, 1])), np.ones(len(points))]) * _METRES_PER_DEGREE
        own = set(label.geometry.coords)
        steps = np.diff(shifts, axis=0).any(axis=1)
        keep = np.array([tuple(point) in own for point in points]) | np.r_[steps, False] | np.r_[False, steps]
        moved = shapely.LineString((points + shifts / scale)[keep])
        east, north = shifts[shifts.any(axis=1)].mean(axis=0).round(2).tolist()
        return self._with_provenance(replace(label, geometry=moved), "aligned", (east, north), confidence)

    def _road_shifts(self, points: np.ndarray) -> np.ndarray:
        shifts = np.zeros_like(points)
        which, cores = self._cores.query_nearest(shapely.points(points), _SHIFT_REACH_M / _METRES_PER_DEGREE)
        # Patches are in order of rank, so the winner is written last.
        for core, index in sorted(zip(cores, which, strict=True), reverse=True):
            correction = self._labels[self._patches[core].key].correction
            if correction and "road" in correction.classes:
                shifts[index] = correction.classes["road"].shift
        return shifts

    def _additions(self, kind: Kind) -> Iterator[tuple[Patch, Addition, Geometry]]:
        """What each patch adds on the ground that it wins, in longitude and latitude."""
        for decided in self._decided(kind):
            patch, core = decided.patch, shapely.box(*decided.patch.core.bounds_m)
            for addition in decided.correction.additions:
                whole = addition.label(kind).geometry
                for part in shapely.get_parts(shapely.intersection(whole, core)):
                    if part.geom_type != whole.geom_type or part.is_empty:
                        continue
                    if not self._is_covered(patch, patch.core.grid.to_lonlat(part.centroid)):
                        yield (
                            patch,
                            addition,
                            patch.core.grid.to_lonlat(whole if kind == "building" else part),
                        )
                        if kind == "building":
                            break

    def _added_buildings(self) -> Iterator[Feature]:
        found = list(self._additions("building"))
        outlines = shapely.STRtree([outline for _, _, outline in found])
        taken: set[int] = set()
        for first, (_, addition, outline) in enumerate(found):
            if first in taken:
                continue
            taken.add(first)
            # A building on the border of a core is seen from both sides, and a large one only in parts.
            while twins := [
                int(index)
                for index in outlines.query(outline, "intersects")
                if index not in taken and _same_building(outline, found[index][2])
            ]:
                taken.update(twins)
                outline = shapely.union_all([outline, *outlines.geometries[twins]])
            yield self._with_provenance(Feature("building", outline), "added", NO_SHIFT, addition.confidence)

    def _added_roads(self, labelled: list[Geometry]) -> Iterator[Feature]:
        found = list(self._additions("road"))
        roads = shapely.STRtree([*labelled, *(line for _, _, line in found)])
        for number, (patch, addition, line) in enumerate(found):
            grid: Grid = patch.core.grid
            near = roads.query(line, "dwithin", 2 * SAME_ROAD_M / _METRES_PER_DEGREE)
            # Of two ends that face each other across a border, only the later one reaches out.
            earlier = roads.geometries[near[near < len(labelled) + number]]
            joined = join_ends(
                grid.to_metres(line), grid.to_metres(shapely.MultiLineString(list(earlier))), SAME_ROAD_M
            )
            road = Feature("road", grid.to_lonlat(joined), {"width_m": addition.width_m})
            yield self._with_provenance(road, "added", NO_SHIFT, addition.confidence)

    def _is_covered(self, patch: Patch, point: Geometry) -> bool:
        """Whether an image that wins over the patch's own has a valid pixel at the point."""
        for index in self._cores.query(point, "intersects"):
            other = self._patches[index]
            if other.rank < patch.rank:
                pixel = other.core.grid.window(other.core.grid.to_metres(point).bounds).intersection(
                    other.window
                )
                if pixel and self._source.pixels.read(other.key)[pixel.slices(other.window)][..., 3].any():
                    return True
        return False

    def _with_provenance(
        self, label: Feature, source: str, shift: Shift, confidence: float | None
    ) -> Feature:
        provenance: dict[str, Value] = {
            "source": source,
            "shift_east_m": shift[0],
            "shift_north_m": shift[1],
            "round": self._round,
            "confidence": confidence,
        }
        return replace(label, properties={"osm_id": None} | label.properties | provenance)


def _same_building(one: Geometry, other: Geometry) -> bool:
    return bool(shapely.intersection(one, other).area > _SAME_BUILDING_SHARE * min(one.area, other.area))


def _mostly_seen(road: Feature, seen: list[tuple[_Decided, Verdict]]) -> bool:
    """One hidden stretch says little about the rest of a long road."""
    windows = shapely.union_all([decided.patch.window.outline() for decided, _ in seen])
    return bool(2 * shapely.intersection(road.geometry, windows).length >= road.geometry.length)
