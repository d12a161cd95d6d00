"""The file to which the cluster benchmarks append their rows, one JSON object on each line."""

import json
from pathlib import Path
from typing import Any

DEFAULT_RESULTS = Path("benchmarks/results/clusters.jsonl")
Row = dict[str, Any]


def record(path: Path, benchmark: str, case: str, figures: Row) -> None:
    line = json.dumps({"benchmark": benchmark, "case": case, **figures})
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as results:
        print(line, file=results)
    print(line, flush=True)


def read_results(path: Path) -> dict[str, dict[str, Row]]:
    """By benchmark and case. A later row replaces an earlier one."""
    results: dict[str, dict[str, Row]] = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        results.setdefault(row["benchmark"], {})[row["case"]] = row
    return results
