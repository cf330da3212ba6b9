"""What a fetch returns, how much, and when."""

import random
import time

import pytest

from support.batches import batch, parse_batches, values_of
from support.broker import KIB, MIB
from support.client import FOREVER_MS, each_partition, one_partition, only_partition, partitions_of
from support.errors import Error
from support.marks import either_ending, millrace_only

pytestmark = pytest.mark.sanitize

VALUE = bytes(1000)
BATCH_BYTES = len(batch(VALUE))


def start_waiting(client, topics, min_bytes=1):
    client.start_poll(topics, min_bytes)
    assert client.is_silent_for(0.1)


def batch_counts(reply):
    return [len(parse_batches(each.records)) for each in reply.topics[0].partitions]


def test_the_whole_batch_that_holds_the_offset_is_returned(client, topic):
    for values in ([b"0", b"1", b"2"], [b"3", b"4", b"5"], [b"6"]):
        client.append(topic, *values)
    fetched = [b"".join(values_of(client.fetch(topic, offset).records)) for offset in range(7)]
    assert fetched == [b"0123456"] * 3 + [b"3456"] * 3 + [b"6"]


@pytest.mark.parametrize("count", [0, 3])
def test_an_empty_reply_carries_the_watermarks(client, topic, count):
    for _ in range(count):
        client.append(topic, b"a")
    result = client.fetch(topic, count)
    assert (result.error, result.records, result.log_start_offset) == (Error.NONE, b"", 0)
    assert result.high_watermark == result.last_stable_offset == count


@pytest.mark.parametrize("offset", [-1, 2, 2**63 - 1])
def test_an_offset_outside_the_log_is_out_of_range(client, topic, offset):
    client.append(topic, b"a")
    result = client.fetch(topic, offset)
    assert (result.error, result.records) == (Error.OFFSET_OUT_OF_RANGE, b"")


@pytest.mark.parametrize("version", [4, 11, 12])
def test_an_unknown_partition_has_empty_records(client, topic, version):
    topics = each_partition(topic, [0, 9], offset=0) + one_partition("no-such-topic", offset=0)
    reply = client.call("Fetch", version, topics=topics)
    results = {(t.name, p.index): (p.error, p.records) for t in reply.topics for p in t.partitions}
    unknown = (Error.UNKNOWN_TOPIC_OR_PARTITION, b"")
    assert results == {(topic, 0): (0, b""), (topic, 9): unknown, ("no-such-topic", 0): unknown}


def test_an_offset_out_of_range_ends_the_wait(client, topic):
    topics = [{"name": topic, "partitions": [{"index": 0, "offset": 0}, {"index": 1, "offset": 5}]}]
    reply = client.call("Fetch", max_wait_ms=FOREVER_MS, min_bytes=1, topics=topics)
    assert partitions_of(reply)[1].error == Error.OFFSET_OUT_OF_RANGE


def test_a_fetch_of_nothing_is_answered_at_once(client):
    assert client.call("Fetch", max_wait_ms=FOREVER_MS, min_bytes=1, topics=[]).topics == []


def test_read_committed_sees_plain_records(client, topic):
    client.append(topic, b"a")
    reply = client.call("Fetch", isolation_level=1, topics=one_partition(topic, offset=0))
    assert values_of(only_partition(reply).records) == [b"a"]


def test_a_leader_epoch_from_the_future_is_refused(client, topic):
    assert client.fetch(topic, current_leader_epoch=0).error == Error.NONE
    assert client.fetch(topic, current_leader_epoch=1).error == Error.UNKNOWN_LEADER_EPOCH


@millrace_only
def test_an_unknown_fetch_session_is_refused(client, topic):
    topics = one_partition(topic, offset=0)
    reply = client.call("Fetch", session_id=12345, session_epoch=1, topics=topics)
    assert reply.error == Error.FETCH_SESSION_ID_NOT_FOUND


def test_the_limit_of_a_partition_holds(client, topic):
    for _ in range(10):
        client.append(topic, VALUE)
    for limit in (3 * BATCH_BYTES, 4 * BATCH_BYTES - 1):
        records = client.fetch(topic, max_bytes=limit).records
        assert len(records) <= limit
        assert len(parse_batches(records)) == 3


@pytest.mark.parametrize("limits", [(1, MIB), (MIB, 1), (0, 0)], ids=["reply", "partition", "both"])
def test_only_the_first_partition_with_records_may_exceed_a_limit(client, topic, limits):
    for index in (1, 2, 3, 1, 2, 3):
        client.append(topic, VALUE, partition=index)
    for order in ([0, 1, 2, 3], [0, 3, 2, 1], [0, 2, 1, 3]):
        topics = each_partition(topic, order, offset=0, max_bytes=limits[1])
        reply = client.call("Fetch", max_bytes=limits[0], topics=topics)
        assert list(partitions_of(reply)) == order
        assert batch_counts(reply) == [0, 1, 0, 0]


def test_a_first_batch_beyond_its_own_limit_counts_towards_the_replys(client, topic):
    for index in range(3):
        client.append(topic, VALUE, partition=index)
    topics = each_partition(topic, range(3), offset=0)
    topics[0]["partitions"][0]["max_bytes"] = 1
    reply = client.call("Fetch", max_bytes=2 * BATCH_BYTES + 10, topics=topics)
    assert batch_counts(reply) == [1, 1, 0]


def test_the_limit_of_a_reply_is_spent_in_the_order_asked(client, topic):
    for index in [*range(4)] * 2:
        client.append(topic, VALUE, partition=index)
    topics = each_partition(topic, [3, 0, 2, 1], offset=0)
    reply = client.call("Fetch", max_bytes=5 * BATCH_BYTES, topics=topics)
    assert batch_counts(reply) == [2, 2, 1, 0]


def test_the_limit_of_the_broker_holds(launch):
    client = launch(fetch_max_bytes=4 * BATCH_BYTES).connect()
    client.create("events")
    for _ in range(10):
        client.append("events", VALUE)
    assert len(parse_batches(client.fetch("events").records)) == 4


@pytest.mark.parametrize("index", range(4))
def test_a_poll_is_woken_by_any_of_its_partitions(broker, client, topic, index):
    start_waiting(client, each_partition(topic, range(4), offset=0))
    broker.connect().append(topic, b"news", partition=index)
    assert values_of(partitions_of(client.receive())[index].records) == [b"news"]


def test_a_poll_waits_for_its_minimum_across_partitions(broker, client, topic):
    producer = broker.connect()
    producer.append(topic, VALUE, partition=0)
    start_waiting(client, each_partition(topic, range(4), offset=0), min_bytes=4 * BATCH_BYTES)
    for index in (1, 2):
        producer.append(topic, VALUE, partition=index)
        assert client.is_silent_for(0.1)
    producer.append(topic, VALUE, partition=0)
    assert batch_counts(client.receive()) == [2, 1, 1, 0]


def test_a_poll_that_runs_out_of_time_returns_what_there_is(client, topic):
    client.append(topic, b"little")
    started = time.monotonic()
    topics = one_partition(topic, offset=0)
    reply = client.call("Fetch", max_wait_ms=300, min_bytes=MIB, topics=topics)
    assert time.monotonic() - started > 0.29
    assert values_of(only_partition(reply).records) == [b"little"]


def test_a_minimum_of_0_never_waits(client, topic):
    topics = one_partition(topic, offset=0)
    reply = client.call("Fetch", max_wait_ms=FOREVER_MS, min_bytes=0, topics=topics)
    assert batch_counts(reply) == [0]


def test_one_record_wakes_every_poll(broker, client, topic):
    consumers = [broker.connect() for _ in range(40)]
    for consumer in consumers:
        consumer.start_poll(one_partition(topic, offset=0))
    assert consumers[-1].is_silent_for(0.1)
    for leaver in consumers[::2]:
        leaver.close()
    client.append(topic, b"news")
    for consumer in consumers[1::2]:
        assert values_of(only_partition(consumer.receive()).records) == [b"news"]


def test_a_reply_waits_behind_an_earlier_poll(broker, client, topic):
    start_waiting(client, one_partition(topic, offset=0))
    client.send("ApiVersions")
    assert client.is_silent_for(0.1)
    broker.connect().append(topic, b"news")
    assert batch_counts(client.receive()) == [1]
    assert client.receive().error == Error.NONE


@millrace_only
def test_deleting_a_topic_ends_its_polls(broker, client, topic):
    start_waiting(client, one_partition(topic, offset=0))
    broker.connect().delete(topic)
    result = only_partition(client.receive())
    assert result.error in (Error.UNKNOWN_TOPIC_OR_PARTITION, Error.NOT_LEADER_OR_FOLLOWER)


def test_an_offset_between_the_watermark_and_the_end_is_not_out_of_range(client, topic):
    """Nothing waits for an acks=0 record to be durable, so the fetch may get there first."""
    for end in range(1, 101):
        client.send("Produce", acks=0, topics=one_partition(topic, records=batch(VALUE)))
        result = client.fetch(topic, end)
        assert (result.error, result.records) == (Error.NONE, b"")


def append_mixed(client, topic, total_bytes):
    """One record a batch, of sizes that straddle blocks, buffers and index entries."""
    generator, values = random.Random(total_bytes), []
    while total_bytes > 0:
        size = generator.choice([1, 100, 4000, 4096, 30 * KIB, 300 * KIB])
        values.append(generator.randbytes(generator.randint(size // 2, size)))
        client.append(topic, values[-1])
        total_bytes -= len(values[-1])
    return values


def assert_readable_from_anywhere(client, topic, values):
    offsets = list(range(len(values)))
    random.Random(4).shuffle(offsets)
    for offset in offsets:
        limit = [1, 10 * KIB, 400 * KIB][offset % 3]
        fetched = values_of(client.fetch(topic, offset, max_bytes=limit).records)
        assert fetched == values[offset : offset + max(len(fetched), 1)]
    assert client.values(topic) == values


@either_ending
@pytest.mark.parametrize("segment_bytes", [MIB, 1024 * MIB], ids=["sealed", "active"])
def test_a_cold_log_is_read_from_any_offset(launch, ending, segment_bytes):
    broker = launch(log_segment_bytes=segment_bytes)
    client = broker.connect()
    values = append_mixed(client, client.create("events"), 5 * MIB)
    client = broker.restart(ending)
    assert_readable_from_anywhere(client, "events", values)
    values += append_mixed(client, "events", MIB)
    assert_readable_from_anywhere(client, "events", values)


@millrace_only
@pytest.mark.parametrize("segment_bytes", [4 * MIB, 1024 * MIB], ids=["sealed", "active"])
def test_a_log_larger_than_the_cache_is_read_while_it_grows(launch, segment_bytes):
    client = launch(cache_bytes=8 * MIB, log_segment_bytes=segment_bytes).connect()
    values = append_mixed(client, client.create("events"), 20 * MIB)
    assert_readable_from_anywhere(client, "events", values)
    values += append_mixed(client, "events", 10 * MIB)
    assert client.values("events") == values
