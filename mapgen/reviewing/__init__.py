"""A reviewer's decisions, and the map that they make of what was found. `mapgen.review` is the command."""
