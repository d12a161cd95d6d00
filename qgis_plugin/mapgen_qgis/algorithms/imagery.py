"""How mapgen names the source of a raster layer: a file, or the address of an imagery service."""

from __future__ import annotations

from urllib.parse import parse_qs, quote, urlencode

from qgis.core import QgsDataSourceUri, QgsRasterLayer

from ..errors import PluginError


def imagery_of(layer: QgsRasterLayer) -> str:
    provider, source = layer.providerType(), str(layer.source())
    if provider == "gdal":
        return source.removeprefix("/vsicurl/")
    address, has_login = "", False
    if provider == "arcgismapserver":
        parts = QgsDataSourceUri(source)
        address, has_login = parts.param("url"), bool(parts.authConfigId() or parts.username())
    elif provider == "wms":  # also WMTS and XYZ
        fields = parse_qs(source.replace("+", "%2B"))
        address, has_login = _web_map_address(fields), bool(fields.keys() & {"authcfg", "username"})
    if has_login:
        cause = "QGIS keeps its login"
    elif address.lower().startswith(("http://", "https://")):
        return address
    else:
        cause = "it is neither a file nor an ArcGIS, WMS, WMTS or XYZ service"
    raise PluginError(
        f"mapgen cannot read '{layer.name()}', because {cause}. Save it as a GeoTIFF with Export > Save As."
    )


def _web_map_address(fields: dict[str, list[str]]) -> str:
    url = fields.get("url", [""])[0]
    if "type" in fields:  # XYZ, whose address says all
        return url
    layers, styles = (",".join(fields.get(name, [])) for name in ("layers", "styles"))
    if tiles := fields.get("tileMatrixSet"):
        query = {"service": "WMTS", "layer": layers, "style": styles, "tilematrixset": tiles[0]}
    else:
        query = {"service": "WMS", "layers": layers, "styles": styles}
    given = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
    return f"{url.rstrip('?&')}{'&' if '?' in url.rstrip('?') else '?'}{given}"
