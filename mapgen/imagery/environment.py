"""Protection from the settings that PostGIS, QGIS and other GDAL installations leave behind."""

import os
from importlib.util import find_spec
from pathlib import Path

# The folder that rasterio's wheels carry, and the variables that would take its place.
_BUNDLED = {
    "proj_data": ("PROJ_LIB", "PROJ_DATA"),
    "gdal_data": ("GDAL_DATA", "GDAL_DRIVER_PATH"),
}


def ignore_foreign_gdal() -> None:
    """Unset the variables that point GDAL and PROJ at the data of another version.

    Call it before rasterio, pyproj or pyogrio is imported. A rasterio from conda or from the system
    carries no data of its own and needs the variables, so they stay.
    """
    spec = find_spec("rasterio")
    if spec is None or spec.origin is None:
        return
    for folder, names in _BUNDLED.items():
        if Path(spec.origin).with_name(folder).is_dir():
            for name in names:
                os.environ.pop(name, None)
