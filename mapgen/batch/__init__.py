"""Mapping every cell of a job, on threads or on a Dask cluster, with retries and resumption."""
