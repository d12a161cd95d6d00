"""Services of stored tiles: WMTS, and XYZ templates."""

import math
import re
from urllib.parse import quote, unquote, urljoin, urlsplit
from xml.etree.ElementTree import Element

import shapely
from pyproj import CRS
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.sources.service_client import ServiceClient
from mapgen.sources.service_urls import ServiceUrl
from mapgen.sources.tile_grid import WEB_MERCATOR, Service, TileGrid, crs_named, fill, is_northing_first
from mapgen.sources.wms import choose_format, choose_layer, flight_at

# A scale's denominator assumes pixels of this size.
_SCREEN_PIXEL_M = 0.00028
_EQUATOR_M = 2 * math.pi * 6_378_137
_XYZ_TILE_PX, _MAX_ZOOM = 256, 22
_FIELDS = {
    "zoom": "z",
    "level": "z",
    "tilematrix": "z",
    "col": "x",
    "tilecol": "x",
    "row": "y",
    "tilerow": "y",
}
_HREF = "{http://www.w3.org/1999/xlink}href"


def open_xyz(text: str) -> Service:
    def spell(field: re.Match[str]) -> str:
        name = field[1].lower()
        if name.startswith("switch:"):
            return field[1].partition(":")[2].split(",")[0]
        return {"s": "a", "r": ""}.get(name, f"{{{_FIELDS.get(name, name)}}}")

    template = re.sub(r"\$?(?:\{|%7B)(.+?)(?:\}|%7D)", spell, text.strip(), flags=re.IGNORECASE)
    url = ServiceUrl.parse(template)
    if set(re.findall(r"\{(.+?)\}", template)) not in ({"z", "x", "y"}, {"z", "x", "-y"}):
        raise InputError(
            f"{url.public} must have the fields {{z}}, {{x}} and {{y}}, and no others. "
            "For rows that count from the south, write {-y}."
        )
    grids = []
    for zoom in range(_MAX_ZOOM, -1, -1):
        pixel, corner, shape = (
            _EQUATOR_M / _XYZ_TILE_PX / 2**zoom,
            _EQUATOR_M / 2,
            (_XYZ_TILE_PX, _XYZ_TILE_PX),
        )
        grids.append(
            TileGrid(
                WEB_MERCATOR, -corner, corner, (pixel, pixel), shape, template, str(zoom), (2**zoom, 2**zoom)
            )
        )
    # Not a part of the path, which may hold a key.
    return Service(url, name=urlsplit(url.public).hostname or "tiles", tiles=tuple(grids))


def open_wmts(client: ServiceClient, area: Geometry) -> Service:
    url = client.url
    is_document = url.base.lower().endswith(".xml")
    asked = {} if is_document else {"SERVICE": "WMTS", "REQUEST": "GetCapabilities", "VERSION": "1.0.0"}
    root = client.capabilities(url.request(**asked, layer=None, layers=None), kind="WMTS")
    layers = {_identifier(layer): layer for layer in root.iterfind("Contents/Layer")}
    extents = {name: _extent(layer) for name, layer in layers.items()}
    name = choose_layer(
        url, url.get("layer") or url.get("layers") or "", list(layers), extents, area, key="layer"
    )
    layer, matrices = layers[name], _matrix_set(url, root, layers[name], area)

    styles = sorted(layer.iterfind("Style"), key=lambda style: style.get("isDefault") != "true")
    values = {
        _identifier(each): url.get(_identifier(each))
        or each.findtext("Default")
        or each.findtext("Value")
        or ""
        for each in layer.iterfind("Dimension")
    }
    time = next((value for key, value in values.items() if key.lower() == "time"), None)
    values |= {"Layer": name, "TileMatrixSet": _identifier(matrices)}
    values["Style"] = url.get("style") or (_identifier(styles[0]) if styles else "") or "default"
    template = _template(url, root, layer, values, is_document=is_document)
    grids = sorted(_grids(matrices, template), key=lambda grid: grid.pixel)
    return Service(
        url,
        name=name,
        tiles=tuple(grids),
        extent=extents[name],
        flights=(flight_at(time),),
        revision=root.get("updateSequence"),
    )


def _identifier(element: Element) -> str:
    return (element.findtext("Identifier") or "").strip()


def _extent(layer: Element) -> Geometry | None:
    corners = " ".join(
        layer.findtext(f"WGS84BoundingBox/{end}Corner") or "" for end in ("Lower", "Upper")
    ).split()
    return shapely.box(*map(float, corners)) if len(corners) == 4 else None


def _matrix_set(url: ServiceUrl, root: Element, layer: Element, area: Geometry) -> Element:
    """The one that the user named, or else one with square pixels on the ground."""
    linked = {(each.text or "").strip() for each in layer.iterfind("TileMatrixSetLink/TileMatrixSet")}
    usable = {
        _identifier(each): (each, CRS(crs))
        for each in root.iterfind("Contents/TileMatrixSet")
        if _identifier(each) in linked and (crs := crs_named(each.findtext("SupportedCRS") or ""))
    }

    def faults(name: str) -> tuple[bool, bool]:
        crs = usable[name][1]
        is_elsewhere = crs.area_of_use and not shapely.box(*crs.area_of_use.bounds).buffer(1).intersects(area)
        return bool(is_elsewhere), crs.is_geographic

    name = url.get("tilematrixset") or min(usable, key=faults, default="")
    if name not in usable:
        raise InputError(
            f"{url.public} has no tile matrix set {name[:100]!r} that can be read. "
            f"Those that can are: {', '.join(usable) or 'none'}."
        )
    return usable[name][0]


def _template(
    url: ServiceUrl, root: Element, layer: Element, values: dict[str, str], *, is_document: bool
) -> str:
    resources = {
        each.get("format", ""): each.get("template", "")
        for each in layer.iterfind("ResourceURL[@resourceType='tile']")
    }
    endpoints = [
        each.get(_HREF, "")
        for each in root.iterfind("OperationsMetadata/Operation[@name='GetTile']//Get")
        if "REST" not in "".join(each.itertext()).upper()
    ]
    own = {key.upper(): value for key, value in values.items()}
    dropped = dict.fromkeys([*own, "layers"])
    if resources and (is_document or not endpoints):
        fields = {key.lower(): quote(value, safe=":") for key, value in values.items()}
        fields |= {name: f"{{{short}}}" for name, short in _FIELDS.items()}
        stated = re.sub(r"\{\w+\}", lambda field: field[0].lower(), resources[choose_format(list(resources))])
        address = urljoin(url.base, fill(stated, fields))
        return _for_host(url, address).request(**dropped)
    address = urljoin(url.base, endpoints[0]) if is_document and endpoints else url.base
    image_format = url.get("format") or choose_format([each.text or "" for each in layer.iterfind("Format")])
    tile = {"TILEMATRIX": "{z}", "TILEROW": "{y}", "TILECOL": "{x}"}
    asked = {"SERVICE": "WMTS", "REQUEST": "GetTile", "VERSION": "1.0.0", "FORMAT": image_format}
    return _for_host(url, address).request(**dropped | asked | own | tile)


def _for_host(url: ServiceUrl, address: str) -> ServiceUrl:
    """The user's token or login goes only to the host that it was given for, and not twice."""
    given, stated = urlsplit(url.base), urlsplit(address)
    is_same = stated.netloc in (given.netloc, given.netloc.rpartition("@")[2])
    if is_same and stated.scheme in (given.scheme, "https"):  # a password must not lose its encryption
        address = address.replace(stated.netloc, given.netloc, 1)
    missing = [pair for pair in url.parameters if f"{pair[0]}={pair[1]}" not in unquote(address)]
    return ServiceUrl(address, tuple(missing) if is_same else ())


def _grids(matrices: Element, template: str) -> list[TileGrid]:
    stated = matrices.findtext("SupportedCRS") or ""
    crs = crs_named(stated)
    assert crs
    unit_m = _EQUATOR_M / 360 if CRS(crs).is_geographic else CRS(crs).axis_info[0].unit_conversion_factor
    grids = []
    for matrix in matrices.iterfind("TileMatrix"):
        first, second = map(float, (matrix.findtext("TopLeftCorner") or "").split())
        # Some servers put longitude first whatever the CRS says.
        is_swapped = (
            is_northing_first(crs)
            and "CRS84" not in stated
            and not (CRS(crs).is_geographic and abs(first) > 90)
        )
        west, north = (second, first) if is_swapped else (first, second)
        pixel = float(matrix.findtext("ScaleDenominator") or "") * _SCREEN_PIXEL_M / unit_m
        height, width, rows, cols = (
            int(matrix.findtext(tag) or "")
            for tag in ("TileHeight", "TileWidth", "MatrixHeight", "MatrixWidth")
        )
        level = quote(_identifier(matrix), safe=":")
        grids.append(
            TileGrid(crs, west, north, (pixel, pixel), (height, width), template, level, (rows, cols))
        )
    return grids
