"""Neural architecture search with a polyharmonic spline, within a budget of mapping time."""
