"""A malformed batch would stop every consumer, so none may reach the log."""

import pytest

from support.batches import (
    COMPRESS,
    CONTROL,
    Record,
    batch,
    encode_record,
    flip,
    old_message,
    sized,
    wrap,
)
from support.client import partitions_of, produce_topics
from support.codec import zigzag
from support.errors import Error
from support.marks import millrace_only

pytestmark = pytest.mark.sanitize

MALFORMED = {Error.CORRUPT_MESSAGE, Error.INVALID_RECORD}


def numbered(*offset_deltas):
    return b"".join(encode_record(Record(b"value"), delta) for delta in offset_deltas)


def record_of(*fields):
    """One record with these bytes after its attributes and deltas."""
    return sized(bytes(3) + b"".join(fields))


NULL, NO_HEADERS = zigzag(-1), zigzag(0)

# The records of a batch, and how many its header claims.
BAD_RECORDS = {
    "fewer than claimed": (numbered(0, 1), 3),
    "more than claimed": (numbered(0, 1, 2), 2),
    "last one cut short": (numbered(0, 1)[:-3], 2),
    "bytes after the last": (numbered(0) + b"\0", 1),
    "negative length": (zigzag(-5) + bytes(10), 1),
    "value overruns": (record_of(NULL, zigzag(100), b"short", NO_HEADERS), 1),
    "key overruns": (record_of(zigzag(100), b"short", NULL, NO_HEADERS), 1),
    "spare bytes inside": (record_of(NULL, NULL, NO_HEADERS, b"spare"), 1),
    "negative header count": (record_of(NULL, NULL, zigzag(-1)), 1),
    "missing headers": (record_of(NULL, NULL, zigzag(1000)), 1),
    "null header name": (record_of(NULL, NULL, zigzag(1), NULL, NULL), 1),
    "endless varint": (record_of(b"\xff" * 20), 1),
}

# Kafka renumbers these or lets them in, where a refusal is as safe.
BAD_OFFSETS = {
    "gap": (0, 2, 2),
    "repeat": (0, 0, 2),
    "backwards": (2, 1, 0),
    "negative": (-1, 1, 2),
}

BAD_BATCHES = {
    "bad CRC": (flip(batch(b"value"), -2), {Error.CORRUPT_MESSAGE}),
    "bad CRC, compressed": (flip(batch(b"value", codec="zstd"), 17), {Error.CORRUPT_MESSAGE}),
    "control batch": (batch(Record(bytes(6), bytes(4)), flags=CONTROL), {Error.INVALID_RECORD}),
    "two batches": (batch(b"a") + batch(b"b"), {Error.INVALID_RECORD}),
    "message format 1": (old_message(bytes(100), magic=1), {Error.INVALID_RECORD}),
    "no records": (wrap(b"", records=0), {Error.INVALID_RECORD}),
    "count and last offset differ": (
        batch(b"a", b"b", last_offset_delta=5),
        {Error.INVALID_RECORD},
    ),
    "negative count": (batch(b"a", count=-1, last_offset_delta=-2), {Error.INVALID_RECORD}),
    "producer without a sequence": (batch(b"a", producer_id=1, epoch=0), {Error.INVALID_RECORD}),
    "empty": (b"", MALFORMED),
    "cut short": (batch(b"value")[:-1], MALFORMED),
    "half a header": (batch(b"value")[:30], MALFORMED),
}

# Kafka closes the connection on some of these, and answers others with UNKNOWN_SERVER_ERROR.
UNREADABLE_BATCHES = {
    "null": None,
    "format from the future": batch(b"a", magic=3),
    "unknown codec": batch(b"a", attributes=7),
    "negative length": batch(b"a", length=-1),
    "length within the header": batch(b"a", length=10),
    "length beyond the request": batch(b"a", length=100_000),
}


def assert_refused(client, topic, records, errors):
    """The batch fails alone, on an open socket, and leaves no trace."""
    topics = produce_topics(topic, {0: records, 1: batch(b"neighbour")})
    results = partitions_of(client.call("Produce", topics=topics))
    assert results[0].error in errors
    assert results[0].base_offset == -1
    assert results[1].error == Error.NONE
    assert client.append(topic, b"next") == 0
    assert client.values(topic) == [b"next"]


@pytest.mark.parametrize("fault", BAD_BATCHES)
def test_a_bad_batch_is_refused(client, topic, fault):
    assert_refused(client, topic, *BAD_BATCHES[fault])


@millrace_only
@pytest.mark.parametrize("fault", UNREADABLE_BATCHES)
def test_an_unreadable_batch_is_refused(client, topic, fault):
    errors = MALFORMED | {Error.UNSUPPORTED_COMPRESSION_TYPE}
    assert_refused(client, topic, UNREADABLE_BATCHES[fault], errors)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
@pytest.mark.parametrize("fault", BAD_RECORDS)
def test_bad_records_are_refused(client, topic, fault, codec, pytestconfig):
    body, count = BAD_RECORDS[fault]
    # Kafka's decoder throws what its handler does not expect for several of these.
    errors = MALFORMED | ({Error.UNKNOWN_SERVER_ERROR} if pytestconfig.option.oracle else set())
    assert_refused(client, topic, wrap(COMPRESS[codec](body), count, codec), errors)


@millrace_only
@pytest.mark.parametrize("codec", ["none", "zstd"])
@pytest.mark.parametrize("fault", BAD_OFFSETS)
def test_offset_deltas_must_count_up_from_0(client, topic, fault, codec):
    payload = COMPRESS[codec](numbered(*BAD_OFFSETS[fault]))
    assert_refused(client, topic, wrap(payload, 3, codec), MALFORMED)


@millrace_only
@pytest.mark.parametrize("codec", [codec for codec in COMPRESS if codec != "none"])
@pytest.mark.parametrize("fault", ["empty", "cut short", "not compressed"])
def test_a_broken_compressed_stream_is_refused(client, topic, fault, codec):
    body = numbered(*range(100))
    payload = {"empty": b"", "cut short": COMPRESS[codec](body)[:-9], "not compressed": body}[fault]
    assert_refused(client, topic, wrap(payload, 100, codec), MALFORMED)


def test_zstd_needs_produce_7(client, topic):
    records = batch(b"a", codec="zstd")
    assert client.produce(topic, records, version=6).error == Error.UNSUPPORTED_COMPRESSION_TYPE
    assert client.produce(topic, records, version=7).base_offset == 0


@millrace_only
def test_a_refusal_gives_its_cause(client, topic):
    assert "checksum" in client.produce(topic, flip(batch(b"value"), -2)).message
