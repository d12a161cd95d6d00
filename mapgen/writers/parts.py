"""Encoding a part of the stitched map for every format at once."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from mapgen.geo import KINDS, Feature, Value
from mapgen.store.parts import EncodedPart, Summary, encode_database
from mapgen.store.rows import encode_rows
from mapgen.store.schema import FOUND_FIELDS
from mapgen.writers.geojson import encode_batch
from mapgen.writers.statistics import tally

_BATCH = 2000


def encode_part(features: Sequence[Feature]) -> EncodedPart:
    """The stitch's features are already rounded, valid and wound as GeoJSON asks."""
    by_kind = {kind: own for kind in KINDS if (own := [found for found in features if found.kind == kind])}
    database, bounds = encode_database(
        {
            kind: starmap(partial(encode_rows, fields=FOUND_FIELDS[kind]), _batches(own))
            for kind, own in by_kind.items()
        }
    )
    geojson = {kind: b",\n".join(starmap(encode_batch, _batches(own))) for kind, own in by_kind.items()}
    summaries = {
        kind: Summary(len(own), bounds[kind], tally((found.properties for found in own), kind))
        for kind, own in by_kind.items()
    }
    return EncodedPart(database, geojson, summaries)


def _batches(features: Sequence[Feature]) -> Iterator[tuple[list[dict[str, Value]], NDArray[np.object_]]]:
    for first in range(0, len(features), _BATCH):
        batch = features[first : first + _BATCH]
        yield [found.properties for found in batch], np.array([found.geometry for found in batch], np.object_)
