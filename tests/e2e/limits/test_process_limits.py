"""A limit on threads, pipes or descriptors is the process's trouble, and not a failed disk."""

import contextlib
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.broker import KIB, MIB
from support.commands import run
from support.errors import Error
from support.marks import millrace_only, needs_io_uring, needs_root
from support.storage import append_values
from support.unprivileged import unprivileged  # noqa: F401
from support.waiting import wait_until

pytestmark = [millrace_only, needs_root("change user")]

# Takes pipes of 1 MiB, and then small ones, until the kernel gives only its smallest.
HOLD_PIPES = """
import contextlib, fcntl, os, sys
while fcntl.fcntl(pipe := os.pipe()[1], fcntl.F_GETPIPE_SZ) > 8192:
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def backlog(unprivileged):  # noqa: F811
    """A broker that has restarted, and the values that it can now read only from its disk."""
    client = unprivileged.start(log_segment_bytes=MIB, shard_count=1).connect()
    values = append_values(client, client.create("t"), 12, 100 * KIB)
    unprivileged.restart()
    return unprivileged, values


def set_limit(broker, option):
    run(*broker.as_user("prlimit", "--pid", broker.process.pid, option))


def pipe_sizes(broker):
    sizes = []
    for path in broker.proc("fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if str(path.readlink()).startswith("pipe:"):
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
                    sizes.append(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
    return sizes


def test_a_thread_limit_that_is_reached_after_the_start_stops_nothing(backlog):
    broker, values = backlog
    set_limit(broker, "--nproc=1:")
    client = broker.connect()
    client.append("t", b"next")
    assert client.values("t") == [*values, b"next"]
    broker.stop()
    assert "worker thread" not in broker.log


def test_under_any_thread_limit_it_either_refuses_to_start_or_works(unprivileged):  # noqa: F811
    broker, program = unprivileged, unprivileged.program
    refusals = []
    for limit in range(10, 60):
        broker.program = ["prlimit", f"--nproc={limit}", *program]
        broker.user += 1 << 22  # The last run's threads may still count against its user.
        run("chown", "-R", broker.user, broker.folder)
        broker.spawn(shard_count=2)
        wait_until(lambda: broker.process.poll() is not None or broker.is_ready(), "the start")
        if broker.process.poll() is None:
            break
        assert broker.reap() == 1
        refusals.append(broker.log)
    assert refusals
    assert all("ulimit -u" in log for log in refusals)
    client = broker.connect()
    client.create("t", partitions=4)
    for partition in range(4):
        assert client.append("t", bytes(200 * KIB), partition=partition) == 0
    broker.stop()


@needs_io_uring
def test_past_the_pipe_quota_reads_are_copied_and_no_small_pipe_is_kept(backlog):
    if int(Path("/proc/sys/fs/pipe-user-pages-soft").read_text()) not in range(1, 65537):
        pytest.skip("fs.pipe-user-pages-soft is too high to reach")
    broker, values = backlog
    client = broker.connect()
    command = broker.as_user(sys.executable, "-c", HOLD_PIPES)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        assert client.values("t") == values
    assert client.values("t") == values
    assert set(pipe_sizes(broker)) == {MIB}
    assert "fs.pipe-user-pages-soft" in broker.log


def test_an_index_is_not_rebuilt_for_want_of_a_descriptor(backlog):
    broker, values = backlog
    client = broker.connect()
    client.wait_for_leaders("t")
    used = {int(path.name) for path in broker.proc("fd").iterdir()}
    # One is left, which the segment takes.
    set_limit(broker, f"--nofile={min(set(range(1000)) - used) + 1}:")
    assert client.fetch("t").error == Error.KAFKA_STORAGE_ERROR
    set_limit(broker, "--nofile=1000:")
    assert client.values("t") == values
    assert "rebuilding" not in broker.log
