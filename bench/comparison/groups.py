"""Produce latency at a fixed rate, without and then with groups that commit every second."""

from . import Metrics
from .contest import Contender, Contest, Runs
from .measure import Result, run_through
from .workloads import Shape

GROUPS = 1000
RECORDS_PER_SECOND = 10_000
RUN_SECONDS = 5


def warm_up(contest: Contest, contender: Contender, shape: Shape) -> None:
    """Runs both kinds of request, harder than the measured runs will, for a JVM to compile them."""
    compiles = contest.is_first_on_kafka(contender)
    seconds = contest.warm_up_limit_seconds // 6 if compiles else 2
    load = (f"--rate={4 * RECORDS_PER_SECOND}", f"--groups={2 * GROUPS}", f"--duration={seconds}")
    with contest.warming(contender.broker):
        run_through(contest.produce(contender, shape, *load, "--no-check"))


def metrics_of(alone: Result, beside: Result) -> Metrics:
    undisturbed_ms, disturbed_ms = (
        each["produce"]["latency_ms"]["p99"] for each in (alone, beside)
    )
    return {
        "undisturbed_p99_ms": undisturbed_ms,
        "p99_ms": disturbed_ms,
        "p99_ratio": disturbed_ms / undisturbed_ms,
        "commit_p99_ms": beside["commit"]["latency_ms"]["p99"],
        "commits_per_s": beside["commit"]["requests_per_s"],
    }


def one_round(contest: Contest, contender: Contender, shape: Shape) -> Metrics:
    limits = (f"--rate={RECORDS_PER_SECOND}", "--warm-up=1", f"--duration={RUN_SECONDS}")
    command = contest.produce(contender, shape, *limits)
    alone, _ = contest.measure(command, None)
    beside, cost = contest.measure([*command, f"--groups={GROUPS}"], None)
    slowest = min(each["produce"]["records_per_s"] for each in (alone, beside))
    if slowest < 0.98 * RECORDS_PER_SECOND or beside["commit"]["requests_per_s"] < 0.98 * GROUPS:
        contest.note(f"{contender.column} fell behind, so its latency grows with the run")
    # The meter also ran during the load's warm-up, which its result leaves out.
    record_bytes = RECORDS_PER_SECOND * shape.record_bytes * cost.usage.wall
    return metrics_of(alone, beside) | cost.device_metrics(record_bytes)


def run(contest: Contest, shape: Shape) -> Runs:
    contest.note(f"{RECORDS_PER_SECOND} records/s; {GROUPS} groups, each on its own connection")
    with contest.contenders() as everyone:
        # flush.messages on the topic would leave Kafka's commits unflushed, so one column will do.
        columns = {each.column for each in everyone}
        skipped = "kafka_fsync" if "kafka" in columns else None
        contenders = [each for each in everyone if each.column != skipped]
        for contender in contenders:
            warm_up(contest, contender, shape)
        return contest.take_turns(contenders, lambda each: one_round(contest, each, shape))
