"""Log folders: several, locked, full, and on a filesystem unlike the usual."""

import os

import pytest

from support.batches import batch
from support.broker import KIB, MIB
from support.errors import Error
from support.marks import either_ending, millrace_only, needs_root
from support.storage import Partition, append_values
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

FLOOR_BYTES = 32 * MIB
VALUE = b"full" * (128 * KIB)
needs_mount = needs_root("mount a filesystem")


@either_ending
def test_partitions_spread_over_log_folders_and_stay_when_one_is_added(new_broker, ending):
    broker = new_broker()
    folders = [broker.data / name for name in ("a", "b", "c with space")]
    client = broker.start(log_dirs=f"{folders[0]},{folders[1]}").connect()

    def fill(topic):
        client.create(topic, partitions=12)
        return [append_values(client, topic, 3, 100, index) for index in range(12)]

    stored = {"old": fill("old")}
    client = broker.restart(ending, log_dirs=",".join(map(str, folders)))
    stored["new"] = fill("new")
    client = broker.restart(ending)
    for topic, values in stored.items():
        assert [client.values(topic, index) for index in range(12)] == values
    broker.stop()
    assert [len(list(folder.glob("old-*"))) for folder in folders] == [6, 6, 0]
    assert sum(len(list(folder.glob("new-*"))) for folder in folders) == 12
    assert list(folders[2].glob("new-*"))


def test_a_log_folder_is_locked(launch, new_broker):
    owner = launch()
    client = owner.connect()
    client.append(client.create("events"), b"first")
    intruder = new_broker()
    for log_dirs in (owner.data, f"{intruder.data},{owner.data}"):
        assert str(owner.data) in intruder.refusal(log_dirs=log_dirs).splitlines()[-1]
    client.append("events", b"second")
    assert owner.restart("kill").values("events") == [b"first", b"second"]


def test_a_log_folder_that_cannot_be_made_is_named(new_broker, tmp_path):
    (tmp_path / "file").touch()
    assert f"{tmp_path}/file" in new_broker().refusal(log_dirs=tmp_path / "file/data")


@needs_mount
@either_ending
def test_tmpfs_serves_as_a_log_folder(tmpfs, launch, ending):
    broker = launch(log_dirs=tmpfs.path, log_segment_bytes=MIB, log_dir_min_free_bytes=MIB)
    client = broker.connect()
    client.create("events")
    values = append_values(client, "events", 10, 300 * KIB) + append_values(client, "events", 5, 10)
    assert broker.restart(ending).values("events") == values


def produce_until_refused(client, topic):
    """Returns how many records were acknowledged."""
    for count in range(1000):
        result = client.produce(topic, batch(VALUE))
        if result.error:
            assert (result.error, result.base_offset) == (Error.NOT_ENOUGH_REPLICAS, -1)
            assert "full" in result.message or "space" in result.message
            return count
    pytest.fail("the disk never filled")


def wait_until_resumed(client, topic):
    def is_taken():
        error = client.produce(topic, batch(b"resumed")).error
        assert error in (Error.NONE, Error.NOT_ENOUGH_REPLICAS)
        return error == Error.NONE

    wait_until(is_taken, "produce to resume")


@pytest.fixture
def disk(ext4):
    return ext4(1024 * MIB)


@pytest.fixture
def cramped(disk, launch):
    """A broker on `disk`, which has one topic with a record in it."""
    broker = launch(log_dirs=disk.path / "data", log_dir_min_free_bytes=FLOOR_BYTES)
    client = broker.connect()
    client.append(client.create("kept"), b"early")
    return broker


@needs_mount
@either_ending
def test_at_the_floor_only_produce_stops_and_a_deletion_resumes_it(disk, cramped, ending):
    disk.fill(leaving_bytes=FLOOR_BYTES + 64 * MIB)
    client = cramped.connect()
    count = produce_until_refused(client, client.create("hog"))
    assert count > 32
    cramped.wait_for_log(r"(WARN|ERROR).*(full|space)")
    assert disk.free_bytes() > 0

    client = cramped.restart(ending)
    assert client.values("hog") == [VALUE] * count
    produce_until_refused(client, "hog")
    assert client.delete("hog").error == Error.NONE
    wait_until_resumed(client, "kept")
    assert client.values("kept") == [b"early", b"resumed"]


@needs_mount
def test_retention_goes_on_at_the_floor_and_resumes_produce(disk, cramped):
    disk.fill(leaving_bytes=FLOOR_BYTES + 64 * MIB)
    client = cramped.connect()
    produce_until_refused(client, client.create("hog", configs={"segment.bytes": 4 * MIB}))
    client = cramped.restart(log_retention_bytes=8 * MIB, log_retention_check_interval_ms=50)
    wait_until(lambda: Partition(disk.path / "data", "hog").base_offsets()[0] > 0, "retention")
    wait_until_resumed(client, "hog")


@needs_mount
def test_a_disk_that_another_program_fills_to_the_brim_loses_nothing(disk, cramped):
    client = cramped.connect()
    ballast = disk.fill(leaving_bytes=16 * KIB)
    count = produce_until_refused(client, "kept")
    assert client.values("kept")[: count + 1] == [b"early"] + [VALUE] * count
    ballast.unlink()
    wait_until_resumed(client, "kept")
    assert cramped.restart("kill").values("kept") == [b"early"] + [VALUE] * count + [b"resumed"]


@needs_mount
def test_a_broker_restarts_though_another_program_takes_every_block_that_is_freed(disk, cramped):
    reserve = disk.path / "data/millrace/reserve"
    whole_bytes = reserve.stat().st_size
    ballast = [disk.fill(leaving_bytes=16 * KIB)]
    wait_until(
        lambda: not reserve.exists() or reserve.stat().st_size < whole_bytes, "the reserve to go"
    )
    for _ in range(3):
        cramped.stop()
        ballast.append(disk.path / f"ballast-{len(ballast)}")
        with ballast[-1].open("wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
            fill_up(file)
        assert cramped.start().connect().values("kept") == [b"early"]
    for each in ballast:
        each.unlink()
    wait_until_resumed(cramped.connect(), "kept")


def fill_up(file):
    os.fsync(file.fileno())  # ext4 hands freed blocks out only after a journal commit
    while True:
        file.write(bytes(4 * KIB))
