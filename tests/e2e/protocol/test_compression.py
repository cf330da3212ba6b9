"""A topic's compression.type, and batches that decompress to far more than their size."""

import struct
from random import Random

import pytest
import zstandard

from support.admin import Admin
from support.batches import (
    CODECS,
    COMPRESS,
    LOG_APPEND_TIME,
    Batch,
    Record,
    batch,
    old_message,
    wrap,
)
from support.broker import KIB, MIB, MILLRACE
from support.client import (
    LATEST,
    each_partition,
    one_partition,
    only_partition,
    partitions_of,
    produce_topics,
)
from support.codec import zigzag
from support.commands import run
from support.errors import Error
from support.marks import millrace_only
from support.storage import Partition
from support.transactions import Transactor, committed_values
from support.waiting import wait_until

pytestmark = pytest.mark.sanitize

RETRIED = {Error.NONE, Error.REQUEST_TIMED_OUT}


def stored_as(codec):
    return {"compression.type": "uncompressed" if codec == "none" else codec}


def text(size, seed=1):
    random = Random(seed)
    words = [b"%x " % random.getrandbits(random.randint(4, 40)) for _ in range(2000)]
    return b"".join(random.choices(words, k=size // 2 + 1))[:size]


RECORDS = [
    Record(text(3000), b"key", (("origin", b"web-1"), ("empty", None)), timestamp=5000),
    Record(None, b"key", timestamp=4000),
    Record(b"", timestamp=7000),
]


@pytest.mark.parametrize("target", CODECS)
def test_every_codec_is_stored_as_the_topics(client, name, target):
    topic = client.create(name, configs=stored_as(target) | {"retention.ms": -1})
    for source in COMPRESS:
        sent = Batch(batch(*RECORDS, codec=source), 0)
        (stored,) = client.batches(topic, offset=client.produce(topic, sent.data).base_offset)
        assert (stored.codec, stored.records()) == (target, RECORDS)
        assert [each.timestamp for each in stored.records()] == [5000, 4000, 7000]
        assert stored.header.max_timestamp == 7000
        assert (stored.data[16:] == sent.data[16:]) == (sent.codec == target)


@pytest.mark.parametrize("target", CODECS)
def test_large_batches_are_rewritten_in_pieces(client, name, target):
    topic = client.create(name, configs=stored_as(target) | {"max.message.bytes": 16 * MIB})
    values = [text(20 * KIB, seed) * 50 for seed in range(9)]
    for source in ("none", "lz4" if target == "zstd" else "zstd"):
        (stored,) = client.batches(topic, offset=client.append(topic, *values, codec=source))
        assert stored.codec == target
        assert [each.value for each in stored.records()] == values


@pytest.mark.parametrize(
    ("codec", "levels"), [("gzip", (1, 9)), ("lz4", (9, 1, 17)), ("zstd", (-50, 3, 19))]
)
def test_levels_take_effect_at_once(client, admin, name, codec, levels):
    topic, value, sizes = client.create(name, configs=stored_as(codec)), text(100 * KIB), []
    for level in levels:
        admin.set(topic, {f"compression.{codec}.level": level})
        (stored,) = client.batches(topic, offset=client.append(topic, value))
        assert stored.records() == [Record(value)]
        sizes.append(len(stored.data))
    assert sizes == sorted(set(sizes), reverse=True)


def test_the_brokers_default_yields_to_a_topics_and_spares_internal_topics(launch):
    broker = launch(compression_type="lz4")
    client, admin = broker.connect(), Admin(broker)

    def codec_of_next(topic):
        return client.batches(topic, offset=client.append(topic, b"a", codec="gzip"))[0].codec

    client.create("plain")
    client.create("own", configs={"compression.type": "producer"})
    assert (codec_of_next("plain"), codec_of_next("own")) == ("lz4", "gzip")
    admin.set(admin.this_broker, {"compression.type": "zstd"})
    assert (codec_of_next("plain"), codec_of_next("own")) == ("zstd", "gzip")
    assert admin.setting("plain", "compression.type").value == "zstd"
    Transactor(broker).begin("plain").commit()
    assert admin.own_settings("__transaction_state")["compression.type"] != "zstd"


def test_the_size_limit_holds_before_and_after(client, name):
    limit = {"max.message.bytes": 10 * KIB}
    plain = client.create(f"{name}-plain", configs=stored_as("none") | limit)
    packed = client.create(f"{name}-packed", configs=stored_as("zstd") | limit)
    value = bytes(10 * KIB - (len(batch(bytes(9000))) - 9000))
    assert client.append(plain, value, codec="gzip") == 0
    assert client.produce(plain, batch(value + b"!", codec="gzip")).error == Error.MESSAGE_TOO_LARGE
    assert client.produce(packed, batch(value + b"!")).error == Error.MESSAGE_TOO_LARGE
    assert client.append(packed, bytes(MIB), codec="gzip") == 0


def test_the_brokers_time_is_stamped_on_a_rewritten_batch(client, name):
    topic = client.create(
        name, configs=stored_as("zstd") | {"message.timestamp.type": "LogAppendTime"}
    )
    result = client.produce(topic, batch(*RECORDS, codec="lz4"))
    (stored,) = client.batches(topic)
    assert stored.header.attributes == LOG_APPEND_TIME | CODECS.index("zstd")
    assert {each.timestamp for each in stored.records()} == {result.log_append_time}


def test_versions_from_before_zstd_may_use_a_zstd_topic(client, name):
    topic = client.create(name, configs=stored_as("zstd"))
    assert client.produce(topic, batch(b"a"), version=3).error == Error.NONE
    refused = client.produce(topic, batch(b"b", codec="zstd"), version=6)
    assert refused.error == Error.UNSUPPORTED_COMPRESSION_TYPE
    assert Batch(client.fetch(topic, version=9).records, 0).codec == "zstd"


@millrace_only
@pytest.mark.parametrize("target", CODECS)
def test_old_messages_get_the_topics_codec(client, name, target):
    topic = client.create(name, configs=stored_as(target) | {"max.message.bytes": 16 * MIB})
    for values in ([b"a", b"b"], [b"%d" % number * MIB for number in range(9)]):
        inner = COMPRESS["lz4"](b"".join(old_message(value, 0) for value in values))
        # The header's checksum is wrong, as it was in format 0.
        inner = inner[:14] + bytes([inner[14] ^ 1]) + inner[15:]
        result = client.produce(topic, old_message(inner, 0, attributes=3), version=0)
        (stored,) = client.batches(topic, offset=result.base_offset)
        assert (stored.codec, [each.value for each in stored.records()]) == (target, values)


def test_a_retry_is_recognised_even_if_the_codec_has_changed(client, admin, name):
    topic, producer_id = client.create(name, configs=stored_as("gzip")), client.new_producer_id()
    # The large ones leave the shard, and the small ones behind them must not overtake.
    values = [b"%d" % number * (3 * MIB if number % 2 == 0 else 1) for number in range(5)]
    batches = [
        batch(value, codec="lz4", producer_id=producer_id, epoch=0, sequence=sequence)
        for sequence, value in enumerate(values)
    ]
    for codec in ("gzip", "zstd"):
        admin.set(topic, stored_as(codec))
        for each in batches:
            client.send("Produce", topics=one_partition(topic, records=each))
        assert [only_partition(client.receive()).base_offset for _ in batches] == [0, 1, 2, 3, 4]
    assert client.values(topic) == values


def test_transactions_commit_and_abort(broker, client, name):
    topic = client.create(name, configs=stored_as("zstd"))
    producer = Transactor(broker)
    producer.begin(topic).write(topic, b"aborted").abort()
    producer.begin(topic).write(topic, b"committed").commit()
    wait_until(lambda: committed_values(client, topic) == [b"committed"], "the commit")
    assert [each.codec for each in client.batches(topic)] == ["zstd", "none"] * 2


def zeroes_in_zstd(sizes, window_log=20):
    """A batch with a record of each size, keyed and timed by its index, never held whole."""
    settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=window_log)
    stream, pieces = zstandard.ZstdCompressor(compression_params=settings).compressobj(), []
    for index, size in enumerate(sizes):
        start = b"\0" + zigzag(index) * 2 + zigzag(4) + struct.pack(">i", index) + zigzag(size)
        for piece in (zigzag(len(start) + size + 1) + start, bytes(size), zigzag(0)):
            pieces.append(stream.compress(piece))
    return wrap(b"".join(pieces) + stream.flush(), len(sizes), "zstd")


@millrace_only
def test_a_very_compressible_batch_is_stored_searched_and_compacted_in_little_memory(launch):
    broker = launch(shard_count=1, log_cleaner_backoff_ms=20)
    client = broker.connect()
    eager = {"cleanup.policy": "compact", "max.compaction.lag.ms": 100}
    client.create("dumps", configs=eager)
    sent = zeroes_in_zstd([MIB] * 300)
    assert client.produce("dumps", sent).error == Error.NONE
    assert client.offset_at("dumps", Batch(sent, 0).header.base_timestamp + 299) == 299
    client.append("dumps", Record(b"newer", struct.pack(">i", 7)))
    wait_until(lambda: client.batches("dumps")[0].header.count == 299, "compaction")
    broker.assert_peak_memory_below(80 * MIB)
    broker.restart("kill")
    assert broker.connect().offset_at("dumps", LATEST) == 301
    run(MILLRACE, "dump", Partition(broker.data, "dumps").folder)


@millrace_only
def test_a_search_of_an_expensive_batch_is_overtaken_and_is_given_up_at_a_stop(launch):
    broker = launch(shard_count=1)
    client = broker.connect()
    client.create("dumps")
    client.create("events")
    sent = zeroes_in_zstd([MIB] * 300)
    assert client.produce("dumps", sent).error == Error.NONE
    client.append("events", b"cold")
    client = broker.restart()
    last_ms = Batch(sent, 0).header.base_timestamp + 299
    searchers = [broker.connect() for _ in range(100)]
    for searcher in searchers:
        searcher.send("ListOffsets", topics=one_partition("dumps", timestamp=last_ms))
    wait_until(lambda: not all(each.is_silent_for(0) for each in searchers), "the first answer")
    assert client.values("events") == [b"cold"]
    assert client.offset_at("events", 0) == 0
    assert sum(searcher.is_silent_for(0) for searcher in searchers) > 50
    broker.process.terminate()
    answers = [only_partition(searcher.receive()) for searcher in searchers]
    assert {(each.error, each.offset) for each in answers} == {
        (Error.NONE, 299),
        (Error.REQUEST_TIMED_OUT, -1),
    }
    assert broker.reap() == 0


@millrace_only
def test_searches_of_expensive_batches_are_exact_after_records_are_deleted(launch):
    broker = launch(shard_count=1)
    client = broker.connect()
    client.create("dumps", partitions=3)
    times = [900, 100, 300, 200]
    for partition, size in enumerate([MIB, 40 * MIB, MIB]):
        records = [Record(bytes(size), timestamp=time) for time in times]
        client.append("dumps", *records, partition=partition, codec="zstd")
        client.append("dumps", Record(b"later", timestamp=250), partition=partition)
        assert Admin(broker).delete_records("dumps", 1, partition).error == Error.NONE
    largest = -3
    for timestamp, expected in {150: (2, 300), 301: (-1, -1), largest: (2, 300)}.items():
        topics = each_partition("dumps", range(3), timestamp=timestamp)
        found = partitions_of(client.call("ListOffsets", topics=topics)).values()
        assert [(each.offset, each.timestamp) for each in found] == [expected] * 3
        assert {each.error for each in found} == {Error.NONE}


@millrace_only
def test_what_must_be_held_at_once_is_limited_by_the_brokers_memory(launch):
    client = launch(memory_bytes=256 * MIB).connect()
    client.create("dumps")
    for sizes, window_log, error in [
        ([32 * MIB - KIB], 20, Error.NONE),
        ([32 * MIB], 20, Error.MESSAGE_TOO_LARGE),
        ([MIB] * 31, 27, Error.NONE),
        ([MIB] * 50, 25, Error.NONE),
        ([MIB] * 33, 26, Error.MESSAGE_TOO_LARGE),
    ]:
        assert client.produce("dumps", zeroes_in_zstd(sizes, window_log)).error == error


@millrace_only
def test_batches_that_grow_past_the_brokers_memory_are_stored_on_retries(launch):
    broker = launch(memory_bytes=128 * MIB, log_dir_io_timeout_ms=60_000)
    client = broker.connect()
    client.create("events", 150, stored_as("none") | {"durability": "written"})
    unstored = dict.fromkeys(range(150), batch(bytes(1_000_000), codec="zstd"))
    while unstored:
        found = partitions_of(client.call("Produce", topics=produce_topics("events", unstored)))
        assert {Error.NONE} <= {each.error for each in found.values()} <= RETRIED
        unstored = {index: unstored[index] for index, each in found.items() if each.error}
    assert {client.offset_at("events", LATEST, index) for index in range(150)} == {1}
    broker.assert_peak_memory_below(140 * MIB)


def endless_gzip():
    """Fifty million empty blocks, which yield nothing, and then a sound record."""
    sound = batch(b"a", codec="gzip")[61:]
    return wrap(sound[:10] + b"\x02\x08\x20\x80\x00" * 12_500_000 + sound[10:], codec="gzip")


@millrace_only
@pytest.mark.parametrize("dear", ["to decode", "to compress"])
def test_a_dear_batch_is_overtaken_and_is_given_up_at_a_stop(launch, dear):
    broker = launch(shard_count=1)
    slow, client = broker.connect(), broker.connect()
    thorough = {"compression.zstd.level": 15, "max.message.bytes": 64 * MIB}
    client.create("dear", configs=stored_as("zstd") | thorough)
    client.create("events", configs={"durability": "written"})
    if dear == "to decode":
        records = endless_gzip()
    else:
        records = batch(Random(1).randbytes(30 * MIB).hex().encode())
    slow.send("Produce", topics=one_partition("dear", records=records))
    for _ in range(20):
        client.append("events", b"small")
    client.append("events", bytes(8 * MIB), codec="gzip")
    assert client.offset_at("dear", LATEST) == 0
    broker.restart()
    assert broker.connect().offset_at("dear", LATEST) == 0
