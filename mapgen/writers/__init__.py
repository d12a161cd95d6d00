"""The files of a map's folder: GeoJSON, GeoPackage, FlatGeobuf, GeoParquet and the probabilities.

It also holds the colours and the template engine that `qgis` and `report` share.
"""
