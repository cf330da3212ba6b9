"""CPUs, their accounting, and the page cache."""

import operator
import os
import platform
import subprocess
import time
from dataclasses import astuple, dataclass
from pathlib import Path

from . import GIB, BenchmarkError

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
QUIET_CPUS = 0.08
SECTOR_BYTES = 512
CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")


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


def cpu_seconds_in(task: Path) -> float:
    """Takes the folder of a process or a thread in /proc."""
    fields = (task / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND


def process_cpu_seconds(pid: int) -> float:
    return cpu_seconds_in(Path(f"/proc/{pid}"))


@dataclass(frozen=True)
class Writes:
    """What a block device has completed: a reading, or the difference of two."""

    count: int
    size_bytes: int
    flushes: int

    @staticmethod
    def parse(stat: str) -> "Writes":
        fields = [int(field) for field in stat.split()]
        return Writes(count=fields[4], size_bytes=fields[6] * SECTOR_BYTES, flushes=fields[15])

    @staticmethod
    def now(folder: Path) -> "Writes | None":
        """Some filesystems, such as Btrfs, have no one device."""
        device = folder.stat().st_dev
        stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        return Writes.parse(stat.read_text()) if stat.exists() else None

    def __add__(self, other: "Writes") -> "Writes":
        return Writes(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, earlier: "Writes") -> "Writes":
        return Writes(*map(operator.sub, astuple(self), astuple(earlier)))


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


def in_new_network(command: list[str]) -> list[str]:
    """Anyone but root needs a user namespace to own the network namespace."""
    owner = ["--map-current-user", "--keep-caps"] if os.geteuid() != 0 else []
    return ["unshare", "--net", *owner, *command]


def set_up_network() -> None:
    """BBR paces packets even on loopback, at the cost of a timer for each. Reno does not."""
    if subprocess.check_output(["ip", "link", "show", "up"]):
        raise BenchmarkError("the network namespace is not a new one")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    CONGESTION_CONTROL.write_text("reno")


def describe(folder: Path) -> str:
    model = proc_field("/proc/cpuinfo", "model name") or platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    return (
        f"{os.cpu_count()} x {model}, {memory:.0f} GiB, Linux {platform.release()}, "
        f"{filesystem(folder)}, loopback with {CONGESTION_CONTROL.read_text().strip()}"
    )
