"""`millrace tune`, on this machine. Its rates are not judged."""

import contextlib
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from support.cli import USAGE, Tool
from support.daemons import running
from support.security import login_of, password_of
from support.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.millrace_only

BRIEFLY = ["--seconds=1", "--repeats=2"]
SUITE = "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a disk").mkdir()
    return tmp_path / "a disk"


@pytest.fixture
def one_cpu():
    """Confines the test's new processes to one CPU, so that there is one shard count to try."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cpus)})
    yield
    os.sched_setaffinity(0, cpus)


def settings_of_trial(tune):
    """The settings of the broker that `tune` is running, or None between its trials."""
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            words = (status.parent / "cmdline").read_bytes().decode(errors="replace").split("\0")
            if words[:2] == ["millrace", "serve"] and f"PPid:\t{tune.pid}\n" in status.read_text():
                return dict(word.removeprefix("--override=").split("=") for word in words[2:-1])
    return None


@pytest.mark.sanitize
def test_its_last_lines_are_settings_that_a_broker_takes(folder, launch, one_cpu):
    lines = Tool("tune", "--dir", folder, "--interface=lo").lines("--workload=single", *BRIEFLY)
    assert any("was the limit" in line or "were the limit" in line for line in lines)
    heading = next(number for number, line in enumerate(lines) if "MIN-MB/S" in line)
    row = dict(zip(lines[heading].split(), lines[heading + 1].split(), strict=True))
    assert int(row["MIN-MB/S"]) <= int(row["MB/S"]) <= int(row["MAX-MB/S"])
    assert row["SPREAD"].endswith("%")
    settings = dict(line.replace(".", "_").split("=") for line in lines[-2:])
    assert f"INFO  {settings['shard_count']} shard" in launch(**settings).log
    assert list(folder.iterdir()) == []


@pytest.mark.sanitize
def test_it_takes_the_speed_of_a_file_and_leaves_the_rest_alone(folder, tmp_path, one_cpu):
    records, unmade = folder / "records", folder / "not yet" / "records"
    records.mkdir()
    (records / "metadata.db").write_text("precious")
    changed_ns = records.stat().st_mtime_ns
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        used = {
            "durability": "written",
            "memory.bytes": "536870912",
            "compression.type": "lz4",
            "listener.name.outside.ssl.cipher.suites": SUITE,
        }
        set_aside = {
            "log.dirs": f"{records},{unmade}",
            "metadata.log.dir": records,
            "listeners": f"PLAINTEXT://127.0.0.1:0,OUTSIDE://{address}",
            "listener.security.protocol.map": "OUTSIDE:SASL_SSL",
            "metrics.listener": address,
            "node.id": 3,
            "etcd.endpoints": f"http://{address}",
            "etcd.username": "broker",
            "etcd.password": password_of("admin"),
            "default.replication.factor": 3,
            "ssl.keystore.location": tmp_path / "unreadable.pem",
            "ssl.cipher.suites": "TLS_AES_128_GCM_SHA256",
            "sasl.jaas.config": login_of("admin"),
            "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
            "dpdk.device": "net_null0",
            "dpdk.address": "192.0.2.1/24",
            "shard.cpus": "8000-8007",
            "log.cleanup.policy": "compact",
            "message.max.bytes": 1000,
        }
        file = tmp_path / "server.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in (used | set_aside).items()))
        tool = Tool("tune", file, "--override=cache.bytes=8388608", "--workload=fetch", "--json")
        with tool.running(*BRIEFLY) as tune:
            trial = wait_until(
                lambda: tune.poll() is not None or settings_of_trial(tune), "a trial"
            )
            output, errors = tune.communicate(timeout=PATIENCE_S)
        assert tune.returncode == 0, errors
        taken.setblocking(False)
        with pytest.raises(BlockingIOError):
            taken.accept()

    report = json.loads(output)
    assert report["settings"]["used"] == used | {"cache.bytes": "8388608"}
    listed = [key for group in report["settings"]["set_aside"] for key in group["keys"]]
    assert sorted(listed) == sorted(set_aside)
    assert password_of("admin").encode() not in output + errors
    assert report["workload"] | {"tls": True, "listener": "OUTSIDE"} == report["workload"]
    assert [report["workload"][key] for key in ("partitions", "producers", "consumers")] == [
        16,
        4,
        3,
    ]
    assert report["trials"][0]["records/s"] > 0

    for key, value in report["settings"]["used"].items():
        assert trial[key.removeprefix("listener.name.outside.")] == value
    assert trial["listeners"] == "SSL://127.0.0.1:0"
    assert [Path(path).parents[1] for path in trial["log.dirs"].split(",")] == [folder, folder]
    assert list(folder.rglob("*")) == [records, records / "metadata.db"]
    assert (records / "metadata.db").read_text() == "precious"
    assert records.stat().st_mtime_ns == changed_ns


@pytest.mark.full
def test_it_chooses_one_of_its_trials(folder):
    report = Tool("tune", "--dir", folder).json(*BRIEFLY)
    rates = {each["shards"]: each["mb/s"] for each in report["trials"]}
    assert (min(rates), max(rates)) == (
        1,
        min(report["host"]["cores"], report["host"]["cpu_quota"] or 1024),
    )
    assert report["within_spread"] or rates[report["shard.count"]] + 1 >= 0.95 * max(rates.values())


@pytest.mark.full
@pytest.mark.parametrize("words", [["--workload=tls"], ["--workload=tail", "--tls"]])
def test_tls_needs_no_certificate(folder, one_cpu, words):
    report = Tool("tune", folder).json(*words, *BRIEFLY)
    assert report["workload"]["tls"]
    assert report["trials"][0]["min_mb/s"] > 0
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_lost_terminal_leaves_nothing_behind(folder, number):
    with Tool("tune", "--dir", folder).running("--workload=single", "--seconds=600") as tune:
        wait_until(lambda: any(folder.glob("*/data/tune-0")), "the load")
        tune.send_signal(number)
        assert tune.wait(PATIENCE_S) == 128 + number
    assert list(folder.iterdir()) == []


def test_other_work_draws_a_warning_and_the_disk_is_not_blamed(folder, tmp_path, one_cpu):
    with running(tmp_path / "log", "sh", "-c", "while :; do :; done"):
        result = Tool("tune", "--dir", folder).run("--workload=single", "--json", *BRIEFLY)
    report = json.loads(result.stdout)
    assert "other work" in result.stderr.splitlines()[0]
    assert [each["limit"] for each in report["trials"]] == ["other-processes"]
    assert not report["trusted"]
    assert "Other processes used" in report["warnings"][0]


def test_what_cannot_work_is_refused(folder, tmp_path):
    tune = Tool("tune", "--dir", folder)
    assert "No such file" in Tool("tune").failure("--dir", folder / "absent")
    assert "no network interface" in tune.failure("--interface=absent0")
    assert "bulk, keyed or single" in tune.failure("--workload=fast", status=USAGE)
    assert "from 2 to 100" in tune.failure("--repeats=1", status=USAGE)
    assert 'no listener named "outside"' in tune.failure("--listener=outside")

    file = tmp_path / "server.properties"
    assert "No such file" in tune.failure(file)
    file.write_text("cache.bytes=1GB\n")
    assert "line 1: cache.bytes" in tune.failure(file)
    file.write_text(f"memory.bytes={2**50}\ncache.bytes={2**48}\n")
    assert "MiB of memory is available" in tune.failure(file)
    file.write_text(f"log.dir.min.free.bytes={2**60}\n")
    assert "GB free" in tune.failure(file)
    assert list(folder.iterdir()) == []
