"""The options of `mapgen change`."""

from typing import Annotated

from typer import Option

_FLIGHTS = "Flights"

Before = Annotated[
    list[str] | None,
    Option(
        metavar="PATH...", help="The earlier imagery: rasters, folders or URLs.", rich_help_panel=_FLIGHTS
    ),
]
After = Annotated[
    list[str] | None, Option(metavar="PATH...", help="The later imagery.", rich_help_panel=_FLIGHTS)
]
Years = Annotated[
    str | None,
    Option(metavar="Y,Y", help="Stream NAIP of two years instead, for an area.", rich_help_panel=_FLIGHTS),
]
