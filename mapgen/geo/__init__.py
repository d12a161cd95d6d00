"""Coordinate systems, the pixel grid, features, and the reader of vector files."""

from mapgen.geo.crs import LONLAT, Bounds, pinned, reproject, transformer, utm_crs, zone_of, zone_strip
from mapgen.geo.feature import DECIMALS, KINDS, Feature, Kind, Value
from mapgen.geo.grid import Grid, Window

__all__ = [
    "DECIMALS",
    "KINDS",
    "LONLAT",
    "Bounds",
    "Feature",
    "Grid",
    "Kind",
    "Value",
    "Window",
    "pinned",
    "reproject",
    "transformer",
    "utm_crs",
    "zone_of",
    "zone_strip",
]
