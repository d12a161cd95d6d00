import socket

import pytest

from mapgen.batch import dask_cluster
from mapgen.errors import ClusterError


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(dask_cluster, "PROBE_TIMEOUT_S", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="Cannot reach the Dask scheduler"):
            dask_cluster.check_scheduler(f"tcp://127.0.0.1:{closed.getsockname()[1]}")
