"""Requests wait their turn for memory, and those that wait for records hold up no one."""

import re
import socket

import pytest

from support.batches import batch, values_of
from support.broker import KIB, MIB
from support.client import each_partition
from support.errors import Error
from support.marks import millrace_only
from support.metrics import metric
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

WIDE = 300
VALUE = bytes(1000)


def wide_topics(**fields):
    return each_partition("wide", range(WIDE), offset=0, **fields)


def values_in(reply):
    return [value for each in reply.topics[0].partitions for value in values_of(each.records)]


def held_bytes(broker, budget):
    return metric(broker, f"millrace_{budget}_memory_bytes")


@pytest.fixture
def tight(launch):
    """Its budget for waiting is too small for any wide fetch to keep its items."""
    broker = launch(shard_count=2, queued_max_waiting_bytes=MIB)
    broker.connect().create("wide", WIDE)
    return broker


def start_wide_polls(broker, count, min_bytes=1, **fields):
    clients = [broker.connect() for _ in range(count)]
    for client in clients:
        client.start_poll(wide_topics(**fields), min_bytes)
    wait_until(
        lambda: (
            held_bytes(broker, "waiting") > count * WIDE * 64
            and held_bytes(broker, "request") + held_bytes(broker, "reply") == 0
        ),
        "the fetches to be waiting",
    )
    return clients


def test_the_start_logs_a_split_that_fits(launch):
    broker = launch(memory_bytes=512 * MIB, cache_bytes=100 * MIB)
    parts = broker.wait_for_log(r"memory.bytes is 512 MiB: (tail cache 100, .*)")[1]
    assert 400 < sum(map(int, re.findall(r"\d+", parts))) <= 448


def test_wide_fetches_wait_cheaply_and_a_record_wakes_them(tight):
    clients = start_wide_polls(tight, 20)
    assert all(client.is_silent_for(0) for client in clients)
    tight.connect().append("wide", b"news", partition=WIDE - 1)
    assert [values_in(client.receive()) for client in clients] == [[b"news"]] * 20
    wait_until(lambda: held_bytes(tight, "waiting") == 0, "the memory to be given back")


def test_a_few_small_requests_are_pipelined_while_large_ones_fill_their_pool(launch):
    """Each frame is charged 3 KiB besides its size, and the pool is 3/4 of the budget."""
    broker = launch(queued_max_request_bytes=16 * MIB, socket_request_max_bytes=6 * MIB)
    client = broker.connect()
    client.start_poll(each_partition(client.create("t"), [0], offset=0))
    wait_until(lambda: held_bytes(broker, "waiting") > 0, "the fetch to be waiting")
    for _ in range(2):
        broker.connect().socket.sendall((6 * MIB - 3 * KIB).to_bytes(4) + bytes(8 * KIB))
    wait_until(lambda: held_bytes(broker, "request") == 12 * MIB, "the pool to be full")
    for _ in range(4):
        client.send("ApiVersions")
    wait_until(lambda: held_bytes(broker, "request") > 12 * MIB + 12 * KIB, "the small requests")


def test_a_wide_fetch_waits_for_its_min_bytes(tight):
    (client,) = start_wide_polls(tight, 1, min_bytes=3 * len(VALUE))
    writer = tight.connect()
    for partition in range(3):
        assert client.is_silent_for(0.05)
        writer.append("wide", VALUE, partition=partition)
    assert values_in(client.receive()) == [VALUE] * 3


def test_a_wide_fetch_ends_with_its_time_its_topic_or_its_client(tight):
    reply = tight.connect().call("Fetch", max_wait_ms=50, min_bytes=1, topics=wide_topics())
    assert [each.high_watermark for each in reply.topics[0].partitions] == [0] * WIDE
    start_wide_polls(tight, 1)[0].close()
    wait_until(lambda: held_bytes(tight, "waiting") == 0, "the memory to be given back")
    (client,) = start_wide_polls(tight, 1)
    tight.connect().delete("wide")
    assert {each.error for each in client.receive().topics[0].partitions} - {Error.NONE}


def test_fetches_with_no_room_to_wait_are_answered_early(tight):
    clients = [tight.connect() for _ in range(50)]
    for client in clients:
        client.start_poll(wide_topics())
    wait_until(lambda: not all(each.is_silent_for(0) for each in clients), "an answer")
    answered = next(each for each in clients if not each.is_silent_for(0))
    assert {each.error for each in answered.receive().topics[0].partitions} == {Error.NONE}
    assert held_bytes(tight, "waiting") <= MIB + 128 * KIB


@pytest.mark.parametrize("count", [2, WIDE])
def test_a_fetch_is_answered_once_every_partition_is_at_its_limit(tight, count):
    reader, writer = tight.connect(), tight.connect()
    writer.call("Produce", topics=each_partition("wide", range(1, count), records=batch(VALUE)))
    topics = each_partition("wide", range(count), offset=0, max_bytes=len(batch(VALUE)))
    reader.start_poll(topics, 10 * MIB)
    assert reader.is_silent_for(0.1)
    writer.append("wide", VALUE)
    assert values_in(reader.receive()) == [VALUE] * count
    reader.start_poll(topics, 10 * MIB)
    assert values_in(reader.receive()) == [VALUE] * count


def settings_of(topic, count):
    return {"resources": [{"type": 2, "name": topic}] * count, "include_documentation": True}


def test_a_request_that_can_never_fit_is_refused_with_the_cause(launch):
    broker = launch(shard_count=1, queued_max_reply_bytes=4 * MIB)
    client = broker.connect()
    client.send("DescribeConfigs", **settings_of(client.create("events"), 2000))
    assert client.is_closed_unanswered()
    broker.wait_for_log(r"DescribeConfigs.* may take 3072 KiB.* raise queued.max.reply.bytes")
    assert broker.connect().append("events", b"carries on") == 0


@pytest.mark.full
def test_clients_that_never_read_starve_no_one(launch):
    broker = launch(shard_count=2, queued_max_reply_bytes=16 * MIB, socket_send_buffer_bytes=4096)
    client = broker.connect()
    fields = settings_of(client.create("events"), 500)
    for _ in range(6):
        silent = broker.connect()
        silent.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        silent.send("DescribeConfigs", **fields)
    reader = broker.connect()
    reader.send("DescribeConfigs", **fields)
    assert client.append("events", b"small") == 0
    assert client.values("events") == [b"small"]
    assert held_bytes(broker, "reply") <= 16 * MIB
    assert len(reader.receive().resources) == 500
    broker.wait_for_log("not reading its reply while others wait")
