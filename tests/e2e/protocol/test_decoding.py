"""
The broker accepts a batch only if the Java client and librdkafka both decode it, to the records
that the broker validated, and it accepts whatever a real producer writes.

MILLRACE_DECODING_ROUNDS=20 runs twenty times as many seeds.
"""

import os
import struct
import sys
import zlib
from random import Random

import lz4.frame
import pytest
import zstandard

from support.batches import COMPRESS, Batch, Record, batch, encode_record, now_ms, old_message, wrap
from support.broker import KAFKA
from support.codec_streams import (
    gzip_streams,
    lz4_streams,
    record_streams,
    snappy_streams,
    zstd_streams,
)
from support.codec_streams.case import random_value, sometimes_mutate
from support.commands import run
from support.errors import Error
from support.libraries import Library
from support.marks import millrace_only
from support.network import outside
from support.programs import (
    BUILD_TIMEOUT_S,
    BUILT,
    QUICK_JVM,
    SOURCES,
    build_java,
    build_python,
    go,
    java,
    pypi,
)

pytestmark = millrace_only

ROUNDS = int(os.environ.get("MILLRACE_DECODING_ROUNDS", "1"))
# The newest release whose every jar tools/kafka finds on Maven Central.
NEWEST_KAFKA = "4.3.1"
KINDS = {
    "gzip": gzip_streams,
    "snappy": snappy_streams,
    "lz4": lz4_streams,
    "zstd": zstd_streams,
    "records": record_streams,
}
FAULTS = {
    f"{kind}: {name}": fault
    for kind, streams in KINDS.items()
    for name, fault in streams.FAULTS.items()
}


def describe(record):
    """As the programs in tests/clients print it."""
    fields = [record.key, record.value]
    for name, value in record.headers:
        fields += [name.encode(), value]
    sized = (
        struct.pack(">i", -1 if each is None else len(each)) + (each or b"") for each in fields
    )
    timestamp = (record.timestamp + 2**63) % 2**64 - 2**63
    return f"{timestamp} {zlib.crc32(b''.join(sized))}"


class Log:
    """A partition, and what a consumer must print for each offset of it."""

    def __init__(self, client, name):
        self.client = client
        # Records may have any timestamp, and thousands of batches need not each wait for a flush.
        configs = {
            "message.timestamp.after.max.ms": str(2**63 - 1),
            "retention.ms": "-1",
            "durability": "written",
        }
        self.topic = client.create(name, configs=configs)
        self.expected = {}
        self.faults = []

    def expect(self, label, offset, records):
        for index, record in enumerate(records):
            self.expected[offset + index] = (label, describe(record))

    def offer(self, label, case):
        now = now_ms()
        result = self.client.produce(self.topic, case.batch(now))
        if result.error != Error.NONE:
            assert not case.sound, f"{label} is sound, but {result.message}"
            assert result.error in (Error.INVALID_RECORD, Error.MESSAGE_TOO_LARGE), label
            assert result.message
            return False
        if case.body is None:
            self.faults.append(f"{label} was taken, but its codec's library refuses it")
            self.expected[result.base_offset] = (label, "a refusal")
            return True
        plain = Batch(wrap(case.body, case.count, base_timestamp=now), 0)
        self.expect(label, result.base_offset, plain.records())
        if case.checksummed is not None:
            result = self.client.produce(self.topic, case.batch(now, case.checksummed))
            assert result.error == Error.NONE, f"{label} has other bytes: {result.message}"
            self.expect(label, result.base_offset, plain.records())
        return True

    def offer_old_messages(self, label, random):
        """The broker makes these into a batch of its own, which is what consumers get."""
        magic, codec = random.randrange(2), random.choice(["gzip", "snappy", "xerial", "lz4"])
        values = [random_value(random) for _ in range(random.randint(1, 3))]
        now = now_ms()
        intact = COMPRESS[codec](b"".join(old_message(v, magic, timestamp=now) for v in values))
        payload = sometimes_mutate(random, intact, 0.4)
        attributes = {"gzip": 1, "snappy": 2, "xerial": 2, "lz4": 3}[codec]
        wrapper = old_message(payload, magic, attributes=attributes)
        result = self.client.produce(self.topic, wrapper, version=2)
        assert result.error == Error.NONE or payload != intact, label
        if result.error == Error.NONE:
            records = [Record(value, timestamp=now if magic else -1) for value in values]
            self.expect(label, result.base_offset, records)
        return result.error == Error.NONE

    def fill(self, kind, seeds):
        accepted = 0
        for seed in seeds:
            if kind == "old messages":
                accepted += self.offer_old_messages(f"{kind}, seed {seed}", Random(seed))
            else:
                accepted += self.offer(f"{kind}, seed {seed}", KINDS[kind].generate(Random(seed)))
        # Otherwise the streams have become all sound or all broken, and show little.
        assert len(seeds) / 10 < accepted < len(seeds) * 9 / 10
        print(f"{kind}: {accepted} of {len(seeds)} accepted")

    def misread_by(self, consumer, address):
        output = run(*consumer, address, self.topic, len(self.expected), timeout_s=60 * ROUNDS)
        read = dict(line.split(" ", 1) for line in output.decode().splitlines())
        return {
            label: read.get(str(offset), "lost")
            for offset, (label, expected) in self.expected.items()
            if read.get(str(offset)) != expected
        }


@pytest.fixture(scope="module")
def consumers():
    build_java()
    environment = os.environ | {"KAFKA_VERSION": NEWEST_KAFKA}
    with outside():
        jars = run(KAFKA, "classpath", env=environment, timeout_s=BUILD_TIMEOUT_S).decode().strip()
    return {
        "Java": ["java", *QUICK_JVM, "-cp", f"{BUILT / 'java'}:{jars}", "Digest"],
        "PyPI's librdkafka": [build_python(), SOURCES / "python/digest.py"],
        "Debian's librdkafka": [sys.executable, SOURCES / "python/digest.py"],
    }


@pytest.mark.sanitize
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_stream_is_refused_with_its_cause(client, topic, fault):
    case, words = FAULTS[fault]
    result = client.produce(topic, case.batch(now_ms()))
    assert result.error == Error.INVALID_RECORD
    assert words in result.message
    assert client.append(topic, b"next") == 0


def test_a_record_may_have_as_many_headers_as_librdkafka_reads(client, topic):
    crowded = record_streams.with_headers(100_000).batch(now_ms())
    assert client.produce(topic, crowded).error == Error.NONE


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", KINDS)
def test_sound_streams_are_accepted_and_decoded_as_the_libraries_do(client, name, kind):
    log = Log(client, name)
    log.fill(kind, range(-300, 0))
    assert not log.faults


def gzip_in_blocks(body, memory_level):
    """The less memory zlib has, the smaller its blocks are."""
    deflater = zlib.compressobj(wbits=16 + 15, memLevel=memory_level)
    return deflater.compress(body) + deflater.flush()


def zstd_with_window(bits):
    parameters = zstandard.ZstdCompressionParameters(window_log=bits, write_checksum=True)
    return zstandard.ZstdCompressor(compression_params=parameters).compress


@pytest.mark.sanitize
def test_matches_reach_back_past_records_that_are_done_with(client, topic):
    """Each stream has a checksum, so it is accepted only if every byte was decoded right."""
    random = Random(1)
    values = [random_value(random) for _ in range(100)]
    records = [Record(value) for value in random.choices(values, k=1000)]
    body = b"".join(encode_record(record, delta) for delta, record in enumerate(records))
    assert len(body) > 2**20
    payloads = [
        *(("gzip", gzip_in_blocks(body, memory)) for memory in (1, 5, 9)),
        ("lz4", lz4.frame.compress(body, block_linked=False, content_checksum=True)),
        *(("zstd", zstd_with_window(bits)(body)) for bits in (10, 15, 18, 22)),
    ]
    for codec, payload in payloads:
        result = client.produce(topic, wrap(payload, len(records), codec))
        assert result.error == Error.NONE, result.message


@pytest.mark.full
@pytest.mark.timeout(600 * ROUNDS)
def test_consumers_decode_what_is_accepted(broker, client, name, consumers):
    log = Log(client, name)
    for kind in KINDS:
        log.fill(kind, range(1500 * ROUNDS))
    log.fill("old messages", range(200 * ROUNDS))
    misread = {who: log.misread_by(command, broker.address) for who, command in consumers.items()}
    log.faults += [
        f"{who}: {label}: {got}" for who in misread for label, got in misread[who].items()
    ]
    assert not log.faults, "\n".join(log.faults)


@pytest.mark.full
@pytest.mark.timeout(600 * ROUNDS)
def test_java_decodes_accepted_lz4_without_its_native_library(broker, client, name, consumers):
    """With no folder to unpack that library in, it uses a decoder that is written in Java."""
    log = Log(client, name)
    log.fill("lz4", range(1000 * ROUNDS))
    program, *arguments = consumers["Java"]
    command = [program, f"-Djava.io.tmpdir={os.devnull}", *arguments]
    assert log.misread_by(command, broker.address) == {}


@pytest.mark.full
def test_consumers_decode_what_the_broker_compresses(broker, client, admin, name, consumers):
    log, random = Log(client, name), Random(1)
    levels = {"gzip": [-1, 0, 1, 9], "snappy": [], "lz4": [1, 9, 17], "zstd": [-131072, 3, 22]}
    for codec in levels:
        for level in levels[codec] or [None]:
            chosen = {} if level is None else {f"compression.{codec}.level": level}
            admin.set(log.topic, {"compression.type": codec} | chosen)
            # The last is larger than what the broker compresses in one piece.
            sent = [[random_value(random) for _ in range(count)] for count in (1, 3, 50)]
            for values in [*sent, [b"%d" % number * 2**20 for number in range(5)]]:
                plain = Batch(batch(*values, codec="gzip" if codec == "zstd" else "zstd"), 0)
                result = client.produce(log.topic, plain.data)
                assert result.error == Error.NONE, result
                log.expect(f"{codec} at level {level}", result.base_offset, plain.records())
    assert {each.codec for each in client.batches(log.topic)} == set(levels)
    for who, command in consumers.items():
        assert log.misread_by(command, broker.address) == {}, who


# Java and librdkafka compress with zlib, liblz4 and libzstd, whose every level is among the seeded
# streams. Go's clients have compressors of their own.
GO_LEVELS = {"gzip": [-2, *range(1, 10)], "zstd": [1, 2, 3, 4]}
LEVELS = [
    (Library(java, "callback"), {"gzip": [1], "lz4": [17], "zstd": [-100, 19]}),
    (Library(pypi, "confluent_kafka"), {"gzip": [1, 9], "lz4": [12], "zstd": [1, 12]}),
    (Library(go, "franz-go"), GO_LEVELS | {"lz4": [1 << 9, 1 << 17], "snappy": [0]}),
    (Library(go, "sarama"), GO_LEVELS | {"zstd": [1, 3, 6, 22]}),
]


@pytest.mark.full
@pytest.mark.parametrize(("library", "levels"), LEVELS, ids=[each.variant for each, _ in LEVELS])
def test_producers_are_accepted_at_any_level(broker, client, name, library, levels):
    topic, random = client.create(name), Random(1)
    records = [(0, Record(random_value(random, 30_000))) for _ in range(100)]
    settings = [f"{codec}:{level}" for codec in levels for level in levels[codec]]
    for number, setting in enumerate(settings):
        places = library.on(broker).produce(topic, records, setting)
        assert places[-1] == (0, (number + 1) * len(records) - 1), setting
