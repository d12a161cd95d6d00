"""`mapgen serve` as a Python function."""

from pathlib import Path

from mapgen.pipeline.api import Box, Location, Locations, RecipeSource, recipe_from


def serve(
    folder: Location | None = None,
    *,
    recipe: RecipeSource = None,
    imagery: Locations = (),
    bbox: Box | None = None,
    area: Location | None = None,
    place: str | None = None,
    year: int | None = None,
    bands: str | None = None,
    model: Location | None = None,
    device: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_unauthenticated: bool = False,
    review: bool = False,
) -> None:
    """Serve a finished map, or map imagery live, until the process is told to stop.

    With `review`, the viewer records decisions in the map's folder.
    """
    where = {"imagery": imagery, "bbox": bbox, "area": area, "place": place, "year": year, "bands": bands}
    settings = recipe_from(
        {"recipe": recipe, "model": model, "device": device, **where}, sections=("mapping",)
    )
    from mapgen.service.server import serve_map  # loads torch, so it waits until the settings are good

    finished = None if folder is None else Path(folder)
    serve_map(
        finished, settings, host=host, port=port, allow_unauthenticated=allow_unauthenticated, review=review
    )
