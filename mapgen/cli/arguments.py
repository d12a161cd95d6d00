"""Options that several commands share, and what people type that click would not take."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

_WHERE, _TRAINING, _MAPPING = "Where", "Training", "Mapping"
_RECIPE_HELP = "A YAML recipe, or the name of a shipped one. Flags override it."


def _only_once(files: list[str] | None) -> list[str] | None:
    if files and len(files) > 1:
        raise BadParameter(f"It takes one file, and was given {len(files)}. Run the command once for each.")
    return files


RecipeArgument = Annotated[str | None, Argument(help=_RECIPE_HELP, show_default=False)]
RecipeOption = Annotated[str | None, Option(metavar="FILE", help=_RECIPE_HELP)]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The folder for the results. The same command resumes.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Model = Annotated[
    Path | None,
    Option(
        metavar="small|large|DIR",
        help="`small`, which is faster; `large`, which is better and far slower; or a model folder.",
        show_default="the default model",
    ),
]
# A list, because click would quietly keep the last of several files.
Reference = Annotated[
    list[str] | None, Option(metavar="FILE[:LAYER]", help="OSM, or any vector file.", callback=_only_once)
]
Osm = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="OSM or any vector file, or `auto` to download. May be repeated."),
]

Imagery = Annotated[
    list[str] | None,
    Option(
        metavar="PATH...", help="Rasters, folders, globs, URLs or imagery services.", rich_help_panel=_WHERE
    ),
]
Bbox = Annotated[
    str | None,
    Option(
        metavar="W,S,E,N",
        help="In degrees. Alone it streams NAIP; with imagery it clips.",
        rich_help_panel=_WHERE,
    ),
]
Area = Annotated[
    str | None,
    Option(metavar="FILE[:LAYER]", help="Polygons in any CRS, used like --bbox.", rich_help_panel=_WHERE),
]
Place = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help='A US town, county or state, such as "Chico, CA", used like --bbox.',
        rich_help_panel=_WHERE,
    ),
]
Year = Annotated[int | None, Option(help="The NAIP year.", show_default="the newest", rich_help_panel=_WHERE)]
Bands = Annotated[
    str | None,
    Option(
        help="What the bands hold, if not red, green and blue first, such as nir,red,green.",
        rich_help_panel=_WHERE,
    ),
]

Rounds = Annotated[
    int | None, Option(help="Rounds of label repair. 0 is plain training.", rich_help_panel=_TRAINING)
]
Steps = Annotated[
    int | None, Option(help="Batches over all rounds, networks and workers.", rich_help_panel=_TRAINING)
]
Seed = Annotated[int | None, Option(help="Seeds the weights and the batches.", rich_help_panel=_TRAINING)]
Init = Annotated[
    str | None,
    Option(
        metavar="START",
        help="imagenet, random, small, large or a model folder.",
        show_default="the default model",
        rich_help_panel=_TRAINING,
    ),
]
Teacher = Annotated[
    str | None,
    Option(
        metavar="small|large|DIR",
        help="A model that corrects the labels and fills their gaps.",
        rich_help_panel=_TRAINING,
    ),
]
Unlabelled = Annotated[
    list[str] | None,
    Option(metavar="PATH...", help="More imagery, which the teacher labels.", rich_help_panel=_TRAINING),
]
Strategy = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="allreduce, horovod, adpsgd, ring, random-ring, delay-by-one or hierarchical.",
        rich_help_panel=_TRAINING,
    ),
]
Workers = Annotated[int | None, Option(help="The number of local worker processes.")]
Device = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="cpu, mps, cuda, or one GPU such as cuda:1.",
        show_default="the fastest that works",
    ),
]

Probabilities = Annotated[
    bool | None,
    Option("--probabilities", help="Also write them as a raster, and keep them for other thresholds."),
]
Quality = Annotated[
    str | None,
    Option(
        metavar="fast|best",
        help="`best` averages eight views.",
        show_default="fast",
        rich_help_panel=_MAPPING,
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler to map on.", rich_help_panel=_MAPPING)
]

_LISTS = ("--imagery", "--before", "--after", "--unlabelled", "--accept", "--reject", "--undo")
_NUMBER = re.compile(r"[\d.]+")


def normalise_arguments(words: Sequence[str]) -> list[str]:
    """Give `--imagery a b` one flag for each path, and make one word of a box or a place with spaces."""
    result: list[str] = []
    flag = None
    for word in words:
        continues = _continues_box if flag == "--bbox" else _continues_place
        if flag in ("--bbox", "--place") and result[-1] != flag and continues(result[-1], word):
            result[-1] += f" {word}"
        elif flag and result[-1] == flag:
            result.append(word)
        elif flag in _LISTS and not word.startswith("-") and not word.lower().endswith((".yaml", ".yml")):
            result += [str(flag), word]
        else:
            name = word.partition("=")[0]
            flag = name if name in (*_LISTS, "--bbox", "--place") else None
            result.append(word)
    return result


def _continues_place(place: str, word: str) -> bool:
    """Up to the word after the comma, and on while the words could not be a path."""
    return not word.startswith("-") and (
        place.endswith(",") or word.endswith(",") or (word.isalpha() and not Path(word).exists())
    )


def _continues_box(box: str, word: str) -> bool:
    return len(_NUMBER.findall(box)) < 4 and not any(character.isalpha() for character in word)
