"""Time to the first acknowledgement after a start and after kill -9, and idle memory.

Both brokers keep their default settings, and Kafka the 1 GiB heap of its start script. They run one
after the other, so that the disk holds one 10 GB log at a time.
"""

import signal
import time
from collections import defaultdict

from . import Metrics, machine
from .brokers import Broker
from .contest import Contest, Runs
from .measure import Generator, run_through
from .workloads import Shape

STORED_BYTES = 10 * 10**9
LAST_WRITTEN_BYTES = 250 * 10**6
IDLE_SECONDS = 3


def produce(contest: Contest, broker: Broker, shape: Shape, size_bytes: int) -> list[str]:
    topic = ("--topic=footprint", "--append", "--retain=all", "--no-check")
    records = f"--records={size_bytes // shape.record_bytes}"
    return contest.bench(broker, *shape.arguments(), *topic, records)


def start_ms(contest: Contest, broker: Broker, shape: Shape) -> float:
    started = time.monotonic()
    broker.start()
    with Generator(produce(contest, broker, shape, shape.record_bytes)) as generator:
        generator.reach("start")
        generator.proceed()
        generator.reach("end")
        elapsed = time.monotonic() - started
        generator.finish()
    return elapsed * 1000


def start_empty(contest: Contest, broker: Broker, shape: Shape) -> Metrics:
    contest.settle()
    elapsed_ms = start_ms(contest, broker, shape)
    time.sleep(IDLE_SECONDS)
    return {"start_ms": elapsed_ms, "idle_mb": machine.resident_mb(broker.pids[0])}


def restart_full(contest: Contest, broker: Broker, shape: Shape) -> Metrics:
    run_through(produce(contest, broker, shape, LAST_WRITTEN_BYTES))
    broker.stop(signal.SIGKILL)
    return {"restart_ms": start_ms(contest, broker, shape)}


def run(contest: Contest, shape: Shape) -> Runs:
    runs: Runs = defaultdict(list)
    for name in (column for column in contest.columns if column in ("millrace", "kafka")):
        with contest.broker(name, Broker) as broker:
            # The first start formats the folder and creates the topic, so it is left out.
            start_ms(contest, broker, shape)
            for _ in range(contest.rounds):
                broker.stop(signal.SIGTERM)
                contest.record(runs, name, start_empty(contest, broker, shape))
            run_through(produce(contest, broker, shape, STORED_BYTES - LAST_WRITTEN_BYTES))
            for _ in range(contest.rounds):
                contest.record(runs, name, restart_full(contest, broker, shape))
    return runs
