"""The workloads that set Millrace beside what the disk allows, and so have no Kafka in them."""

import base64
import os
import subprocess
from dataclasses import replace
from pathlib import Path

from . import GIB, MIB, BenchmarkError, Metrics, floor, machine
from .brokers import Broker
from .clusters import Cluster
from .contest import Contender, Contest, Runs
from .measure import Meter, percentiles
from .stock import children_cpu_seconds
from .workloads import Shape

DEVICE_BYTES_PER_SECOND = 10**7
KCAT_FILE_BYTES = 2 * GIB


def without_kafka(contest: Contest) -> Contest:
    return replace(contest, columns=["millrace", *{"floor"} & set(contest.columns)])


def run_device(contest: Contest, shape: Shape) -> Runs:
    """device: the writes that a modest stream of small batches makes. Cloud disks ration them."""
    contest = without_kafka(contest)
    rate = DEVICE_BYTES_PER_SECOND // shape.record_bytes

    def one_run(contender: Contender) -> Metrics:
        limits = (f"--rate={rate}", f"--duration={2 * contest.run_seconds}")
        result, cost = contest.measure(contest.produce(contender, shape, *limits), contender.broker)
        produced = result["produce"]
        if produced["records_per_s"] < 0.98 * rate:
            contest.invalidate("millrace fell behind, which saves it writes")
        latencies = percentiles(produced)
        return cost.device_metrics(produced["bytes"]) | {
            name: latencies[name] for name in ("p50_ms", "p99_ms")
        }

    with contest.contenders() as contenders:
        contest.warm_up(contenders[0], shape)
        return contest.take_turns(contenders, one_run)


def run_waiting(contest: Contest, shape: Shape) -> Runs:
    """replicated/waiting: one `acks=all` write at a time, beside one flush and a round trip."""
    contest = without_kafka(contest)

    def one_run(contender: Contender) -> Metrics:
        command = contest.produce(contender, shape, f"--duration={contest.run_seconds}")
        result, cost = contest.measure(command, contender.broker)
        latencies = percentiles(result["produce"])
        return {name: latencies[name] for name in ("p50_ms", "p99_ms")} | cost.device_metrics(
            result["produce"]["bytes"]
        )

    with contest.contenders(Cluster) as contenders:
        contest.warm_up(contenders[0], shape)
        return contest.take_turns(contenders, one_run, lambda: floor.flush(contest, shape))


def write_lines(path: Path, record_bytes: int) -> int:
    """Returns how many it wrote."""
    per_block = MIB // record_bytes
    lines = (base64.b64encode(os.urandom(record_bytes))[:record_bytes] for _ in range(per_block))
    block = b"\n".join(lines) + b"\n"
    with path.open("wb") as out:
        for _ in range(KCAT_FILE_BYTES // MIB):
            out.write(block)
    return per_block * (KCAT_FILE_BYTES // MIB)


def sum_of_end_offsets(broker: Broker, topic: str, partitions: int) -> int:
    asked = (f"-t{topic}:{partition}:-1" for partition in range(partitions))
    output = subprocess.check_output(["kcat", "-Q", "-b", broker.address, *asked], text=True)
    return sum(int(line.split()[-1]) for line in output.splitlines())


def run_kcat(contest: Contest, shape: Shape) -> Runs:
    """kcat/bulk: one kcat at its defaults sends the lines of a file, beside the floor."""
    contest = without_kafka(contest)

    with floor.scratch_file(contest) as lines, contest.contenders() as contenders:
        records = write_lines(lines, shape.record_bytes)

        def one_run(contender: Contender) -> Metrics:
            broker, topic = contender.broker, contender.column
            command = ["kcat", "-P", "-b", broker.address, "-t", topic, "-l", str(lines)]
            stored_before = sum_of_end_offsets(broker, topic, shape.partitions)
            contest.settle()
            kcat_before, meter = children_cpu_seconds(), Meter(contest.folder, broker.pids)
            subprocess.run(machine.pinned(contest.placement.generator) + command, check=True)
            kcat_seconds = children_cpu_seconds() - kcat_before
            cost = meter.stop()
            stored = sum_of_end_offsets(broker, topic, shape.partitions) - stored_before
            if stored != records:
                raise BenchmarkError(f"kcat sent {records} records, and {stored} were stored")
            return cost.metrics(records * shape.record_bytes, kcat_seconds)

        contest.warm_up(contenders[0], shape)
        full_batch = {"requests": 1, "batch_bytes": shape.batch_bytes, "bytes": shape.batch_bytes}
        return contest.take_turns(
            contenders, one_run, lambda: floor.receive(contest, shape, full_batch)
        )


RUNS = {"device": run_device, "replicated/waiting": run_waiting, "kcat/bulk": run_kcat}
