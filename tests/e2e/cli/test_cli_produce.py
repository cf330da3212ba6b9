"""`millrace produce`."""

import random
import signal

import pytest
from kafka.partitioner.default import murmur2

from support.batches import CODECS, Record
from support.broker import MIB
from support.cli import Tool, properties
from support.client import LATEST
from support.marks import millrace_only
from support.waiting import PATIENCE_S, wait_until

pytestmark = [pytest.mark.sanitize, pytest.mark.librdkafka]


@pytest.fixture
def produce(broker, client, name):
    """Into a topic of one partition."""
    return Tool("produce", "--topic", client.create(name), broker=broker)


def test_lines_become_records_as_they_are(produce, client, name):
    long = b"x" * 1_040_000
    produce.run(input=b"\xef\xbb\xbfone\r\n\nnul\0\xff\rbyte\n" + long + b"\r\n\ttwo \nlast")
    assert client.values(name) == [b"one", b"", b"nul\0\xff\rbyte", long, b"\ttwo ", b"last"]
    assert {record.key for record in client.records(name)} == {None}
    assert all(batch.header.producer_id >= 0 for batch in client.batches(name))


def test_more_lines_than_the_queue_holds_arrive_in_order(produce, client, name):
    generator = random.Random(1)
    values = [b"%d " % number * generator.randrange(20) for number in range(20_000)]
    counts = produce.json("--max-memory-bytes", 200_000, input=b"\r\n".join([*values, b""]))
    assert counts == {"written": len(values), "failed": 0, "complete": True}
    assert client.values(name) == values


def test_no_input_is_no_record_and_utf16_is_refused(produce, client, name):
    assert produce.json()["written"] == 0
    assert "iconv" in produce.failure(input="one\r\n".encode("utf-16"))
    assert client.values(name) == []


def test_keys_go_where_the_java_client_puts_them(broker, client, name):
    client.create(name, partitions=7)
    keys = [b"", "clé".encode(), *(b"user-%d" % number for number in range(60))]
    produce = Tool("produce", "--topic", name, *properties(parse_key="true"), broker=broker)
    produce.run(input=b"".join(key + b"\tv\n" for key in keys))
    found = {record.key: index for index in range(7) for record in client.records(name, index)}
    assert found == {key: (murmur2(key) & 0x7FFFFFFF) % 7 for key in keys}


def test_headers_keys_and_nulls_are_parsed(produce, client, name):
    style = properties(parse_key="true", parse_headers="TRUE", key_separator="::", null_marker="~")
    produce.run(*style, input=b"a:1,b:~,c:\tk::v::w\n~\t~::\n~\tk::~\n")
    assert client.records(name) == [
        Record(b"v::w", b"k", (("a", b"1"), ("b", None), ("c", b""))),
        Record(b"", None),
        Record(None, b"k"),
    ]


def test_a_line_without_a_key_stops_the_run_unless_that_is_allowed(produce, client, name):
    keyed = produce.having(*properties(parse_key="true", key_separator="="))
    said = keyed.failure(input=b"a=1\nbare\nc=3\n")
    assert "line 2: it has no key.separator" in said
    assert "after line 2 was not sent" in said
    keyed.run(*properties(ignore_error="true"), input=b"bare\n")
    assert client.records(name) == [Record(b"1", b"a"), Record(b"bare")]


def test_lines_that_are_too_large_are_named_and_the_rest_go_in(produce, client, name):
    lines = [b"first", b"x" * 2 * MIB, b"third", b"y" * 65 * MIB, b"fifth"]
    said = produce.failure(input=b"\n".join(lines))
    assert "line 2: Message size too large" in said
    assert "line 4: it is longer than 64 MiB" in said
    assert "2 of 5 lines were not written" in said
    assert client.values(name) == [b"first", b"third", b"fifth"]


def test_a_topic_that_cannot_be_written_fails(broker):
    produce = Tool("produce", "--max-block-ms", 1, broker=broker)
    for name in ("no good", "x" * 600):
        assert "lines were not written" in produce.failure("--topic", name, input=b"one\n")


def test_the_flags_for_codecs_and_acknowledgements(produce, client, name):
    relaxed = produce.having("--request-required-acks", 1)
    for codec in CODECS:
        named = [] if codec == "gzip" else [codec]
        relaxed.run("--compression-codec", *named, "--sync", input=b"%0500d\n" % 1 * 2)
    shapes = [(batch.codec, batch.header.producer_id) for batch in client.batches(name)]
    assert shapes == [(codec, -1) for codec in CODECS for _ in range(2)]


def test_ctrl_c_delivers_the_lines_that_were_read(produce, client, name):
    with produce.running("--timeout", 60_000, "--batch-size", 1000) as process:
        process.stdin.write(b"x" * 2000 + b"\nwaiting\nunfinish")
        wait_until(lambda: client.offset_at(name, LATEST) > 0, "the first record")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == 128 + signal.SIGINT
        assert b"after line 2 was not sent" in process.stderr.read()
    assert client.values(name)[1:] == [b"waiting"]


@millrace_only
def test_lines_outlast_a_restart_of_the_broker_once_each(launch):
    broker = launch()
    client = broker.connect()
    values = [b"%d" % number for number in range(4000)]
    with Tool("produce", "--topic", client.create("events"), broker=broker).running() as process:
        process.stdin.write(b"\n".join(values[:2000]) + b"\n")
        wait_until(lambda: client.offset_at("events", LATEST) > 0, "the first record")
        broker.kill()
        process.stdin.write(b"\n".join(values[2000:]))
        client = broker.start().connect()
        said = process.communicate(timeout=PATIENCE_S)[1]
        assert process.returncode == 0, said
    assert client.values("events") == values


@millrace_only
@pytest.mark.parametrize("ending", ["timeout", "second Ctrl-C"])
def test_lines_that_no_broker_takes_are_counted(launch, ending):
    broker = launch()
    client = broker.connect()
    produce = Tool("produce", "--topic", client.create("events"), broker=broker)
    patience = ["--producer-property", "delivery.timeout.ms=2500"] if ending == "timeout" else []
    with produce.running(*patience) as process:
        process.stdin.write(b"one\n")
        wait_until(lambda: client.offset_at("events", LATEST) > 0, "the first record")
        broker.stop()
        process.stdin.write(b"two\nthree\n" + b"x" * MIB)
        if ending != "timeout":
            process.send_signal(signal.SIGINT)
            assert any(b"Ctrl-C again" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == 1
        assert b"2 of 3 lines were not written" in process.stderr.read()
