"""The layout on disk, rolling and retention."""

import os
import random
import re
import shutil
import time

import pytest

from support.admin import Admin
from support.batches import CODECS, Record, now_ms, parse_batches, values_of
from support.broker import KAFKA, KIB, MIB
from support.client import EARLIEST, LATEST, one_partition, only_partition
from support.commands import run
from support.errors import Error
from support.marks import either_ending, millrace_only, needs_root
from support.storage import Partition, append_values, forget_recovery_points
from support.waiting import wait_until

pytestmark = millrace_only

DAY_S = 86_400
CHECK_OFTEN = {"log_retention_check_interval_ms": 50}


def wait_for_start(client, topic, offset):
    wait_until(lambda: client.offset_at(topic, EARLIEST) >= offset, f"{topic} to start at {offset}")


def wait_for_retention_to_run(client):
    client.append(client.create("sentinel", configs={"retention.ms": 100}), b"a")
    wait_for_start(client, "sentinel", 1)


@pytest.mark.sanitize
def test_segments_roll_by_size_and_hold_exactly_the_batches_served(launch):
    broker = launch(log_segment_bytes=32 * KIB)
    client = broker.connect()
    append_values(client, client.create("events"), count=100, size=3000)
    served = client.batches("events")
    broker.stop()

    partition = Partition(broker.data, "events")
    assert b"".join(path.read_bytes() for path in partition.files()) == b"".join(
        each.data for each in served
    )
    assert [path.name for path in partition.files()] == [f"{n:020}.log" for n in range(0, 100, 10)]
    for path in partition.files()[:-1]:
        assert path.with_suffix(".index").exists()
        assert path.with_suffix(".timeindex").exists()


@pytest.mark.sanitize
def test_small_appends_reach_their_segment_unaided(launch):
    broker = launch()
    client = broker.connect()
    client.append(client.create("events"), b"small but wanted")
    partition = Partition(broker.data, "events")
    wait_until(
        lambda: any(b"small but wanted" in path.read_bytes() for path in partition.files()),
        "the record to reach its segment",
    )


@pytest.mark.sanitize
def test_segments_roll_by_the_clock_of_the_broker(launch):
    broker = launch()
    client = broker.connect()
    client.create("quick", configs={"segment.ms": 100})
    client.create("usual")
    for number in range(3):
        client.append("quick", Record(b"a", timestamp=1000))
        client.append("usual", Record(b"a", timestamp=number * 30 * DAY_S * 1000))
        time.sleep(0.15)
    broker.stop()
    assert Partition(broker.data, "quick").base_offsets()[:3] == [0, 1, 2]
    assert Partition(broker.data, "usual").base_offsets() == [0]


@pytest.mark.parametrize("interval", [KIB, 16 * KIB])
def test_the_offset_index_is_as_sparse_as_it_was_told(launch, interval):
    broker = launch(log_segment_bytes=256 * KIB, log_index_interval_bytes=interval)
    client = broker.connect()
    append_values(client, client.create("events"), count=600, size=400)
    broker.stop()
    entries = Partition(broker.data, "events").files(".index")[0].stat().st_size // 8
    assert 256 * KIB // interval // 2 <= entries <= 256 * KIB // interval + 1


@pytest.mark.sanitize
@either_ending
def test_retention_by_size_keeps_just_enough(launch, ending):
    broker = launch(log_segment_bytes=32 * KIB, log_retention_bytes=100 * KIB, **CHECK_OFTEN)
    client = broker.connect()
    client.create("unlimited", configs={"retention.bytes": -1})
    append_values(client, "unlimited", count=100, size=3000)
    values = append_values(client, client.create("events"), count=100, size=3000)

    # Ten batches fill a segment, and three segments would be less than the limit.
    wait_for_start(client, "events", 60)
    wait_until(lambda: Partition(broker.data, "events").base_offsets()[:1] == [60], "files to go")
    for each in (client, None):
        client = each or broker.restart(ending)
        assert client.fetch("events", 59).error == Error.OFFSET_OUT_OF_RANGE
        assert client.fetch("events", 60).log_start_offset == client.offset_at("events", 0) == 60
        assert client.values("events", offset=60) == values[60:]
        assert client.offset_at("unlimited", EARLIEST) == 0
    assert min(int(path.stem) for path in Partition(broker.data, "events").files("index")) == 60


@pytest.mark.sanitize
@either_ending
def test_retention_by_time_empties_a_log_but_its_offsets_go_on(launch, ending):
    broker = launch(log_segment_bytes=32 * KIB, log_retention_ms=300, **CHECK_OFTEN)
    client = broker.connect()
    append_values(client, client.create("events"), count=25, size=3000)
    wait_for_start(client, "events", 25)

    client = broker.restart(ending, log_retention_ms=None)
    assert client.offset_at("events", LATEST) == 25
    wait_until(lambda: client.fetch("events", 25).error == Error.NONE, "an empty log")
    assert client.offset_at("events", EARLIEST) == 25
    assert client.append("events", b"next") == 25
    assert client.values("events", offset=25) == [b"next"]


@pytest.mark.sanitize
@either_ending
@pytest.mark.parametrize("recovery_points", ["kept", "lost"])
def test_a_journal_never_brings_back_what_retention_deleted(launch, ending, recovery_points):
    broker = launch(log_segment_bytes=KIB, log_retention_bytes=KIB, **CHECK_OFTEN)
    client = broker.connect()
    values = append_values(client, client.create("events"), count=10, size=600)
    wait_until(lambda: Partition(broker.data, "events").base_offsets() == [8, 9], "retention")
    getattr(broker, ending)()
    if recovery_points == "lost":
        forget_recovery_points(broker.data)

    client = broker.start(log_retention_bytes=None).connect()
    assert client.offset_at("events", EARLIEST) == 8
    assert client.values("events", offset=8) == values[8:]


@pytest.mark.sanitize
def test_a_wrong_client_clock_neither_expires_nor_pins_records(launch):
    broker = launch(log_segment_bytes=KIB, **CHECK_OFTEN)
    client = broker.connect()
    client.create("behind")
    client.create("ahead", configs={"retention.ms": 200})
    for _ in range(5):
        client.append("behind", Record(bytes(600), timestamp=1000))
        client.append("ahead", Record(bytes(600), timestamp=now_ms() + 1_800_000))
    wait_for_start(client, "ahead", 5)

    client = broker.restart()
    wait_for_retention_to_run(client)
    assert len(client.values("behind")) == 5


def test_without_append_times_the_age_of_a_file_counts_and_a_week_is_kept(launch):
    broker = launch(log_segment_bytes=KIB, **CHECK_OFTEN)
    client = broker.connect()
    append_values(client, client.create("events"), count=4, size=600)
    broker.stop()
    partition = Partition(broker.data, "events")
    partition.remove_all_but_logs()
    forget_recovery_points(broker.data)
    for path, days in zip(partition.files(), [30, 7.1, 6.9, 1], strict=True):
        os.utime(path, (time.time() - days * DAY_S,) * 2)

    client = broker.start().connect()
    wait_for_start(client, "events", 2)
    wait_for_retention_to_run(client)
    assert client.offset_at("events", EARLIEST) == 2


@pytest.mark.sanitize
def test_a_reply_under_way_outlives_its_segment(launch):
    broker = launch(log_segment_bytes=16 * MIB)
    client = broker.connect()
    values = append_values(client, client.create("events"), count=40, size=512 * KIB)
    client = broker.restart()
    client.send("Fetch", topics=one_partition("events", offset=0))
    assert not client.is_silent_for(30)

    assert broker.connect().delete("events").error == Error.NONE
    wait_until(lambda: not Partition(broker.data, "events").files(), "the segments to go")
    fetched = values_of(only_partition(client.receive()).records)
    assert fetched == values[: max(len(fetched), 1)]


def open_segments(broker):
    return [path for path in broker.open_paths() if "/events-0/" in path]


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [700, 9 * KIB, 200 * KIB])
def test_a_backlog_comes_in_whole_batches_that_nearly_fill_each_reply(launch, size):
    broker = launch(log_segment_bytes=3 * MIB)
    client = broker.connect()
    values = append_values(client, client.create("events"), count=3 * MIB // size + 1, size=size)
    client = broker.restart()

    fetched = []
    for _ in range(4):
        records = client.fetch("events", len(fetched), max_bytes=512 * KIB).records
        assert 512 * KIB - (4 * KIB + size + 100) < len(records) <= 512 * KIB
        assert sum(len(each.data) for each in parse_batches(records)) == len(records)
        fetched += values_of(records)
    assert fetched == values[: len(fetched)]


@pytest.mark.sanitize
def test_readers_share_a_sealed_segments_descriptor_until_they_have_gone(launch):
    broker = launch(log_segment_bytes=16 * MIB, log_scrub_bytes_per_second=0)
    client = broker.connect()
    append_values(client, client.create("events"), count=40, size=512 * KIB)
    client = broker.restart()

    readers = [broker.connect() for _ in range(3)]
    for offset, reader in enumerate(readers):
        reader.send("Fetch", topics=one_partition("events", offset=offset, max_bytes=16 * MIB))
        assert not reader.is_silent_for(30)
    assert len(open_segments(broker)) == 1
    for reader in readers:
        reader.receive()
    wait_until(lambda: not open_segments(broker), "the segment to be closed")


@needs_root("mount a filesystem")
@pytest.mark.parametrize("by", ["offset", "time"])
def test_a_lookup_reads_no_more_in_a_log_ten_times_as_long(launch, ext4, by):
    """An active segment is read past the page cache, so the kernel counts every byte of it."""
    broker = launch(log_dirs=ext4(2048 * MIB).path / "data")
    client = broker.connect()
    counts = {"short": 200, "long": 2000}
    for topic, count in counts.items():
        client.create(topic)
        for offset in range(count):
            client.append(topic, Record(bytes(16 * KIB), timestamp=offset))
    client = broker.restart()

    def look_up(topic, offset):
        if by == "time":
            return client.offset_at(topic, offset)
        return parse_batches(client.fetch(topic, offset, max_bytes=1).records)[0].last_offset

    def bytes_read():
        return int(re.search(r"^read_bytes: (\d+)", broker.proc("io").read_text(), re.MULTILINE)[1])

    costs = {}
    for topic, count in counts.items():
        look_up(topic, 1)
        before = bytes_read()
        offsets = range(count // 20, count * 3 // 4, count // 20)
        assert [look_up(topic, offset) for offset in offsets] == list(offsets)
        costs[topic] = bytes_read() - before
    assert 0 < costs["long"] <= 1.5 * costs["short"]


@pytest.mark.full
def test_dump_log_segments_reads_sealed_segments_and_both_indexes(launch):
    broker = launch(log_segment_bytes=64 * KIB)
    client = broker.connect()
    client.create("events")
    generator, producer_id = random.Random(6), client.new_producer_id()
    values = [generator.randbytes(500).hex() for _ in range(400)]
    for first in range(0, len(values), 2):
        records = [Record(value.encode(), b"key") for value in values[first : first + 2]]
        identity = {"producer_id": producer_id, "epoch": 0, "sequence": first}
        client.append("events", *records, codec=CODECS[first % 5], **identity)
    broker.stop()

    partition = Partition(broker.data, "events")
    sealed = partition.files()[:-1]
    assert len(sealed) >= 3

    def dump(suffixes, *options):
        files = ",".join(str(path.with_suffix(each)) for path in sealed for each in suffixes)
        tool = [KAFKA, "run", "kafka.tools.DumpLogSegments", "--files", files, *options]
        return run(*tool, with_errors=True).decode()

    complaint = re.compile(r"mismatch|invalid|isvalid: false|out of order|non-|exception", re.I)
    records = dump([".log"], "--print-data-log")
    assert re.findall(r"key: key payload: (\w+)", records) == values[: partition.base_offsets()[-1]]
    indexes = dump([".index", ".timeindex"])
    assert len(re.findall(r"^offset: \d+ position: \d+", indexes, re.MULTILINE)) > 5 * len(sealed)
    assert len(re.findall(r"^timestamp: \d+ offset: \d+", indexes, re.MULTILINE)) >= len(sealed)
    assert not complaint.search(records + indexes)
    assert dump([".index", ".timeindex"], "--index-sanity-check").count("passed") == 2 * len(sealed)


def fill_three_segments(broker):
    client = broker.connect()
    append_values(client, client.create("t", configs={"segment.bytes": KIB}), 3, 900)
    return broker.restart(), Partition(broker.data, "t")


def test_a_start_offset_that_was_reported_survives_a_crash(launch):
    broker = launch()
    client, partition = fill_three_segments(broker)
    # A folder in the place of its index keeps the first segment from being removed in time.
    obstacle = partition.files(".index")[0]
    obstacle.unlink()
    (obstacle / "inside").mkdir(parents=True)
    Admin(broker).set("t", {"retention.bytes": 1500})
    assert client.offset_at("t", EARLIEST) == 1
    broker.kill()
    shutil.rmtree(obstacle)
    assert broker.start().connect().offset_at("t", EARLIEST) == 1
    assert partition.base_offsets() == [1, 2]


def test_files_that_were_set_aside_go_with_their_offsets(launch):
    broker = launch()
    _, partition = fill_three_segments(broker)
    expired = [f"{0:020}.log.damaged", f"{0:020}.log.cut"]
    kept = [f"{1:020}.log.damaged", f"{1:020}.log.cut", f"{0:020}.log.backup"]
    for name in expired + kept:
        (partition.folder / name).write_bytes(b"records")
    Admin(broker).set("t", {"retention.bytes": 1500})
    broker.stop()
    assert {path.name for path in partition.folder.glob("*.log.*")} == set(kept)


def test_lookups_in_an_active_segment_see_what_is_written_after_them(launch):
    """A lookup leaves the last block in the page cache, and a direct write then replaces it."""
    broker = launch()
    client = broker.connect()
    client.create("events")
    now = now_ms()
    values = [b"%d" % number * 300 for number in range(5)]
    for offset, value in enumerate(values):
        client.append("events", Record(value, timestamp=now + offset))
        client = broker.restart()
        assert client.offset_at("events", now + offset) == offset
        assert client.values("events") == values[: offset + 1]


@pytest.mark.sanitize
def test_sealed_and_active_segments_are_read_from_a_cold_page_cache(launch):
    broker = launch(log_segment_bytes=5 * MIB)
    client = broker.connect()
    values = append_values(client, client.create("events"), count=80, size=100 * KIB)
    broker.stop()
    client = broker.start().connect()
    partition = Partition(broker.data, "events")
    assert len(partition.files()) >= 2
    for path in partition.folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert client.values("events") == values
