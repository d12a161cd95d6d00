"""What a job will take, before it starts."""

import math

from pydantic import BaseModel
from shapely import Geometry

from mapgen.config.recipe import Recipe
from mapgen.geo.area import area_km2
from mapgen.imagery.discover import is_url
from mapgen.imagery.footprints import FootprintIndex
from mapgen.imagery.mosaic import Mosaic
from mapgen.model.card import ModelCard
from mapgen.model.folder import load_model
from mapgen.pipeline.imagery import area_of, open_catalogue, open_imagery, require_area
from mapgen.pipeline.speed import machine_speed
from mapgen.sources.naip import contiguous_us, no_imagery

# Listing every flight over more ground than this takes longer than an estimate should.
MAX_SEARCH_KM2 = 20_000

# A NAIP tile with its overlap, and the ground that it alone has.
_TILE_KM2, _TILE_OWN_KM2, _TILE_RESOLUTION_M = 46.0, 37.2, 0.6
# Four bands without compression.
_BYTES_PER_PIXEL = 4
# How long a service takes to answer: as reported of USDA's ImageServer, and a guess for a stored tile.
_DRAWING_S_PER_MEGAPIXEL, _TILE_S = 3.0, 0.1
# About 100 m, which is little beside a cell.
_SIMPLIFY_DEGREES = 0.001


class Plan(BaseModel):
    area_km2: float
    images: int
    # True if the catalogue was not searched, and the figures come from the area.
    estimated: bool
    cells: int
    megapixels: float
    # What mapping reads over the network, and what `fetch` saves. Compression makes both smaller.
    stream_bytes: int
    fetch_bytes: int
    megapixels_per_s: float
    speed_basis: str
    # Of mapping on this machine, without training. Downloads run beside the compute, so the longer counts.
    hours: float
    # Of streaming alone, at the assumed speed.
    download_hours: float = 0.0
    download_mbit_s: float | None = None
    # To imagery services, with an empty cache, and the most that a job may make to one.
    requests: int = 0
    max_requests: int | None = None

    def describe(self) -> str:
        scenes = f"about {self.images:,} NAIP tiles, by area" if self.estimated else f"{self.images:,}"
        rows = {
            "Ground": f"{_number(self.area_km2)} km², {_number(self.megapixels)} megapixels",
            "Images": scenes,
            "Cells": f"{self.cells:,}",
        }
        if self.download_mbit_s:
            rows["Download"] = (
                f"about {_size(self.stream_bytes)} to stream, or {_size(self.fetch_bytes)} to fetch"
            )
            rows["Streaming"] = (
                f"about {_duration(self.download_hours)} at {self.download_mbit_s:g} Mbit/s, while mapping. "
                "Set sources.download_mbit_s to your own speed"
            )
        if self.max_requests:
            verdict = "over" if self.requests > self.max_requests else "within"
            rows["Requests"] = (
                f"{self.requests:,}, {verdict} the limit of {self.max_requests:,} (sources.max_requests)"
            )
        limit = ", limited by the download" if self.download_hours >= self.hours else ""
        rows["Mapping"] = f"about {_duration(self.hours)} on this machine{limit}, without training"
        rows["Speed"] = (
            f"{_number(self.megapixels_per_s)} megapixels a second, from timing {self.speed_basis}"
        )
        return "\n".join(f"{name:<10}{text}" for name, text in rows.items())


def plan_job(recipe: Recipe, mosaic: Mosaic | None = None) -> Plan:
    """Count the work. A large area is planned without a connection and without running the model."""
    card = load_model(recipe.model).card
    if mosaic is not None or recipe.imagery:
        return _from_mosaic(recipe, mosaic or open_imagery(recipe, plans_only=True), card)
    area = require_area(area_of(recipe))
    if area_km2(area) <= MAX_SEARCH_KM2:
        return _from_mosaic(recipe, open_catalogue(recipe, area), card)
    ground = area.simplify(_SIMPLIFY_DEGREES)
    if recipe.sources.collection == "naip":
        ground &= contiguous_us()
    if not ground.area:
        raise no_imagery(area, recipe.sources)
    return _from_area(recipe, ground, card)


def _from_mosaic(recipe: Recipe, mosaic: Mosaic, card: ModelCard) -> Plan:
    remote = [image for image in mosaic.images if is_url(image.uri)]
    # A file is fetched whole, and a service only within the area.
    grounds = [
        image.footprint & mosaic.area if image in mosaic.services else image.footprint for image in remote
    ]
    remote_pixels = sum(
        area_km2(ground) * 1e6 / image.resolution_m**2 for image, ground in zip(remote, grounds, strict=True)
    )
    ground_km2 = area_km2(mosaic.footprint)
    cells = mosaic.count_cells(*_cell(recipe, card))
    plan = _plan(recipe, card, ground_km2, cells, len(mosaic.images), remote_pixels, estimated=False)
    return _with_requests(plan, recipe, mosaic) if mosaic.services else plan


def _with_requests(plan: Plan, recipe: Recipe, mosaic: Mosaic) -> Plan:
    requests, waiting_s = 0, 0.0
    for source in {source for source, _ in mosaic.services.values()}:
        count, grid = source.count_requests(), source.tile_grid()
        requests += count
        waiting_s += count * (
            _DRAWING_S_PER_MEGAPIXEL * math.prod(grid.tile_shape) / 1e6 if grid.is_drawn else _TILE_S
        )
    download_hours = max(plan.download_hours, waiting_s / recipe.sources.service_connections / 3600)
    hours = {"download_hours": download_hours, "hours": max(plan.hours, download_hours)}
    return plan.model_copy(
        update={"requests": requests, "max_requests": recipe.sources.max_requests, **hours}
    )


def _from_area(recipe: Recipe, ground: Geometry, card: ModelCard) -> Plan:
    ground_km2 = area_km2(ground)
    tiles = round(ground_km2 / _TILE_OWN_KM2)
    cells = FootprintIndex([ground], None).count_cells(*_cell(recipe, card))
    remote_pixels = tiles * _TILE_KM2 * 1e6 / _TILE_RESOLUTION_M**2
    return _plan(recipe, card, ground_km2, cells, tiles, remote_pixels, estimated=True)


def _cell(recipe: Recipe, card: ModelCard) -> tuple[float, int]:
    return card.resolution_m, card.window_px * recipe.mapping.windows_per_cell


def _plan(
    recipe: Recipe,
    card: ModelCard,
    ground_km2: float,
    cells: int,
    images: int,
    remote_pixels: float,
    *,
    estimated: bool,
) -> Plan:
    megapixels = ground_km2 / _cell(recipe, card)[0] ** 2
    speed = machine_speed(recipe, card, may_load_model=not estimated)
    stream_bytes = round(min(megapixels * 1e6, remote_pixels) * _BYTES_PER_PIXEL)
    download_hours = stream_bytes * 8 / 1e6 / recipe.sources.download_mbit_s / 3600
    return Plan(
        area_km2=ground_km2,
        images=images,
        estimated=estimated,
        cells=cells,
        megapixels=megapixels,
        stream_bytes=stream_bytes,
        fetch_bytes=round(remote_pixels * _BYTES_PER_PIXEL),
        megapixels_per_s=speed.megapixels_per_s,
        speed_basis=speed.basis,
        hours=max(megapixels / speed.megapixels_per_s / 3600, download_hours),
        download_hours=download_hours,
        download_mbit_s=recipe.sources.download_mbit_s if remote_pixels else None,
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def _size(count: int) -> str:
    unit, scale = next(
        ((unit, scale) for unit, scale in (("TB", 1e12), ("GB", 1e9)) if count >= scale), ("MB", 1e6)
    )
    return f"{_number(count / scale)} {unit}"


def _duration(hours: float) -> str:
    if hours >= 1:
        return f"{_number(hours)} hours"
    return f"{hours * 60:.0f} minutes" if hours * 60 >= 2 else f"{max(hours * 3600, 2):.0f} seconds"
