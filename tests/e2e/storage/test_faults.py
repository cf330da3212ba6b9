"""No promised record is lost, duplicated or reordered, however the broker ends."""

import contextlib
import os
import random
import shutil
import signal
import time

import pytest

from support.batches import Record, batch
from support.broker import MIB
from support.errors import Error
from support.ledger import Entry, entry_of, find_faults, record_of
from support.load import Load
from support.marks import millrace_only, needs_root
from support.storage import Partition
from support.waiting import wait_until

A1, A2, A3, B1 = Entry(0, 1, 9), Entry(0, 2, 9), Entry(0, 3, 9), Entry(1, 1, 9)


def few_or_many(few, many):
    counts = [
        pytest.param(few, marks=pytest.mark.sanitize),
        pytest.param(many, marks=pytest.mark.full),
    ]
    return pytest.mark.parametrize("rounds", counts)


def survive(broker, rounds, fault, recover):
    """Each round loads the broker, calls `fault` under load and `recover` after, and audits."""
    generator = random.Random(rounds)
    load = Load(broker)
    start_s = 0
    for number in range(1, rounds + 1):
        # A long round gives checkpoints and the reuse of journals time to happen.
        requests = 3000 if number % 10 == 0 else generator.choice([1, 20, 50, 100, 400])
        with load.running(requests):
            fault()
        recover()
        if number % 3 == 0:
            # Recovery itself must be safe to interrupt.
            broker.spawn(shard_count=generator.randint(1, 4))
            time.sleep(generator.uniform(0, start_s))
            broker.kill()
        started = time.monotonic()
        broker.start(shard_count=generator.randint(1, 4))
        start_s = time.monotonic() - started
        from_start = number % 50 == 0 or number == rounds
        assert load.ledger.audit(broker.connect(), from_start) == [], f"in round {number}"
    assert load.ledger.audit(broker.restart()) == []


@pytest.mark.parametrize(
    ("stored", "promised", "expected"),
    [
        ([A1, B1, A3], [(0, A1), (2, A3)], []),
        ([A1], [(0, A1), (1, A2)], ["lost"]),
        ([A1, B1], [(0, A1), (1, A2), (1, B1)], ["lost"]),
        ([A1, A2, A2], [(0, A1), (1, A2)], ["duplicated"]),
        ([A2, B1, A1], [], ["reordered"]),
        ([B1, A1], [(0, A1)], ["moved"]),
    ],
)
def test_the_checker_names_each_fault(stored, promised, expected):
    assert [fault[0] for fault in find_faults(stored, promised)] == expected


def test_the_checker_notices_a_changed_value():
    assert entry_of(record_of(A1)) == A1
    with pytest.raises(AssertionError, match="has changed"):
        entry_of(Record(b"different", record_of(A1).key))


@millrace_only
def test_the_audit_fails_when_the_disk_goes_back_in_time(launch):
    broker = launch()
    load = Load(broker)
    broker.stop()
    earlier = shutil.copytree(broker.data, broker.folder / "earlier")
    broker.start()
    with load.running(requests=20):
        broker.kill()
    shutil.rmtree(broker.data)
    earlier.rename(broker.data)
    assert {fault[0] for fault in load.ledger.audit(broker.start().connect())} == {"lost"}


@few_or_many(6, 100)
def test_kill_9_under_load(launch, rounds):
    broker = launch()
    survive(broker, rounds, broker.kill, recover=lambda: None)


@millrace_only
@pytest.mark.sanitize
def test_kill_9_under_load_with_durability_written(launch):
    broker = launch(durability="written")
    survive(broker, 4, broker.kill, recover=lambda: None)


@millrace_only
@pytest.mark.sanitize
def test_sigterm_under_load(launch):
    broker = launch()
    survive(broker, 4, broker.stop, recover=lambda: None)


@needs_root("mount a filesystem")
def test_a_shutdown_drops_what_was_not_synced(ext4):
    disk = ext4(16 * MIB)
    (disk.path / "synced").write_text("kept")
    descriptor = os.open(disk.path / "synced", os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)
    (disk.path / "unsynced").write_text("dropped")
    disk.shut_down()
    disk.remount()
    assert {path.read_text() for path in disk.path.glob("*synced")} - {""} == {"kept"}


@needs_root("mount a filesystem")
def test_only_a_mounted_filesystem_of_the_test_counts_as_its_own(ext4):
    disk = ext4(16 * MIB)
    disk.unmount()
    with pytest.raises(AssertionError, match="not mounted"):
        disk.assert_own()


@millrace_only
@needs_root("mount a filesystem")
@few_or_many(3, 20)
def test_filesystem_shutdown_under_load(launch, ext4, rounds):
    disk = ext4(4096 * MIB)
    broker = launch(log_dirs=disk.path / "data")

    def recover():
        # Having lost its only disk, a broker may leave with an error, but it may not crash.
        assert broker.end(signal.SIGKILL) in (-signal.SIGKILL, 1), broker.log
        disk.remount()

    survive(broker, rounds, disk.shut_down, recover)


@millrace_only
@pytest.mark.sanitize
@needs_root("mount a filesystem")
def test_losing_the_only_disk_with_many_files_open_is_an_error_not_a_crash(launch, ext4):
    disk = ext4(2048 * MIB)
    broker = launch(log_dirs=disk.path / "data", shard_count=1)
    client = broker.connect()
    client.create("events", partitions=400)
    for index in range(400):
        client.append("events", b"x" * 150_000, partition=index)
    assert sum(path.endswith(".log") for path in broker.open_paths()) > 256, (
        "more than a ring takes"
    )
    disk.shut_down()
    with contextlib.suppress(ConnectionError):
        client.produce("events", batch(b"after"))
    assert broker.reap() == 1, broker.log
    assert "offline" in broker.log.splitlines()[-1]


@millrace_only
@pytest.mark.sanitize
@needs_root("mount a filesystem")
def test_a_failed_log_folder_goes_offline_loudly_and_alone(new_broker, ext4):
    disk = ext4(2048 * MIB)
    broker = new_broker()
    client = broker.start(log_dirs=f"{broker.data},{disk.path}/data").connect()
    client.create("events", partitions=8)
    for index in range(8):
        client.append("events", b"before", partition=index)
    client = broker.restart()
    failed = {i for i in range(8) if Partition(disk.path / "data", "events", i).files()}
    assert 0 < len(failed) < 8

    disk.shut_down()
    for _ in range(2):
        errors = [client.produce("events", batch(b"after"), index).error for index in range(8)]
        assert errors == [Error.KAFKA_STORAGE_ERROR if i in failed else 0 for i in range(8)]
    wait_until(lambda: "ERROR" in broker.log, "an error in the log")
    assert any("ERROR" in line and str(disk.path) in line for line in broker.log.splitlines())

    broker.kill()
    disk.remount()
    client = broker.start().connect()
    for index in range(8):
        assert client.values("events", index) == [b"before"] + [b"after"] * 2 * (
            index not in failed
        )
