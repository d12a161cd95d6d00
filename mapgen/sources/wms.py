"""Web Map Services, of versions 1.1.1 and 1.3.0."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

import shapely
from shapely import Geometry

from mapgen.errors import InputError
from mapgen.geo import LONLAT
from mapgen.sources.arcgis_catalogue import parse_day
from mapgen.sources.service_client import ServiceClient
from mapgen.sources.service_urls import ServiceUrl
from mapgen.sources.tile_grid import DrawnImages, Flight, Service, crs_named

# Without loss first. A PNG also says where there is no imagery.
IMAGE_FORMATS = ("image/png", "image/png32", "image/png24", "image/tiff", "image/geotiff", "image/jpeg")

_LISTED = 30
# GeoServer lists every CRS that it knows, and looking each up takes seconds.
_MAX_LOOKED_UP = 50
_SIDES = ("westBoundLongitude", "southBoundLatitude", "eastBoundLongitude", "northBoundLatitude")


@dataclass(frozen=True)
class _Layer:
    """With what it inherits from the layers around it."""

    name: str = ""
    crs_names: tuple[str, ...] = ()
    extent: Geometry | None = None
    default_time: str | None = None
    credit: str = ""
    is_group: bool = False


def open_wms(client: ServiceClient, area: Geometry) -> Service:
    url = client.url
    asked = url.request(
        SERVICE="WMS", REQUEST="GetCapabilities", VERSION=url.get("version") or "1.3.0", layers=None
    )
    root = client.capabilities(asked, kind="WMS")
    layers = {layer.name: layer for layer in _layers(root.find("Capability"), _Layer()) if layer.name}
    single = {name: layer.extent for name, layer in layers.items() if not layer.is_group}
    typed = (url.get("layers") or url.get("layer") or "").split(",")
    chosen = [layers[choose_layer(url, name, list(layers), single, area, key="layers")] for name in typed]
    names, first = ",".join(layer.name for layer in chosen), chosen[0]

    version = root.get("version", "1.3.0")
    is_new = version >= "1.3"
    image_format = choose_format(
        [each.text or "" for each in root.iterfind("Capability/Request/GetMap/Format")]
    )
    time = url.get("time") or first.default_time
    shown = {"Version": version, "Layers": names, "Styles": url.get("styles") or ""}
    # Requests go to the user's address. The one in the capabilities is often internal, or another host.
    address = replace(url, parameters=tuple(pair for pair in url.parameters if pair[0].lower() != "layer"))
    template = address.request(
        SERVICE="WMS",
        REQUEST="GetMap",
        **{key.upper(): value for key, value in shown.items()},
        **{"CRS" if is_new else "SRS": "{crs}"},
        BBOX="{bbox}",
        WIDTH="{width}",
        HEIGHT="{height}",
        FORMAT=image_format,
        TRANSPARENT="FALSE" if "jpeg" in image_format else "TRUE",
        BGCOLOR="0x000000",
        EXCEPTIONS="XML" if is_new else "application/vnd.ogc.se_xml",  # and never drawn into the image
        TIME=time,
    )
    most = client.settings.request_px
    height, width = (
        min(int(root.findtext(f"Service/Max{side}") or most), most) for side in ("Height", "Width")
    )
    gdal_service = {"name": "WMS", "ServerUrl": address.request(layers=None, styles=None, TIME=time), **shown}
    gdal_service |= {
        "ImageFormat": image_format,
        "Transparent": "FALSE" if "jpeg" in image_format else "TRUE",
    }
    extents = [layer.extent for layer in chosen]
    return Service(
        url,
        name=names,
        tiles=DrawnImages(template, _offered(first.crs_names), True, (height, width), is_new, gdal_service),
        extent=None if None in extents else shapely.union_all(extents),
        flights=(flight_at(time),),
        revision=root.get("updateSequence"),
        credit=first.credit,
    )


def choose_layer(
    url: ServiceUrl,
    typed: str,
    names: Sequence[str],
    extents: Mapping[str, Geometry | None],
    area: Geometry,
    *,
    key: str,
) -> str:
    """The layer that the user named, or else the only one of `extents` that meets the area."""
    near = [name for name, extent in extents.items() if extent is None or extent.intersects(area)]
    spellings = {typed.lower(), typed.lower().replace("+", " ")}
    found = [name for name in names if name.lower() in spellings] if typed else near or list(extents)
    if typed in names:
        return typed
    if len(found) == 1:
        return found[0]
    choices = near or list(names)
    if not choices:
        raise InputError(f"{url.public} lists no layer. Check the address and its token.")
    listed = ", ".join(choices[:_LISTED]) + (
        f" and {len(choices) - _LISTED} more" if len(choices) > _LISTED else ""
    )
    fault = f"has no layer {typed[:100]!r}" if typed else "has several layers"
    raise InputError(
        f"{url.public} {fault}. Add one to the address, as in {key}={choices[0]}. It has: {listed}."
    )


def choose_format(offered: Sequence[str]) -> str:
    offered = [name.strip() for name in offered]
    return next((name for name in (*IMAGE_FORMATS, *offered) if name in offered), IMAGE_FORMATS[0])


def flight_at(time: str | None) -> Flight:
    """A time dimension names a day or a year. A range of them is no date."""
    if not time or "/" in time or "," in time:
        return Flight()
    day = parse_day(time)
    return Flight(str(day), day) if day else Flight(time if time.isdecimal() else "")


def _layers(parent: Element | None, above: _Layer) -> Iterator[_Layer]:
    for element in () if parent is None else parent.iterfind("Layer"):
        codes = [
            code
            for tag in ("CRS", "SRS")
            for each in element.iterfind(tag)
            for code in (each.text or "").split()
        ]
        times = [
            each.get("default")
            for tag in ("Dimension", "Extent")
            for each in element.iterfind(tag)
            if each.get("name", "").lower() == "time" and each.get("default")
        ]
        layer = _Layer(
            (element.findtext("Name") or "").strip(),
            (*codes, *above.crs_names),
            _extent(element) or above.extent,
            times[0] if times else above.default_time,
            element.findtext("Attribution/Title") or above.credit,
            is_group=element.find(".//Layer/Name") is not None,
        )
        yield layer
        yield from _layers(element, layer)


def _extent(layer: Element) -> Geometry | None:
    sides = [layer.findtext(f"EX_GeographicBoundingBox/{side}") for side in _SIDES]
    if (old := layer.find("LatLonBoundingBox")) is not None:
        sides = [old.get(side) for side in ("minx", "miny", "maxx", "maxy")]
    return shapely.box(*(float(side) for side in sides if side)) if all(sides) else None


def _offered(names: Sequence[str]) -> dict[str, str]:
    """The server's name for each CRS."""
    usual = ("EPSG:269", "EPSG:326", "EPSG:3857", LONLAT)
    looked_up = [*names[:_MAX_LOOKED_UP], *(name for name in names if name.upper().startswith(usual))]
    return {crs: name for name in looked_up if (crs := crs_named(name))} or {LONLAT: LONLAT}
