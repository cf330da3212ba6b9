"""Many partitions, many connections, and nothing to do."""

import resource
import time

import pytest

from support.batches import batch, values_of
from support.broker import MIB
from support.client import (
    each_partition,
    one_partition,
    only_partition,
    partitions_of,
    produce_topics,
)
from support.errors import Error
from support.marks import millrace_only
from support.metrics import metric

pytestmark = millrace_only

MANY = 10_000


def assert_idle(broker):
    """Some second soon uses under 1% of a core. A busy machine does not add to CPU time."""

    def cpu_s():
        tasks = broker.proc("task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9

    for _ in range(20):
        before = cpu_s()
        time.sleep(1)
        if 0 <= cpu_s() - before < 0.01:
            return
    pytest.fail("the broker never came to rest")


def test_an_idle_broker_costs_almost_nothing(launch):
    broker = launch()
    client = broker.connect()
    client.append(client.create("events"), b"a")
    client.start_poll(one_partition("events", offset=1))
    assert_idle(broker)
    broker.assert_peak_memory_below(50_000_000)


def test_10000_partitions_with_fewer_descriptors(new_broker):
    broker = new_broker()
    broker.program = ["prlimit", "--nofile=1024:4096", *broker.program]
    client = broker.start().connect()
    client.create("wide", partitions=MANY)
    assert len(client.describe("wide").partitions) == MANY

    for count, ending in enumerate(["kill", "stop"], 1):
        batches = {index: batch(b"%d" % index) for index in range(MANY)}
        results = partitions_of(client.call("Produce", topics=produce_topics("wide", batches)))
        assert {(each.error, each.base_offset) for each in results.values()} == {(0, count - 1)}
        broker.assert_peak_memory_below(256 * MIB)

        client = broker.restart(ending)
        reply = client.call("Fetch", topics=each_partition("wide", range(MANY), offset=0))
        fetched = {index: values_of(each.records) for index, each in partitions_of(reply).items()}
        assert fetched == {index: [b"%d" % index] * count for index in range(MANY)}
    assert_idle(broker)
    assert client.delete("wide").error == Error.NONE


def test_10000_connections_poll_and_produce(launch, cleanup):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 1.5 * MANY:
        pytest.skip("needs root to raise the hard limit on descriptors to 15,000")
    # The broker inherits the usual soft limit, and must raise that for itself.
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    broker = launch()
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))

    producer = broker.connect()
    producer.create("events", partitions=2)
    clients = [broker.connect() for _ in range(MANY)]
    for client in clients:
        client.start_poll(one_partition("events", offset=0))
    producer.append("events", b"news")
    for client in clients:
        assert values_of(only_partition(client.receive()).records) == [b"news"]
        client.send("Produce", topics=one_partition("events", 1, records=batch(b"reply")))
    offsets = [only_partition(client.receive()).base_offset for client in clients]
    assert sorted(offsets) == list(range(MANY))
    broker.assert_peak_memory_below(256 * MIB)


def test_a_start_deals_partitions_out_by_what_was_written_to_them(launch):
    def by_shard():
        return [metric(broker, "millrace_shard_partitions", shard=shard) for shard in range(2)]

    broker = launch()
    client = broker.connect()
    topic = client.create("logs", 9)
    client.append(topic, b"a trickle", partition=4)
    client = broker.restart()
    assert sorted(by_shard()) == [4, 5]
    for _ in range(40):
        client.append(topic, bytes(900_000), partition=4)
    client = broker.restart("kill")
    assert by_shard() == [1, 8]
    client.create("more", 4)
    client.delete(topic)
    assert by_shard() == [0, 4]
    client.create("last", 4)
    assert by_shard() == [4, 4]
