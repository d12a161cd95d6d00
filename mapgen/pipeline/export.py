"""`mapgen export`: a finished map as the files of other programs."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pyproj import CRS

from mapgen.conflate.comparison import NEW, is_from_osm
from mapgen.errors import InputError
from mapgen.formats.catalogue import FileFormat, format_of
from mapgen.formats.destination import check_destination, drafted
from mapgen.formats.layer import ExportLayer
from mapgen.formats.projection import CrsLike, Projection
from mapgen.geo import KINDS, Feature, Kind
from mapgen.geo.crs import is_nad83
from mapgen.pipeline.delivered import DeliveredMap
from mapgen.progress import track
from mapgen.store.schema import PLURAL

_FILTERS: dict[str, Callable[[Feature], bool]] = {
    "new": lambda feature: feature.properties.get("osm_status") == NEW,
    "accepted": lambda feature: feature.properties.get("review") is not None,
    "unreviewed": lambda feature: feature.properties.get("review") is None,
}
_ONLY = ("new", "accepted")
_FEATURES_PER_UPDATE = 2000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    # Two for a format that holds one layer: the buildings, then the roads.
    files: list[Path]
    buildings: int
    roads: int
    # A code such as EPSG:2226, or else the name.
    crs: str

    def describe(self) -> str:
        files = " and ".join(map(str, self.files))
        return f"Exported {self.buildings:,} buildings and {self.roads:,} roads in {self.crs} to {files}"


def export_map(
    folder: Path | str, *, to: Path | str, crs: CrsLike | None = None, only: str | Sequence[str] = ()
) -> ExportResult:
    """Write the buildings and roads of a map, with all decisions so far, in the format that `to` names.

    `only` is "new" for what the reference lacks, "accepted" for what a reviewer accepted or drew, or both.
    """
    folder, path = Path(folder), Path(to).expanduser()
    file_format = format_of(path)
    projection, filters = _projection(crs, file_format), _filters(only, file_format)
    delivered = DeliveredMap(folder)
    if "new" in filters:
        _check_comparison(delivered, folder, needs_osm=file_format.additions is not None)
    if delivered.record.bounds:
        projection.warn_if_far_from(delivered.record.bounds)
    if is_nad83(projection.crs):
        log.info(
            "NAD83 is taken to equal WGS 84, as when the imagery was read, so no datum shift is applied."
        )
    check_destination(file_format.files(path))

    total, seen, kept = sum(delivered.record.total(kind).count for kind in KINDS), 0, Counter[Kind]()
    with drafted(path) as draft, track("Exporting features", total) as update:

        def select(layer: ExportLayer) -> Iterator[Feature]:
            nonlocal seen
            for feature in layer.read():
                if seen % _FEATURES_PER_UPDATE == 0:
                    update(min(seen, total))
                seen += 1
                if all(_FILTERS[name](feature) for name in filters):
                    kept[layer.kind] += 1
                    yield feature

        layers = [replace(layer, read=partial(select, layer)) for layer in delivered.layers]
        file_format.write(draft, layers, projection)
        update(total)
    if filters and not kept:
        log.warning("No feature is %s, so the export is empty.", " and ".join(filters))
    return ExportResult(file_format.files(path), kept["building"], kept["road"], _label(projection.crs))


def _projection(crs: CrsLike | None, file_format: FileFormat) -> Projection:
    projection = Projection.of(file_format.fixed_crs if crs is None else crs)
    if file_format.fixed_crs and not projection.crs.equals(file_format.fixed_crs, ignore_axis_order=True):
        raise InputError(
            f"{file_format.name} is always in {file_format.fixed_crs}. Leave out --crs, or change the format."
        )
    return projection


def _filters(only: str | Sequence[str] | None, file_format: FileFormat) -> list[str]:
    names = [name.strip().lower() for name in ([only] if isinstance(only, str) else only or ())]
    if unknown := [name for name in names if name not in _ONLY]:
        raise InputError(f"--only cannot be {unknown[0][:80]!r}. Give {' or '.join(_ONLY)}.")
    if file_format.additions == "unreviewed" and "accepted" in names:
        raise InputError(
            f"{file_format.name} holds what is not yet reviewed. For what is accepted, export a .osm file."
        )
    return ["new", file_format.additions] if file_format.additions else list(dict.fromkeys(names))


def _check_comparison(delivered: DeliveredMap, folder: Path, *, needs_osm: bool) -> None:
    references = delivered.record.references
    if not references:
        raise InputError(
            f"{folder} has not been compared with {'OSM' if needs_osm else 'a reference'}, so nothing in it "
            f"is known to be new. Run `mapgen compare {folder} --reference FILE` first."
        )
    for kind in PLURAL.keys() - references.keys():
        log.warning("The %s have not been compared with a reference, and are left out.", PLURAL[kind])
    for layer in delivered.layers if needs_osm else ():
        if layer.kind in references and not any(map(is_from_osm, layer.read())):
            log.warning(
                "None of the %s has an OSM id from %s. If that is not OSM, OSM may have the additions.",
                layer.name,
                references[layer.kind],
            )


def _label(crs: CRS) -> str:
    code = crs.to_authority(min_confidence=90)
    return ":".join(code) if code else crs.name
