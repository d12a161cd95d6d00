"""Chooses where OSM comes from: Overpass for a small area, and Geofabrik for a large one."""

import logging
from collections.abc import Sequence
from pathlib import Path

from shapely import Geometry

from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, SourceError
from mapgen.sources.geofabrik import download_extracts
from mapgen.sources.http import TryAgainError
from mapgen.sources.overpass import cache_path, download_boxes, query_boxes
from mapgen.store.files import write_text

log = logging.getLogger(__name__)


def download_area(area: Geometry, settings: SourceSettings, *, building_keys: Sequence[str]) -> list[Path]:
    """PBF files in the cache that cover a lon/lat area. Geofabrik also stands in for a busy Overpass."""
    boxes = query_boxes(area, settings)
    if boxes is None:
        return download_extracts(area, settings)
    # A resumed job must get the labels that it started with, even if Overpass has recovered.
    fell_back = cache_path(boxes, settings, building_keys=building_keys).with_suffix(".geofabrik")
    if fell_back.exists():
        return download_extracts(area, settings)
    try:
        return [download_boxes(boxes, settings, building_keys=building_keys)]
    except TryAgainError as busy:
        cause = str(busy).rpartition(". ")[0]
        log.warning("%s. Taking a Geofabrik extract instead.", cause)
        try:
            extracts = download_extracts(area, settings)
        except (InputError, SourceError) as error:
            raise SourceError(f"{cause}. Geofabrik could not stand in. {error}") from error
        write_text(fell_back, "Overpass was busy, so this area comes from Geofabrik.\n")
        return extracts
