"""scaling: Millrace's cost as one thing grows, against its own before that."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

from . import Metrics
from .brokers import Broker
from .contest import Contender, Contest, Runs
from .machine import Placement
from .measure import run_through
from .workloads import SMALLEST_SEGMENT_BYTES, Shape

GIGABYTE = 10**9
STORED_SEGMENT_BYTES = 16 * 10**6


@dataclass(frozen=True)
class Step:
    name: str
    contest: Contest
    shape: Shape


def partitions(contest: Contest, shape: Shape) -> list[Step]:
    """Segments keep one size, so that each GB rolls as many."""
    shape = replace(shape, segment_bytes=shape.segment_bytes or SMALLEST_SEGMENT_BYTES)
    return [Step(str(n), contest, replace(shape, partitions=n)) for n in (100, 1000, 10_000)]


def connections(contest: Contest, shape: Shape) -> list[Step]:
    return [Step(str(n), contest, replace(shape, producers=n)) for n in (50, 500, 5000)]


def stored(contest: Contest, shape: Shape) -> list[Step]:
    shape = replace(shape, segment_bytes=STORED_SEGMENT_BYTES)
    return [Step(f"{n}gb", contest, replace(shape, kept_bytes=n * GIGABYTE)) for n in (1, 10)]


def shards(contest: Contest, shape: Shape) -> list[Step]:
    """Two shards need two CPUs. If one is the generator's, that goes wherever there is room."""
    placement = contest.placement
    if len(placement.broker) < 2:
        everywhere = placement.broker + placement.generator
        placement = Placement(everywhere, everywhere)

    def with_shards(count: int) -> Contest:
        overrides = [*contest.millrace_overrides, f"shard.count={count}"]
        return replace(contest, placement=placement, millrace_overrides=overrides)

    return [Step(str(count), with_shards(count), shape) for count in (1, 2)]


STEPS: dict[str, Callable[[Contest, Shape], list[Step]]] = {
    f"scaling/{steps.__name__}": steps for steps in (partitions, connections, stored, shards)
}


def fill(step: Step, contender: Contender) -> None:
    """Until the cache, the journal and the topic have reached their full sizes."""
    kept_records = (step.shape.kept_bytes or 0) // step.shape.record_bytes
    limit = (
        f"--records={kept_records}" if kept_records else f"--duration={step.contest.run_seconds}"
    )
    with contender.broker.turn():
        run_through(step.contest.produce(contender, step.shape, limit, "--no-check"))


def measure(step: Step, contender: Contender) -> Metrics:
    command = step.contest.produce(contender, step.shape, f"--duration={step.contest.run_seconds}")
    with contender.broker.turn():
        result, used = step.contest.measure(command, contender.broker)
    return used.metrics(result["produce"]["bytes"], result["cpu_seconds"])


def metrics_of(costs: dict[str, float]) -> Metrics:
    growth = {f"growth_to_{b}": costs[b] / costs[a] for a, b in pairwise(costs)}
    return {f"cpu_s_per_gb_at_{name}": each for name, each in costs.items()} | growth


def run(contest: Contest, shape: Shape) -> Runs:
    runs: Runs = {"millrace": []}
    with ExitStack() as stack:
        started = []
        for step in STEPS[contest.workload](contest, shape):
            broker = stack.enter_context(step.contest.broker(f"millrace-{step.name}", Broker))
            contender = Contender("millrace", broker)
            step.contest.prepare(broker)
            fill(step, contender)
            started.append((step, contender))
        for _ in range(contest.rounds):
            measured = {step.name: measure(step, contender) for step, contender in started}
            metrics = metrics_of({name: each["cpu_s_per_gb"] for name, each in measured.items()})
            for metric in ("writes_per_s", "written_per_byte"):
                metrics |= {
                    f"{metric}_at_{n}": m[metric] for n, m in measured.items() if metric in m
                }
            contest.record(runs, "millrace", metrics)
    return runs
