"""Finding again the imagery and the model that a map was made from."""

import logging
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from mapgen.config.recipe import Recipe
from mapgen.config.sources import SourceSettings
from mapgen.errors import InputError
from mapgen.model.folder import Model, load_model
from mapgen.sources.service_urls import service_kind
from mapgen.store.run import MapRecord, RunRecord

log = logging.getLogger(__name__)

_CATALOGUE_SETTINGS = ("stac_url", "collection", "asset", "token_url")


def with_imagery_of(recipe: Recipe, folder: Path, record: RunRecord, mapped: MapRecord) -> Recipe:
    """The recipe with the map's imagery, read as the map read it, unless it names its own."""
    if recipe.imagery:
        return recipe
    try:
        made = Recipe.model_validate({key: record.settings.get(key) for key in ("bbox", "year", "bands")})
        sources = SourceSettings.model_validate(record.settings.get("sources", {}))
    except ValidationError as error:
        raise InputError(
            f"{folder} was made with settings that this release lacks. Give --imagery."
        ) from error
    inherited = {name: getattr(sources, name) for name in ("stretch", *_CATALOGUE_SETTINGS)}
    changes: dict[str, object] = {
        "bands": recipe.bands or made.bands,
        "sources": recipe.sources.model_copy(
            update=inherited | recipe.sources.model_dump(exclude_unset=True)
        ),
    }
    if record.settings.get("imagery"):
        changes["imagery"] = tuple(dict.fromkeys(image.uri for image in mapped.images))
    if "imagery" not in changes or any(service_kind(image.uri) for image in mapped.images):  # it was streamed
        changes["year"] = recipe.year or made.year
        changes["bbox"] = recipe.bbox or (None if recipe.area or recipe.place else made.bbox or mapped.bounds)
    return recipe.model_copy(update=changes)


def model_of(folder: Path, record: RunRecord, mapped: MapRecord) -> Model:
    """The model with the map's fingerprint, or failing that the one that now stands in its place."""
    named = record.settings.get("model")
    sources: list[Path | None] = [folder / "model"] if record.training else []
    if isinstance(named, str):
        # The path is as it was typed, most likely in a folder above the map's.
        sources += [Path(named), *(parent / named for parent in folder.resolve().parents)]
    else:
        sources.append(None)
    others = []
    for source in sources:
        with suppress(InputError):
            model = load_model(source)
            if model.fingerprint() == mapped.model:
                return model
            others.append(model)
    if not others:
        raise InputError(f"The model that made {folder}, {named}, is no longer there. Give it as --init.")
    log.warning(
        "The model that made %s has changed or is gone, so learning starts from %s. Give another as --init.",
        folder,
        others[0].folder,
    )
    return others[0]
