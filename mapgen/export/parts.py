"""Encoding a part of the stitched map for every format at once."""

from collections.abc import Sequence

import numpy as np

from mapgen.export.geojson import encode_batch
from mapgen.export.statistics import tally
from mapgen.geo import KINDS, Feature
from mapgen.store.parts import EncodedPart, Summary, encode_database
from mapgen.store.rows import encode_rows
from mapgen.store.schema import FOUND_FIELDS


def encode_part(features: Sequence[Feature]) -> EncodedPart:
    """The stitch's features are already rounded, valid and wound as GeoJSON asks."""
    rows, geojson, summaries = {}, {}, {}
    for kind in KINDS:
        if own := [feature for feature in features if feature.kind == kind]:
            geometries = np.array([feature.geometry for feature in own], dtype=object)
            properties = [feature.properties for feature in own]
            geojson[kind] = encode_batch(properties, geometries)
            rows[kind] = encode_rows(properties, geometries, FOUND_FIELDS[kind])
            summaries[kind] = Summary(len(own), rows[kind].bounds, tally(properties, kind))
    return EncodedPart(encode_database(rows), geojson, summaries)
