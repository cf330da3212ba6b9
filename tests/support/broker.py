"""Runs a broker, Millrace or Apache Kafka, as a child process on loopback."""

import contextlib
import functools
import itertools
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from .client import Client
from .waiting import PATIENCE_S, wait_until

ROOT = Path(__file__).resolve().parents[2]
MILLRACE = Path(os.environ.get("MILLRACE", ROOT / "build/src/cli/millrace")).resolve()
KAFKA = ROOT / "tools/kafka"
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")
KIB, MIB = 1 << 10, 1 << 20

# Each pytest worker has its own ports. They are below the kernel's ephemeral range, so that no
# outgoing connection takes a server's port while that server is down.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
own_ports = itertools.cycle(range(22000 + WORKER % 10 * 1000, 23000 + WORKER % 10 * 1000))


def is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_port():
    return next(filter(is_free, own_ports))


def process_status(process_id):
    """Returns the text of /proc/PID/stat, or an empty string if the process has gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process_id}/stat").read_text(errors="replace")
    return ""


@functools.cache
def is_sanitized():
    return re.search(rb"__[at]san_init", MILLRACE.read_bytes()) is not None


class Broker:
    """
    Settings are keyword arguments with _ for each dot, and None removes one. They last across
    restarts, and so does the port, as it would for an operator.
    """

    client_host = "127.0.0.1"
    clean_exit_status = 0
    smallest_segment_bytes = KIB

    def __init__(self, folder, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.data = folder / "data"
        self.settings = settings
        self.host = "127.0.0.1"
        self.port = 0
        self.process = None
        self.runs = 0
        self.clients = []

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    @property
    def log_path(self):
        return self.folder / f"run-{self.runs}.log"

    @property
    def log(self):
        """What the latest run has logged."""
        return self.log_path.read_text(errors="replace")

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    def overrides(self, **defaults):
        arguments = []
        for key, value in (defaults | self.settings).items():
            if value is not None:
                arguments += ["--override", f"{key.replace('_', '.')}={value}"]
        return arguments

    def spawn(self, **changes):
        assert self.process is None, "the broker is running already"
        self.settings |= changes
        self.runs += 1
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder
            )

    def start(self, **changes):
        self.spawn(**changes)
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), "the broker")
        self.check()
        return self

    def refusal(self, **changes):
        """Expects a start to fail without a crash, and returns the log."""
        self.spawn(**changes)
        wait_until(lambda: self.process.poll() is not None or self.is_ready(), "a refusal")
        assert self.process.poll() is not None, f"the broker started:\n{self.log}"
        assert self.reap() > 0, self.log
        return self.log

    def check(self):
        assert self.process.poll() is None, f"the broker exited with {self.reap()}:\n{self.log}"
        assert not SANITIZER_REPORT.search(self.log), self.log

    def reap(self):
        process, self.process = self.process, None
        try:
            status = process.wait(PATIENCE_S)
        finally:
            process.kill()
            process.wait()
            self.disconnect()
        assert not SANITIZER_REPORT.search(self.log), self.log
        return status

    def end(self, signal_number):
        self.process.send_signal(signal_number)
        return self.reap()

    def stop(self, signal_number=signal.SIGTERM):
        assert self.process.poll() is None, f"the broker exited with {self.reap()}:\n{self.log}"
        assert self.end(signal_number) == self.clean_exit_status, self.log

    def kill(self):
        assert self.end(signal.SIGKILL) == -signal.SIGKILL, self.log

    def pause(self):
        """SIGSTOP takes effect only once one thread has run, and the others work on until then."""

        def has_stopped():
            states = set()
            for thread in Path(f"/proc/{self.process.pid}/task").iterdir():
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    states.add((thread / "stat").read_text().rpartition(")")[2].split()[0])
            # A thread that is asleep in the kernel by now will stop before it does anything else.
            return "T" in states and "R" not in states

        self.process.send_signal(signal.SIGSTOP)
        wait_until(has_stopped, "the broker to stop")

    def restart(self, how="stop", **changes):
        """Ends the broker by `stop` or `kill`, starts it, and returns a new client."""
        getattr(self, how)()
        return self.start(**changes).connect()

    def connect(self, **options):
        """The client is closed when the broker ends."""
        self.clients.append(Client(self.port, host=self.host, **options))
        return self.clients[-1]

    def disconnect(self):
        while self.clients:
            self.clients.pop().close()

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log), f"{pattern!r} in the log")


class Millrace(Broker):
    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        self.program = [MILLRACE]
        self.arguments = []
        self.writers = {}

    def log_writer(self):
        """The id of the process that writes the latest run's log, once there is one."""
        if self.process and self.runs not in self.writers:
            for name in (path.name for path in Path("/proc").glob("[0-9]*")):
                if re.search(rf"\(millrace-log\) . {self.process.pid} ", process_status(name)):
                    self.writers[self.runs] = int(name)
        return self.writers.get(self.runs)

    @property
    def log(self):
        """Returns the log, once the millrace-log process sleeps and so has written all of it."""
        if writer := self.log_writer():
            wait_until(
                lambda: not re.search(r"\(millrace-log\) [RD]", process_status(writer)), "the log"
            )
        return super().log

    def command(self):
        # Two shards on any machine, so that requests cross between them.
        overrides = self.overrides(
            listeners=f"PLAINTEXT://{self.address}",
            log_dirs=self.data,
            shard_count=2,
            metrics_listener="127.0.0.1:0",
        )
        return [*self.program, "serve", *self.arguments, *overrides]

    def is_ready(self):
        if " ready in " not in self.log:
            return False
        self.port = self.ports()[0]
        return True

    def ports(self):
        return [int(port) for port in re.findall(r"INFO +listening on \w+://\S*:(\d+)", self.log)]

    def proc(self, name):
        return Path(f"/proc/{self.process.pid}/{name}")

    def open_paths(self):
        paths = []
        for descriptor in self.proc("fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                paths.append(str(descriptor.readlink()))
        return paths

    def assert_peak_memory_below(self, limit_bytes):
        """A sanitizer's own memory dwarfs the broker's, so such a build is exempt."""
        peak_bytes = int(re.search(r"VmHWM:\s*(\d+)", self.proc("status").read_text())[1]) * KIB
        assert peak_bytes < limit_bytes or is_sanitized(), f"{peak_bytes // MIB} MiB were resident"


class Kafka(Broker):
    clean_exit_status = 128 + signal.SIGTERM
    smallest_segment_bytes = MIB

    def command(self):
        self.port = self.port or free_port()
        overrides = self.overrides(
            log_initial_task_delay_ms=100,
            broker_session_timeout_ms=3000,
            broker_heartbeat_interval_ms=300,
        )
        return [KAFKA, "serve", "--port", str(self.port), "--dir", self.folder, *overrides]

    def is_ready(self):
        try:
            with Client(self.port) as client:
                reply = client.call("Metadata", topics=None)
                for topic in reply.topics:
                    client.wait_for_leaders(topic.name, len(topic.partitions))
                return bool(reply.brokers)
        except ConnectionError:
            return False
