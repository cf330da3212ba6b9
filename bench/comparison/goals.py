"""What each workload is meant to show, and whether a run did."""

from dataclasses import dataclass

from .isolation import GOALS_MS
from .report import Row, figure, markdown

COST, RATE = "cpu_s_per_gb", "mb_per_s"


@dataclass(frozen=True)
class Goal:
    """A bound on Millrace's figure divided by a column's or, with no column, on the figure."""

    workload: str
    metric: str
    column: str | None
    bound: float

    @property
    def is_lower_bound(self) -> bool:
        return self.metric == RATE

    def measured(self, row: Row) -> float | None:
        ours, theirs = row.median("millrace"), row.median(self.column) if self.column else 1
        return ours / theirs if ours is not None and theirs else None

    def line(self, measured: float) -> list[str]:
        is_met = measured >= self.bound if self.is_lower_bound else measured <= self.bound
        return [
            *(self.workload, self.metric, self.column or "-"),
            f"at {'least' if self.is_lower_bound else 'most'} {self.bound:.3g}",
            *(figure(measured), "met" if is_met else "MISSED"),
        ]


GOALS = [
    Goal("bulk", COST, "kafka", 1 / 3),
    Goal("bulk", COST, "floor", 1.3),
    Goal("bulk", RATE, "kafka", 1),
    Goal("keyed", COST, "kafka", 1 / 5),
    Goal("keyed", RATE, "kafka", 3),
    Goal("keyed", RATE, "kafka_fsync", 10),
    Goal("single", COST, "kafka", 1 / 5),
    Goal("single", RATE, "kafka", 5),
    Goal("zipped/gzip", COST, "kafka", 1 / 2),
    Goal("zipped/lz4", COST, "kafka", 2 / 3),
    Goal("zipped/zstd", COST, "kafka", 2 / 3),
    *(Goal(f"recompressed/{codec}", COST, "kafka", 1 / 2) for codec in ("gzip", "lz4", "zstd")),
    Goal("tail", COST, "kafka", 1 / 2),
    Goal("backlog", COST, "kafka", 1),
    Goal("backlog", RATE, "kafka", 1),
    Goal("backlog", "p99_ratio", None, 2),
    Goal("latency", "p99_ms", "kafka", 1),
    Goal("latency", "p999_ms", "kafka", 1),
    Goal("latency", "p99_ms", "kafka_fsync", 1 / 2),
    Goal("replicated/bulk", COST, "kafka", 1 / 3),
    Goal("replicated/keyed", COST, "kafka", 1 / 3),
    *(Goal("isolation", metric, None, bound) for metric, bound in GOALS_MS.items()),
    Goal("isolation", "unserved_loads", None, 0),
    *(Goal("footprint", each, "kafka", 1 / 20) for each in ("start_ms", "restart_ms", "idle_mb")),
    *(Goal("scaling/partitions", f"growth_to_{each}", None, 1.5) for each in (1000, 10_000)),
    *(Goal("scaling/connections", f"growth_to_{each}", None, 1.5) for each in (500, 5000)),
    Goal("scaling/stored", "growth_to_10gb", None, 1.5),
    Goal("scaling/shards", "growth_to_2", None, 1.2),
]


def table(rows: list[Row]) -> str:
    """Of the goals that the rows can judge. It is empty if there are none."""
    found = {(row.workload, row.metric): row for row in rows}
    lines = [
        goal.line(measured)
        for goal in GOALS
        if (row := found.get((goal.workload, goal.metric)))
        and (measured := goal.measured(row)) is not None
    ]
    heading = ["workload", "metric", "divided by", "goal", "measured", ""]
    return markdown([heading, *lines]) if lines else ""
