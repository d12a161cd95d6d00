"""The QGIS project of a map: its styles, and the imagery under it."""
