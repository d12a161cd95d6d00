"""Reads buildings and roads from OSM and other vector files, and rasterizes them for training."""
