"""One consumer drains a topic that is not in the page cache, while producers feed another."""

from dataclasses import replace

from . import GIB, Metrics, floor, machine
from .contest import Contender, Contest, Runs
from .measure import Generator, Meter, percentiles, run_through
from .workloads import BULK, Shape

BACKLOG_BYTES = 4 * GIB
# Low enough for Kafka to keep up while it flushes every batch.
PRODUCE_RECORDS_PER_SECOND = 10_000
WARM_UP_DRAINS = 4
TOPIC = "--topic=backlog"
# The consumer may share a CPU with the producer, whose waits for it are not the broker's doing.
GIVING_WAY = ("chrt", "--idle", "0")


def fill(contest: Contest, contender: Contender) -> None:
    """Writes the backlog, mostly into sealed segments as an old one would be, and reads it once."""
    segments = f"--topic-config=segment.bytes={BACKLOG_BYTES // BULK.partitions // 4}"
    records = f"--records={BACKLOG_BYTES // BULK.record_bytes}"
    with contender.broker.turn():
        arguments = (*BULK.arguments(), TOPIC, "--retain=all", segments, records)
        run_through(contest.bench(contender.broker, *arguments))


def drain(contest: Contest, contender: Contender, shape: Shape) -> Metrics:
    broker = contender.broker
    producing = contest.produce(contender, shape, f"--rate={PRODUCE_RECORDS_PER_SECOND}")
    alone, _ = contest.measure([*producing, f"--duration={contest.run_seconds // 2}"], None)

    machine.evict(broker.folder)
    with (
        Generator([*producing, "--duration=3600"]) as producer,
        Generator([*GIVING_WAY, *contest.bench(broker, "fetch", TOPIC)]) as consumer,
    ):
        producer.reach("start")
        consumer.reach("start")
        contest.settle()
        meter = Meter(contest.folder, broker.pids)
        producer.proceed()
        consumer.proceed()
        consumer.reach("end")
        producer.end_load()
        producer.reach("end")
        cost = meter.stop()
        produced, fetched = producer.finish(), consumer.finish()

    record_bytes = fetched["fetch"]["records"] * BULK.record_bytes + produced["produce"]["bytes"]
    latencies = percentiles(produced["produce"])
    undisturbed_ms = alone["produce"]["latency_ms"]["p99"]
    return (
        cost.metrics(record_bytes, produced["cpu_seconds"] + fetched["cpu_seconds"])
        | latencies
        | {"undisturbed_p99_ms": undisturbed_ms, "p99_ratio": latencies["p99_ms"] / undisturbed_ms}
    )


def warm_up_draining(contest: Contest, contender: Contender, shape: Shape) -> None:
    with contest.warming(contender.broker):
        for _ in range(WARM_UP_DRAINS if contest.is_first_on_kafka(contender) else 1):
            drain(replace(contest, run_seconds=2), contender, shape)


def run(contest: Contest, shape: Shape) -> Runs:
    with contest.contenders() as contenders:
        for contender in contenders:
            contest.warm_up(contender, shape)
        for contender in {each.broker: each for each in contenders}.values():
            fill(contest, contender)
        for contender in contenders:
            warm_up_draining(contest, contender, shape)
        return contest.take_turns(
            contenders,
            lambda contender: drain(contest, contender, shape),
            lambda: floor.send_cold(contest, BACKLOG_BYTES // 2),
        )
