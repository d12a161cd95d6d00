"""From probability rasters to building polygons and a road graph."""
