"""A finished map with the decisions that stood at one moment, whether or not its files hold them yet."""

from collections.abc import Iterable
from dataclasses import replace

from mapgen.geo import KINDS, Feature
from mapgen.reviewing.queue import ReviewQueues
from mapgen.reviewing.working_copy import id_of, is_unconfirmed
from mapgen.service.source import MapInfo, MapSource, largest
from mapgen.service.xyz import MARGIN_PX, Tile
from mapgen.store.coverage import CoveragePolygon


class DecidedMap:
    def __init__(self, unreviewed: MapSource, queues: ReviewQueues) -> None:
        self._unreviewed, self._queues = unreviewed, queues
        self._changes = queues.reviewed.changes()
        self.info = replace(unreviewed.info, review_version=self._changes.version)

    def counted_info(self) -> MapInfo:
        """Apart from `info`, because a tile need not wait for the counting."""
        totals, decided = self._queues.totals(self._changes), self._changes.counts.values()
        buildings, roads = (totals[kind, "found"] for kind in KINDS)
        return replace(
            self.info,
            description=f"{self.info.description}: buildings {buildings:,}, roads {roads:,}.",
            counts={
                "new": sum(totals[kind, "new"] for kind in KINDS),
                "unconfirmed": sum(totals[kind, "unconfirmed"] for kind in KINDS),
                "reviewed": sum(counts.accepted + counts.edited for counts in decided),
                "outdated": len(self._changes.outdated),
            },
        )

    def coverage(self) -> Iterable[CoveragePolygon]:
        return self._unreviewed.coverage()

    def needs_inference(self, tile: Tile) -> bool:
        return False

    def features(self, tile: Tile, *, limit: int, unconfirmed: bool = False) -> tuple[list[Feature], bool]:
        stored, thinned = self._unreviewed.features(tile, limit=limit, unconfirmed=unconfirmed)
        added = self._changes.added(tile.bounds(margin_px=MARGIN_PX))
        features = [feature for feature in stored if id_of(feature) not in self._changes.removed]
        if not added:
            return features, thinned
        features += [feature for feature in added if unconfirmed or not is_unconfirmed(feature)]
        kept = largest(features, limit=limit)
        return kept, thinned or len(kept) < len(features)
