"""Runs a load generator, and accounts for the time between its two checkpoints."""

import json
import math
import signal
import subprocess
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

from . import BenchmarkError, Metrics, machine
from .machine import Usage, Writes

Result = dict[str, Any]
PER_MILLE = {"p50": 500, "p90": 900, "p99": 990, "p999": 999, "max": 1000}


class Generator:
    """A process that stops at checkpoints as `millrace bench --checkpoints` does."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def failure(self) -> BenchmarkError:
        return BenchmarkError(f"this command failed: {' '.join(self.command)}")

    def reach(self, checkpoint: str) -> None:
        assert self.process.stdout is not None
        if self.process.stdout.readline().strip() != checkpoint:
            raise self.failure()

    def proceed(self, line: str = "") -> None:
        assert self.process.stdin is not None
        print(line, file=self.process.stdin, flush=True)

    def end_load(self) -> None:
        self.process.send_signal(signal.SIGUSR1)

    def finish(self) -> Result:
        """Goes on from the last checkpoint, through the read-back check, to the result."""
        output, _ = self.process.communicate("\n")
        if self.process.returncode != 0:
            raise self.failure()
        return dict(json.loads(output))


def run_through(command: list[str]) -> Result:
    """Runs a generator whose time does not matter."""
    with Generator(command) as generator:
        generator.reach("start")
        generator.proceed()
        generator.reach("end")
        return generator.finish()


@dataclass(frozen=True)
class Cost:
    """What the machine, and the broker's process within it, spent on a run."""

    usage: Usage
    process_seconds: float | None
    # The share of the generators' time that is part of the usage.
    generator_share: float = 1
    writes: Writes | None = None

    def with_deferred(self, later: "Cost") -> "Cost":
        """Adds work that the run put off, as if it had been done during the run."""
        usage = replace(self.usage, busy=self.usage.busy + later.usage.busy)
        writes = self.writes + later.writes if self.writes and later.writes else None
        return replace(self, usage=usage, writes=writes)

    def device_metrics(self, record_bytes: float) -> Metrics:
        if self.writes is None:
            return {}
        metrics = {
            "writes_per_s": self.writes.count / self.usage.wall,
            "flushes_per_s": self.writes.flushes / self.usage.wall,
        }
        if record_bytes:
            metrics["written_per_byte"] = self.writes.size_bytes / record_bytes
        return metrics

    def metrics(self, record_bytes: float, generator_seconds: float) -> Metrics:
        gigabytes = record_bytes / 1e9
        metrics = {
            "cpu_s_per_gb": (self.usage.busy - generator_seconds * self.generator_share)
            / gigabytes,
            "mb_per_s": record_bytes / 1e6 / self.usage.wall,
            # Near the generator's number of CPUs, the rate is its limit and not the broker's.
            "generator_cpus": generator_seconds / self.usage.wall,
            "stolen_cpus": self.usage.stolen / self.usage.wall,
        }
        if self.process_seconds is not None:
            metrics["process_cpu_s_per_gb"] = self.process_seconds / gigabytes
        return metrics | self.device_metrics(record_bytes)


class Meter:
    """Counts from its creation until the records are on disk."""

    def __init__(self, folder: Path, broker_pids: list[int]) -> None:
        self.folder = folder
        self.broker_pids = broker_pids
        self.seconds_before = self.process_seconds()
        self.writes = Writes.now(folder)
        self.usage = Usage.now()

    def process_seconds(self) -> float:
        return sum(map(machine.process_cpu_seconds, self.broker_pids))

    def stop(self) -> Cost:
        # Without this, writeback that a broker has put off would cost it neither time nor CPU.
        machine.flush(self.folder)
        usage = Usage.now() - self.usage
        writes = Writes.now(self.folder)
        return Cost(
            usage,
            self.process_seconds() - self.seconds_before if self.broker_pids else None,
            writes=writes - self.writes if writes and self.writes else None,
        )


def percentiles(side: Result) -> Metrics:
    """From the histogram, which may be several generators' one after another."""
    values, counts = zip(*sorted(side["histogram"]), strict=True)
    seen = list(accumulate(counts))
    return {
        f"{name}_ms": values[bisect_left(seen, math.ceil(seen[-1] * per_mille / 1000))]
        for name, per_mille in PER_MILLE.items()
    }
