"""ListOffsets and OffsetForLeaderEpoch."""

import random

import pytest

from support.batches import CODECS, Record
from support.broker import KIB, MIB
from support.client import EARLIEST, LATEST, MAX_TIMESTAMP, one_partition, only_partition
from support.errors import Error
from support.marks import either_ending

pytestmark = pytest.mark.sanitize


def append_times(client, topic, *times, **options):
    client.append(topic, *(Record(b"a", timestamp=time) for time in times), **options)


def lookup(client, topic, timestamp):
    found = client.list_offset(topic, timestamp)
    assert found.error == Error.NONE
    return found.offset, found.timestamp


def end_of_epoch(client, topic, partition=0, **fields):
    topics = one_partition(topic, partition, **fields)
    return only_partition(client.call("OffsetForLeaderEpoch", topics=topics))


def test_an_empty_partition(client, topic):
    assert lookup(client, topic, EARLIEST) == lookup(client, topic, LATEST) == (0, -1)
    assert lookup(client, topic, 0) == lookup(client, topic, MAX_TIMESTAMP) == (-1, -1)


@pytest.mark.parametrize("codec", CODECS)
def test_a_time_finds_the_first_record_at_or_after_it(client, topic, codec):
    append_times(client, topic, 100, 300, 200, codec=codec)
    append_times(client, topic, 150, 500, 400, codec=codec)
    expected = {0: (0, 100), 100: (0, 100), 101: (1, 300), 200: (1, 300), 301: (4, 500)}
    assert {time: lookup(client, topic, time) for time in expected} == expected
    assert lookup(client, topic, 501) == (-1, -1)


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_the_largest_timestamp_finds_its_first_record(client, topic, codec):
    append_times(client, topic, 100, 200, codec=codec)
    append_times(client, topic, 300, 900, 900, 400, codec=codec)
    append_times(client, topic, 900, 500, codec=codec)
    assert lookup(client, topic, MAX_TIMESTAMP) == (3, 900)


def test_unknown_partitions_and_epochs(client, topic):
    found = client.list_offset(topic, LATEST, partition=4)
    assert (found.error, found.offset) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)
    assert client.list_offset("no-such-topic", LATEST).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    found = client.list_offset(topic, LATEST, current_leader_epoch=1)
    assert found.error == Error.UNKNOWN_LEADER_EPOCH


@either_ending
def test_lookups_by_time_agree_with_a_scan_across_segments(launch, ending):
    broker = launch(log_segment_bytes=MIB)
    client = broker.connect()
    client.create("events")
    generator = random.Random(5)
    times = [10_000 + 10 * offset + generator.randint(-2000, 2000) for offset in range(1500)]
    for first in range(0, len(times), 3):
        records = [Record(generator.randbytes(2 * KIB), timestamp=t) for t in times[first:][:3]]
        client.append("events", *records, codec=generator.choice(CODECS))

    def scan(asked):
        return next(((at, time) for at, time in enumerate(times) if time >= asked), (-1, -1))

    expected = {asked: scan(asked) for asked in [*range(7000, 28000, 211), *times[::37]]}
    expected[MAX_TIMESTAMP] = scan(max(times))
    assert {asked: lookup(client, "events", asked) for asked in expected} == expected
    client = broker.restart(ending)
    assert {asked: lookup(client, "events", asked) for asked in expected} == expected


def test_the_present_epoch_ends_where_the_log_does(client, topic):
    assert end_of_epoch(client, topic, leader_epoch=0).end_offset == 0
    client.append(topic, b"a", b"b")
    found = end_of_epoch(client, topic, leader_epoch=0, current_leader_epoch=0)
    assert (found.error, found.leader_epoch, found.end_offset) == (Error.NONE, 0, 2)


@pytest.mark.parametrize("epoch", [-1, 5])
def test_an_epoch_that_never_was_has_no_end(client, topic, epoch):
    client.append(topic, b"a")
    found = end_of_epoch(client, topic, leader_epoch=epoch)
    assert (found.error, found.leader_epoch, found.end_offset) == (Error.NONE, -1, -1)


def test_the_end_of_an_epoch_needs_a_known_partition_and_leader(client, topic):
    assert end_of_epoch(client, topic, 4).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert end_of_epoch(client, topic, current_leader_epoch=1).error == Error.UNKNOWN_LEADER_EPOCH
