"""Confirms a row with Kafka's own perf tools in place of `millrace bench`.

ProducerPerformance is one producer on one connection, and usually slower than the broker. So it
confirms the cost, while its rate says little. Only the counts of records are checked.
"""

import base64
import os
import re
import resource
import secrets
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from . import GIB, KAFKA, MIB, MILLRACE, BenchmarkError, Metrics, machine
from .brokers import START_TIMEOUT_SECONDS
from .contest import Contender, Contest, Runs
from .measure import Generator, Meter
from .workloads import Shape

BULK_SETTINGS = [f"batch.size={MIB}", "linger.ms=100", f"buffer.memory={128 * MIB}"]
# The bytes of a run, and the producer settings that give the workload's requests.
RUNS = {
    "bulk": (4 * GIB, BULK_SETTINGS),
    "keyed": (512 * MIB, ["batch.size=2048", "linger.ms=100", "max.request.size=32768"]),
    "single": (16 * MIB, ["batch.size=0", "linger.ms=0", "max.request.size=400"]),
    "tail": (2 * GIB, BULK_SETTINGS),
}


def children_cpu_seconds() -> float:
    """Counts only children that have ended, so never a broker."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def write_payloads(path: Path, record_bytes: int) -> None:
    """Making random bytes for each record would take most of the tool's time."""
    lines = (base64.b64encode(os.urandom(record_bytes))[:record_bytes] for _ in range(1000))
    path.write_bytes(b"\n".join(lines))


def tool(contest: Contest, name: str, topic: str) -> list[str]:
    command = [str(KAFKA), "run", f"org.apache.kafka.tools.{name}", "--topic", topic]
    return machine.pinned(contest.placement.generator) + command


def produce(contest: Contest, contender: Contender, records: int, payloads: Path) -> None:
    command = [
        *tool(contest, "ProducerPerformance", contender.column),
        *("--num-records", str(records), "--throughput", "-1", "--payload-file", str(payloads)),
        *("--producer-props", *RUNS[contest.workload][1]),
        *(f"bootstrap.servers={contender.broker.address}", "delivery.timeout.ms=3600000"),
        "max.block.ms=3600000",
    ]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    # Its last line counts the acknowledged records; it exits with 0 even if some failed.
    counts = re.findall(r"^(\d+) records sent", ended.stdout, re.MULTILINE)
    if counts[-1:] != [str(records)]:
        raise BenchmarkError(
            f"ProducerPerformance failed:\n{(ended.stdout + ended.stderr)[-2000:]}"
        )


def start_consumer(contest: Contest, contender: Contender, records: int, group: str) -> Generator:
    return Generator(
        [
            *tool(contest, "ConsumerPerformance", contender.column),
            *("--bootstrap-server", contender.broker.address, "--group", group, "--from-latest"),
            *("--messages", str(records), "--timeout", "120000", "--hide-header"),
        ]
    )


def stable_groups(contender: Contender) -> set[str]:
    """It is empty while the coordinator is loading, which the command takes for a failure."""
    command = [
        str(MILLRACE),
        "groups",
        "-b",
        contender.broker.address,
        "--list",
        "--state",
        "Stable",
    ]
    return set(subprocess.run(command, capture_output=True, text=True, check=False).stdout.split())


def await_groups(contender: Contender, groups: list[str]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not set(groups) <= stable_groups(contender):
        if time.monotonic() > deadline:
            raise BenchmarkError("ConsumerPerformance did not join its group")
        time.sleep(0.5)
    time.sleep(2 if groups else 0)  # for the members to find the partitions' ends


def await_consumer(consumer: Generator, records: int) -> None:
    output, _ = consumer.process.communicate()
    if f", {records}, " not in output:
        raise BenchmarkError(f"ConsumerPerformance did not read {records} records:\n{output}")


def one_run(contest: Contest, contender: Contender, shape: Shape, payloads: Path) -> Metrics:
    records = RUNS[contest.workload][0] // shape.record_bytes
    groups = [f"stock-{secrets.token_hex(4)}" for _ in range(shape.consumers)]
    with ExitStack() as stack:
        consumers = [
            stack.enter_context(start_consumer(contest, contender, records, g)) for g in groups
        ]
        await_groups(contender, groups)
        contest.settle()
        meter = Meter(contest.folder, contender.broker.pids)
        so_far = sum(machine.process_cpu_seconds(each.process.pid) for each in consumers)
        before = children_cpu_seconds() + so_far
        produce(contest, contender, records, payloads)
        for consumer in consumers:
            await_consumer(consumer, records)
        tool_seconds = children_cpu_seconds() - before
        return meter.stop().metrics(records * shape.record_bytes, tool_seconds)


def run(contest: Contest, shape: Shape) -> Runs:
    payloads = contest.folder / "payloads"
    write_payloads(payloads, shape.record_bytes)
    with contest.contenders() as contenders:
        for contender in contenders:
            contest.warm_up(contender, shape)
            # Another client takes other paths through the broker, which must be compiled too.
            if contest.is_first_on_kafka(contender):
                with contender.broker.turn():
                    one_run(contest, contender, shape, payloads)
        return contest.take_turns(contenders, lambda each: one_run(contest, each, shape, payloads))
