"""Brokers learn only what has changed among the groups' offsets, and must never miss a change."""

import random

import pytest

from support.admin import Admin
from support.broker import KIB
from support.client import EARLIEST
from support.errors import Error
from support.groups import OFFSETS_TOPIC, Group
from support.metrics import await_metric, metric, samples
from support.waiting import wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

OFFSET = "kafka_consumergroup_current_offset"


def await_offsets(brokers, expected):
    """`expected` maps each group to its offsets by partition."""

    def shown():
        return sorted(
            (each.labels["consumergroup"], int(each.labels["partition"]), each.value)
            for broker in brokers
            for each in samples(broker)
            if each.name == OFFSET
        )

    rows = sorted((name, *pair) for name, offsets in expected.items() for pair in offsets.items())
    wait_until(lambda: shown() == rows, "the offsets")


def test_removals_are_not_missed_when_there_are_too_many_to_remember(launch):
    broker = launch(offsets_topic_num_partitions=1)
    topic = broker.connect().create("logs", 50)
    # Their long names fill several pages, and make their tombstones large.
    groups = [Group(broker, str(number).ljust(8 * KIB, "x")) for number in range(12)]
    for group in groups:
        group.store(topic, {0: 1, 1: 2})
    Group(broker, "kept").store(topic, dict.fromkeys(range(50), 3))
    kept = {"kept": dict.fromkeys(range(50), 3)}
    await_offsets([broker], kept | {group.id: {0: 1, 1: 2} for group in groups})
    for group in groups:
        assert group.delete() == Error.NONE
    await_offsets([broker], kept)


def test_a_rewind_or_a_removed_offset_protects_records_again(launch):
    broker = launch(log_retention_check_interval_ms=20)
    client = broker.connect()
    settings = {"segment.bytes": KIB, "retention.protected.groups": "archive"}
    topic, group = client.create("audit", 3, settings), Group(broker, "archive")
    for partition in 0, 1, 2:
        for _ in range(6):
            client.append(topic, bytes(600), partition=partition)
    group.store(topic, {0: 5, 1: 5, 2: 5})
    await_metric(broker, OFFSET, 15)
    group.store(topic, {0: 2})
    group.delete_offsets(topic, [1])
    await_metric(broker, OFFSET, 7)
    Admin(broker).set(topic, {"retention.ms": 1})

    def starts():
        return [client.offset_at(topic, EARLIEST, partition) for partition in (0, 1, 2)]

    wait_until(lambda: starts()[0] > 0 and starts()[2] > 0, "retention")
    assert starts() == [2, 0, 5]
    assert metric(broker, "millrace_expired_unread_records_total") == 0


def test_a_broker_that_gains_a_replica_learns_the_offsets_that_it_passed_over(form):
    cluster = form(2)
    topic = cluster.create("logs", replicas=[1])
    witness = cluster.create("witness", replicas=[2])
    group = cluster.group("index")
    group.store(topic, {0: 7})
    group.store(witness, {0: 1})
    await_metric(cluster[2], OFFSET, 1)
    assert cluster.move(topic, [2]).error == Error.NONE
    await_metric(cluster[2], OFFSET, 7, topic=topic)
    await_metric(cluster[1], OFFSET, None)


@pytest.mark.full
def test_offsets_stay_right_through_random_changes_and_lost_brokers(form):
    cluster, chance, expected = form(3), random.Random(14), {}
    topic = cluster.create("logs", 6)

    def change():
        for name in chance.sample([f"group-{number}" for number in range(12)], 8):
            group, partition = cluster.group(name), chance.randrange(6)
            kind = chance.choice(["commit", "commit", "remove", "delete"])
            if kind == "commit" or not expected.get(name):
                offsets = {each: chance.randrange(100) for each in chance.sample(range(6), 3)}
                group.store(topic, offsets)
                expected[name] = expected.get(name, {}) | offsets
            elif kind == "remove":
                assert group.delete_offsets(topic, [partition]).error == Error.NONE
                expected[name].pop(partition, None)
            else:
                assert group.delete() == Error.NONE
                del expected[name]

    change()
    for broker in cluster:
        await_offsets(cluster.running(), expected)
        # The others are not scraped in between, so these changes are likely to be lost with it.
        change()
        broker.kill()
        cluster.await_each(OFFSETS_TOPIC, lambda each: len(each.in_sync) == 2, "to fail over")
        await_offsets(cluster.running(), expected)
        change()
        broker.start()
        cluster.await_whole(OFFSETS_TOPIC)
    await_offsets(cluster.running(), expected)
