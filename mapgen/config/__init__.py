"""Settings: one module for each section of a recipe."""
