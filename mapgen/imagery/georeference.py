"""Where a raster lies. Errors are worded to follow the file's name."""

import math
import zipfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np
import shapely
from affine import Affine
from pyproj import Geod
from pyproj.exceptions import ProjError
from rasterio.io import DatasetReader
from shapely import Geometry

from mapgen.errors import InputError, LimitError
from mapgen.geo import LONLAT, pinned, transformer
from mapgen.imagery.limits import COARSEST_M, FINEST_M, MAX_SIDE_M

_EARTH = Geod(ellps="WGS84")
# A straight edge is curved in degrees. Pieces this long stray by 2 cm.
_STRAIGHT_M = 1000.0
_MAX_PRJ_BYTES = 100_000
_ASSIGN = "Assign the right one, as with `gdal_edit -a_srs EPSG:CODE`."


def crs_of(dataset: DatasetReader, *, sidecars: bool) -> str:
    transform = dataset.transform
    if transform.is_identity or transform.is_degenerate or transform == Affine.scale(1, -1):
        if dataset.gcps[0] or dataset.rpcs:
            raise InputError("it has control points but is not rectified. Run `gdalwarp` on it first.")
        raise InputError(
            "it has no georeference. Export it as a GeoTIFF, or put its world file and .prj file beside it."
        )
    for crs in (dataset.crs and dataset.crs.to_wkt(), sidecars and _projection_file(dataset.name)):
        if crs and _is_on_earth(crs):
            return str(crs)
    if abs(transform.c) <= 180 and abs(transform.f) <= 90 and abs(transform.determinant) < 1e-8:
        return LONLAT  # coordinates and pixels this small can only be degrees
    raise InputError(
        f"it has coordinates but no known coordinate system. Put its .prj file beside it. Or: {_ASSIGN}"
    )


def arcgis_correction(dataset: DatasetReader, *, sidecars: bool) -> Affine:
    """ArcGIS's "Update Georeferencing" leaves the file as it is, and puts control points in its .aux.xml."""
    sidecar = Path(f"{dataset.name}.aux.xml")
    try:
        xform = ElementTree.parse(sidecar).find(".//GeodataXform") if sidecars else None
        if xform is None:
            return Affine.identity()
        source, target = (
            np.reshape([float(value.text or "") for value in xform.iterfind(f".//{name}/Double")], (-1, 2))
            for name in ("SourceGCPs", "TargetGCPs")
        )
    except (OSError, ValueError, ElementTree.ParseError):
        return Affine.identity()
    if np.array_equal(source, target):
        return Affine.identity()
    west, south, east, north = dataset.bounds
    on_file = (
        shapely.box(west, south, east, north).buffer(abs(east - west)).covers(shapely.multipoints(source))
    )
    if on_file and source.shape == target.shape:
        # Centred, because map coordinates in the millions would spoil the fit.
        centre, shifts = source.mean(axis=0), target - source
        design = np.column_stack([source - centre, np.ones(len(source))])
        fit = np.linalg.lstsq(design, shifts)[0]
        is_linear = xform.findtext("PolynomialOrder") in ("0", "1")
        if is_linear or np.abs(design @ fit - shifts).max() <= max(dataset.res):
            (a, d), (b, e), (c, f) = fit[0], fit[1], fit[2] - centre @ fit[:2]
            return Affine(1 + a, b, c, d, 1 + e, f)
    raise InputError(
        f"ArcGIS has corrected its place in {sidecar.name}, in a way that cannot be applied here. "
        "Export it from ArcGIS as a new GeoTIFF."
    )


def compose(outer: Affine, inner: Affine) -> Affine:
    """Versions of affine disagree on whether this is `*` or `@`."""
    return Affine(*(np.reshape(outer[:9], (3, 3)) @ np.reshape(inner[:9], (3, 3)))[:2].ravel().tolist())


def locate(crs: str, transform: Affine, width: int, height: int) -> tuple[Geometry, float]:
    """The footprint in longitude and latitude, and the size of a pixel on the ground in metres."""

    def to_lonlat(cols: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, c, d, e, f = transform[:6]
        lon, lat = transformer(crs, LONLAT).transform(a * cols + b * rows + c, d * cols + e * rows + f)
        if not ((np.abs(lon) <= 180).all() and (lat >= -80).all() and (lat <= 84).all()):
            raise InputError(f"its coordinates do not fit its coordinate system, or are polar. {_ASSIGN}")
        return lon, lat

    lon, lat = to_lonlat(width / 2 + np.array([0, 0, 1, 0]), height / 2 + np.array([0, 0, 0, 1]))
    across_m, down_m = _EARTH.inv(lon[:2], lat[:2], lon[2:], lat[2:])[2]
    resolution_m = float(
        f"{math.sqrt(across_m * down_m):.3g}"
    )  # rounded, to drop the projection's scale error
    if not FINEST_M <= resolution_m <= COARSEST_M * 1.01:
        raise LimitError(
            f"its pixels measure {resolution_m:g} m, and only {FINEST_M:g} to {COARSEST_M:g} m "
            "can be mapped. Check its coordinate system, or use other imagery."
        )
    side_m = max(width * across_m, height * down_m)
    if side_m > MAX_SIDE_M:
        raise LimitError(f"it is over {MAX_SIDE_M // 1000:,} km long, the limit. Cut it into tiles.")
    steps = np.linspace(0, 4, 4 * math.ceil(side_m / _STRAIGHT_M), endpoint=False)
    lon, lat = to_lonlat(
        np.interp(steps, range(5), [0, 0, width, width, 0]),
        np.interp(steps, range(5), [0, height, height, 0, 0]),
    )
    if np.ptp(lon) > 180:
        raise InputError("it crosses the 180th meridian. Cut it in two there.")
    return shapely.polygons(np.column_stack([lon, lat])), resolution_m


@lru_cache(maxsize=256)
def _is_on_earth(crs: str) -> bool:
    """False for the local systems that CAD and drone programs write."""
    try:
        transformer(crs, LONLAT)
    except ProjError:
        return False
    return pinned(crs).is_projected or pinned(crs).is_geographic


def _projection_file(name: str) -> str | None:
    """GDAL reads a .prj file for few formats, but ArcGIS and county servers put one beside any."""
    for suffix in (".prj", ".PRJ"):
        with suppress(OSError, KeyError, zipfile.BadZipFile):
            if name.startswith("/vsizip/"):
                end = name.lower().index(".zip/") + len(".zip")
                member = str(PurePosixPath(name[end + 1 :]).with_suffix(suffix))
                with zipfile.ZipFile(name[len("/vsizip/") : end]) as archive, archive.open(member) as file:
                    text = file.read(_MAX_PRJ_BYTES)
            else:
                with Path(name).with_suffix(suffix).open("rb") as file:
                    text = file.read(_MAX_PRJ_BYTES)
            return text.decode("utf-8-sig", errors="replace").strip()
    return None
