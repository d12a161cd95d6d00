"""Draw the plots of docs/clusters.md and rewrite its tables, from the rows of the cluster benchmarks.

    python -m benchmarks.cluster_report [--results FILE] [--page FILE]

A table stands between the comments `<!-- NAME -->` and `<!-- /NAME -->`. One without rows is left as it is.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cluster_results import DEFAULT_RESULTS, Row, read_results

Rows = dict[str, Row]
Table = list[Sequence[str]]

BLUE, ORANGE = "#3274a1", "#d9731a"
# What the projection assumes. None of it was measured.
GPU_STEPS_S = (0.02, 0.1, 0.5)
NODE_MEGABYTES_PER_S = 1250
GPUS_PER_NODE = 4
PHASE_STEPS_EACH = 2000


def bars(axes: Axes, values: dict[str, float], label: str, *, digits: int = 2) -> None:
    drawn = axes.barh(list(values), list(values.values()), color=BLUE, height=0.6)
    axes.bar_label(drawn, fmt=f"%.{digits}f", label_type="center", color="white")
    axes.invert_yaxis()
    axes.set_xlabel(label)


def column(rows: Rows, key: str) -> dict[str, float]:
    return {name: row[key] for name, row in rows.items()}


def steps_of(row: Row) -> str:
    return ", ".join(f"{worker['steps']}{' (lost)' * worker['lost']}" for worker in row["workers"])


def accuracy(rows: Rows, axes: Axes) -> Table:
    bars(axes, column(rows, "building_iou"), "Building IoU", digits=3)
    return [
        ("Strategy", "Building IoU", "Road F1", "Steps by worker"),
        *(
            (f"`{name}`", f"{row['building_iou']:.3f}", f"{row['road_f1'] or 0:.3f}", steps_of(row))
            for name, row in rows.items()
        ),
    ]


def speed(rows: Rows, axes: Axes) -> Table:
    bars(axes, column(rows, "speed_up"), "Speed of two workers against one")
    return [
        ("Strategy", "Speed-up of the round", "Of the whole command", "Steps by worker"),
        *(
            (f"`{name}`", f"{row['speed_up']:.2f}", f"{row['command_speed_up']:.2f}", steps_of(row))
            for name, row in rows.items()
        ),
    ]


def scaling(rows: Rows, axes: Axes) -> Table:
    bars(axes, column(rows, "speed_up"), "Speed against one worker (compute simulated)", digits=1)
    return [
        ("Strategy", "Workers", "Speed-up", "Exchanges per worker and step"),
        *(
            (f"`{name}`", str(row["workers"]), f"{row['speed_up']:.1f}", f"{row['exchanges_per_step']:.2f}")
            for name, row in rows.items()
        ),
    ]


def straggler(rows: Rows, axes: Axes) -> Table:
    bars(axes, column(rows, "ratio"), "Time with a straggler against without (compute simulated)")
    return [
        ("Strategy", "Time against no straggler", "The straggler's steps"),
        *(
            (f"`{name}`", f"{row['ratio']:.2f}", f"{row['steps'][-1]} of {sum(row['steps'])}")
            for name, row in rows.items()
        ),
    ]


def faults(rows: Rows, axes: Axes) -> Table:
    name, row = next(iter(rows.items()))
    labels = [f"node {worker['rank']}{' (lost)' * worker['lost']}" for worker in row["workers"]]
    axes.bar_label(axes.barh(labels, [worker["steps"] for worker in row["workers"]], color=BLUE, label=name))
    axes.invert_yaxis()
    axes.set_xlabel("Steps")
    return [
        ("Strategy", "Building IoU", "Faults at step", "Steps by node"),
        *(
            (f"`{name}`", f"{row['building_iou']:.3f}", f"{row['at_step']} of {row['steps']}", steps_of(row))
            for name, row in rows.items()
        ),
    ]


def consensus(rows: Rows, axes: Axes) -> Table:
    for row in rows.values():
        turns = range(0, row["turns"] + 1, row["turns"] // (len(row["distances"]) - 1))
        style = {
            "color": BLUE if row["strategy"] == "ring" else ORANGE,
            "linestyle": "--" if row["workers"] == 8 else "-",
        }
        axes.semilogy(turns, row["distances"], label=f"{row['strategy']}, {row['workers']} workers", **style)
    axes.set(xlabel="Turns", ylabel="Distance from the mean")
    return [
        ("Strategy", "Workers", "Measured rate", "1/3 + (2/3)cos(2π/L)"),
        *(
            (
                f"`{row['strategy']}`",
                str(row["workers"]),
                f"{row['rate']:.4f}",
                f"{row['fixed_ring_rate']:.4f}",
            )
            for row in rows.values()
        ),
    ]


def projected_speed_up(costs: Row, gpus: int, step_s: float) -> float:
    """Exchanges overlap with steps. The start and the end of a phase pass through one host."""
    copy_s = costs["megabytes"] / NODE_MEGABYTES_PER_S
    in_phase_s = PHASE_STEPS_EACH * (step_s + costs["between_steps_ms"] / 1000)
    # Each worker downloads the first weights, uploads its last, and downloads the mean.
    at_ends_s = gpus * (3 * copy_s + costs["consensus_ms"] / 1000)
    return float(gpus * PHASE_STEPS_EACH * step_s / (in_phase_s + at_ends_s))


def costs(rows: Rows, axes: Axes) -> Table:
    row, counts = rows["adpsgd"], (16, 32, 64, 128)
    # A call, the answer and the reply follow each other, and a node's GPUs share its link.
    exchange_s = 2 * GPUS_PER_NODE * row["megabytes"] / NODE_MEGABYTES_PER_S + row["exchange_ms"] / 1000
    table: Table = [("Step on a GPU", *(f"{count} GPUs" for count in counts), "Exchanges per step")]
    for step_s in GPU_STEPS_S:
        speed_ups = [projected_speed_up(row, count, step_s) for count in counts]
        axes.plot(counts, speed_ups, marker="o", label=f"{step_s * 1000:g} ms a step")
        per_step = min(1, (step_s + row["between_steps_ms"] / 1000) / exchange_s)
        table.append((f"{step_s * 1000:g} ms", *(f"{each:.1f}" for each in speed_ups), f"{per_step:.2f}"))
    axes.set(xlabel="GPUs", ylabel="Projected speed-up", xticks=counts)
    return table


def markdown(table: Table) -> str:
    header, *body = table
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=DEFAULT_RESULTS)
    parser.add_argument("--page", type=Path, default=Path("docs/clusters.md"))
    options = parser.parse_args()
    page, results = options.page.read_text(encoding="utf-8"), read_results(options.results)
    reports: dict[str, Callable[[Rows, Axes], Table]] = {
        report.__name__: report for report in (accuracy, speed, scaling, straggler, faults, consensus, costs)
    }
    # Rows from other hardware have a table of their own.
    for name, report in (reports | {"straggler_xeon": straggler}).items():
        if name not in results:
            continue
        figure, picture = Figure(figsize=(6.4, 3.2), layout="constrained"), f"images/cluster_{name}.png"
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        section = f"{markdown(report(results[name], axes))}\n\n![A plot of the table above]({picture})"
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper center", ncols=2 if name == "consensus" else 3, frameon=False)
        (options.page.parent / picture).parent.mkdir(exist_ok=True)
        figure.savefig(options.page.parent / picture, dpi=100)
        page = re.sub(f"(?s)(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", f"{section}\n", page)
    options.page.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
