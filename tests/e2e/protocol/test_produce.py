"""Acknowledgements, order, codecs and timestamps."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import (
    COMPRESS,
    CRC_START,
    LOG_APPEND_TIME,
    Record,
    batch,
    now_ms,
    values_of,
)
from support.broker import KIB, MIB
from support.client import LATEST, one_partition, only_partition, partitions_of, produce_topics
from support.codec import frame
from support.errors import Error

pytestmark = pytest.mark.sanitize

HOUR_MS = 3_600_000


@pytest.mark.parametrize("acks", [1, -1])
def test_acknowledged_batches_get_consecutive_offsets(client, topic, acks):
    results = [client.produce(topic, batch(b"a", b"b", b"c"), acks=acks) for _ in range(3)]
    assert [(each.error, each.base_offset) for each in results] == [(0, 0), (0, 3), (0, 6)]
    assert [record.offset for record in client.records(topic)] == list(range(9))


def test_acks_0_is_stored_and_never_answered(client, topic):
    for value in (b"a", b"b"):
        client.send("Produce", acks=0, topics=one_partition(topic, records=batch(value)))
    assert client.append(topic, b"c") == 2
    assert client.values(topic) == [b"a", b"b", b"c"]


def test_acks_0_is_stored_though_the_client_leaves_at_once(broker, client, topic):
    with broker.connect() as leaver:
        leaver.send("Produce", acks=0, topics=one_partition(topic, records=batch(b"parting")))
    reply = client.call(
        "Fetch", max_wait_ms=30000, min_bytes=1, topics=one_partition(topic, offset=0)
    )
    assert values_of(only_partition(reply).records) == [b"parting"]


def test_acks_0_closes_the_connection_on_an_error(client, topic):
    client.send("Produce", acks=0, topics=one_partition(topic, 99, records=batch(b"lost")))
    assert client.is_closed_unanswered()


@pytest.mark.parametrize("acks", [2, -2])
def test_other_acks_are_refused(client, topic, acks):
    assert client.produce(topic, batch(b"a"), acks=acks).error == Error.INVALID_REQUIRED_ACKS
    assert client.offset_at(topic, LATEST) == 0


@pytest.mark.parametrize("partition", [4, -1, 2**31 - 1])
def test_unknown_partition(client, topic, partition):
    result = client.produce(topic, batch(b"a"), partition)
    assert (result.error, result.base_offset) == (Error.UNKNOWN_TOPIC_OR_PARTITION, -1)


def test_produce_never_creates_a_topic(client, name):
    assert client.produce(name, batch(b"a")).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert name not in client.topic_names()


def test_one_request_reaches_several_topics_and_partitions(client, name):
    names = [client.create(f"{name}.{suffix}", partitions=8) for suffix in "abc"]
    topics = []
    for topic in names:
        topics += produce_topics(topic, {i: batch(f"{topic} {i}".encode()) for i in range(8)})
    reply = client.call("Produce", topics=topics)
    answered = {(t.name, p.index, p.error) for t in reply.topics for p in t.partitions}
    assert answered == {(topic, index, Error.NONE) for topic in names for index in range(8)}
    for topic, index, _ in answered:
        assert client.values(topic, index) == [f"{topic} {index}".encode()]


def test_pipelined_requests_keep_their_order(client, topic):
    generator = random.Random(1)
    sent = {index: [] for index in range(4)}
    expected = []
    for _ in range(300):
        index, acks = generator.randrange(4), generator.choice([0, 1, -1])
        value = generator.randbytes(generator.choice([10, 10, 10, 5 * KIB, 200 * KIB]))
        client.send("Produce", acks=acks, topics=one_partition(topic, index, records=batch(value)))
        if acks:
            expected.append((index, Error.NONE, len(sent[index])))
        sent[index].append(value)
    client.send("ApiVersions")
    results = [only_partition(client.receive()) for _ in expected]
    assert [(each.index, each.error, each.base_offset) for each in results] == expected
    assert client.receive().error == Error.NONE
    assert {index: client.values(topic, index) for index in sent} == sent


def test_a_pipelined_request_sees_the_effects_of_those_before_it(client, topic):
    for offset in range(20):
        client.send("Produce", topics=one_partition(topic, records=batch(b"%d" % offset)))
        client.send("Fetch", topics=one_partition(topic, offset=offset))
        client.send("ListOffsets", topics=one_partition(topic, timestamp=LATEST))
    for offset in range(20):
        assert only_partition(client.receive()).base_offset == offset
        assert values_of(only_partition(client.receive()).records) == [b"%d" % offset]
        assert only_partition(client.receive()).offset == offset + 1


def test_requests_may_be_cut_anywhere(client, topic):
    values = [b"%d" % number * 40 for number in range(30)]
    stream = b"".join(
        frame(client.encode("Produce", topics=one_partition(topic, records=batch(value))))
        for value in values
    )
    generator = random.Random(2)
    while stream:
        size = generator.choice([1, 2, 3, 50, 400])
        client.socket.sendall(stream[:size])
        client.is_silent_for(0.001)
        stream = stream[size:]
    assert [only_partition(client.receive()).base_offset for _ in values] == list(range(30))
    assert client.values(topic) == values


def test_concurrent_producers_each_get_the_offsets_of_their_own_records(broker, client, topic):
    def produce(producer):
        own, values = broker.connect(), [b"%d %d" % (producer, number) for number in range(100)]
        return {own.append(topic, value): value for value in values}

    with ThreadPoolExecutor(8) as pool:
        placed = {at: value for each in pool.map(produce, range(8)) for at, value in each.items()}
    assert len(placed) == 800
    assert dict(enumerate(client.values(topic))) == placed


@pytest.mark.parametrize("codec", COMPRESS)
def test_a_batch_is_stored_as_it_came(client, topic, codec):
    records = [
        Record(None),
        Record(b"", b""),
        Record(None, b"tombstone"),
        Record(b"v", None, (("", b""), ("null", None), ("twice", b"1"), ("twice", b"2"))),
        Record(b"long " * 30000, b"\0\xff", (("naïve", b"\0"),)),
    ]
    sent = batch(*records, codec=codec)
    client.append(topic, b"first")
    assert client.produce(topic, sent).base_offset == 1
    (stored,) = client.batches(topic, offset=1)
    assert stored.data[CRC_START:] == sent[CRC_START:]
    assert stored.records() == records


def test_the_leader_epoch_of_a_batch_is_overwritten_not_checked(client, topic):
    for epoch in (-1, 0, 77):
        client.append(topic, b"a", leader_epoch=epoch)
    assert [each.header.leader_epoch for each in client.batches(topic)] == [0, 0, 0]


def test_an_oversized_batch_fails_its_partition_alone(client, topic):
    batches = {0: batch(b"small"), 1: batch(bytes(2 * MIB)), 2: batch(b"small")}
    results = partitions_of(client.call("Produce", topics=produce_topics(topic, batches)))
    assert [results[index].error for index in range(3)] == [0, Error.MESSAGE_TOO_LARGE, 0]
    assert [client.offset_at(topic, LATEST, index) for index in range(3)] == [1, 0, 1]


def test_the_size_limit_counts_the_whole_compressed_batch(client, name):
    largest = batch(bytes(1000))
    client.create(name, configs={"max.message.bytes": len(largest)})
    assert client.produce(name, largest).error == Error.NONE
    assert client.produce(name, batch(bytes(1001))).error == Error.MESSAGE_TOO_LARGE
    assert client.produce(name, batch(bytes(100 * KIB), codec="zstd")).error == Error.NONE


def test_a_raised_size_limit_takes_a_batch_of_many_megabytes(client, name):
    client.create(name, configs={"max.message.bytes": 32 * MIB})
    value = random.Random(3).randbytes(20 * MIB)
    client.append(name, b"before")
    client.append(name, value)
    client.append(name, b"after")
    assert client.values(name) == [b"before", value, b"after"]


def test_create_time_is_kept(client, topic):
    times = [5000, 1000, 9000, 0]
    client.append(topic, *(Record(b"a", timestamp=time) for time in times))
    assert [record.timestamp for record in client.records(topic)] == times


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("claimed", [-1, 1000, 99000])
def test_the_largest_timestamp_comes_from_the_records(client, topic, codec, claimed):
    records = [Record(b"a", timestamp=time) for time in (1000, 3000, 2000)]
    client.append(topic, *records, codec=codec, max_timestamp=claimed)
    assert client.batches(topic)[0].header.max_timestamp == 3000
    assert client.offset_at(topic, 2500) == 1


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_log_append_time_replaces_the_time_of_the_client(client, name, codec):
    client.create(name, configs={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    result = client.produce(name, batch(Record(b"a", timestamp=1000), b"b", codec=codec))
    assert before <= result.log_append_time <= now_ms()
    (stored,) = client.batches(name)
    assert (stored.codec, stored.header.attributes & LOG_APPEND_TIME) == (codec, LOG_APPEND_TIME)
    assert [record.timestamp for record in stored.records()] == [result.log_append_time] * 2
    assert client.offset_at(name, before) == 0


@pytest.mark.parametrize("skew_ms", [-2 * HOUR_MS, 2 * HOUR_MS])
def test_a_timestamp_beyond_the_limits_of_the_topic_is_refused(client, name, skew_ms):
    limits = {f"message.timestamp.{side}.max.ms": HOUR_MS for side in ("before", "after")}
    client.create(name, configs=limits)
    skewed = batch(b"on time", Record(b"skewed", timestamp=now_ms() + skew_ms))
    assert client.produce(name, skewed).error == Error.INVALID_TIMESTAMP
    assert client.append(name, Record(b"near", timestamp=now_ms() + skew_ms // 4)) == 0
