"""Deleting the records before an offset."""

import pytest

from support.admin import Admin
from support.batches import Record, batch, now_ms
from support.broker import KIB
from support.client import EARLIEST, LATEST, MAX_TIMESTAMP, partitions_of
from support.errors import Error
from support.marks import either_ending, every_version, millrace_only
from support.storage import Partition, append_values, forget_recovery_points
from support.waiting import wait_until

START_MS = now_ms() - 60_000
HIGH_WATERMARK = -1


def append_threes(client, topic, batches=4):
    """Each record's value is its offset, and its time is that many ms after the start."""
    for first in range(0, 3 * batches, 3):
        offsets = range(first, first + 3)
        client.append(topic, *(Record(b"%d" % n, b"k", timestamp=START_MS + n) for n in offsets))


def assert_starts_at(client, topic, offset):
    assert client.offset_at(topic, EARLIEST) == offset
    assert client.fetch(topic, offset - 1).error == Error.OFFSET_OUT_OF_RANGE
    result = client.fetch(topic, offset)
    assert (result.error, result.log_start_offset) == (Error.NONE, offset)


@every_version("DeleteRecords")
def test_the_log_start_moves(admin, client, topic, version):
    append_threes(client, topic)
    client.append(topic, b"neighbour", partition=1)
    result = admin.delete_records(topic, 6, version=version)
    assert (result.error, result.low_watermark) == (Error.NONE, 6)
    assert_starts_at(client, topic, 6)
    assert client.values(topic, offset=6) == [b"%d" % n for n in range(6, 12)]
    assert client.produce(topic, batch(b"next")).log_start_offset == 6
    assert client.values(topic, 1) == [b"neighbour"]


@pytest.mark.sanitize
def test_the_log_may_start_inside_a_batch(admin, client, topic):
    append_threes(client, topic)
    assert admin.delete_records(topic, 4).low_watermark == 4
    assert_starts_at(client, topic, 4)
    assert client.batches(topic, offset=4)[0].header.base_offset == 3
    for asked, expected in {-START_MS: 4, 3: 4, 4: 4, 5: 5, 7: 7}.items():
        found = client.list_offset(topic, START_MS + asked)
        assert (found.offset, found.timestamp) == (expected, START_MS + expected)


@millrace_only
def test_a_deleted_record_is_not_found_by_its_time(admin, client, topic):
    """Kafka still gives the offset of the largest timestamp, which cannot be fetched."""
    for time in (900, 100, 200):
        client.append(topic, Record(b"a", timestamp=START_MS + time))
    admin.delete_records(topic, 1)
    assert client.offset_at(topic, START_MS + 500) == -1
    assert client.offset_at(topic, MAX_TIMESTAMP) == 2


def test_the_log_start_never_moves_back_or_past_the_end(admin, client, topic):
    append_threes(client, topic)
    admin.delete_records(topic, 5)
    for offset in (0, 2, 5):
        result = admin.delete_records(topic, offset)
        assert (result.error, result.low_watermark) == (Error.NONE, 5)
    for offset in (13, -2):
        result = admin.delete_records(topic, offset)
        assert (result.error, result.low_watermark) == (Error.OFFSET_OUT_OF_RANGE, -1)
    assert_starts_at(client, topic, 5)


@pytest.mark.sanitize
def test_all_records_can_go_and_the_offsets_go_on(admin, client, topic):
    assert admin.delete_records(topic, HIGH_WATERMARK).low_watermark == 0
    append_threes(client, topic)
    assert admin.delete_records(topic, HIGH_WATERMARK).low_watermark == 12
    assert_starts_at(client, topic, 12)
    assert client.offset_at(topic, 0) == -1
    assert client.append(topic, b"next") == 12
    assert client.values(topic, offset=12) == [b"next"]


def test_each_partition_of_a_request_has_its_own_result(client, topic):
    client.append(topic, b"a", b"b")
    client.append(topic, b"a", partition=1)
    partitions = [{"index": index, "offset": 2} for index in (0, 1, 4)]
    reply = client.call("DeleteRecords", topics=[{"name": topic, "partitions": partitions}])
    assert {index: each.error for index, each in partitions_of(reply).items()} == {
        0: Error.NONE,
        1: Error.OFFSET_OUT_OF_RANGE,
        4: Error.UNKNOWN_TOPIC_OR_PARTITION,
    }


def test_a_topic_that_is_only_compacted_keeps_its_records(admin, client, name):
    append_threes(client, client.create(name, configs={"cleanup.policy": "compact"}))
    assert admin.delete_records(name, 3).error == Error.POLICY_VIOLATION
    assert client.offset_at(name, EARLIEST) == 0
    admin.set(name, {"cleanup.policy": "compact,delete"})
    assert admin.delete_records(name, 3).low_watermark == 3


def test_a_producer_goes_on_after_its_records_are_deleted(admin, client, topic):
    producer = {"producer_id": client.new_producer_id(), "epoch": 0}
    client.append(topic, b"a", b"b", sequence=0, **producer)
    admin.delete_records(topic, HIGH_WATERMARK)
    assert client.append(topic, b"a", b"b", sequence=0, **producer) == 0
    assert client.append(topic, b"c", sequence=2, **producer) == 2


@millrace_only
@pytest.mark.sanitize
@either_ending
@pytest.mark.parametrize("durability", ["sync", "written"])
@pytest.mark.parametrize("offset", [1, 46, 90], ids=["first batch", "later segment", "end"])
def test_a_deletion_lasts_from_the_moment_it_is_answered(launch, ending, durability, offset):
    admin = Admin(broker := launch(log_segment_bytes=KIB, durability=durability))
    append_threes(admin.client, admin.client.create("events"), batches=30)
    assert admin.delete_records("events", offset).low_watermark == offset

    for _ in range(2):
        client = broker.restart(ending)
        assert_starts_at(client, "events", offset)
        assert client.offset_at("events", 0) == (offset if offset < 90 else -1)
        assert client.offset_at("events", LATEST) == 90
    kept = [each.value for each in client.records("events", offset=offset) if each.offset >= offset]
    assert kept == [b"%d" % n for n in range(offset, 90)]


@millrace_only
@pytest.mark.sanitize
def test_whole_segments_before_the_start_are_removed_for_good(launch):
    broker = launch(log_segment_bytes=32 * KIB, log_retention_check_interval_ms=50)
    admin = Admin(broker)
    admin.client.create("events", configs={"retention.ms": -1})
    values = append_values(admin.client, "events", count=50, size=3000)
    admin.delete_records("events", 35)

    partition = Partition(broker.data, "events")
    wait_until(lambda: partition.base_offsets() == [30, 40], "the segments to go")
    assert admin.client.values("events", offset=35) == values[35:]
    (folder,) = admin.client.call("DescribeLogDirs", topics=None).folders
    assert 20 * 3000 < folder.topics[0].partitions[0].size_bytes < 21 * 3000
    broker.kill()
    forget_recovery_points(broker.data)
    assert broker.start().connect().offset_at("events", EARLIEST) >= 30
    assert min(int(path.stem) for path in partition.files("index")) == 30


@millrace_only
def test_a_topic_made_again_starts_at_zero(launch):
    admin = Admin(broker := launch())
    append_threes(admin.client, admin.client.create("events"))
    admin.delete_records("events", 7)
    admin.client.delete("events")
    append_threes(admin.client, admin.client.create("events"))
    assert len(broker.restart("kill").values("events")) == 12
