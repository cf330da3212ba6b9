"""What a shard does only under load: it gathers appends, holds replies and stretches its laps."""

import random
from pathlib import Path

import pytest

from support.batches import batch
from support.broker import KIB, MIB, is_sanitized
from support.client import one_partition, only_partition, partitions_of, produce_topics
from support.codec import frame
from support.errors import Error
from support.marks import millrace_only
from support.storage import append_values
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]


def test_thousands_of_requests_at_once_keep_their_order(launch):
    """Each connection has two partitions to itself, so every offset is known beforehand."""
    broker = launch()
    generator = random.Random(1)
    clients = [broker.connect() for _ in range(16)]
    topic = clients[0].create("busy", partitions=2 * len(clients))
    sent = {index: [] for index in range(2 * len(clients))}
    expected, streams = [], []
    for number, client in enumerate(clients):
        streams.append(b"")
        for _ in range(300):
            index = 2 * number + generator.randrange(2)
            expected.append((client, (index, Error.NONE, len(sent[index]))))
            sent[index].append(generator.randbytes(20))
            topics = one_partition(topic, index, records=batch(sent[index][-1]))
            streams[-1] += frame(client.encode("Produce", topics=topics))
    for client, stream in zip(clients, streams, strict=True):
        client.socket.sendall(stream)

    for client, answer in expected:
        result = only_partition(client.receive())
        assert (result.index, result.error, result.base_offset) == answer
    assert {index: clients[0].values(topic, index) for index in sent} == sent


def test_a_journal_of_many_partitions_is_replayed_whole_through_a_small_cache(launch):
    partitions = 500
    broker = launch(shard_count=1, cache_bytes=48 * MIB)
    client = broker.connect()
    topic = client.create("wide", partitions=partitions)
    generator = random.Random(2)
    sent = {index: [] for index in range(partitions)}
    for _ in range(12):
        for values in sent.values():
            values.append(generator.randbytes(7 * KIB))
        topics = produce_topics(topic, {index: batch(each[-1]) for index, each in sent.items()})
        results = partitions_of(client.call("Produce", topics=topics)).values()
        assert {result.error for result in results} == {Error.NONE}
    broker.kill()

    client = broker.start(cache_bytes=MIB).connect()
    assert {index: client.values(topic, index) for index in sent} == sent


def test_huge_pages_are_asked_for_only_while_the_cache_is_large(launch):
    """Or the kernel would slowly grow an idle broker back to its peak."""
    if is_sanitized() or not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("it needs jemalloc and transparent huge pages")

    def is_asking():
        return " hg" in broker.proc("smaps").read_text()

    broker = launch()
    client = broker.connect()
    assert not is_asking()
    append_values(client, client.create("events"), count=80, size=512 * KIB)
    assert is_asking()
    assert client.delete("events").error == Error.NONE
    wait_until(lambda: not is_asking(), "the advice to be withdrawn")
