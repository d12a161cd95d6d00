"""A finished map in the forms that other programs take: GIS files, OSM's files, data frames and a graph."""
