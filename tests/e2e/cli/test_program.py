"""Installing, starting and stopping the program."""

import errno
import os
import re
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest

from support.broker import MILLRACE, Millrace
from support.client import one_partition
from support.commands import run, without_io_uring
from support.marks import millrace_only, needs_io_uring, needs_root

pytestmark = millrace_only

NOBODY = 65534


def test_the_program_is_linked_with_liburing_and_jemalloc():
    libraries = run("ldd", MILLRACE).decode()
    assert "liburing" in libraries
    assert "libjemalloc" in libraries


@pytest.mark.sanitize
def test_the_start_logs_what_was_chosen(launch):
    broker = launch(shard_count=3, durability="written")
    for choice in (r"3 shards", r"CPUs?\b", r"durability\W+written", str(broker.data)):
        assert re.search(choice, broker.log), choice
    assert f"listening on PLAINTEXT://{broker.address}" in broker.log
    assert not re.search("WARN|ERROR", launch().log)


def test_the_start_logs_the_version_and_the_format_that_it_writes(launch):
    broker = launch()
    version = run(MILLRACE, "--version").decode().split()[1]
    written = re.search(r"version=(\d+)", (broker.data / "millrace/identity").read_text())[1]
    assert f"Millrace {version} is starting, with disk format {written}" in broker.log


def pinned_cpus(broker):
    """The CPU of each thread that has only one, the kernel's workers aside."""
    statuses = [path.read_text() for path in broker.proc("task").glob("*/status")]
    found = [
        re.search(r"Cpus_allowed_list:\s*(\d+)\n", each) for each in statuses if "iou-" not in each
    ]
    return sorted(int(match[1]) for match in found if match)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_shards_are_pinned_where_they_are_told(launch):
    first, second, *_ = sorted(os.sched_getaffinity(0))
    assert pinned_cpus(launch(shard_count=None, shard_cpus=f"{first},{second}")) == [first, second]
    assert pinned_cpus(launch(shard_count=3, shard_cpus=second)).count(second) >= 3


def test_the_default_is_a_shard_for_each_cpu_that_may_be_used(new_broker):
    broker = new_broker(shard_count=None)
    broker.program = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), MILLRACE]
    assert re.search(r"\b1 shard", broker.start().log)


@pytest.mark.sanitize
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_whatever_clients_are_doing(launch, signal_number):
    broker = launch(socket_transfer_timeout_ms=600_000)
    client, poller, stalled, halfway = (broker.connect() for _ in range(4))
    client.create("events", partitions=2)
    for _ in range(20):
        client.append("events", bytes(1_000_000))
    poller.start_poll(one_partition("events", 1, offset=0))
    stalled.send("Fetch", topics=one_partition("events", offset=0))
    halfway.socket.sendall(b"\0\0\1\0half")
    assert not stalled.is_silent_for(30)

    broker.stop(signal_number)
    assert "ERROR" not in broker.log
    assert len(broker.start().connect().values("events")) == 20


@pytest.mark.sanitize
def test_a_port_in_use_is_named(new_broker):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        log = new_broker().refusal(listeners=f"PLAINTEXT://{address}")
    assert re.search(rf"{address}.*in use", log)


@pytest.mark.sanitize
def test_a_second_broker_cannot_share_the_port_of_the_first(launch, new_broker):
    assert "in use" in new_broker().refusal(listeners=f"PLAINTEXT://{launch().address}")


@pytest.mark.sanitize
@pytest.mark.librdkafka
@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOSYS], ids=errno.errorcode.get)
def test_where_io_uring_is_blocked_it_serves_on_epoll_and_prints_the_fix(new_broker, code):
    broker = new_broker()
    broker.program = [*without_io_uring(code), MILLRACE]
    assert "io.backend: io_uring is blocked" in broker.refusal(io_backend="io_uring")
    broker.start(io_backend="auto")
    for words in ("I/O path: epoll", "--security-opt seccomp", "kernel.io_uring_disabled"):
        assert words in broker.log

    def command(*arguments):
        return run(*broker.program, *arguments, "--bootstrap-server", broker.address)

    command("topics", "--create", "--topic", "t")
    command("configs", "--alter", "--topic", "t", "--add-config", "retention.ms=86400000")
    command("bench", "produce", "--records", "1000")
    broker.connect().append("t", b"kept")
    broker.kill()
    assert broker.start().connect().values("t") == [b"kept"]


@pytest.mark.parametrize(
    ("setting", "chosen"),
    [
        pytest.param("auto", "io_uring", marks=needs_io_uring),
        pytest.param("io_uring", "io_uring", marks=needs_io_uring),
        ("epoll", "epoll"),
    ],
)
def test_the_backend_is_the_one_that_the_start_names(launch, setting, chosen):
    broker = launch(io_backend=setting)
    assert f"I/O path: {chosen}," in broker.log
    opened = [os.path.realpath(path) for path in broker.proc("fd").iterdir()]
    assert any("[io_uring]" in name for name in opened) == (chosen == "io_uring")


class Installed(Millrace):
    """Run by nobody, with a distribution's limits, in a network where port 9092 is its own."""

    set_up = "ip link set lo up"
    host = "localhost"
    locked_bytes = 8 << 20

    def command(self):
        return [
            *("unshare", "--net", "--mount", "sh", "-c", f'{self.set_up} && exec "$@"', "sh"),
            *("prlimit", f"--memlock={self.locked_bytes}", "--nofile=1024:4096"),
            *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
            *("env", "--ignore-environment", f"HOME={self.folder}", *self.program, "serve"),
            *self.overrides(),
        ]

    def kcat(self, *arguments):
        inside = ["nsenter", "--net", "--target", self.process.pid]
        return run(*inside, "kcat", "-b", f"{self.host}:9092", "-t", "logs", *arguments)


@pytest.fixture
def installed(cleanup):
    """A broker that is yet to start, and 30 MB of lines for it."""
    # Pytest's own folders are closed to other users.
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    build = MILLRACE.parents[2]
    run("meson", "install", "-C", build, "--no-rebuild", "--destdir", folder / "root")
    programs = list(folder.rglob("bin/*"))
    assert [path.name for path in programs] == ["millrace"]

    broker = Installed(folder / "home")
    broker.program = programs
    shutil.chown(broker.folder, NOBODY, NOBODY)
    cleanup.callback(lambda: broker.process and broker.kill())
    lines = folder / "lines"
    lines.write_bytes(b"".join(b"%d %s\n" % (n, b"text " * 200) for n in range(30_000)))
    return broker, lines


as_nobody = needs_root("change user and make a network namespace")


@as_nobody
def test_installed_it_runs_as_an_ordinary_user_with_no_configuration(installed):
    broker, lines = installed
    broker.start().kcat("-P", "-l", lines)
    assert broker.kcat("-C", "-e") == lines.read_bytes()
    listeners = re.findall(r"(\w+):2384 0+:0000 0A", broker.proc("net/tcp").read_text())
    assert listeners == ["0100007F"], "it must listen on loopback alone"
    broker.stop()
    assert broker.start().kcat("-C", "-e") == lines.read_bytes()
    broker.stop()
    assert (broker.folder / ".local/share/millrace/logs-0").is_dir()


@as_nobody
def test_localhost_is_served_on_both_of_its_addresses(installed):
    broker, _ = installed
    hosts = broker.folder / "hosts"
    hosts.write_text("127.0.0.1 localhost\n::1 localhost\n")
    broker.set_up += f" && mount --bind {hosts} /etc/hosts"  # in the broker's namespace alone
    broker.start()
    for broker.host in ("127.0.0.1", "[::1]"):
        assert b"broker 1 at localhost:9092" in broker.kcat("-L")
    broker.stop()


@as_nobody
@pytest.mark.parametrize("locked_bytes", [8 << 20, 1 << 20])
def test_off_loopback_replies_are_sent_without_a_copy(installed, locked_bytes):
    """With too little memory to lock, the kernel refuses such a send and the broker copies."""
    broker, lines = installed
    broker.host, broker.locked_bytes = "192.0.2.1", locked_bytes
    broker.set_up += f" && ip address add {broker.host}/32 dev lo"
    broker.start(listeners=f"PLAINTEXT://{broker.host}:9092", shard_count=1)
    broker.kcat("-P", "-l", lines)
    for _ in range(3):
        assert broker.kcat("-C", "-e", "-X", "check.crcs=true") == lines.read_bytes()
    broker.stop()
