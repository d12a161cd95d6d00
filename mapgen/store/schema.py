"""The names of the files, layers and fields in a map's folder, which its writers and its reader share."""

from collections.abc import Mapping

from mapgen.geo import Kind

Fields = Mapping[str, type]

PLURAL: dict[Kind, str] = {"building": "buildings", "road": "roads"}
# A comparison splits roads and takes junctions away. The next one starts again from this layer.
ROADS_AS_FOUND = "roads_as_found"
UNCONFIRMED_LAYERS: dict[Kind, str] = {kind: f"unconfirmed_{name}" for kind, name in PLURAL.items()}
# Once there are decisions, a layer with this before its name keeps the features as they were without them.
UNREVIEWED = "unreviewed_"

COMMON_FIELDS: Fields = {
    "id": str,
    "class": str,
    "confidence": float,
    "image_id": str,
    "image_date": str,
    "review": str,
}
SIZE_FIELDS: dict[Kind, Fields] = {"building": {"area_m2": float}, "road": {"length_m": float}}
# What mapping gives a feature.
FOUND_FIELDS: dict[Kind, Fields] = {
    "building": {**COMMON_FIELDS, **SIZE_FIELDS["building"], "squared": bool, "cut": bool},
    "road": {**COMMON_FIELDS, **SIZE_FIELDS["road"], "width_m": float, "from_node": str, "to_node": str},
}
# What a comparison adds.
STATUS_FIELDS: Fields = {"osm_status": str, "osm_id": str}
TAG_FIELDS: dict[Kind, Fields] = {
    "building": {},
    "road": {"name": str, "highway": str, "oneway": str, "layer": int},
}
UNCONFIRMED_FIELDS: dict[Kind, Fields] = {
    kind: {**COMMON_FIELDS, **STATUS_FIELDS, **SIZE_FIELDS[kind], **TAG_FIELDS[kind]} for kind in PLURAL
}
COVERAGE_FIELDS: Fields = {"status": str, "image_id": str, "image_date": str}

GEOPACKAGE_FILE = "map.gpkg"
# QGIS 3.22 warns about the newer version that GDAL would write.
GEOPACKAGE_OPTIONS = {"VERSION": "1.2"}
# The user's own. No run replaces it.
REVIEW_FILE = "review.gpkg"
OUTDATED_FILE = "outdated_decisions.geojson"
PROJECT_FILE = "map.qgz"
REPORT_FILE = "report.html"
RUN_FILE = "run.json"
CHANGE_RUN_FILE = "change_run.json"
TRAINING_FIGURES_FILE = "report_training.json"
REFERENCE_PANELS_FILE = "report_reference.json"
# A glob. Not .vrt, or a later search of the folder would take these files for imagery.
BASEMAP_FILES = "basemap_[0-9]*.xml"
# Globs of the files that only mapping writes, and in any number.
MAP_PATTERNS = (
    BASEMAP_FILES,
    *(
        f"probabilities{part}.{suffix}"
        for part in ("", "_zone[0-9]*", "_[0-9]*")
        for suffix in ("tif", "vrt")
    ),
)
# Arrays and data frames that were given from Python.
INPUTS_FOLDER = "inputs"
LABEL_FILES = tuple(f"labels/{stem}.geojson" for stem in PLURAL.values())
# Every file of fixed name that mapping may write. The record is last, so that it is moved in after the
# files that it describes.
MAP_FILES = (
    *(
        f"{stem}.{suffix}"
        for stem in (*PLURAL.values(), "unconfirmed", "coverage")
        for suffix in ("geojson", "qml")
    ),
    *(f"{stem}.{suffix}" for stem in PLURAL.values() for suffix in ("parquet", "fgb")),
    OUTDATED_FILE,
    GEOPACKAGE_FILE,
    PROJECT_FILE,
    TRAINING_FIGURES_FILE,
    REFERENCE_PANELS_FILE,
    REPORT_FILE,
    RUN_FILE,
)
