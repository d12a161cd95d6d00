"""Conflation: matching two sets of buildings and roads, whoever made them."""
