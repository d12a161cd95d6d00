"""Finds rasters, and reads any number of them as one 8-bit RGB mosaic on the UTM grid."""
