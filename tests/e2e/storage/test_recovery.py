"""Starting from files that a crash, a disk or an operator has changed."""

import random
import shutil

import pytest

from support.batches import Record, batch, flip, values_of
from support.broker import KIB
from support.client import LATEST
from support.commands import run
from support.errors import Error
from support.filesystem import Tmpfs
from support.marks import either_ending, millrace_only, needs_root
from support.storage import Partition, append_values, damage_batch, forget_recovery_points

pytestmark = [millrace_only, pytest.mark.sanitize]

# Ten batches fill a segment, so there are three sealed ones and half an active one.
COUNT, ACTIVE_START = 35, 30


class Stopped:
    """A broker that has stopped cleanly. Record N of `events` has the timestamp 1000 + N."""

    def __init__(self, broker):
        client = broker.connect()
        client.append(client.create("other"), b"unharmed")
        client.create("events")
        self.values = [random.Random(offset).randbytes(3000) for offset in range(COUNT)]
        for offset, value in enumerate(self.values):
            client.append("events", Record(value, timestamp=1000 + offset))
        broker.stop()
        self.broker = broker
        self.partition = Partition(broker.data, "events")
        self.active = self.partition.files()[-1]

    def start(self):
        return self.broker.start().connect()

    def segments(self):
        return {path.name: path.read_bytes() for path in self.partition.files()}

    def assert_whole(self, client):
        for offset, value in reversed(list(enumerate(self.values))):
            assert values_of(client.fetch("events", offset, max_bytes=1).records) == [value]
        assert [client.offset_at("events", 1000 + n) for n in range(COUNT)] == list(range(COUNT))
        assert client.values("events") == self.values

    def assert_offline(self, first_affected_offset):
        """It stays so over restarts, rather than the first of them settling for what is left."""
        before = self.segments()
        for _ in range(2):
            client = self.start()
            assert client.produce("events", batch(b"a")).error == Error.KAFKA_STORAGE_ERROR
            result = client.fetch("events")
            assert (result.error, result.records) == (Error.KAFKA_STORAGE_ERROR, b"")
            assert client.values("other") == [b"unharmed"]
            self.broker.wait_for_log(rf"ERROR(?=.*events-0).*\b{first_affected_offset}\b")
            self.broker.stop()
            assert self.segments() == before


@pytest.fixture
def stopped(launch):
    return Stopped(launch(log_segment_bytes=32 * KIB))


def write_after_the_last_batch(stopped, data):
    last = stopped.partition.batches()[-1]
    with stopped.active.open("r+b") as segment:
        segment.seek(last.position + len(last.data))
        segment.write(data)


TORN_TAILS = {
    "part of a header": batch(b"torn", base_offset=COUNT)[:20],
    "part of a batch": batch(b"torn" * 2000, base_offset=COUNT)[:5000],
    "bad CRC": flip(batch(b"torn", base_offset=COUNT), -2),
    "wrong offset": batch(b"stale", base_offset=3),
    "zeroes": bytes(20 * KIB),
    "noise": random.Random(7).randbytes(5000),
    "a hole, then a good batch": bytes(len(batch(b"next")))
    + batch(b"ghost", base_offset=COUNT + 1),
}


@either_ending
@pytest.mark.parametrize("tail", TORN_TAILS)
def test_a_torn_tail_is_cut(stopped, tail, ending):
    write_after_the_last_batch(stopped, TORN_TAILS[tail])
    client = stopped.start()
    assert bool(stopped.partition.files(".cut")) == (b"ghost" in TORN_TAILS[tail])
    assert client.append("events", b"next") == COUNT
    stopped.values.append(b"next")
    stopped.assert_whole(stopped.broker.restart(ending))


BAD_BATCH = batch(b"rotten" * 2000, base_offset=COUNT)
BAD_BATCHES = {
    "a record": flip(BAD_BATCH, -2),
    "the offset": flip(BAD_BATCH, 2),
    "the length": flip(BAD_BATCH, 10),
    "zeroes": bytes(len(BAD_BATCH)),
}
INTACT_BATCHES = b"".join(batch(b"sound" * 20000, base_offset=COUNT + n) for n in (1, 2))


@pytest.mark.parametrize("damage", BAD_BATCHES)
def test_intact_batches_after_a_cut_are_kept_and_reported(stopped, damage):
    write_after_the_last_batch(stopped, BAD_BATCHES[damage] + INTACT_BATCHES)
    stopped.assert_whole(stopped.start())
    stopped.broker.wait_for_log(f"ERROR.*events-0.*Offsets {COUNT} to {COUNT + 2} ")
    kept = stopped.partition.folder / f"{COUNT:020}.log.cut"
    assert kept.read_bytes() == BAD_BATCHES[damage] + INTACT_BATCHES


def test_intact_batches_in_the_next_segment_count_too(stopped):
    write_after_the_last_batch(stopped, BAD_BATCHES["a record"])
    (stopped.partition.folder / f"{COUNT + 1:020}.log").write_bytes(INTACT_BATCHES)
    stopped.assert_whole(stopped.start())
    stopped.broker.wait_for_log(f"ERROR.*events-0.*Offsets {COUNT} to {COUNT + 2} ")
    kept = [path.read_bytes() for path in stopped.partition.files(".cut")]
    assert kept == [BAD_BATCHES["a record"], INTACT_BATCHES]


@needs_root("mount")
def test_with_no_room_to_keep_intact_batches_nothing_is_cut(new_broker, cleanup):
    broker = new_broker(log_segment_bytes=32 * KIB)
    cleanup.enter_context(Tmpfs(broker.data))
    stopped = Stopped(broker.start())
    write_after_the_last_batch(stopped, BAD_BATCHES["a record"] + INTACT_BATCHES)
    (broker.data / "millrace/reserve").unlink(missing_ok=True)
    usage = shutil.disk_usage(broker.data)
    run("mount", "-o", f"remount,size={usage.used + 128 * KIB}", broker.data)
    stopped.assert_offline(COUNT)
    assert stopped.partition.files(".cut") == []


INDEX_DAMAGE = {
    "missing": None,
    "empty": lambda data: b"",
    "cut short": lambda data: data[:-3],
    "zeroed": lambda data: bytes(len(data)),
    "noise": lambda data: random.Random(8).randbytes(len(data)),
    "one byte of the first entry": lambda data: flip(data, 7) if data else data,
    "one byte of the last entry": lambda data: flip(data, -1) if data else data,
}


@pytest.mark.parametrize("suffix", [".index", ".timeindex"])
@pytest.mark.parametrize("damage", INDEX_DAMAGE)
def test_a_damaged_index_is_rebuilt(stopped, damage, suffix):
    sealed = {path: path.read_bytes() for path in stopped.partition.files(suffix)[:3]}
    assert len(sealed) == 3
    for path in stopped.partition.files(suffix):
        if INDEX_DAMAGE[damage]:
            path.write_bytes(INDEX_DAMAGE[damage](path.read_bytes()))
        else:
            path.unlink()
    stopped.assert_whole(stopped.start())
    stopped.broker.stop()
    assert {path: path.read_bytes() for path in sealed} == sealed


def test_damaged_caches_of_every_kind_cost_no_record(stopped):
    for path in stopped.partition.folder.glob("[0-9]*"):
        if path.suffix != ".log":
            path.write_bytes(random.Random(9).randbytes(100))
    stopped.assert_whole(stopped.start())


@pytest.mark.parametrize("loss", ["missing", "damaged"])
def test_healthy_logs_need_no_recovery_points(stopped, loss):
    if loss == "missing":
        forget_recovery_points(stopped.broker.data)
    for path in stopped.broker.data.glob("millrace/checkpoint-*"):
        path.write_bytes(flip(path.read_bytes(), path.stat().st_size // 2))
    client = stopped.start()
    stopped.assert_whole(client)
    assert client.append("events", b"next") == COUNT


@pytest.mark.parametrize("spare_bytes", [0, 100], ids=["between batches", "inside a batch"])
def test_a_segment_shorter_than_its_recovery_point_goes_offline(stopped, spare_bytes):
    cut = stopped.partition.batches()[-2]
    stopped.active.write_bytes(stopped.active.read_bytes()[: cut.position + spare_bytes])
    stopped.assert_offline(COUNT - 1)


@pytest.mark.parametrize("first", [10, ACTIVE_START], ids=["sealed", "active"])
def test_a_missing_segment_is_reported_and_its_offsets_are_never_reused(stopped, first):
    stopped.partition.files()[first // 10].unlink()
    end = min(first + 10, COUNT)
    client = stopped.start()
    stopped.broker.wait_for_log(rf"ERROR.*events-0.*\b{first} to {end - 1}\b")
    assert client.append("events", b"next") == COUNT
    assert client.values("events") == [*stopped.values[:first], *stopped.values[end:], b"next"]


def test_without_its_recovery_point_a_bad_batch_is_damage(stopped):
    victim = damage_batch(stopped.active, 2)
    forget_recovery_points(stopped.broker.data)
    # A journal that still holds the batch would mend it.
    for journal in stopped.broker.data.glob("millrace/journal-*"):
        journal.unlink()
    stopped.assert_offline(victim.last_offset)


def test_an_offline_partition_returns_once_its_file_is_restored(stopped):
    whole = stopped.active.read_bytes()
    stopped.active.write_bytes(whole[:100])
    assert stopped.start().fetch("events").error == Error.KAFKA_STORAGE_ERROR
    stopped.broker.stop()
    stopped.active.write_bytes(whole)
    stopped.assert_whole(stopped.start())


def test_a_topic_with_an_offline_partition_can_be_deleted(stopped):
    stopped.active.write_bytes(b"")
    client = stopped.start()
    assert client.delete("events").error == Error.NONE
    assert client.append(client.create("events"), b"anew") == 0
    assert stopped.broker.restart().values("events") == [b"anew"]


def test_damage_in_an_active_segment_is_reported_on_fetch_and_never_cut(stopped):
    offset = damage_batch(stopped.active, 1).last_offset
    before = stopped.segments()
    client = stopped.start()
    result = client.fetch("events", offset)
    assert (result.error, result.records) == (Error.CORRUPT_MESSAGE, b"")
    stopped.broker.wait_for_log(rf"(?=.*events-0).*\b{offset}\b")
    assert values_of(client.fetch("events", ACTIVE_START).records) == [stopped.values[ACTIVE_START]]
    assert client.values("events", offset=offset + 1) == stopped.values[offset + 1 :]
    stopped.broker.stop()
    assert stopped.segments() == before


@pytest.mark.parametrize("indexes", ["kept", "removed"])
def test_damage_in_a_sealed_segment_is_never_cut(stopped, indexes):
    offset = damage_batch(stopped.partition.files()[1], 4).last_offset
    if indexes == "removed":
        for path in stopped.partition.files("index"):
            path.unlink()
    before = stopped.segments()
    client = stopped.start()
    client.fetch("events", offset)
    assert client.offset_at("events", LATEST) == COUNT
    assert client.values("events", offset=20) == stopped.values[20:]
    stopped.broker.stop()
    assert stopped.segments() == before


@pytest.mark.parametrize(
    "left", [None, b"", b"not a database" * 1000], ids=["none", "empty", "noise"]
)
def test_lost_metadata_stops_the_start_and_deletes_nothing(stopped, left):
    before = stopped.segments()
    files = {path: path.read_bytes() for path in stopped.broker.data.glob("metadata.db*")}
    for path in files:
        path.unlink()
    if left is not None:
        (stopped.broker.data / "metadata.db").write_bytes(left)

    # The first refusal must not leave a fresh store that the second start then believes.
    for _ in range(2):
        assert "metadata.db" in stopped.broker.refusal()
    assert stopped.segments() == before
    for path, content in files.items():
        path.write_bytes(content)
    stopped.assert_whole(stopped.start())


def test_metadata_from_an_older_backup_stops_the_start_and_deletes_nothing(stopped):
    database = stopped.broker.data / "metadata.db"
    backup = database.read_bytes()
    client = stopped.start()
    client.append(client.create("newer"), b"not in the backup")
    stopped.broker.stop()
    latest = database.read_bytes()

    database.write_bytes(backup)
    assert "newer-0" in stopped.broker.refusal()
    database.write_bytes(latest)
    assert stopped.start().values("newer") == [b"not in the backup"]


def test_folders_that_are_not_ours_are_left_alone(stopped):
    strays = [stopped.broker.data / name / "notes.txt" for name in ("lost+found", "events-0")]
    for path in strays:
        path.parent.mkdir(exist_ok=True)
        path.write_text("keep")
    stopped.assert_whole(stopped.start())
    stopped.broker.stop()
    assert [path.read_text() for path in strays] == ["keep"] * 2


@either_ending
def test_the_shard_count_may_change_at_any_restart(launch, ending):
    broker = launch(shard_count=3)
    client = broker.connect()
    client.create("events", partitions=12)
    expected = [[] for _ in range(12)]
    for number, shards in enumerate([1, 5, 2, 8, 1], 1):
        for index, values in enumerate(expected):
            values.extend(append_values(client, "events", number, 300, index))
        client = broker.restart(ending, shard_count=shards)
        assert [client.values("events", index) for index in range(12)] == expected
