"""Clients of outside services: STAC catalogues for imagery, Overpass and Geofabrik for OSM."""
