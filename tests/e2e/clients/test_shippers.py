"""The recipes of docs/shippers.md, through a killed broker and a full disk."""

import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.broker import MIB, Millrace, free_port
from support.cli import Tool
from support.client import LATEST
from support.daemons import recipes, running, unpacked
from support.marks import needs_root
from support.metrics import metric
from support.security import Authority, Guarded, password_of
from support.waiting import wait_until

pytestmark = [pytest.mark.full, pytest.mark.millrace_only, needs_root("mount a filesystem")]

LINES, PARTITIONS, STAGES = 1_000_000, 6, 10


def rsyslog(folder, port, recipe):
    root = unpacked("rsyslog")
    (folder / "conf").write_text(
        f'module(load="imtcp")\ninput(type="imtcp" address="127.0.0.1" port="{port}")\n'
        + recipe.replace("/var/spool/rsyslog", str(folder))
    )
    modules = root / "usr/lib/x86_64-linux-gnu/rsyslog"
    return running(
        folder / "log",
        root / "usr/sbin/rsyslogd",
        "-n",
        "-iNONE",
        "-f",
        folder / "conf",
        f"-M{modules}",
    )


def syslog_ng(folder, port, recipe):
    root = unpacked("syslog-ng")
    (folder / "conf").write_text(
        f'@version: 3.38\nsource s_src {{ network(ip("127.0.0.1") port({port})); }};\n'
        + recipe.replace("/var/lib/syslog-ng", str(folder))
    )
    (modules,) = root.glob("usr/lib/syslog-ng/*/")
    files = [f"--{name}={folder / name}" for name in ("persist-file", "pidfile", "control")]
    return running(
        folder / "log",
        *(root / "usr/sbin/syslog-ng", "--foreground", "--stderr", "--no-caps", *files),
        *(f"--cfgfile={folder / 'conf'}", f"--module-path={modules}"),
        env=os.environ | {"LD_LIBRARY_PATH": str(modules.parent)},
    )


SHIPPERS = {"rsyslog": (rsyslog, "confParam=[\n"), "syslog-ng": (syslog_ng, "config(\n")}


def recipe_for(shipper, cluster):
    recipe, login = recipes("shippers.md", shipper)
    if isinstance(cluster[1], Guarded):
        login = login.replace("/etc/ssl/millrace-authority.pem", str(cluster[1].authority.path))
        opening = SHIPPERS[shipper][1]
        recipe = recipe.replace(
            opening, opening + login.replace("PASSWORD", password_of("shipper"))
        )
    return recipe.replace("broker-1:9092,broker-2:9092,broker-3:9092", cluster.address)


def connect(port):
    with contextlib.suppress(ConnectionError):
        return socket.create_connection(("127.0.0.1", port))
    return None


def stage(number):
    numbers = range(number * LINES // STAGES, (number + 1) * LINES // STAGES)
    return b"".join(b"<14>Jan  1 00:00:00 web app: line %d\n" % each for each in numbers)


def stored_count(cluster):
    def end_of(partition):
        with cluster.leader("logs", partition).connect() as client:
            return client.list_offset("logs", LATEST, partition).offset

    return sum(map(end_of, range(PARTITIONS)))


def ship_through_faults(cluster, disk, source):
    def await_stages(count):
        wait_until(lambda: stored_count(cluster) >= count * LINES // STAGES, f"{count} stages")

    with ThreadPoolExecutor(1) as sender:
        try:
            sent = [sender.submit(source.sendall, stage(number)) for number in range(4)]
            await_stages(1)
            cluster[1].kill()
            await_stages(4)
            ballast = disk.fill(leaving_bytes=30 * MIB)
            sent += [sender.submit(source.sendall, stage(number)) for number in range(4, STAGES)]
            wait_until(
                lambda: any(
                    metric(each, "millrace_produce_errors_total", error="NOT_ENOUGH_REPLICAS")
                    for each in cluster.running()
                ),
                "the full disk to refuse writes",
            )
            cluster[1].start()
            ballast.unlink()
            for count in range(5, STAGES + 1):
                await_stages(count)
        finally:
            source.shutdown(socket.SHUT_RDWR)
    assert [each.result() for each in sent] == [None] * STAGES


@pytest.mark.parametrize("kind", [Millrace, Guarded], ids=["plain", "secured"])
@pytest.mark.parametrize("shipper", SHIPPERS)
def test_a_million_lines_arrive(ext4, form, tmp_path, shipper, kind):
    disk, port = ext4(400 * MIB), free_port()
    cluster = form(0, log_dir_min_free_bytes=40 * MIB)
    options = {"authority": Authority(tmp_path / "certificates")} if kind is Guarded else {}
    cluster.grow(2, kind=kind, **options).grow(kind=kind, log_dirs=disk.path / "data", **options)
    cluster.await_whole(cluster.create("logs", PARTITIONS))
    consume = Tool("consume", broker=cluster[2])
    if kind is Guarded:
        consume = cluster[2].tool("consume")
        cluster[1].add_user("shipper")
        cluster[1].tool("acls").run(
            "--add", "--allow-principal=User:shipper", "--producer", "--topic=logs"
        )
    (folder := tmp_path / shipper).mkdir()
    numbers = []

    def read_on():
        lines = consume.lines("--topic=logs", "--group=index", "--from-beginning", "--timeout-ms=0")
        numbers.extend(int(line.rpartition(" ")[2]) for line in lines if " app: line " in line)
        return set(numbers) == set(range(LINES))

    with (
        SHIPPERS[shipper][0](folder, port, recipe_for(shipper, cluster)),
        wait_until(lambda: connect(port), shipper) as source,
    ):
        ship_through_faults(cluster, disk, source)
        wait_until(read_on, "every line")
    assert len(numbers) == LINES or shipper == "rsyslog"
