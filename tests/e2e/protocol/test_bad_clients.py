"""A bad client gets an error or a closed socket, costs bounded memory, and harms nobody else."""

import contextlib
import random
import re
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from support.batches import COMPRESS, Record, batch, encode_record, flip, values_of, wrap
from support.broker import KIB, MIB
from support.client import LATEST, each_partition, is_served, one_partition, only_partition
from support.codec import frame, varint, zigzag
from support.errors import Error
from support.marks import millrace_only
from support.storage import append_values
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

# What a broker with these budgets may use, with room for its own code, journals and allocator.
TIGHT = {
    "cache_bytes": 8 * MIB,
    "queued_max_request_bytes": 32 * MIB,
    "queued_max_reply_bytes": 16 * MIB,
    "socket_request_max_bytes": 16 * MIB,
}
MEMORY_BYTES = 160 * MIB
TOO_LARGE = {Error.MESSAGE_TOO_LARGE, Error.CORRUPT_MESSAGE, Error.INVALID_RECORD}


def header(key, version):
    return struct.pack(">hhih", key, version, 1, -1)


MALFORMED = {
    "negative length": struct.pack(">i", -1),
    "no length": frame(b""),
    "length above the limit": struct.pack(">i", 100 * MIB + 1),
    "half a header": frame(b"\0\3\0"),
    "HTTP": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "TLS": bytes.fromhex("16030100f8010000f40303") + bytes(242),
    "unknown API": frame(header(999, 0)),
    "negative API": frame(header(-1, 0)),
    "unknown version": frame(header(3, 99) + bytes(20)),
    "negative version": frame(header(3, -1) + bytes(20)),
    "client id overruns": frame(struct.pack(">hhih", 3, 1, 1, 500) + b"short"),
    "array overruns": frame(header(3, 1) + struct.pack(">i", 2**31 - 1)),
    "flexible array overruns": frame(header(3, 9) + b"\0" + varint(2**32 - 1)),
    "null name": frame(header(3, 1) + struct.pack(">ih", 1, -1)),
    "endless varint": frame(header(3, 9) + b"\xff" * 100),
    "tag overruns": frame(header(3, 9) + b"\1\0" + varint(2**31)),
}


def assert_healthy(broker):
    with broker.connect() as client:
        if client.describe("healthy").error:
            client.create("healthy", partitions=2)
        for index in (0, 1):
            offset = client.append("healthy", b"carries on", partition=index)
            assert client.values("healthy", index, offset) == [b"carries on"]


def send_what_is_taken(client, data, patience_s):
    """Returns how much was sent before the broker stopped reading, or hung up."""
    rest = memoryview(data)
    usual_patience_s = client.socket.gettimeout()
    client.socket.settimeout(patience_s)
    with contextlib.suppress(TimeoutError, ConnectionError):
        while rest:
            rest = rest[client.socket.send(rest) :]
    client.socket.settimeout(usual_patience_s)
    return len(data) - len(rest)


def wait_for_no_connections(broker):
    """What is left are the listeners, with the one for metrics."""

    def open_sockets():
        return sum(path.startswith("socket:") for path in broker.open_paths())

    wait_until(lambda: open_sockets() == len(broker.ports()) + 1, "connections to be closed")


def sample_requests(client, topic):
    """A good request for each API, in a plain version and a flexible one."""
    fields = {
        "Produce": {"topics": one_partition(topic, records=batch(b"value", codec="lz4"))},
        "Fetch": {"topics": one_partition(topic, offset=0)},
        "ListOffsets": {"topics": one_partition(topic, timestamp=1000)},
        "Metadata": {"topics": [{"name": topic}]},
        "FindCoordinator": {"key": "group", "keys": ["group"]},
        "CreateTopics": {"topics": [{"name": topic, "configs": [{"name": "a", "value": "b"}]}]},
        "DeleteTopics": {"names": ["absent"], "topics": [{"name": "absent"}]},
        "InitProducerId": {},
        "OffsetForLeaderEpoch": {"topics": one_partition(topic, leader_epoch=0)},
    }
    plain = {"Produce": 7, "Fetch": 11, "Metadata": 5, "CreateTopics": 4}
    return [
        client.encode(api, version, **fields[api])
        for api in fields
        for version in (plain.get(api, 1), None)
    ]


@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_request_closes_its_connection(broker, client, fault):
    client.socket.sendall(MALFORMED[fault])
    assert client.is_closed_unanswered()
    assert_healthy(broker)


def test_a_request_cut_short_at_any_byte_closes_its_connection(broker, client, topic):
    for request in sample_requests(client, topic):
        for size in range(len(request)):
            with broker.connect() as sender:
                sender.socket.sendall(frame(request[:size]))
                assert sender.is_closed_unanswered(), request[:size]
    assert broker.connect().offset_at(topic, LATEST) == 0


def test_a_request_with_any_one_byte_changed_harms_nobody(launch):
    broker = launch(**TIGHT)
    client = broker.connect()
    client.append(client.create("events"), b"value")
    for request in sample_requests(client, "events"):
        for position in range(len(request)):
            with broker.connect() as sender, contextlib.suppress(ConnectionError):
                sender.socket.sendall(frame(flip(request, position)))
                sender.is_silent_for(0.05)
    assert set(broker.connect().values("events")) == {b"value"}
    assert_healthy(broker)
    broker.assert_peak_memory_below(MEMORY_BYTES)


def test_a_refusal_is_logged_with_who_asked_for_what_as_plain_text(launch):
    broker = launch()
    client = broker.connect(client_id=b"sly\n\x1b[2J%s%n\xff")
    client.send("Metadata", 99, topics=None)
    assert client.is_closed_unanswered()
    line = broker.wait_for_log(r".*sly.*")[0]
    assert r"sly\x0a\x1b[2J%s%n\xff" in line
    assert "{}:{}".format(*client.socket.getsockname()) in line
    assert re.search(r"Metadata.*\b(v)?99\b", line)


def test_a_flood_of_refusals_does_not_flood_the_log(launch):
    broker = launch()
    started = time.monotonic()
    for _ in range(2000):
        with broker.connect() as client:
            client.socket.sendall(MALFORMED["unknown API"])
            assert client.is_closed_unanswered()
    assert len(broker.log.splitlines()) < 100 * (time.monotonic() - started + 2)


def test_promising_a_large_request_reserves_nothing(launch):
    broker = launch(socket_transfer_timeout_ms=600_000)
    for _ in range(200):
        broker.connect().socket.sendall(struct.pack(">i", 100 * MIB) + header(0, 7))
    assert_healthy(broker)
    broker.assert_peak_memory_below(64 * MIB)


def test_requests_that_never_end_are_held_to_the_budget_and_then_dropped(launch):
    broker = launch(socket_transfer_timeout_ms=500, **TIGHT)
    almost_all = frame(header(0, 7) + bytes(15 * MIB))[:-1]
    clients = [broker.connect() for _ in range(24)]
    with ThreadPoolExecutor(len(clients)) as pool:
        sending = [pool.submit(send_what_is_taken, each, almost_all, 10) for each in clients]
        assert_healthy(broker)
    assert max(each.result() for each in sending) == len(almost_all)
    assert all(client.is_closed_unanswered() for client in clients)
    assert_healthy(broker)
    broker.assert_peak_memory_below(MEMORY_BYTES)


def test_large_requests_that_together_exceed_the_budget_all_succeed(launch):
    broker = launch(**TIGHT)
    broker.connect().create("events", partitions=12)
    topics = each_partition("events", range(12), records=batch(bytes(1000 * KIB)))
    clients = [broker.connect() for _ in range(16)]
    with ThreadPoolExecutor(len(clients)) as pool:
        replies = list(pool.map(lambda client: client.call("Produce", topics=topics), clients))
    assert {each.error for reply in replies for each in reply.topics[0].partitions} == {Error.NONE}
    assert clients[0].offset_at("events", LATEST, 11) == len(clients)
    broker.assert_peak_memory_below(MEMORY_BYTES)


def test_a_request_that_drips_in_is_dropped_but_a_quiet_client_is_not(launch):
    broker = launch(socket_transfer_timeout_ms=300)
    quiet, dripping, stuck = (broker.connect() for _ in range(3))
    quiet.call("ApiVersions")
    stuck.socket.sendall(b"\0\0")
    dripping.socket.sendall(struct.pack(">i", 1500))
    assert_healthy(broker)
    dripped = 0
    while dripping.is_silent_for(0.02):
        dripped += send_what_is_taken(dripping, b"\0", 1)
    assert dripped < 1500
    assert dripping.is_closed_unanswered()
    assert stuck.is_closed_unanswered()
    assert quiet.call("ApiVersions").error == Error.NONE


def test_an_idle_connection_is_closed_but_not_one_that_awaits_a_poll(launch):
    broker = launch(connections_max_idle_ms=1000, socket_transfer_timeout_ms=1000)
    poller = broker.connect()
    poller.start_poll(one_partition(poller.create("events"), offset=0))
    assert poller.is_silent_for(0.3)
    assert broker.connect().is_closed_unanswered()
    broker.connect().append("events", b"news")
    assert values_of(only_partition(poller.receive()).records) == [b"news"]


@pytest.mark.parametrize("behind_a_poll", [False, True])
def test_a_client_that_asks_without_reading_is_made_to_wait(launch, behind_a_poll):
    broker = launch(**TIGHT)
    client = broker.connect()
    client.create("events", partitions=100)
    if behind_a_poll:
        client.start_poll(one_partition("events", offset=0))
    requests = frame(client.encode("Metadata", topics=None)) * 3_000_000
    assert send_what_is_taken(client, requests, 0.5) < len(requests)
    assert_healthy(broker)
    broker.assert_peak_memory_below(MEMORY_BYTES)


@pytest.mark.parametrize("segment_bytes", [4 * MIB, 1024 * MIB], ids=["sealed", "active"])
def test_stalled_readers_are_held_to_the_budget_and_then_dropped(launch, segment_bytes):
    broker = launch(socket_transfer_timeout_ms=500, log_segment_bytes=segment_bytes, **TIGHT)
    with broker.connect() as client:
        values = append_values(client, client.create("events"), count=40, size=512 * KIB)
    for _ in range(24):
        reader = broker.connect()
        reader.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
        for _ in range(16):
            reader.start_poll(one_partition("events", offset=0))
    assert_healthy(broker)
    with broker.connect() as client:
        assert client.values("events") == values
    wait_for_no_connections(broker)
    broker.assert_peak_memory_below(MEMORY_BYTES)


def test_clients_that_vanish_in_mid_request_leave_nothing_open(launch):
    broker = launch(log_segment_bytes=2 * MIB)
    with broker.connect() as client:
        append_values(client, client.create("events", partitions=2), count=12, size=512 * KIB)
    generator = random.Random(10)
    for _ in range(150):
        with broker.connect() as client:
            abortive = struct.pack("ii", generator.randrange(2), 0)
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, abortive)
            client.send("Produce", topics=one_partition("events", records=batch(b"a")))
            client.start_poll(one_partition("events", generator.randrange(2), offset=0))
            client.is_silent_for(generator.choice([0, 0.005]))
    wait_for_no_connections(broker)
    assert_healthy(broker)


@pytest.mark.parametrize("codec", [codec for codec in COMPRESS if codec != "none"])
def test_a_batch_may_expand_only_to_the_limit(launch, codec):
    client = launch(message_max_decompressed_bytes=4 * MIB).connect()
    client.create("events")
    assert client.produce("events", batch(bytes(4 * MIB), codec=codec)).error in TOO_LARGE
    assert client.append("events", bytes(4 * MIB - KIB), codec=codec) == 0


def zstd_bomb(size, window_log):
    """One good record of zeroes, compressed without ever being held."""
    start = bytes(3) + zigzag(-1) + zigzag(size)
    settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=window_log)
    stream = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    pieces = [zigzag(len(start) + size + 1) + start, *[bytes(MIB)] * (size // MIB), zigzag(0)]
    return wrap(b"".join(map(stream.compress, pieces)) + stream.flush(), codec="zstd")


def test_decompression_bombs_are_refused_in_bounded_memory(launch):
    broker = launch(**TIGHT, memory_bytes=512 * MIB)
    zeroes = encode_record(Record(bytes(200 * MIB)), 0)
    bombs = [wrap(COMPRESS[codec](zeroes), codec=codec) for codec in ("gzip", "lz4")]
    bombs += [zstd_bomb(1024 * MIB, window_log=20), zstd_bomb(200 * MIB, window_log=30)]
    bombs += [wrap(varint(claim) + bytes(100), codec="snappy") for claim in (2**30, 2**32 - 1)]
    bomber = broker.connect()
    bomber.create("events")
    for bomb in bombs * 2:
        assert len(bomb) < MIB
        bomber.send("Produce", topics=one_partition("events", records=bomb))
    assert_healthy(broker)
    assert {only_partition(bomber.receive()).error for _ in bombs * 2} <= TOO_LARGE
    assert bomber.offset_at("events", LATEST) == 0
    broker.assert_peak_memory_below(MEMORY_BYTES)


def crowded(start, item, end=b""):
    count = 15 * MIB // len(item)
    return frame(start + varint(count + 1) + item * count + end)


CROWDED = {
    "Metadata": lambda: crowded(header(3, 9) + b"\0", b"\1\0", bytes(4)),
    "Produce": lambda: crowded(header(0, 9) + bytes(3) + b"\1" + bytes(4), b"\1\1\0", b"\0"),
    "FindCoordinator": lambda: crowded(header(10, 4) + bytes(2), b"\1", b"\0"),
    "DeleteTopics": lambda: crowded(header(20, 4) + b"\0", b"\1", bytes(5)),
}


@pytest.mark.parametrize("api", CROWDED)
def test_millions_of_tiny_items_cost_bounded_memory(launch, api):
    broker = launch(**TIGHT)
    client = broker.connect()
    send_what_is_taken(client, CROWDED[api](), 10)
    assert not client.is_silent_for(60)
    assert_healthy(broker)
    broker.assert_peak_memory_below(MEMORY_BYTES)


def test_naming_one_large_topic_many_times_costs_bounded_memory(launch):
    broker = launch(**TIGHT)
    client = broker.connect()
    client.send("Metadata", 1, topics=[{"name": client.create("a", partitions=2000)}] * 20_000)
    assert not client.is_silent_for(60)
    assert_healthy(broker)
    broker.assert_peak_memory_below(MEMORY_BYTES)


def test_connections_are_bounded(launch):
    broker = launch(max_connections=10)
    clients = [broker.connect() for _ in range(10)]
    assert all(client.call("ApiVersions").error == Error.NONE for client in clients)
    assert not is_served(broker.connect())
    broker.disconnect()
    wait_until(lambda: is_served(broker.connect()), "room for a connection")


def test_connections_cannot_use_up_the_descriptors_that_storage_needs(new_broker):
    broker = new_broker(log_segment_bytes=KIB)
    broker.program = ["prlimit", "--nofile=512", *broker.program]
    client = broker.start().connect()
    client.create("events", partitions=50)
    for _ in range(600):
        broker.connect()
    stored = [append_values(client, "events", 3, 600, index) for index in range(50)]
    assert [client.values("events", index) for index in range(50)] == stored
    client = broker.restart()
    assert [client.values("events", index) for index in range(50)] == stored


def test_producer_states_are_bounded_and_the_latest_is_kept(launch):
    client = launch(max_producer_states=100).connect()
    client.create("events")
    batches = [batch(b"a", producer_id=number, epoch=0, sequence=0) for number in range(1000)]
    assert [client.produce("events", each).base_offset for each in batches] == list(range(1000))
    assert client.produce("events", batches[-1]).base_offset == 999
    assert client.produce("events", batches[0]).base_offset == 1000
