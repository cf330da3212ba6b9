"""A malformed batch would stop every consumer, so none may reach the log."""

import pytest

from support.bad_batches import (
    BAD_BATCHES,
    BAD_OFFSETS,
    BAD_RECORDS,
    MALFORMED,
    UNREADABLE_BATCHES,
    numbered,
)
from support.batches import (
    COMPRESS,
    batch,
    flip,
    wrap,
)
from support.client import partitions_of, produce_topics
from support.errors import Error
from support.marks import millrace_only

pytestmark = pytest.mark.sanitize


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
