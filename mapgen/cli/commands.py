"""The commands. Each is a thin shell over the function of the Python API with the same arguments."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import mapgen
from mapgen.cli.arguments import (
    Area,
    Bands,
    Bbox,
    Device,
    Imagery,
    Init,
    Json,
    Model,
    Osm,
    Out,
    Place,
    Probabilities,
    Quality,
    RecipeArgument,
    RecipeOption,
    Reference,
    Rounds,
    Scheduler,
    Seed,
    Steps,
    Strategy,
    Teacher,
    Unlabelled,
    Workers,
    Year,
)
from mapgen.cli.change import After, Before, Years
from mapgen.cli.export import export
from mapgen.cli.terminal import show_result
from mapgen.cli.tune import MaxCost, Trials, TrialScheduler, TrialSteps
from mapgen.errors import MapgenError
from mapgen.memory import keep_freed_memory

if TYPE_CHECKING:
    from mapgen.pipeline.mapping import MapResult

app = typer.Typer(
    help="Turn aerial imagery into building footprints and a routable road network.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

MapFolder = Annotated[Path, Argument(metavar="DIR", help="A folder that `run` or `predict` wrote.")]

_FAILURES_SHOWN = 10
_COMMANDS_WITH_A_NETWORK = {"demo", "run", "train", "train-worker", "tune", "predict", "change"}


@app.callback()
def _prepare_process(context: typer.Context) -> None:
    if context.invoked_subcommand in _COMMANDS_WITH_A_NETWORK:
        keep_freed_memory()


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results.")] = Path("out/demo"),
) -> None:
    """Draw a small town with flawed labels, and run the whole pipeline on it."""
    _report_map(mapgen.run_demo(out))


@app.command()
def run(
    recipe: RecipeArgument = None,
    imagery: Imagery = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    year: Year = None,
    bands: Bands = None,
    osm: Osm = None,
    out: Out = None,
    rounds: Rounds = None,
    steps: Steps = None,
    seed: Seed = None,
    init: Init = None,
    teacher: Teacher = None,
    unlabelled: Unlabelled = None,
    strategy: Strategy = None,
    workers: Workers = None,
    device: Device = None,
    quality: Quality = None,
    scheduler: Scheduler = None,
    probabilities: Probabilities = None,
) -> None:
    """Train on imagery while repairing its labels, then map it."""
    _report_map(mapgen.run(**locals()))


@app.command()
def train(
    recipe: RecipeArgument = None,
    imagery: Imagery = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    year: Year = None,
    bands: Bands = None,
    osm: Osm = None,
    out: Out = None,
    rounds: Rounds = None,
    steps: Steps = None,
    seed: Seed = None,
    init: Init = None,
    teacher: Teacher = None,
    unlabelled: Unlabelled = None,
    strategy: Strategy = None,
    workers: Workers = None,
    device: Device = None,
    review: Annotated[
        Path | None,
        Option(metavar="DIR", help="Learn the decisions of this reviewed map, with its imagery and model."),
    ] = None,
) -> None:
    """Train a model and repair the labels, without mapping. Also runs under torchrun and horovodrun."""
    if result := mapgen.train(**locals()):
        show_result(result, f"Model: {result.model}\nReport: {result.report}")
        _fail_on(result.failures, "The model was trained without some imagery")


@app.command()
def tune(
    recipe: RecipeArgument = None,
    imagery: Imagery = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    year: Year = None,
    bands: Bands = None,
    osm: Osm = None,
    out: Out = None,
    trials: Trials = None,
    steps: TrialSteps = None,
    max_cost: MaxCost = None,
    seed: Seed = None,
    workers: Workers = None,
    device: Device = None,
    scheduler: TrialScheduler = None,
) -> None:
    """Search for the best network within a budget of mapping time."""
    result = mapgen.tune(**locals())
    show_result(result, f"{result.describe()}\nReport: {result.report}")
    _fail_on(result.failures, "The trials ran without some imagery")


@app.command()
def predict(
    paths: Annotated[
        list[str] | None, Argument(help="Rasters, folders, globs or URLs.", show_default=False)
    ] = None,
    recipe: RecipeOption = None,
    imagery: Imagery = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    year: Year = None,
    bands: Bands = None,
    osm: Osm = None,
    out: Out = None,
    model: Model = None,
    workers: Workers = None,
    device: Device = None,
    quality: Quality = None,
    scheduler: Scheduler = None,
    probabilities: Probabilities = None,
) -> None:
    """Map imagery with a trained model."""
    options = {name: value for name, value in locals().items() if name not in ("paths", "imagery")}
    _report_map(mapgen.predict([*(paths or ()), *(imagery or ())], **options))


@app.command()
def change(
    recipe: RecipeArgument = None,
    before: Before = None,
    after: After = None,
    years: Years = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    bands: Bands = None,
    out: Out = None,
    model: Model = None,
    workers: Workers = None,
    device: Device = None,
    quality: Quality = None,
    scheduler: Scheduler = None,
) -> None:
    """List the buildings and roads that are new, gone or enlarged between two flights."""
    result = mapgen.change(**locals())
    show_result(result, f"{result.describe()}\nReport: {result.report}")
    _fail_on(result.failures, "Some ground was not compared. The same command does it once the cause is gone")


@app.command()
def compare(folder: MapFolder, reference: Reference) -> None:
    """Mark what a finished map has that a layer lacks, and the reverse."""
    assert reference
    result = mapgen.compare(folder, reference=reference[0])
    show_result(result, f"{result.describe()}\nReport: {result.report}")


@app.command()
def review(
    folder: MapFolder,
    accept: Annotated[list[str] | None, Option(metavar="ID...", help="Features that are right.")] = None,
    reject: Annotated[list[str] | None, Option(metavar="ID...", help="Features that are not there.")] = None,
    undo: Annotated[
        list[str] | None, Option(metavar="ID...", help="Features whose latest decision goes, or `last`.")
    ] = None,
    source: Annotated[
        str | None, Option("--from", metavar="FILE[:LAYER]", help="A layer of the map that you edited.")
    ] = None,
) -> None:
    """Record decisions on a finished map, and write its files with all decisions so far."""
    result = mapgen.review(folder, accept=accept or (), reject=reject or (), undo=undo or (), source=source)
    show_result(result, f"{result.describe()}\nReport: {result.report}")


app.command()(export)


@app.command()
def evaluate(
    folder: MapFolder,
    imagery: Annotated[list[str], Option(metavar="PATH...", help="The imagery on whose ground to score.")],
    reference: Reference = None,
    empty: Annotated[
        bool, Option("--empty", help="No reference: the ground has no buildings or roads.")
    ] = False,
    ignore: Annotated[
        str | None, Option(metavar="FILE[:LAYER]", help="Polygons that are not scored.")
    ] = None,
    bands: Bands = None,
    as_json: Json = False,
) -> None:
    """Score a map against reference labels."""
    if empty == bool(reference):
        raise typer.BadParameter("Give either --reference FILE, or --empty for ground with nothing on it.")
    labels = reference[0] if reference else None
    scores = mapgen.evaluate(folder, reference=labels, imagery=imagery, ignore=ignore, bands=bands)
    typer.echo(scores.model_dump_json(indent=1) if as_json else scores.describe())
    show_result(scores)


@app.command()
def fetch(
    recipe: RecipeArgument = None,
    imagery: Imagery = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    year: Year = None,
    out: Out = None,
) -> None:
    """Save NAIP and OSM for machines without a network."""
    result = mapgen.fetch(**locals())
    show_result(result, result.describe())
    _fail_on(result.failures, "Some files were not saved")


@app.command()
def plan(
    recipe: RecipeArgument = None,
    imagery: Imagery = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    year: Year = None,
    bands: Bands = None,
    as_json: Json = False,
) -> None:
    """Estimate the cells, bytes and hours of a map."""
    estimate = mapgen.plan(
        recipe, imagery=imagery or (), bbox=bbox, area=area, place=place, year=year, bands=bands
    )
    typer.echo(estimate.model_dump_json(indent=1) if as_json else estimate.describe())
    show_result(estimate)


@app.command()
def serve(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="A finished map to serve.")] = None,
    recipe: RecipeOption = None,
    imagery: Imagery = None,
    bbox: Bbox = None,
    area: Area = None,
    place: Place = None,
    year: Year = None,
    bands: Bands = None,
    model: Model = None,
    device: Device = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    allow_unauthenticated: Annotated[
        bool, Option("--allow-unauthenticated", help="Listen beyond this machine without a token.")
    ] = False,
    review: Annotated[bool, Option("--review", help="Let the viewer record decisions in DIR.")] = False,
) -> None:
    """Serve the REST endpoint and the viewer."""
    mapgen.serve(**locals())


@app.command(hidden=True)
def train_worker(settings: Path) -> None:
    """One of the processes that --workers starts."""
    from mapgen.pipeline.train import worker_job

    worker_job(mapgen.Recipe.model_validate_json(settings.read_bytes()))


def _report_map(result: "MapResult") -> None:
    show_result(
        result,
        f"Mapped {result.buildings:,} buildings and {result.roads:,} roads into {result.folder}\n"
        f"Report: {result.report}",
    )
    _fail_on(result.failures, "The map has gaps, which the same command fills once the cause is gone")


def _fail_on(failures: list[str], summary: str) -> None:
    if failures:
        more = [f"and {len(failures) - _FAILURES_SHOWN} more"] if len(failures) > _FAILURES_SHOWN else []
        raise MapgenError("\n  ".join([f"{summary}:", *failures[:_FAILURES_SHOWN], *more]))
