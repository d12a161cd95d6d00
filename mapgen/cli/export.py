"""`mapgen export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mapgen.cli.terminal import show_result

_TO_HELP = (
    "Its ending gives the format: .gpkg, .shp, .shp.zip, .gdb, .fgb, .parquet, .geojson or .pmtiles. "
    "For OSM: .osm holds the accepted additions, and .maproulette.geojson those not yet reviewed."
)


def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that `run` or `predict` wrote.")],
    to: Annotated[Path, Option(metavar="FILE", help=_TO_HELP)],
    crs: Annotated[
        str | None,
        Option(
            "--crs",
            metavar="CRS",
            help="A code such as EPSG:2226, WKT, or a .prj file.",
            show_default="longitude and latitude",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="new|accepted", help="What the reference lacks, or what was accepted. May be repeated."
        ),
    ] = None,
) -> None:
    """Write a finished map for ArcGIS, QGIS, a web map, JOSM or MapRoulette."""
    from mapgen.pipeline.export import export_map

    result = export_map(folder, to=to, crs=crs, only=only or ())
    show_result(result, result.describe())
