"""The options of `mapgen tune`."""

from typing import Annotated

from typer import Option

_SEARCH = "Search"

Trials = Annotated[
    int | None, Option(help="The number of networks to try.", show_default="16", rich_help_panel=_SEARCH)
]
TrialSteps = Annotated[
    int | None, Option(help="Batches in each trial.", show_default="300", rich_help_panel=_SEARCH)
]
MaxCost = Annotated[
    float | None,
    Option(
        metavar="X",
        help="The most mapping time, as a multiple of the default model's.",
        show_default="1",
        rich_help_panel=_SEARCH,
    ),
]
TrialScheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run trials on.", rich_help_panel=_SEARCH)
]
