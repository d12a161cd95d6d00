"""From the address of an imagery service to its description."""

from shapely import Geometry

from mapgen.config.bbox import describe_bounds
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError, LimitError, MapgenError, SourceError
from mapgen.geo.area import swap_hint
from mapgen.sources.arcgis import open_arcgis
from mapgen.sources.service_client import ServiceClient
from mapgen.sources.service_urls import ServiceUrl, service_kind
from mapgen.sources.tile_grid import DrawnImages, Service
from mapgen.sources.wms import open_wms
from mapgen.sources.wmts import open_wmts, open_xyz

MAX_TILE_PX = 4096


def describe_service(
    address: str,
    area: Geometry,
    settings: SourceSettings,
    *,
    bands: tuple[int, ...] | None = None,
    year: int | None = None,
    lists_flights: bool = True,
) -> Service:
    """It asks for no pixels."""
    client, kind = ServiceClient(ServiceUrl.parse(address), settings), service_kind(address)
    public = client.url.public
    try:
        if kind == "arcgis":
            service = open_arcgis(client, area, bands=bands, year=year, lists_flights=lists_flights)
        elif kind == "xyz":
            service = open_xyz(address)
        else:
            service = (open_wms if kind == "wms" else open_wmts)(client, area)
    except MapgenError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = client.url.scrub(f"{type(error).__name__}: {error}")[:200]
        raise SourceError(f"{public} describes itself in a way that cannot be read ({cause}).") from None
    if service.extent is not None and not service.extent.intersects(area):
        raise InputError(
            f"The area ({describe_bounds(area.bounds)}) misses {public} "
            f"({describe_bounds(service.extent.bounds)}). "
            + (swap_hint(area.bounds, service.extent.bounds) or "Correct it, or give another service.")
        )
    if not isinstance(service.tiles, DrawnImages):
        if not service.tiles or any(min(*grid.pixel, *grid.tile_shape) <= 0 for grid in service.tiles):
            raise SourceError(f"{public} lists no usable tiles. Give another service.")
        if max(max(grid.tile_shape) for grid in service.tiles) > MAX_TILE_PX:
            raise LimitError(f"{public} has tiles of over {MAX_TILE_PX:,} pixels a side, the limit.")
    return service
