"""Starts, pauses and stops the brokers."""

import os
import shutil
import signal
import socket
import ssl
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import KAFKA, MILLRACE, BenchmarkError
from .machine import cpu_seconds_in, pinned

START_TIMEOUT_SECONDS = 300
API_VERSIONS_REQUEST = struct.pack(">ihhih", 10, 18, 0, 0, -1)

# What Kafka's own start script passes. Left alone on one CPU, the JVM would not choose G1.
STOCK_JVM = (
    "-server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 "
    "-XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15"
)
FOOTPRINT_JVM = f"{STOCK_JVM} -Xms1g -Xmx1g"
# Large regions keep 1 MiB requests from being humongous allocations, and touching the heap at the
# start keeps its page faults out of the runs. Compiler threads that never end can be accounted for.
LOADED_JVM = (
    f"{STOCK_JVM} -Xms3g -Xmx3g -XX:G1HeapRegionSize=16m -XX:+AlwaysPreTouch "
    "-XX:-UseDynamicNumberOfCompilerThreads"
)

# Retention must keep up with a gigabyte a second, and the kernel sizes socket buffers better than
# Kafka's fixed 100 KiB.
LOADED_SETTINGS = {
    "log.retention.check.interval.ms": "1000",
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
}
LOADED_KAFKA_SETTINGS = {
    "log.initial.task.delay.ms": "1000",
    "log.segment.delete.delay.ms": "100",
    # Or its controller would fence it for being paused during the others' turns.
    "broker.session.timeout.ms": "3600000",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def answers(port: int, tls: ssl.SSLContext | None = None) -> bool:
    """Connecting is not enough: a killed broker's socket can outlive it for a moment."""
    try:
        plain = socket.create_connection(("127.0.0.1", port), START_TIMEOUT_SECONDS)
        with tls.wrap_socket(plain, server_hostname="127.0.0.1") if tls else plain as probe:
            probe.sendall(API_VERSIONS_REQUEST)
            return bool(probe.recv(1 << 16))
    except (ConnectionError, ssl.SSLEOFError):
        return False


class Broker:
    """A Millrace or Kafka process. Leaving its `with` block kills it and removes its folder."""

    def __init__(self, name: str, folder: Path, cpus: list[int], overrides: list[str]) -> None:
        self.name = name
        self.folder = folder / name
        self.cpus = cpus
        self.overrides = overrides
        self.program = MILLRACE
        self.java_options = FOOTPRINT_JVM
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Broker":
        self.folder.mkdir(parents=True)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        self.stop(signal.SIGKILL)
        log = self.folder / "log"
        if isinstance(error, BenchmarkError) and log.exists():
            tail = log.read_text(errors="replace").splitlines()[-10:]
            error.add_note("\n    ".join([f"The end of {self.name}'s log:", *tail]))
        shutil.rmtree(self.folder)

    @property
    def pids(self) -> list[int]:
        assert self.process is not None
        return [self.process.pid]

    def tune_for_load(self) -> None:
        settings = LOADED_SETTINGS | (LOADED_KAFKA_SETTINGS if self.name == "kafka" else {})
        self.overrides = [f"{key}={value}" for key, value in settings.items()] + self.overrides
        self.java_options = LOADED_JVM

    def command(self) -> list[str]:
        overrides = self.overrides
        if self.name == "kafka":
            command = [str(KAFKA), "serve", "--port", str(self.port), "--dir", str(self.folder)]
        else:
            command = [str(self.program), "serve"]
            where = [f"listeners=PLAINTEXT://{self.address}", f"log.dirs={self.folder}/data"]
            overrides = [*where, "metrics.listener=127.0.0.1:0", *overrides]
        return command + [word for override in overrides for word in ("--override", override)]

    def client_arguments(self) -> list[str]:
        """What `millrace bench` needs to reach it, beside its address."""
        return []

    def start(self) -> None:
        """Returns once it answers requests."""
        self.spawn()
        self.await_answer()

    def spawn(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                pinned(self.cpus) + self.command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | {"KAFKA_JAVA_OPTIONS": self.java_options},
                start_new_session=True,
            )

    def await_answer(self) -> None:
        assert self.process is not None
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if self.answers():
                return
            time.sleep(0.002)
        raise BenchmarkError(f"{self.name} did not start")

    def answers(self) -> bool:
        return answers(self.port)

    def stop(self, how: signal.Signals) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(START_TIMEOUT_SECONDS)

    def compiler_threads(self) -> Iterator[Path]:
        """A JVM's just-in-time compilers, as folders of /proc."""
        for thread in (each for pid in self.pids for each in Path(f"/proc/{pid}/task").iterdir()):
            with suppress(FileNotFoundError, ProcessLookupError):
                if "CompilerThre" in (thread / "comm").read_text():
                    yield thread

    def move_compilers(self, cpus: list[int]) -> None:
        for thread in self.compiler_threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cpus)

    def compiler_seconds(self) -> float:
        return sum(cpu_seconds_in(thread) for thread in self.compiler_threads())

    def pause(self) -> None:
        for pid in self.pids:
            os.kill(pid, signal.SIGSTOP)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Lets a paused broker run. It stays warm in between, and costs the others nothing."""
        for pid in self.pids:
            os.kill(pid, signal.SIGCONT)
        yield
        self.pause()
