"""Runs bench/floor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from . import FLOOR, MIB, Metrics, machine
from .contest import Contest
from .measure import Result
from .workloads import Shape

FLUSHED_FILE_BYTES = 64 * MIB


@contextmanager
def scratch_file(contest: Contest) -> Iterator[Path]:
    with TemporaryDirectory(dir=contest.folder) as folder:
        yield Path(folder) / "floor"


def command(contest: Contest, mode: str, file: Path, *numbers: int) -> list[str]:
    server, client = contest.placement.broker[-1], contest.placement.generator[0]
    arguments = map(str, (server, client, *numbers))
    return [*machine.pinned([client, server]), str(FLOOR), mode, str(file), *arguments]


def receive(contest: Contest, shape: Shape, produced: Result) -> Metrics:
    """Takes requests as large as those behind `produced`, each worth as many record bytes."""
    request_bytes = round(produced["batch_bytes"] / produced["requests"])
    numbers = (request_bytes, shape.producers, shape.in_flight, shape.consumers)
    with scratch_file(contest) as file:
        seconds = contest.run_seconds // 2
        result, cost = contest.measure(command(contest, "receive", file, seconds, *numbers), None)
    record_bytes = result["bytes"] * produced["bytes"] / produced["batch_bytes"]
    return cost.metrics(record_bytes, result["cpu_seconds"])


def fill(file: Path, size_bytes: int) -> None:
    block = os.urandom(MIB)
    with file.open("wb") as out:
        for _ in range(size_bytes // MIB):
            out.write(block)
    machine.evict(file.parent)


def flush(contest: Contest, shape: Shape) -> Metrics:
    """The median time of one round trip, with one flushed write in it."""
    with scratch_file(contest) as file:
        fill(file, FLUSHED_FILE_BYTES)
        result, _ = contest.measure(command(contest, "flush", file, shape.record_bytes), None)
    return {"p50_ms": result["median_ms"]}


def send_cold(contest: Contest, size_bytes: int) -> Metrics:
    with scratch_file(contest) as file:
        fill(file, size_bytes)
        result, cost = contest.measure(command(contest, "send", file), None)
    return cost.metrics(result["bytes"], result["cpu_seconds"])
