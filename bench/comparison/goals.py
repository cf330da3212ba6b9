"""What each workload is meant to show, and whether a run did."""

from dataclasses import dataclass

from . import clients
from .isolation import GOALS_MS
from .report import NOT_VALID, Row, figure, markdown

COST, RATE = "cpu_s_per_gb", "mb_per_s"


@dataclass(frozen=True)
class Goal:
    """A bound on Millrace's figure divided by a column's or, with no column, on the figure."""

    workload: str
    metric: str
    column: str | None
    bound: float
    # The column's figure is subtracted from Millrace's instead.
    is_difference: bool = False

    @property
    def is_lower_bound(self) -> bool:
        return self.metric in (RATE, clients.RATE)

    def measured(self, row: Row) -> float | None:
        ours, theirs = row.median("millrace"), row.median(self.column) if self.column else 1
        if ours is None or not theirs:
            return None
        return ours - theirs if self.is_difference else ours / theirs

    def line(self, measured: float, *, is_valid: bool) -> list[str]:
        is_met = measured >= self.bound if self.is_lower_bound else measured <= self.bound
        outcome = [figure(measured), "met" if is_met else "MISSED"]
        against = f"{'minus' if self.is_difference else 'divided by'} {self.column}"
        return [
            *(self.workload, self.metric, against if self.column else "-"),
            f"at {'least' if self.is_lower_bound else 'most'} {self.bound:.3g}",
            *(outcome if is_valid else ["-", NOT_VALID]),
        ]


SHARES_OF_KAFKAS_CPU = {
    **dict.fromkeys(("quiet", "java/quiet", "librdkafka/quiet", "hosts", "services"), 1 / 4),
    "aggregators": 1 / 2,
    "replay": 2 / 3,
    "seek": 1 / 2,
    "commits": 1 / 4,
    **dict.fromkeys(("transactions", "metadata", "topics"), 1 / 5),
    "replicated/hosts": 1 / 4,
}

GOALS = [
    *(Goal(name, clients.COST, "kafka", share) for name, share in SHARES_OF_KAFKAS_CPU.items()),
    *(
        Goal(name, metric, "kafka", 2, is_difference=True)
        for name, workload in clients.WORKLOADS.items()
        if workload.is_paced
        for metric in ("p50_ms", "p99_ms")
    ),
    Goal("waiting", clients.RATE, "baseline", 1),
    Goal("bulk", COST, "kafka", 1 / 4),
    Goal("bulk", COST, "floor", 1.3),
    Goal("kcat/bulk", COST, "floor", 1.3),
    Goal("keyed", COST, "kafka", 1 / 8),
    Goal("single", COST, "kafka", 1 / 10),
    Goal("zipped/gzip", COST, "kafka", 1 / 4),
    Goal("zipped/lz4", COST, "kafka", 1 / 3),
    Goal("zipped/zstd", COST, "kafka", 1 / 3),
    *(Goal(f"recompressed/{codec}", COST, "kafka", 1 / 2) for codec in ("gzip", "lz4", "zstd")),
    Goal("tail", COST, "kafka", 1 / 2),
    Goal("backlog", COST, "kafka", 1),
    Goal("backlog", RATE, "kafka", 1),
    Goal("backlog", "p99_ms", "kafka", 1),
    Goal("latency", "p99_ms", "kafka", 1),
    Goal("latency", "p999_ms", "kafka", 1),
    Goal("replicated/bulk", COST, "kafka", 1 / 5),
    Goal("replicated/keyed", COST, "kafka", 1 / 5),
    Goal("replicated/waiting", "p50_ms", "floor", 1.5),
    Goal("device", "writes_per_s", None, 600),
    *(Goal("isolation", metric, None, bound) for metric, bound in GOALS_MS.items()),
    Goal("isolation", "unserved_loads", None, 0),
    *(Goal("footprint", each, "kafka", 1 / 20) for each in ("start_ms", "restart_ms", "idle_mb")),
    *(Goal("scaling/partitions", f"growth_to_{each}", None, 1.5) for each in (1000, 10_000)),
    *(Goal("scaling/connections", f"growth_to_{each}", None, 1.5) for each in (500, 5000)),
    Goal("scaling/stored", "growth_to_10gb", None, 1.5),
    Goal("scaling/shards", "growth_to_2", None, 1.15),
]


def table(rows: list[Row]) -> str:
    """Of the goals that the rows can judge. It is empty if there are none."""
    found = {(row.workload, row.metric): row for row in rows}
    lines = [
        goal.line(measured, is_valid=row.is_valid)
        for goal in GOALS
        if (row := found.get((goal.workload, goal.metric)))
        and (measured := goal.measured(row)) is not None
    ]
    heading = ["workload", "metric", "compared", "goal", "measured", ""]
    return markdown([heading, *lines]) if lines else ""
