"""Draws the report's figures as SVG files, with gnuplot."""

import subprocess
from pathlib import Path

from .measure import PER_MILLE
from .report import NOT_VALID, Row, figure

# The colours stay apart for the colour-blind.
SERIES = {
    "millrace": ("Millrace (on disk)", "#0072b2"),
    "kafka": ("Kafka (no fsync)", "#e69f00"),
    "kafka_fsync": ("Kafka with fsync", "#999999"),
}
BAR_PIXELS = 17


def columns_of(row: Row) -> list[str]:
    return [column for column in SERIES if row.values[column]]


def heading(title: str, height: int) -> list[str]:
    return [
        f"set terminal svg size 820,{height} noenhanced font 'sans-serif,13' background 'white'",
        f"set title '{title}' font ',16'",
        "set key below maxrows 1 reverse Left samplen 1.5",
    ]


def bar(row: Row, column: str, place: int) -> list[str]:
    """Workloads differ a thousandfold, so each has its own scale, and every bar its figure."""
    scale = max(max(row.values[each]) for each in columns_of(row)) or 1
    median, values = row.median(column) or 0, row.values[column]
    low, high = min(values) / scale, max(values) / scale
    ratio = row.ratio("kafka") if column == "millrace" else "-"
    remarks = {"-": "", NOT_VALID: f"  ({NOT_VALID})"}
    text = figure(median) + remarks.get(ratio, f"  ({ratio} x Kafka)")
    return [
        f"set object rectangle from 0,{place - 0.45} to {median / scale},{place + 0.45}"
        f" fillcolor '{SERIES[column][1]}' fillstyle solid noborder",
        f"set arrow from {low},{place} to {high},{place} nohead front",
        f"set label '{text}' at {high},{place} offset 0.6,0 font ',12'",
    ]


def bars(title: str, rows: list[Row]) -> list[str]:
    lines, place = [], 1
    for row in rows:
        middle = place + (len(columns_of(row)) - 1) / 2
        lines.append(f"set label '{row.workload}' at 0,{middle} right offset -1,0")
        for column in columns_of(row):
            lines += bar(row, column, place)
            place += 1
        place += 1
    shown = [SERIES[column] for column in SERIES if any(row.values[column] for row in rows)]
    keys = (f"NaN with boxes fillstyle solid linecolor '{c}' title '{name}'" for name, c in shown)
    return [
        *heading(title, 130 + BAR_PIXELS * place),
        "unset border; unset tics; set lmargin 20",
        "set xlabel 'Each workload has its own scale. A line spans the runs.' font ',11'",
        *lines,
        f"plot [0:1.35] [{place - 1}:0] {', '.join(keys)}",
    ]


def curves(rows: list[Row]) -> list[str]:
    names = (row.metric.removesuffix("_ms").replace("p999", "p99.9") for row in rows)
    remark = "lower is better" if rows[0].is_valid else NOT_VALID
    lines = [
        *heading(f"Milliseconds from producer to consumer, by percentile ({remark})", 440),
        f"set xtics nomirror ({', '.join(f'{name!r} {i}' for i, name in enumerate(names))})",
        "set logscale y; set ytics nomirror; set grid ytics; set border 3",
    ]
    plots = []
    for column in columns_of(rows[0]):
        name, colour = SERIES[column]
        points = (
            f"{i} {row.median(column)} {figure(row.median(column) or 0)}"
            for i, row in enumerate(rows)
        )
        side = -1 if column == "millrace" else 1
        lines += [f"${column} << END", *points, "END"]
        plots += [
            f"${column} with linespoints linewidth 3 pt 7 linecolor '{colour}' title '{name}'",
            f"${column} using 1:2:(stringcolumn(3)) with labels offset 0,{side}"
            f" textcolor '{colour}' notitle",
        ]
    values = [value for row in rows for each in row.values.values() for value in each]
    ranges = f"[-0.3:{len(rows) - 0.7}] [{min(values) / 3}:{max(values) * 3}]"
    return [*lines, f"plot {ranges} {', '.join(plots)}"]


def draw(rows: list[Row], folder: Path) -> list[Path]:
    """Returns the charts that the rows have figures for."""
    compared = [row for row in rows if columns_of(row) and not row.values["io_uring"]]
    loaded = [row for row in compared if row.workload != "latency"]
    percentiles = [
        row
        for row in compared
        if row.workload == "latency" and row.metric.removesuffix("_ms") in PER_MILLE
    ]
    scripts = {"latency": curves(percentiles)} if percentiles else {}
    for name, metric, title in (
        ("clients", "cpu_us_per_op", "CPU µs per record or request (shorter is better)"),
        ("cost", "cpu_s_per_gb", "CPU seconds per GB of records (shorter is better)"),
        ("rate", "mb_per_s", "MB of records a second (longer is better)"),
    ):
        if found := [row for row in loaded if row.metric == metric]:
            scripts[name] = bars(title, found)
    for name, lines in scripts.items():
        drawn = subprocess.check_output(["gnuplot"], input="\n".join(lines), text=True)
        (folder / f"{name}.svg").write_text(drawn)
    return [folder / f"{name}.svg" for name in scripts]
