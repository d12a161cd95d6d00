"""What the service adds for a list of changes: the earlier flight, and the names of both."""

import logging
from dataclasses import dataclass

from mapgen.config.recipe import Recipe
from mapgen.errors import MapgenError
from mapgen.imagery.mosaic import Mosaic
from mapgen.pipeline.flights import local_flights, open_flights
from mapgen.report.changes import flight_name
from mapgen.sources.service_urls import service_kind
from mapgen.store.changes import ChangeRun

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedFlights:
    before_name: str
    after_name: str
    before: Mosaic | None
    after: Mosaic | None


def open_served_flights(record: ChangeRun, recipe: Recipe) -> ServedFlights:
    """Those of the recipe, or else the run's own. The changes are served without them too."""
    names = flight_name(record.before, "Before"), flight_name(record.map.images, "After")
    if recipe.before or recipe.after or recipe.years:
        needs_area = recipe.years or any(map(service_kind, (*recipe.before, *recipe.after)))
        if needs_area and not (recipe.bbox or recipe.area or recipe.place):
            recipe = recipe.model_copy(update={"bbox": record.map.bounds})
        flights = open_flights(recipe)
        return ServedFlights(*names, flights.before, flights.after)
    if years := record.settings.get("years"):
        # The service's own catalogue, so that a folder cannot make it ask another host.
        try:
            flights = open_flights(
                Recipe.model_validate({"years": years, "bbox": record.map.bounds, "sources": recipe.sources})
            )
        except MapgenError as error:
            log.warning("Serving the changes without imagery. %s", error)
            return ServedFlights(*names, None, None)
        return ServedFlights(*names, flights.before, flights.after)
    before, after = local_flights(record)
    if not (before and after):
        log.warning("A flight is not on this disk. To show it, give a --recipe with `before` and `after`.")
    return ServedFlights(*names, before, after)
