"""Comparing two flights one window at a time, on the model's lattice, so that cell size changes nothing."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from mapgen.changes.candidates import find_buildings
from mapgen.changes.results import Compared
from mapgen.changes.verdict import Finding, Judge
from mapgen.changes.views import ViewPair, crop, pair_views
from mapgen.geo import Feature, Value, Window
from mapgen.imagery.image import Image
from mapgen.imagery.mosaic import Mosaic
from mapgen.inference.features import Origin
from mapgen.model.card import ModelCard
from mapgen.store.coverage import failed_polygons, mapped_polygons

# A window sees this far beyond its square: the whole of a house on its border, and some ground around that.
_MARGIN_M = 38.0
# A change this near to a border may also be found from the other side.
_BORDER_M = 5.0
_ATTEMPTS = 2

log = logging.getLogger(__name__)


def margin_px(card: ModelCard) -> int:
    return max(card.halo_px, math.ceil(_MARGIN_M / card.resolution_m / card.stride_px) * card.stride_px)


@dataclass(frozen=True)
class Flights:
    before: Mosaic
    after: Mosaic

    def shared(self, window: Window) -> Window | None:
        """The part of the window that both may cover."""
        later = self.after.extent(window)
        earlier = later and self.before.extent(later)
        return earlier and self.after.extent(earlier)

    def cells(self, resolution_m: float, size_px: int) -> Iterator[Window]:
        return (cell for cell in self.after.cells(resolution_m, size_px) if self.shared(cell))

    def failed(self, window: Window, reason: str) -> Compared:
        return Compared(coverage=failed_polygons(self.shared(window) or window), error=reason)

    def close(self) -> None:
        self.before.close()
        self.after.close()


@dataclass(frozen=True)
class Comparer:
    """Works in the calling thread, and any number of threads may call it at once."""

    flights: Flights
    judge: Judge

    def squares(self, cell: Window) -> list[Window]:
        squares = cell.cells(self.judge.predictor.card.window_px)
        return [square for square in squares if self.flights.shared(square)]

    def attempt(self, square: Window) -> Compared:
        """A failure is returned in the result."""
        reason = ""
        for _ in range(_ATTEMPTS):
            try:
                return self._compare(square)
            except Exception as error:  # one window must not end a county's run: it is listed as a gap
                log.debug("Window %s failed", square.key, exc_info=True)
                reason = f"{type(error).__name__}: {error}"
        return self.flights.failed(square, reason)

    def _compare(self, square: Window) -> Compared:
        flights, judge, card = self.flights, self.judge, self.judge.predictor.card
        outer = square.expand(margin_px(card))
        # A building at the edge of one flight is still seen whole in the other.
        near = (flights.shared(outer) or square).expand(card.halo_px).intersection(outer) or square
        earlier, later = (mosaic.extent(near) or near for mosaic in (flights.before, flights.after))
        bounds = shapely.total_bounds([shapely.box(*part.bounds_m) for part in (earlier, later)])
        window = square.grid.window(tuple(bounds)).snap(card.stride_px)
        before, after = flights.before.read(window), flights.after.read(window)
        core = square.intersection(window)
        if core is None or not (shared := crop(before.valid & after.valid, window, core)).any():
            return Compared()

        owned_m, changes = square.owned_m(), list[Feature]()
        new, gone = pair_views(judge.predictor, before, after)
        footprints = [find_buildings(pair, card.thresholds, judge.vectors) for pair in (new, gone)]
        for pair, own in zip((new, gone), footprints, strict=True):
            on_square = [footprint for footprint in own if footprint.intersects(owned_m)]
            for finding in (*judge.buildings(pair, on_square), *judge.roads(pair)):
                changes += self._features(finding, pair, owned_m, is_later=pair is new)

        coverage = mapped_polygons(
            core, np.where(shared, crop(after.source, window, core), -1), flights.after.images
        )
        ground_m = shapely.union_all([square.grid.to_metres(polygon.geometry) for polygon in coverage])
        buildings = np.count_nonzero(shapely.contains(ground_m, shapely.centroid(footprints[0])))
        return Compared(changes, coverage, int(buildings))

    def _features(
        self, finding: Finding, pair: ViewPair, owned_m: shapely.Geometry, *, is_later: bool
    ) -> Iterator[Feature]:
        """A building is given whole by each window that it touches. A road is cut at the border."""
        candidate, flights = finding.candidate, self.flights
        earlier, later = (pair.other, pair.own) if is_later else (pair.own, pair.other)
        where = candidate.mask_in(pair.window) & pair.shared
        before = _origin(flights.before.images, earlier.pixels.source[where])
        after = _origin(flights.after.images, later.pixels.source[where])
        fields: dict[str, Value] = {
            "change": "gone" if not is_later else "enlarged" if candidate.part_of else "new",
            "confidence": round(finding.confidence, 3),
            "before_date": before.image_date,
            "after_date": after.image_date,
            "before_image": before.image_id,
            "after_image": after.image_id,
            "is_cut": finding.is_cut,
        }
        shapes = [candidate.shape_m]
        if candidate.kind == "road":
            shapes = [line for line in shapely.get_parts(candidate.shape_m & owned_m) if line.length]
        for shape in (shape for shape in shapes if shape.intersects(owned_m)):
            on_border = bool(shapely.dwithin(shape, owned_m.boundary, _BORDER_M))
            yield Feature(
                candidate.kind, pair.window.grid.to_lonlat(shape), fields | {"on_border": on_border}
            )


def _origin(images: list[Image], sources: np.ndarray) -> Origin:
    return Origin.of(images[np.bincount(sources).argmax()])
