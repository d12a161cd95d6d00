"""The buildings and roads of a map's folder as they stand, with every decision so far."""

import logging
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import pyogrio
from PIL import Image
from pyogrio.errors import DataLayerError, DataSourceError

from mapgen.errors import InputError, MapgenError
from mapgen.formats.layer import ExportLayer
from mapgen.formats.picture import SAMPLED_FEATURES, Backdrop
from mapgen.geo import KINDS, Bounds, Feature, Kind
from mapgen.imagery.discover import is_url
from mapgen.imagery.mosaic import open_mosaic
from mapgen.reviewing.reviewed_map import ReviewedMap
from mapgen.reviewing.working_copy import id_of, is_unconfirmed
from mapgen.store.checksums import Checksums
from mapgen.store.files import file_stamp
from mapgen.store.folder import MapFolder
from mapgen.store.run import read_run
from mapgen.store.schema import FOUND_FIELDS, GEOPACKAGE_FILE, PLURAL, STATUS_FIELDS, TAG_FIELDS

log = logging.getLogger(__name__)


class DeliveredMap:
    """It also has the decisions that the map's files do not show yet, and writes nothing to the folder."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / GEOPACKAGE_FILE
        self.run = read_run(folder)
        self._stamp = file_stamp(self._path)
        if self.run.map is None:
            raise InputError(f"{folder} holds a model but no map. Make one with `mapgen predict --model`.")
        self.record = self.run.map
        self._stored, reviewed = MapFolder(folder), ReviewedMap(folder)
        self._changes, self._is_reviewed = reviewed.changes(), bool(reviewed.standing())
        self.layers = [self._layer(kind) for kind in KINDS]
        if self.record.review and not Checksums.read(folder).is_as_written(folder, GEOPACKAGE_FILE):
            log.warning(
                "%s was edited. In a reviewed map, edits count once `mapgen review --from` has read them.",
                self._path,
            )

    def picture(self) -> Image.Image:
        if self.record.bounds is None:
            return Image.new("RGB", (1, 1))
        sample = [feature for layer in self.layers for feature in islice(layer.read(), SAMPLED_FEATURES)]
        # Only local files, so that showing a map downloads nothing.
        paths, mosaic = [image.uri for image in self.record.images if not is_url(image.uri)], None
        with suppress(MapgenError):  # there are none, or they have been moved
            mosaic = open_mosaic(paths, bands=self.run.bands, settings=self.run.sources)
        with closing(mosaic) if mosaic else nullcontext():
            backdrop = Backdrop.of(self.record.bounds, sample, mosaic)
        return backdrop.draw(self._near(backdrop.bounds))

    def _near(self, bounds: Bounds) -> list[Feature]:
        unreviewed = (feature for kind in KINDS for feature in self._stored.search(kind, bounds=bounds))
        kept = [feature for feature in unreviewed if id_of(feature) not in self._changes.removed]
        return [feature for feature in kept + self._changes.added(bounds) if not is_unconfirmed(feature)]

    def _layer(self, kind: Kind) -> ExportLayer:
        fields = dict(FOUND_FIELDS[kind])
        if kind in self.record.references:
            fields |= {**STATUS_FIELDS, **TAG_FIELDS[kind]}
        if self._is_reviewed:
            fields["review_outdated"] = bool
        return ExportLayer(kind, fields, partial(self._read, kind), self._attribution(kind))

    def _attribution(self, kind: Kind) -> str | None:
        try:
            about = pyogrio.read_info(self._path, layer=PLURAL[kind])
        except (DataSourceError, DataLayerError) as error:
            raise InputError(
                f"Cannot read {self._path}: it is missing, damaged or lacks a layer. Make the map again."
            ) from error
        return (about["layer_metadata"] or {}).get("DESCRIPTION") or None

    def _read(self, kind: Kind) -> Iterator[Feature]:
        unreviewed = self._stored.features(kind, compared=kind in self.record.references)
        for feature in self._changes.applied_to(unreviewed, unconfirmed=False):
            if feature.kind == kind:
                if self._is_reviewed:
                    feature.properties.setdefault("review_outdated", False)
                yield feature
        if file_stamp(self._path) != self._stamp:
            raise MapgenError(f"{self._path} changed while it was being read. Try again.")
