"""Message formats 0 and 1, which are converted on the way in."""

import kafka
import pytest

from support.batches import CODECS, COMPRESS, Record, flip, old_message
from support.broker import MIB
from support.client import LATEST
from support.commands import run
from support.errors import Error

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]


def wrapped(inner, magic, codec="gzip"):
    return old_message(COMPRESS[codec](inner), magic, attributes=CODECS.index(codec))


@pytest.mark.parametrize("codec", CODECS[:-1])
@pytest.mark.parametrize(("version", "magic"), [(0, 0), (1, 0), (2, 0), (2, 1)])
def test_a_set_becomes_one_batch(client, topic, version, magic, codec):
    records = [Record(b"one", b"key"), Record(None, b"key"), Record(b"")]
    messages = b"".join(
        old_message(each.value, magic, each.key, timestamp=1000 + n)
        for n, each in enumerate(records)
    )
    client.append(topic, b"first")
    result = client.produce(
        topic, messages if codec == "none" else wrapped(messages, magic, codec), version=version
    )
    assert (result.error, result.base_offset) == (Error.NONE, 1)
    (stored,) = client.batches(topic, offset=1)
    assert (stored.codec, stored.records()) == (codec, records)
    assert [each.timestamp for each in stored.records()] == (
        [1000, 1001, 1002] if magic else [-1] * 3
    )


@pytest.mark.parametrize(
    ("messages", "error"),
    [
        (flip(old_message(b"value", 1), -1), Error.CORRUPT_MESSAGE),
        (old_message(b"value", 1) + old_message(b"value", 1)[:-1], Error.CORRUPT_MESSAGE),
        (wrapped(flip(old_message(b"value", 1), -1), 1), Error.CORRUPT_MESSAGE),
        (wrapped(wrapped(old_message(b"value", 1), 1), 1), Error.INVALID_RECORD),
        (wrapped(old_message(b"value", 0), 1), Error.INVALID_RECORD),
        (wrapped(b"", 1), Error.INVALID_RECORD),
        (wrapped(old_message(b"value", 1), 1, "zstd"), Error.UNSUPPORTED_COMPRESSION_TYPE),
        (old_message(bytes(2 * MIB), 1), Error.MESSAGE_TOO_LARGE),
    ],
    ids=["damaged", "cut", "damaged inside", "nested", "mixed", "empty", "zstd", "large"],
)
def test_a_bad_set_is_refused_whole(client, topic, messages, error):
    assert client.produce(topic, messages, version=2).error == error
    assert client.offset_at(topic, LATEST) == 0


@pytest.mark.parametrize("codec", [None, "gzip", "snappy"])
@pytest.mark.parametrize("release", [(0, 8, 2), (0, 9), (0, 10, 1)])
def test_kafka_python_as_an_old_shipper(broker, client, topic, release, codec):
    producer = kafka.KafkaProducer(
        bootstrap_servers=broker.address, api_version=release, compression_type=codec
    )
    lines = [b"line %d" % number for number in range(1000)]
    for line in lines:
        producer.send(topic, line, partition=0)
    producer.close()
    assert client.values(topic) == lines


@pytest.mark.parametrize("codec", CODECS[:-1])
def test_librdkafka_as_an_old_shipper(broker, client, topic, codec):
    """Its lz4 has the wrong header checksum that format 0 called for."""
    lines = [b"line %d" % number for number in range(1000)]
    old = ["-X", "api.version.request=false", "-X", "broker.version.fallback=0.9.0"]
    run(
        "kcat",
        "-b",
        broker.address,
        "-P",
        "-t",
        topic,
        "-p",
        0,
        "-z",
        codec,
        *old,
        input=b"\n".join(lines),
    )
    assert client.values(topic) == lines
    assert codec in {each.codec for each in client.batches(topic)}
