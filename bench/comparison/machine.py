"""CPUs, their accounting, and the page cache."""

import os
import platform
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from . import GIB, BenchmarkError

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
QUIET_CPUS = 0.08


@dataclass(frozen=True)
class Placement:
    """Which CPUs each side runs on."""

    generator: list[int]
    broker: list[int]

    @staticmethod
    def halves() -> "Placement":
        cpus = sorted(os.sched_getaffinity(0))
        if len(cpus) < 2:
            raise BenchmarkError("the broker and the generator need a CPU each")
        return Placement(cpus[: len(cpus) // 2], cpus[len(cpus) // 2 :])


def pinned(cpus: list[int]) -> list[str]:
    """A prefix that runs a command on `cpus`, and kills it if this process dies first."""
    return ["setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list", ",".join(map(str, cpus))]


@dataclass(frozen=True)
class Usage:
    """The whole machine's time in seconds: a reading, or the difference of two."""

    wall: float
    busy: float
    stolen: float

    @staticmethod
    def parse(stat: str, wall: float) -> "Usage":
        # The user and system columns are sampled at the timer tick, which misses or overcounts
        # work that comes in short bursts. A tickless kernel times idleness exactly, so busy time
        # is taken as what is left. Waiting for the disk is idleness, and time that the hypervisor
        # stole is nobody's work.
        total, *rest = (line.split() for line in stat.splitlines() if line.startswith("cpu"))
        idle, iowait, stolen = (int(total[column]) / TICKS_PER_SECOND for column in (4, 5, 8))
        return Usage(wall, wall * len(rest) - idle - iowait - stolen, stolen)

    @staticmethod
    def now() -> "Usage":
        return Usage.parse(Path("/proc/stat").read_text(), time.monotonic())

    def __sub__(self, earlier: "Usage") -> "Usage":
        return Usage(
            self.wall - earlier.wall, self.busy - earlier.busy, self.stolen - earlier.stolen
        )


def await_quiet(patience_seconds: float) -> float:
    """Waits for background work to end. Returns how many CPUs were still busy."""
    deadline = time.monotonic() + patience_seconds
    while True:
        before = Usage.now()
        time.sleep(0.5)
        used = Usage.now() - before
        if used.busy / used.wall < QUIET_CPUS or time.monotonic() > deadline:
            return used.busy / used.wall


def process_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND


def proc_field(path: str, name: str) -> str:
    """The value of the first `name: value` line, or the empty string."""
    for line in Path(path).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


def resident_mb(pid: int) -> float:
    return int(proc_field(f"/proc/{pid}/status", "VmRSS").split()[0]) * 1024 / 1e6


def flush(folder: Path) -> None:
    """Returns once everything written to the folder's filesystem is on disk."""
    subprocess.run(["sync", "--file-system", folder], check=True)


def evict(folder: Path) -> None:
    """Drops the files under `folder`, and no others, from the page cache."""
    flush(folder)
    for path in folder.rglob("*"):
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            continue  # retention took it
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def filesystem(folder: Path) -> str:
    command = ["findmnt", "--noheadings", "--first-only", "--output", "FSTYPE,SOURCE", "--target"]
    return " on ".join(subprocess.check_output([*command, folder], text=True).split())


def congestion_control() -> str:
    return Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()


def describe(folder: Path) -> str:
    model = proc_field("/proc/cpuinfo", "model name") or platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    return (
        f"{os.cpu_count()} x {model}, {memory:.0f} GiB, Linux {platform.release()}, "
        f"{filesystem(folder)}, loopback with {congestion_control()}"
    )
