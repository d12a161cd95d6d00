"""A map as vector files: GeoJSON, GeoPackage, FlatGeobuf and GeoParquet.

It also holds the colours and the template engine that `qgis` and `report` share.
"""
