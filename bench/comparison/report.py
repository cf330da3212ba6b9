"""Medians, spreads and ratios, as a table and as JSON."""

import json
import math
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from . import BenchmarkError
from .contest import COLUMNS, Runs

# In the dpdk rows, io_uring is Millrace through the kernel. The baseline is an earlier Millrace.
ALL_COLUMNS = (*COLUMNS, "io_uring", "baseline")
# These describe the measurement rather than the broker, so a ratio would mean nothing.
CONDITIONS = ("generator_cpus", "compiler_cpus", "stolen_cpus")
NOT_VALID = "not valid"


def figure(value: float) -> str:
    """At least three significant digits, and no exponent."""
    digits = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(digits, 0), 3)}f}"


@dataclass(frozen=True)
class Row:
    """One metric of one workload: each run's value, by column."""

    workload: str
    metric: str
    values: dict[str, list[float]]
    is_valid: bool = True

    def median(self, column: str) -> float | None:
        return statistics.median(self.values[column]) if self.values[column] else None

    def cell(self, column: str) -> str:
        values = self.values[column]
        if not values:
            return "-"
        spread = f" ({figure(min(values))}-{figure(max(values))})" if len(values) > 1 else ""
        return figure(statistics.median(values)) + spread

    def ratio(self, column: str) -> str:
        ours, theirs = self.median("millrace"), self.median(column)
        if ours is None or not theirs or self.metric in CONDITIONS:
            return "-"
        return figure(ours / theirs) if self.is_valid else NOT_VALID


def rows_of(workload: str, runs: Runs, *, is_valid: bool = True) -> list[Row]:
    def values(metric: str, column: str) -> list[float]:
        return [run[metric] for run in runs.get(column, []) if metric in run]

    metrics = dict.fromkeys(metric for each in runs.values() for run in each for metric in run)
    return [
        Row(workload, metric, {column: values(metric, column) for column in ALL_COLUMNS}, is_valid)
        for metric in sorted(metrics, key=lambda metric: metric in CONDITIONS)
    ]


def write_json(rows: list[Row], path: Path) -> None:
    entries = [
        {"workload": row.workload, "metric": row.metric}
        | {
            column: row.median(column)
            for column in ALL_COLUMNS
            if column in COLUMNS or row.values[column]
        }
        | {"runs": {column: values for column, values in row.values.items() if values}}
        | ({} if row.is_valid else {"valid": False})
        for row in rows
    ]
    path.write_text(json.dumps(entries, indent=2) + "\n")


def read_json(paths: list[Path]) -> list[Row]:
    """A workload in a later file replaces the same workload in an earlier one."""
    workloads: dict[str, list[Row]] = {}
    for path in paths:
        found: dict[str, list[Row]] = defaultdict(list)
        try:
            for entry in json.loads(path.read_text()):
                values = {c: list(map(float, entry["runs"].get(c, []))) for c in ALL_COLUMNS}
                names = [entry["workload"], entry["metric"]]
                # The names are put into gnuplot's scripts.
                if not all(re.fullmatch(r"[\w/-]+", name) for name in names):
                    raise ValueError(names)
                found[names[0]].append(Row(names[0], names[1], values, entry.get("valid", True)))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BenchmarkError(f"{path} is not a file that --json wrote: {error!r}") from error
        workloads |= found
    return [row for rows in workloads.values() for row in rows]


def table(rows: list[Row]) -> str:
    columns = [column for column in ALL_COLUMNS if any(row.values[column] for row in rows)]
    peers = columns[1:] if "millrace" in columns else []
    lines = [["workload", "metric", *columns, *(f"vs {peer}" for peer in peers)]]
    lines += [
        [row.workload, row.metric, *map(row.cell, columns), *map(row.ratio, peers)] for row in rows
    ]
    return markdown(lines)


def markdown(lines: list[list[str]]) -> str:
    """Aligned to read well in a terminal too."""
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
