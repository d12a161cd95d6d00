"""The town's streets, buildings and trees, in metres from its south-west corner."""

import math
from dataclasses import dataclass, field
from itertools import count, pairwise

import numpy as np
import shapely
from numpy.random import Generator
from shapely import Geometry, affinity

_BLOCK_M = (150.0, 84.0)
_LOT_M = 21.0
_STREETS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Juniper", "Larch", "Maple", "Oak", "Pine", "Willow")


@dataclass(frozen=True)
class Street:
    """From junction to junction."""

    line: Geometry
    name: str
    highway: str
    width_m: float


@dataclass(frozen=True)
class Building:
    outline: Geometry
    # The part of a pitched roof beyond its ridge, and the way in which that part faces. None on a flat roof.
    slope: Geometry | None = None
    facing: float = 0.0


@dataclass
class TownLayout:
    side_m: float
    streets: list[Street] = field(default_factory=list)
    buildings: list[Building] = field(default_factory=list)
    paving: list[Geometry] = field(default_factory=list)
    pools: list[Geometry] = field(default_factory=list)
    trees: list[tuple[float, float, float]] = field(default_factory=list)  # east, north and radius
    # Where a house could stand and none does.
    vacant: list[Geometry] = field(default_factory=list)


def lay_out_town(side_m: float, random: Generator) -> TownLayout:
    layout = TownLayout(side_m, _streets(side_m, random))
    roadway = shapely.union_all([street.line.buffer(street.width_m / 2) for street in layout.streets])
    reserved = roadway.buffer(3.5)
    shapely.prepare(reserved)
    for street in sorted(layout.streets, key=lambda street: -street.width_m):
        _build_along(street, layout, reserved, random)
    _plant(layout, roadway, random)
    return layout


def _streets(side_m: float, random: Generator) -> list[Street]:
    """A grid that is bent, so that streets curve and run in many directions."""
    phases = random.uniform(0, math.tau, 2)
    easts, norths = (np.arange(-0.55, side_m / block + 1.5) * block for block in _BLOCK_M)

    def lay(start: tuple[float, float], end: tuple[float, float]) -> Geometry:
        east, north = np.linspace(start, end, 9).T
        bends = 20 * np.sin(north / 105 + phases[0]), 24 * np.sin(east / 120 + phases[1])
        return shapely.linestrings(east + bends[0], north + bends[1])

    streets = []
    for number, north in enumerate(norths):
        name, main = f"{_STREETS[number % len(_STREETS)]} Street", number == len(norths) // 2
        for west, east in pairwise(easts):
            line = lay((west, north), (east, north))
            streets.append(
                Street(line, "Main Street", "secondary", 12) if main else Street(line, name, "residential", 8)
            )
    for number, east in enumerate(easts, start=1):
        for south, north in pairwise(norths):
            if number % 2 == 0 or random.random() < 0.65:
                streets.append(
                    Street(lay((east, south), (east, north)), f"Avenue {number}", "residential", 8)
                )
    town = shapely.box(0, 0, side_m, side_m)
    return [street for street in streets if street.line.intersects(town)]


def _build_along(street: Street, layout: TownLayout, reserved: Geometry, random: Generator) -> None:
    town = shapely.box(0, 0, layout.side_m, layout.side_m)
    shops = street.highway == "secondary"
    for side in (0, math.pi):
        for station_m in count(random.uniform(14, 22), 2 * _LOT_M if shops else _LOT_M):
            if station_m > street.line.length - 8:
                break
            here, ahead = (street.line.interpolate(station_m + step) for step in (0, 1))
            angle = math.atan2(ahead.y - here.y, ahead.x - here.x) + side
            cosine, sine = math.cos(angle), math.sin(angle)
            lot = _shop(street.width_m / 2, random) if shops else _house(street.width_m / 2, random)
            outline, slope, paving, pool = (
                affinity.affine_transform(shape, [cosine, -sine, sine, cosine, here.x, here.y])
                for shape in lot
            )
            crowded = shapely.dwithin([building.outline for building in layout.buildings], outline, 3).any()
            if crowded or reserved.intersects(outline) or not town.intersects(outline):
                continue
            if random.random() < 0.1:
                layout.vacant.append(outline)
                continue
            layout.buildings.append(Building(outline, None if shops else slope, angle + math.pi / 2))
            layout.paving.append(paving)
            if not shops and random.random() < 0.18 and not reserved.intersects(pool):
                layout.pools.append(pool)


def _house(kerb_m: float, random: Generator) -> tuple[Geometry, ...]:
    """The outline, rear slope, drive and pool of a lot on the north side of a street along the x axis."""
    half, front, depth = random.uniform(5.5, 8.2), kerb_m + random.uniform(9, 12), random.uniform(8.5, 12.5)
    outline, drive = shapely.box(-half, front, half, front + depth), random.choice([-half, half - 6])
    if random.random() < 0.55:
        outline |= shapely.box(drive, front - random.uniform(3, 5), drive + 6, front)
    return (
        outline.simplify(0.01),
        shapely.box(-half, front + depth / 2, half, front + depth),
        shapely.box(drive + 1, kerb_m, drive + 5, front),
        shapely.box(-3, front + depth + 4, 3, front + depth + 7.5),
    )


def _shop(kerb_m: float, random: Generator) -> tuple[Geometry, ...]:
    half, front = random.uniform(11, 17), kerb_m + 14
    outline = shapely.box(-half, front, half, front + random.uniform(15, 22))
    return outline, outline, shapely.box(-half - 2, kerb_m + 3, half + 2, front), outline


def _plant(layout: TownLayout, roadway: Geometry, random: Generator) -> None:
    """Trunks stand on open ground. Crowns hang over roofs and streets."""
    taken = shapely.union_all(
        [roadway, *layout.paving, *layout.pools, *(b.outline for b in layout.buildings)]
    )
    trunks = random.uniform(0, layout.side_m, (round(layout.side_m**2 / 210), 2))
    free = trunks[~shapely.contains_xy(taken.buffer(1.5, quad_segs=1), *trunks.T)]
    layout.trees += [(east, north, random.uniform(1.8, 5.2)) for east, north in free.tolist()]
