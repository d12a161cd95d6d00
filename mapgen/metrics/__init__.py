"""Scores of a map against a reference: buildings by pixel and by object, roads by length and by route."""
