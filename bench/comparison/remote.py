"""Drives brokers that are already running, from load hosts, and reads their CPUs, all by ssh.

Each load host takes an equal share of a workload's partitions, producers and rate, on a topic of
its own, so that it can read back and check what it wrote. The hosts start together.
"""

import secrets
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from . import BenchmarkError
from .brokers import Broker
from .contest import Contender, Contest
from .machine import Usage
from .measure import Cost, Generator, Result

FAMILIES = ("bulk", "keyed", "single", "zipped", "tail", "replicated", "latency")
SHARED_OUT = ("--partitions", "--producers", "--rate")
SUMMED = ("records_per_s", "mb_per_s", "requests", "records", "bytes", "expired_records")
SETTLE_SECONDS = 2
# For each line of input, once everything is on disk. It stays open, so no login is ever measured.
READ_CPUS = "while read -r line; do sync; cat /proc/uptime; grep ^cpu /proc/stat; echo; done"


class RemoteBroker(Broker):
    """Someone else starts and stops it, and it cannot be paused."""

    def __init__(self, name: str, address: str, client_file: str | None) -> None:
        super().__init__(name, Path(), [], [])
        self.address = address
        self.client_file = client_file

    @property
    def pids(self) -> list[int]:
        return []

    def client_arguments(self) -> list[str]:
        return [f"--command-config={self.client_file}"] if self.client_file else []


def hosts_of(addresses: str) -> list[str]:
    return list(dict.fromkeys(each.rpartition(":")[0].strip("[]") for each in addresses.split(",")))


class CpuReader(Generator):
    def read(self) -> Usage:
        """The answer to the last `proceed`."""
        assert self.process.stdout is not None
        lines = []
        while line := self.process.stdout.readline().strip():
            lines.append(line)
        if len(lines) < 2:
            raise self.failure()
        return Usage.parse("\n".join(lines[1:]), float(lines[0].split()[0]))


def read_all(readers: list[CpuReader]) -> list[Usage]:
    for reader in readers:
        reader.proceed()
    return [reader.read() for reader in readers]


def share_of(argument: str, index: int, count: int) -> str:
    name, _, value = argument.partition("=")
    if name not in SHARED_OUT:
        return argument
    return f"{name}={max((int(value) + index) // count, 1)}"


def merge(results: list[Result]) -> Result:
    merged: Result = {"cpu_seconds": sum(each["cpu_seconds"] for each in results)}
    for name in ("produce", "fetch"):
        if sides := [each[name] for each in results if name in each]:
            merged[name] = {key: sum(side.get(key, 0) for side in sides) for key in SUMMED}
            merged[name]["histogram"] = [pair for side in sides for pair in side["histogram"]]
    return merged


@dataclass(kw_only=True)
class RemoteContest(Contest):
    addresses: dict[str, str]  # by the broker's name
    load_hosts: list[str]
    ssh: list[str]
    program: str
    client_file: str | None
    topics: set[tuple[Broker, str]] = field(default_factory=set)
    prefix: str = ""

    def on(self, host: str, command: list[str]) -> list[str]:
        return [*self.ssh, host, shlex.join(command)]

    def generator(self) -> list[str]:
        return [self.program, "bench"]

    @contextmanager
    def contenders(self, kind: type[Broker] = Broker) -> Iterator[list[Contender]]:
        """Its topics have names that no one else's can have, and are deleted afterwards."""
        self.prefix = f"compare-{secrets.token_hex(6)}"
        brokers = {n: RemoteBroker(n, at, self.client_file) for n, at in self.addresses.items()}
        try:
            yield [Contender(each, brokers[each.partition("_")[0]]) for each in self.columns]
        finally:
            while self.topics:
                self.delete(*self.topics.pop())

    def delete(self, broker: Broker, topic: str) -> None:
        command = [self.program, "topics", "-b", broker.address, *broker.client_arguments()]
        command = self.on(
            self.load_hosts[0], [*command, "--delete", "--if-exists", "--topic", topic]
        )
        if subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False
        ).returncode:
            self.note(f"topic {topic} may be left on {broker.address}")

    def command_of(self, index: int, command: list[str], broker: Broker) -> list[str]:
        words = [share_of(word, index, len(self.load_hosts)) for word in command]
        place = next(i for i, word in enumerate(words) if word.startswith("--topic="))
        topic = f"{self.prefix}-{words[place].removeprefix('--topic=')}-{index}"
        words[place] = f"--topic={topic}"
        self.topics.add((broker, topic))
        return self.on(self.load_hosts[index], words)

    def measure(
        self, command: list[str], broker: Broker | None, *, settle: bool = True
    ) -> tuple[Result, Cost]:
        if broker is None:
            raise BenchmarkError(f"{self.workload} cannot be run on remote brokers")
        hosts = hosts_of(broker.address)
        with ExitStack() as stack:
            readers = [
                stack.enter_context(CpuReader(self.on(h, ["sh", "-c", READ_CPUS]))) for h in hosts
            ]
            generators = [
                stack.enter_context(Generator(self.command_of(index, command, broker)))
                for index in range(len(self.load_hosts))
            ]
            for generator in generators:
                generator.reach("start")
            time.sleep(SETTLE_SECONDS if settle else 0)
            before = read_all(readers)
            for generator in generators:
                generator.proceed()
            for generator in generators:
                generator.reach("end")
            used = [
                after - earlier for after, earlier in zip(read_all(readers), before, strict=True)
            ]
            results = [generator.finish() for generator in generators]
        return merge(results), self.cost_of(used, results, hosts)

    def cost_of(self, used: list[Usage], results: list[Result], hosts: list[str]) -> Cost:
        """A generator's time is taken off only where it ran beside a broker."""
        seconds = [each["cpu_seconds"] for each in results]
        beside = sum(s for s, host in zip(seconds, self.load_hosts, strict=True) if host in hosts)
        usage = Usage(
            max(each.wall for each in used),
            sum(each.busy for each in used),
            sum(each.stolen for each in used),
        )
        return Cost(usage, None, beside / sum(seconds))
