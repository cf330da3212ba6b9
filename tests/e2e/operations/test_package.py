"""The Debian package in a new Debian, and the seccomp profile for containers."""

import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from support.broker import MILLRACE, ROOT, Millrace
from support.commands import run
from support.marks import needs_root
from support.metrics import page
from support.programs import BUILD_TIMEOUT_S
from support.security import Authority, Guarded

pytestmark = pytest.mark.millrace_only
PROFILE = ROOT / "tools/container/seccomp.json"

# It has its own mounts, which end with it, and shares only this machine's loopback.
IN_ROOT = """
mount -t proc proc "$0/proc" && mount -t sysfs -o ro sysfs "$0/sys" &&
exec chroot "$0" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin DEBIAN_FRONTEND=noninteractive "$@"
"""


def mirror():
    """The one from which this machine gets Debian."""
    targets = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm")
    return targets.decode().split()[0]


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    """The start of a command that runs in a new root, where the package has been installed."""
    root = tmp_path_factory.mktemp("debian")
    root.chmod(0o755)
    inside = ["unshare", "--mount", "sh", "-c", IN_ROOT, root]
    long = {"timeout_s": BUILD_TIMEOUT_S}
    run(
        "unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", root, mirror(), **long
    )
    package = Path(run(ROOT / "tools/package", root / "tmp", **long).decode().strip())
    run(*inside, "apt-get", "update", **long)
    run(
        *inside,
        "apt-get",
        "install",
        "--yes",
        "--no-install-recommends",
        f"/tmp/{package.name}",
        **long,
    )
    yield inside
    shutil.rmtree(root)


class Packaged(Millrace):
    """It runs as its unit says, but on a port of its own."""

    def command(self):
        lines = (
            run(*self.program, "cat", "/lib/systemd/system/millrace.service").decode().splitlines()
        )
        unit = dict(line.split("=", 1) for line in lines if "=" in line)
        user = ["setpriv", f"--reuid={unit['User']}", f"--regid={unit['User']}", "--clear-groups"]
        ports = self.overrides(
            listeners=f"PLAINTEXT://{self.address}", metrics_listener="127.0.0.1:0"
        )
        return [*self.program, *user, *unit["ExecStart"].split(), *ports]


def in_debian(test):
    marks = [pytest.mark.full, pytest.mark.timeout(1200), needs_root("make a Debian root")]
    for mark in marks:
        test = mark(test)
    return test


@in_debian
def test_it_serves_a_round_trip_as_its_own_user(debian, new_broker):
    broker = new_broker(Packaged)
    broker.program = debian
    broker.start()
    where = ["-b", broker.address, "--topic", "logs"]
    run(*debian, "millrace", "produce", *where, input=b"one\ntwo\n")
    assert (
        run(*debian, "millrace", "consume", *where, "--from-beginning", "--max-messages=2")
        == b"one\ntwo\n"
    )
    assert page(broker, "/readyz")[0] == 200
    assert run(*debian, "stat", "--format=%U", "/var/lib/millrace/logs-0") == b"millrace\n"
    assert "WARN" not in broker.log.replace("WARN  zero-copy", "")


@in_debian
def test_it_has_a_man_page_and_completion_for_each_command(debian):
    def complete(*words):
        script = 'source /usr/share/bash-completion/completions/millrace; COMP_WORDS=("$@");'
        script += 'COMP_CWORD=$(($# - 1)); _millrace millrace; echo "${COMPREPLY[@]}"'
        return run(*debian, "bash", "-c", script, "bash", "millrace", *words).decode().split()

    assert complete("acls", "--allow-") == ["--allow-host", "--allow-principal"]
    commands = complete("")
    assert {"serve", "top", "bench"} < set(commands)
    for command in commands:
        text = run(*debian, "zcat", f"/usr/share/man/man1/millrace-{command}.1.gz").decode()
        assert f"millrace-{command} \\- " in text


@in_debian
def test_systemd_accepts_the_unit_and_a_purge_keeps_the_records(debian):
    run(
        *debian,
        "apt-get",
        "install",
        "--yes",
        "--no-install-recommends",
        "systemd",
        timeout_s=BUILD_TIMEOUT_S,
    )
    assert (
        run(*debian, "systemd-analyze", "verify", "--man=no", "millrace.service", with_errors=True)
        == b""
    )
    run(
        *debian,
        "systemd-analyze",
        "security",
        "--offline=true",
        "--threshold=20",
        "millrace.service",
    )
    calls = run(*debian, "systemd-analyze", "syscall-filter", "@system-service", "@aio").split()
    assert calls.count(b"@aio") == 2
    assert b"io_uring_setup" in calls
    assert run(*debian, "systemctl", "is-enabled", "millrace") == b"enabled\n"
    run(*debian, "touch", "/var/lib/millrace/kept")
    run(*debian, "apt-get", "purge", "--yes", "millrace")
    run(*debian, "test", "-e", "/var/lib/millrace/kept")


def test_systemd_is_told_when_it_is_ready_and_when_it_stops(new_broker, tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path.name}-{os.getpid()}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path.name}-{os.getpid()}")
        new_broker().start().stop()
        assert [manager.recv(100), manager.recv(100)] == [b"READY=1", b"STOPPING=1"]


@pytest.mark.parametrize("backend", ["auto", "epoll"])
def test_a_secured_cluster_runs_under_the_seccomp_profile(form, tmp_path, backend):
    cluster, authority = form(0), Authority(tmp_path / "certificates")
    for _ in range(3):
        broker = cluster.add(Guarded, authority=authority)
        broker.program = [
            sys.executable,
            ROOT / "tests/support/under_profile.py",
            PROFILE,
            MILLRACE,
        ]
        broker.start(io_backend=backend)
    cluster.await_brokers()
    cluster.await_whole(cluster.create("logs", configs={"segment.bytes": 1024}))
    values = [bytes(100_000)] * 5
    for value in values:
        cluster.append("logs", value)
    cluster.leader("logs").stop()
    assert cluster.values("logs") == values
    assert page(cluster.running()[0], "/metrics")[0] == 200
    assert not any("ERROR" in broker.log for broker in cluster)
