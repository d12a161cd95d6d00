"""What Dask's scheduler and our stream of tasks cost for each cell.

    python benchmarks/scheduler_cost.py [--cells 100000] [--workers 2]

The work is simulated: each task takes a real cell and at once returns 10 kB. The scheduler and the client
share this process, as they do with `--workers`, so its CPU time is the cost. Memory is its resident size
after a tenth of the cells and after all of them.
"""

import argparse
import json
import time

import psutil

from mapgen.batch.dask_cluster import local_cluster, stream
from mapgen.geo import Grid, Window

CELL_PX = 3072


def simulate(cell: Window) -> bytes:
    return cell.key.encode().ljust(10_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    cells = Window(Grid(11, 0.6), 0, 0, CELL_PX, options.cells * CELL_PX).cells(CELL_PX)
    memory_mib = {}
    # Many threads stand in for the many workers of a large cluster.
    with local_cluster(options.workers, threads_each=32) as client:
        started, started_cpu = time.monotonic(), time.process_time()
        for done, (_, outcome) in enumerate(stream(client, simulate, cells), 1):
            if isinstance(outcome, BaseException):
                raise outcome
            if done in (options.cells // 10, options.cells):
                memory_mib[done] = round(psutil.Process().memory_info().rss / 2**20)
        wall_s, cpu_s = time.monotonic() - started, time.process_time() - started_cpu
    result = {
        "cells": options.cells,
        "cpu_ms_per_cell": round(1000 * cpu_s / options.cells, 3),
        "cells_per_s": round(options.cells / wall_s),
        "memory_mib_after_cells": memory_mib,
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
