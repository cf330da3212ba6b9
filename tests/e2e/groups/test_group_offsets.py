"""Committing, fetching and deleting offsets, and how they are stored."""

import pytest

from support.batches import Record, batch, now_ms
from support.codec import Codec, Reader
from support.errors import Error
from support.groups import (
    COMPLETING,
    EMPTY,
    NO_OFFSET,
    OFFSETS_TOPIC,
    commit_topics,
    offer,
    only_error,
    subscription,
)
from support.marks import every_version, millrace_only
from support.schema import parse

pytestmark = pytest.mark.sanitize

# Kafka's records, each as its key and then its value. They begin with a version.
STORED = parse("""
Offset 1 4 4
  key
    group string
    topic string
    partition int32
  value
    offset int64
    leader_epoch int32 3+
    metadata string
    commit_ms int64
    expire_ms int64 1-1
Group 2 4 4
  key
    group string
  value
    protocol_type string
    generation int32
    protocol string?
    leader string?
    changed_ms int64 2+
    members []
      member_id string
      instance_id string? 3+
      client_id string
      client_host string
      rebalance_timeout_ms int32 1+
      session_timeout_ms int32
      metadata bytes
      assignment bytes
""")


def errors_of(reply):
    return {
        (topic.name, partition.index): partition.error
        for topic in reply.topics
        for partition in topic.partitions
    }


@every_version("OffsetCommit")
def test_commit(group, events, version):
    topics = commit_topics(events, {0: 7, 3: 2**63 - 1}, leader_epoch=5, metadata="naïve ✓")
    assert errors_of(group.try_commit(topics, version)) == {(events, 0): 0, (events, 3): 0}
    assert group.offsets() == {events: {0: 7, 3: 2**63 - 1}}
    found = group.committed(events, [0])[0]
    assert (found.metadata, found.leader_epoch) == ("naïve ✓", 5 if version >= 6 else -1)
    assert (group.state, group.describe().protocol_type) == (EMPTY, "")


@every_version("OffsetCommit", oldest=1)
def test_a_member_commits_only_in_its_generation(group, events, version):
    (member,) = group.form(1)
    assert member.commit(events, {0: 1}, version) == Error.NONE
    for fields, expected in [
        ({"generation": 0}, Error.ILLEGAL_GENERATION),
        ({"generation": 2}, Error.ILLEGAL_GENERATION),
        ({"generation": -1}, Error.ILLEGAL_GENERATION),
        ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
        ({"member_id": ""}, Error.UNKNOWN_MEMBER_ID),
        ({"group": "unheard of"}, Error.ILLEGAL_GENERATION),
    ]:
        assert member.commit(events, {0: 2, 1: 2}, version, **fields) == expected, fields
    assert group.offsets() == {events: {0: 1}}


@every_version("OffsetFetch")
def test_fetch(group, events, version):
    group.store(events, {1: 10}, leader_epoch=3, metadata="note")
    group.store(events, {2: 20})
    found = group.committed(events, [0, 1, 2, 99], version)
    assert {index: (each.offset, each.metadata) for index, each in found.items()} == {
        0: (NO_OFFSET, ""),
        1: (10, "note"),
        2: (20, ""),
        99: (NO_OFFSET, ""),
    }
    assert version < 5 or [found[index].leader_epoch for index in range(3)] == [-1, 3, -1]
    assert group.committed("no-such-topic", [0], version)[0].offset == NO_OFFSET
    assert group.sibling().committed(events, [1], version)[1].offset == NO_OFFSET
    assert group.fetch([], version).topics == []


@every_version("OffsetFetch", oldest=2)
def test_fetch_of_all_topics(group, events, version):
    assert group.offsets(version) == {}
    other = group.client.create(f"{events}-other")
    topics = commit_topics(events, {0: 1, 2: 3}) + commit_topics(other, {0: 4})
    assert only_error(group.try_commit(topics)) == Error.NONE
    assert group.offsets(version) == {events: {0: 1, 2: 3}, other: {0: 4}}


def test_one_fetch_serves_many_groups(group, events):
    groups = [group.sibling() for _ in range(20)]
    for offset, each in enumerate(groups):
        each.store(events, {0: offset})
    some = [{"name": events, "partitions": [0]}]
    asked = [
        {"group": each.id, "topics": some if i % 2 else None} for i, each in enumerate(groups)
    ] + [{"group": group.id, "topics": some}]
    reply = group.client.call("OffsetFetch", groups=asked, require_stable=True)
    assert {each.group: each.topics[0].partitions[0].offset for each in reply.groups} == {
        each.id: offset for offset, each in enumerate(groups)
    } | {group.id: NO_OFFSET}


def test_the_last_commit_wins_even_if_it_goes_back(group, events):
    for offset in (*range(50), 3):
        group.client.send("OffsetCommit", group=group.id, topics=commit_topics(events, {0: offset}))
    assert {only_error(group.client.receive()) for _ in range(51)} == {Error.NONE}
    assert group.offsets() == {events: {0: 3}}
    twice = commit_topics(events, {0: 9}) + commit_topics(events, {0: 8})
    assert only_error(group.try_commit(twice)) == Error.NONE
    assert group.offsets() == {events: {0: 8}}


def test_commits_through_a_rebalance(group, events):
    (member,) = group.form(1)
    newcomer = group.member().start_join()
    member.await_rebalance()
    assert member.commit(events, {0: 1}) == Error.NONE, "it commits before it gives partitions up"
    member.join()
    newcomer.finish_join()
    assert group.state == COMPLETING
    assert member.commit(events, {0: 2}) == Error.REBALANCE_IN_PROGRESS
    assert member.commit(events, {0: 2}, generation=1) == Error.ILLEGAL_GENERATION
    assert group.offsets() == {events: {0: 1}}
    group.distribute(member, newcomer)
    assert newcomer.commit(events, {0: 3}) == Error.NONE
    assert group.offsets() == {events: {0: 3}}


def test_an_outsider_commits_only_while_the_group_is_empty(group, events):
    group.store(events, {0: 1})
    (member,) = group.form(1)
    assert group.commit(events, {0: 2}) == Error.UNKNOWN_MEMBER_ID
    member.leave()
    assert member.commit(events, {0: 3}) == Error.UNKNOWN_MEMBER_ID
    assert group.offsets() == {events: {0: 1}}
    group.store(events, {0: 4})
    assert group.offsets() == {events: {0: 4}}


def test_the_empty_group_id_holds_offsets_as_old_clients_expect(group, events):
    nameless = group.sibling("")
    nameless.store(events, {0: 1})
    assert nameless.offsets()[events] == {0: 1}


def test_a_bad_partition_fails_alone(group, events):
    topics = [
        *commit_topics(events, {0: 1}, metadata="x" * 4096),
        *commit_topics(events, {1: 1}, metadata="x" * 4097),
        *commit_topics(events, {4: 1, -1: 1}),
        *commit_topics("no-such-topic", {0: 1}),
    ]
    assert errors_of(group.try_commit(topics)) == {
        (events, 0): Error.NONE,
        (events, 1): Error.OFFSET_METADATA_TOO_LARGE,
        (events, 4): Error.UNKNOWN_TOPIC_OR_PARTITION,
        (events, -1): Error.UNKNOWN_TOPIC_OR_PARTITION,
        ("no-such-topic", 0): Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert group.offsets() == {events: {0: 1}}
    assert "no-such-topic" not in group.client.topic_names()


def test_the_limit_on_metadata_counts_characters_as_java_does(group, events):
    texts = ["é" * 4096, "é" * 4097, "😀" * 2048, "😀" * 2049]
    topics = [commit_topics(events, {i: 1}, metadata=text)[0] for i, text in enumerate(texts)]
    errors = errors_of(group.try_commit(topics))
    assert [errors[events, i] for i in range(4)] == [0, Error.OFFSET_METADATA_TOO_LARGE] * 2


def test_a_commit_of_nothing_is_answered(group):
    assert group.try_commit([]).topics == []


def test_offset_delete(group, events):
    assert group.delete_offsets(events, [0]).error == Error.GROUP_ID_NOT_FOUND
    group.store(events, {0: 1, 1: 2})
    reply = group.delete_offsets(events, [0, 2, 9])
    assert (reply.error, errors_of(reply)) == (
        Error.NONE,
        {(events, 0): 0, (events, 2): 0, (events, 9): Error.UNKNOWN_TOPIC_OR_PARTITION},
    )
    assert only_error(group.delete_offsets("no-such", [0])) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert group.offsets() == {events: {1: 2}}


def test_offset_delete_spares_the_topics_that_members_read(group, events):
    dropped = group.client.create(f"{events}-dropped")
    group.store(events, {0: 1})
    group.store(dropped, {0: 1})
    reader = group.member(protocols=offer("range", metadata=subscription("other", events)))
    group.settle(group.member(), reader)
    assert only_error(group.delete_offsets(events, [0])) == Error.GROUP_SUBSCRIBED_TO_TOPIC
    assert only_error(group.delete_offsets(dropped, [0])) == Error.NONE
    assert group.offsets() == {events: {0: 1}}


@millrace_only
def test_offset_delete_spares_everything_when_a_subscription_cannot_be_read(group, events):
    group.store(events, {0: 1})
    group.form(1, protocols=offer("range", metadata=b"\0\0\x7f\xff\xff\xff\0"))
    assert only_error(group.delete_offsets(events, [0])) == Error.GROUP_SUBSCRIBED_TO_TOPIC


def test_offset_delete_needs_a_group_of_another_type_to_be_empty(group, events):
    group.store(events, {0: 1})
    (worker,) = group.form(1, protocol_type="connect")
    assert group.delete_offsets(events, [0]).error == Error.NON_EMPTY_GROUP
    worker.leave()
    assert only_error(group.delete_offsets(events, [0])) == Error.NONE
    assert group.offsets() == {}


def test_the_offsets_topic_is_internal_and_compacted(group):
    found = group.client.describe(OFFSETS_TOPIC)
    assert (found.error, found.internal, len(found.partitions)) == (Error.NONE, True, 50)
    resources = [{"type": 2, "name": OFFSETS_TOPIC, "keys": ["cleanup.policy", "segment.bytes"]}]
    (settings,) = group.client.call("DescribeConfigs", resources=resources).resources
    assert {each.name: each.value for each in settings.configs} == {
        "cleanup.policy": "compact",
        "segment.bytes": "104857600",
    }


def test_clients_cannot_write_to_the_offsets_topic(group):
    result = group.client.produce(OFFSETS_TOPIC, batch(Record(b"value", b"key")))
    assert result.error == Error.INVALID_TOPIC_EXCEPTION
    assert b"key" not in [record.key for record in group.client.records(OFFSETS_TOPIC)]


def partition_of(group_id):
    """Java's hash of a string, which runs over its UTF-16."""
    units, value = group_id.encode("utf-16-be"), 0
    for position in range(0, len(units), 2):
        value = (31 * value + int.from_bytes(units[position : position + 2])) % 2**32
    return 0 if value == 2**31 else min(value, 2**32 - value) % 50


def decode(kind, part, data):
    reader = Reader(data)
    decoded = Codec(kind, reader.number("int16")).decode(kind.fields[part], reader)
    assert reader.left == 0
    return decoded


def stored(group, kind):
    """The group's keys and values of one kind, oldest first, as Burrow would read them."""
    found = []
    for record in group.client.records(OFFSETS_TOPIC, partition_of(group.id)):
        if int.from_bytes(record.key[:2]) == kind.key:
            key = decode(kind, 0, record.key)
            if key.group == group.id:
                found.append((key, record.value and decode(kind, 1, record.value)))
    return found


@pytest.mark.parametrize("suffix", ["", "-with-a-long-name", "-größe-群-🦆"])
def test_commits_are_stored_as_kafka_stores_them(group, events, suffix):
    group = group.sibling(group.id + suffix)
    before_ms = now_ms()
    group.store(events, {2: 42}, leader_epoch=7, metadata="note")
    after_ms = now_ms()
    assert only_error(group.delete_offsets(events, [2])) == Error.NONE

    (key, value), tombstone = stored(group, STORED["Offset"])
    assert (key.topic, key.partition) == (events, 2)
    assert (value.offset, value.leader_epoch, value.metadata) == (42, 7, "note")
    assert before_ms - 1000 <= value.commit_ms <= after_ms + 1000
    assert tombstone == (key, None)


def test_members_are_stored_as_kafka_stores_them(group):
    timeouts = {"session_timeout_ms": 100_000, "rebalance_timeout_ms": 200_000}
    (member,) = group.form(1, instance_id="a", **timeouts)
    _, value = stored(group, STORED["Group"])[-1]
    assert (value.protocol_type, value.protocol) == ("consumer", "range")
    assert (value.generation, value.leader) == (1, member.id)
    assert [vars(each) for each in value.members] == [vars(group.describe().members[0]) | timeouts]
    member.leave()
    _, value = stored(group, STORED["Group"])[-1]
    assert (value.generation, value.leader, value.members) == (2, None, [])
    assert group.delete() == Error.NONE
    assert stored(group, STORED["Group"])[-1][1] is None
