"""Confirms a row with Kafka's own ProducerPerformance in place of `millrace bench`.

That tool is one producer on one connection, and usually slower than the broker. So it confirms the
cost, while its rate says little. Nothing is read back.
"""

import base64
import os
import re
import resource
import subprocess
from pathlib import Path

from . import GIB, KAFKA, MIB, BenchmarkError, Metrics, machine
from .contest import Contender, Contest, Runs
from .measure import Meter
from .workloads import Shape

# The bytes of a run, and the producer settings that give the workload's requests.
RUNS = {
    "bulk": (4 * GIB, [f"batch.size={MIB}", "linger.ms=100", f"buffer.memory={128 * MIB}"]),
    "keyed": (512 * MIB, ["batch.size=2048", "linger.ms=100", "max.request.size=32768"]),
    "single": (16 * MIB, ["batch.size=0", "linger.ms=0", "max.request.size=400"]),
}


def children_cpu_seconds() -> float:
    """Counts only children that have ended, so never a broker."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def write_payloads(path: Path, record_bytes: int) -> None:
    """Making random bytes for each record would take most of the tool's time."""
    lines = (base64.b64encode(os.urandom(record_bytes))[:record_bytes] for _ in range(1000))
    path.write_bytes(b"\n".join(lines))


def one_run(contest: Contest, contender: Contender, shape: Shape, payloads: Path) -> Metrics:
    size_bytes, settings = RUNS[contest.workload]
    records = size_bytes // shape.record_bytes
    command = [
        *machine.pinned(contest.placement.generator),
        *(str(KAFKA), "run", "org.apache.kafka.tools.ProducerPerformance"),
        *("--topic", contender.column, "--num-records", str(records), "--throughput", "-1"),
        *("--payload-file", str(payloads), "--producer-props", *settings),
        *(f"bootstrap.servers={contender.broker.address}", "delivery.timeout.ms=3600000"),
        "max.block.ms=3600000",
    ]
    contest.settle()
    meter = Meter(contest.folder, contender.broker.pids)
    before = children_cpu_seconds()
    tool = subprocess.run(command, capture_output=True, text=True, check=False)
    tool_seconds = children_cpu_seconds() - before
    cost = meter.stop()

    # Its last line counts the acknowledged records; it exits with 0 even if some failed.
    counts = re.findall(r"^(\d+) records sent", tool.stdout, re.MULTILINE)
    if counts[-1:] != [str(records)]:
        raise BenchmarkError(f"ProducerPerformance failed:\n{(tool.stdout + tool.stderr)[-2000:]}")
    return cost.metrics(records * shape.record_bytes, tool_seconds)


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
