"""A broker serves and stops whatever becomes of its standard error, and owns up to lost lines."""

import contextlib
import fcntl
import os
import pty
import re
import signal
import socket
import subprocess
import termios
import threading

import pytest

from support.broker import KIB, MIB, Millrace, free_port, is_free, process_status
from support.marks import needs_root
from support.metrics import metric
from support.waiting import wait_until

pytestmark = pytest.mark.millrace_only

DROPPED = "millrace_log_lines_dropped_total"
REPORT = re.compile(r"WARN +(\d+) log lines were dropped")
WHOLE_LINE = re.compile(r"\d{4}-\S+Z (INFO |WARN |ERROR) (?:(?!\d{4}-\d\d-\d\dT).)*")


class Output:
    """A standard error that can be made to stall. A thread collects what comes out of it."""

    def __init__(self, reading_end, descriptor):
        self.reading_end, self.descriptor = reading_end, descriptor
        self.flows, self.received = threading.Event(), bytearray()
        self.flows.set()
        threading.Thread(target=self.collect, daemon=True).start()

    def collect(self):
        with contextlib.suppress(OSError):
            while self.flows.wait() and (data := os.read(self.reading_end, MIB)):
                self.received += data
        os.close(self.reading_end)

    def text(self):
        return self.received.decode().replace("\r", "")

    def stall(self):
        self.flows.clear()

    def resume(self):
        self.flows.set()


class Terminal(Output):
    """It is stopped as by Ctrl-S."""

    def stall(self):
        termios.tcflow(self.descriptor, termios.TCOOFF)

    def resume(self):
        termios.tcflow(self.descriptor, termios.TCOON)


class File:
    def __init__(self, filesystem):
        self.filesystem, self.path = filesystem, filesystem.path / "log"
        self.descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.undo = contextlib.ExitStack()

    def text(self):
        return self.path.read_text()

    def resume(self):
        self.undo.close()


class FileOnHungDisk(File):
    def stall(self):
        self.undo.enter_context(self.filesystem.frozen())


class FileOnFullDisk(File):
    def stall(self):
        self.filesystem.assert_own()
        ballast = self.filesystem.path / "ballast"
        self.undo.callback(ballast.unlink)
        with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
            while True:
                file.write(bytes(4096))


class Redirected(Millrace):
    output = None

    @property
    def log(self):
        return self.output.text()

    def spawn(self):
        self.process = subprocess.Popen(self.command(), stderr=self.output.descriptor)


def non_blocking_pipe():
    ends = os.pipe()
    os.set_blocking(ends[1], False)
    return Output(*ends)


STREAMS = {
    "pipe": lambda: Output(*os.pipe()),
    "non-blocking pipe": non_blocking_pipe,
    "socket": lambda: Output(*(end.detach() for end in socket.socketpair())),
    "terminal": lambda: Terminal(*pty.openpty()),
}
FILES = {"hung disk": FileOnHungDisk, "full disk": FileOnFullDisk}
every_output = pytest.mark.parametrize(
    "kind", [*STREAMS, *(pytest.param(kind, marks=needs_root("mount")) for kind in FILES)]
)


@pytest.fixture
def redirected(new_broker, ext4, cleanup):
    def start(kind):
        output = STREAMS[kind]() if kind in STREAMS else FILES[kind](ext4(8 * MIB))
        cleanup.callback(os.close, output.descriptor)
        broker = new_broker(Redirected)
        cleanup.callback(output.resume)
        broker.output = output
        # A shorter queue fills sooner.
        with broker.start().proc("fd/2").open("wb") as queue:
            fcntl.fcntl(queue, fcntl.F_SETPIPE_SZ, 16 * KIB)
        return broker

    return start


def log_until_lines_are_dropped(broker):
    """Each SIGQUIT logs a line for every thread, and no limit applies to those."""

    def has_dropped():
        for _ in range(20):
            broker.process.send_signal(signal.SIGQUIT)
            assert client.call("Metadata", topics=[]).brokers
        return metric(broker, DROPPED) > 0

    client = broker.connect()
    wait_until(has_dropped, "a line to be dropped")


def has_ended(process_id):
    return not re.search(r"\) [^Z] ", process_status(process_id))


@every_output
def test_it_serves_while_the_log_is_stalled_and_then_reports_what_it_dropped(redirected, kind):
    broker = redirected(kind)
    assert metric(broker, DROPPED) == 0
    broker.output.stall()
    log_until_lines_are_dropped(broker)
    client = broker.connect()
    client.append(client.create("logs"), b"kept")
    assert client.values("logs") == [b"kept"]

    broker.output.resume()
    wait_until(
        lambda: sum(map(int, REPORT.findall(broker.log))) == metric(broker, DROPPED),
        "every dropped line to be reported",
    )
    broker.stop()
    broker.wait_for_log("INFO  stopped\n")
    broken = [line for line in broker.log.splitlines() if not WHOLE_LINE.fullmatch(line)]
    assert len(broken) <= (kind == "full disk"), "only a disk that fills may cut a line short"


@pytest.mark.parametrize("kind", ["pipe", pytest.param("hung disk", marks=needs_root("mount"))])
def test_a_stop_does_not_wait_for_a_stalled_log(redirected, kind):
    broker = redirected(kind)
    broker.output.stall()
    log_until_lines_are_dropped(broker)
    broker.stop()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda each: each.name)
def test_lines_that_were_queued_at_the_end_still_come_out(redirected, ending):
    broker = redirected("terminal")
    writer = broker.log_writer()
    broker.output.stall()
    broker.connect().create("last-words")
    broker.end(ending)
    assert "last-words" not in broker.log
    broker.output.resume()
    broker.wait_for_log("last-words")
    wait_until(lambda: has_ended(writer), "the writer to end")


@pytest.mark.full
def test_the_writer_does_not_linger_for_a_log_that_stays_stalled(redirected):
    broker = redirected("terminal")
    writer = broker.log_writer()
    broker.output.stall()
    broker.stop()
    wait_until(lambda: has_ended(writer), "the writer to give up")


@pytest.mark.parametrize("redirection", ["2>&-", "<&- 2>&-", "2> >(exit)"])
def test_it_serves_with_no_reader_and_logs_into_none_of_its_files(new_broker, redirection):
    broker = new_broker()
    broker.port = free_port()
    broker.program = ["bash", "-c", f'exec "$@" {redirection}', "bash", *broker.program]
    broker.spawn()
    wait_until(lambda: broker.check() or not is_free(broker.port), "the listener")
    client = broker.connect()
    client.append(client.create("logs"), b"kept")
    broker.stop()
    files = [path for path in broker.data.rglob("*") if path.is_file()]
    assert not [path for path in files if b"Z INFO " in path.read_bytes()]
