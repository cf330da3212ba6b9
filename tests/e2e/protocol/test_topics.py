"""Listing, creating and deleting topics."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import batch
from support.broker import KIB
from support.client import LATEST, one_partition, only_partition, partitions_of, produce_topics
from support.errors import Error
from support.marks import either_ending, millrace_only
from support.waiting import wait_until

pytestmark = pytest.mark.sanitize

NOT_THERE_YET = (Error.UNKNOWN_TOPIC_OR_PARTITION, Error.LEADER_NOT_AVAILABLE)
BAD_NAMES = ["", ".", "..", "../escape", "a/b", "a b", "naïve", "nul\0", "x" * 250]
UNKNOWN_ID = bytes(range(16))


def create_by_asking(client, name, version=None):
    def found():
        topic = client.describe(name, version, allow_auto_creation=True)
        assert topic.error == Error.NONE or topic.error in NOT_THERE_YET
        return topic.error == Error.NONE and topic

    return wait_until(found, f"{name} to be created")


def listed(client, version, topics):
    return [topic.name for topic in client.call("Metadata", version, topics=topics).topics]


def test_an_empty_list_means_all_topics_only_in_metadata_0(client, topic):
    assert topic in listed(client, 0, [])
    for version in (1, 8, 12):
        assert listed(client, version, []) == []
        assert topic in listed(client, version, None)


def test_a_topic_named_twice_is_described_once(client, topic):
    assert listed(client, 12, [{"name": topic}] * 2) == [topic]


def test_a_topic_is_described_by_its_id(client, topic):
    (found,) = client.call("Metadata", topics=[{"id": client.describe(topic).id}]).topics
    assert (found.error, found.name, len(found.partitions)) == (Error.NONE, topic, 4)
    (found,) = client.call("Metadata", topics=[{"id": UNKNOWN_ID}]).topics
    assert (found.error, found.id) == (Error.UNKNOWN_TOPIC_ID, UNKNOWN_ID)


@pytest.mark.parametrize("version", [0, 3, 4, 12])
def test_asking_for_a_topic_creates_it(client, name, version):
    assert len(create_by_asking(client, name, version).partitions) == 1
    client.wait_for_leaders(name)
    assert client.append(name, b"a") == 0


def test_a_request_may_decline_creation(client, name):
    found = client.describe(name, allow_auto_creation=False)
    assert (found.error, found.partitions) == (Error.UNKNOWN_TOPIC_OR_PARTITION, [])
    assert client.try_create(name).error == Error.NONE


def test_the_broker_may_forbid_creation_by_asking_and_deletion(launch):
    client = launch(auto_create_topics_enable="false", delete_topic_enable="false").connect()
    for version in (0, 12):
        found = client.describe("events", version, allow_auto_creation=True)
        assert found.error == Error.UNKNOWN_TOPIC_OR_PARTITION
    client.create("events")
    assert client.delete("events").error == Error.TOPIC_DELETION_DISABLED
    assert client.topic_names() == {"events"}


def test_the_default_partition_count_applies(launch):
    client = launch(num_partitions=5).connect()
    assert len(create_by_asking(client, "asked").partitions) == 5
    made = client.try_create("made", partitions=-1, replicas=-1)
    assert (made.error, made.partitions, made.replicas) == (Error.NONE, 5, 1)


def test_all_who_race_to_ask_for_a_topic_get_the_same_one(broker, name):
    clients = [broker.connect() for _ in range(12)]
    with ThreadPoolExecutor(len(clients)) as pool:
        for attempt in range(5):
            names = [f"{name}-{attempt}"] * len(clients)
            assert len({topic.id for topic in pool.map(create_by_asking, clients, names)}) == 1


def test_one_wins_a_race_to_create_a_topic(broker, name):
    clients = [broker.connect() for _ in range(12)]
    for count, client in enumerate(clients, 1):
        client.send("CreateTopics", topics=[{"name": name, "partitions": count}])
    errors = [client.receive().topics[0].error for client in clients]
    assert sorted(errors) == [Error.NONE] + [Error.TOPIC_ALREADY_EXISTS] * 11
    clients[0].wait_for_leaders(name)
    assert len(clients[0].describe(name).partitions) == errors.index(Error.NONE) + 1


@millrace_only
def test_a_topic_is_usable_on_every_shard_once_its_creation_is_answered(launch):
    broker = launch(shard_count=4, num_partitions=8)
    creator, *producers = (broker.connect() for _ in range(5))
    for number in range(20):
        name = f"topic-{number}"
        if number % 2:
            create_by_asking(creator, name)
        else:
            assert creator.try_create(name).error == Error.NONE
        topics = produce_topics(name, dict.fromkeys(range(8), batch(b"a")))
        for producer in producers:
            producer.send("Produce", topics=topics)
        for producer in producers:
            assert {each.error for each in partitions_of(producer.receive()).values()} == {0}


@millrace_only
def test_a_pipeline_creates_fills_deletes_and_creates_again(client, name):
    for _ in range(5):
        client.send("CreateTopics", topics=[{"name": name}])
        client.send("Produce", topics=one_partition(name, records=batch(b"a")))
        client.send("DeleteTopics", topics=[{"name": name}])
        client.send("Produce", topics=one_partition(name, records=batch(b"b")))
    for _ in range(5):
        assert client.receive().topics[0].error == Error.NONE
        assert only_partition(client.receive()).base_offset == 0
        assert client.receive().topics[0].error == Error.NONE
        assert only_partition(client.receive()).error == Error.UNKNOWN_TOPIC_OR_PARTITION


@pytest.mark.parametrize("bad_name", BAD_NAMES, ids=lambda name: ascii(name[:12]))
def test_a_bad_name_is_refused(client, bad_name):
    made = client.try_create(bad_name)
    assert (made.error, bool(made.message)) == (Error.INVALID_TOPIC_EXCEPTION, True)
    found = client.describe(bad_name, allow_auto_creation=True)
    assert found.error == Error.INVALID_TOPIC_EXCEPTION
    assert bad_name not in client.topic_names()


def test_awkward_names_hold_records_across_a_restart_and_can_be_deleted(launch):
    broker = launch()
    client = broker.connect()
    names = ["x" * 249, "-", "a-0", "a", "A", "...", "metadata.db", "millrace", "a-0-delete"]
    for name in names:
        client.append(client.create(name, partitions=11), name.encode(), partition=10)
    client = broker.restart()
    for name in names:
        assert client.values(name, 10) == [name.encode()]
        assert client.delete(name).error == Error.NONE


def test_names_that_differ_only_by_dot_and_underscore_collide(client, name):
    client.create(f"{name}.a")
    assert client.try_create(f"{name}_a").error == Error.INVALID_TOPIC_EXCEPTION


def assigned(*brokers_by_index):
    return [{"index": index, "brokers": brokers} for index, brokers in brokers_by_index]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"partitions": 0}, Error.INVALID_PARTITIONS),
        ({"partitions": -2}, Error.INVALID_PARTITIONS),
        ({"replicas": 0}, Error.INVALID_REPLICATION_FACTOR),
        ({"replicas": 3}, Error.INVALID_REPLICATION_FACTOR),
        ({"configs": {"retention.mss": 1}}, Error.INVALID_CONFIG),
        ({"configs": {"retention.ms": "soon"}}, Error.INVALID_CONFIG),
        ({"configs": {"segment.bytes": 1}}, Error.INVALID_CONFIG),
        ({"assignments": assigned((0, [999]))}, Error.INVALID_REPLICA_ASSIGNMENT),
        ({"assignments": assigned((0, []))}, Error.INVALID_REPLICA_ASSIGNMENT),
        ({"assignments": assigned((0, [1])), "partitions": 1}, Error.INVALID_REQUEST),
    ],
    ids=str,
)
@pytest.mark.parametrize("validate_only", [False, True])
def test_a_bad_topic_is_refused_with_a_reason(client, name, fields, error, validate_only):
    made = client.try_create(name, validate_only=validate_only, **fields)
    assert (made.error, bool(made.message)) == (error, True)
    assert name not in client.topic_names()


def test_partitions_may_be_assigned_by_hand_without_gaps(client, name):
    own = [client.call("Metadata", topics=[]).brokers[0].node_id]
    for bad in (assigned((0, own), (2, own)), assigned((0, own), (0, own)), assigned((0, own * 2))):
        assert client.try_create(name, assignments=bad).error == Error.INVALID_REPLICA_ASSIGNMENT
    made = client.try_create(name, assignments=assigned((1, own), (0, own)))
    assert (made.error, made.partitions) == (Error.NONE, 2)


def test_validating_creates_nothing(client, name):
    assert client.try_create(name, validate_only=True).error == Error.NONE
    assert client.try_create(name).error == Error.NONE
    assert client.try_create(name, validate_only=True).error == Error.TOPIC_ALREADY_EXISTS


def test_each_topic_of_a_request_has_its_own_result(client, topic):
    names = [topic, f"{topic}-new", f"{topic}-twice", f"{topic}-twice", "bad name"]
    reply = client.call("CreateTopics", topics=[{"name": name} for name in names])
    assert {made.name: made.error for made in reply.topics} == {
        topic: Error.TOPIC_ALREADY_EXISTS,
        f"{topic}-new": Error.NONE,
        f"{topic}-twice": Error.INVALID_REQUEST,
        "bad name": Error.INVALID_TOPIC_EXCEPTION,
    }


@millrace_only
def test_the_partitions_of_a_broker_are_bounded(launch):
    client = launch(max_partitions=10).connect()
    client.create("first", partitions=8)
    refusals = [client.try_create("second", partitions=count) for count in (3, 2**31 - 1)]
    assert {each.error for each in refusals} <= {Error.INVALID_PARTITIONS, Error.POLICY_VIOLATION}
    assert "max.partitions" in refusals[0].message
    client.delete("first")
    client.create("second", partitions=10)
    assert client.describe("third", allow_auto_creation=True).error != Error.NONE
    assert client.topic_names() == {"second"}


def test_deleting_an_unknown_topic(client, name):
    assert client.delete(name).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    (deleted,) = client.call("DeleteTopics", topics=[{"id": UNKNOWN_ID}]).topics
    assert deleted.error == Error.UNKNOWN_TOPIC_ID


def test_a_topic_is_deleted_by_its_id_or_name_but_not_both(client, topic):
    topic_id = client.describe(topic).id
    (deleted,) = client.call("DeleteTopics", topics=[{"id": topic_id, "name": topic}]).topics
    assert deleted.error == Error.INVALID_REQUEST
    (deleted,) = client.call("DeleteTopics", topics=[{"id": topic_id}]).topics
    assert (deleted.error, deleted.name, deleted.id) == (Error.NONE, topic, topic_id)


@either_ending
def test_a_topic_made_again_has_a_new_id_and_none_of_the_old_records(launch, ending):
    broker = launch()
    client = broker.connect()
    client.create("events", partitions=2)
    old_id = client.describe("events").id
    for index in (0, 1, 0, 1):
        client.append("events", b"old", partition=index)
    client.delete("events")
    wait_until(lambda: not client.topic_names(), "the topic to go")
    client.create("events", partitions=3)
    assert client.append("events", b"new") == 0

    client = broker.restart(ending)
    assert client.describe("events").id != old_id
    assert [client.values("events", index) for index in range(3)] == [[b"new"], [], []]


@either_ending
def test_topics_and_their_settings_outlast_the_process(launch, ending):
    broker = launch()
    client = broker.connect()
    client.create("kept", partitions=3, configs={"max.message.bytes": 200})
    client.append(client.create("deleted"), b"a")
    before = client.call("Metadata", topics=[{"name": "kept"}])
    client.delete("deleted")

    client = broker.restart(ending)
    after = client.call("Metadata", topics=None)
    assert after.cluster_id == before.cluster_id
    assert [(each.id, len(each.partitions)) for each in after.topics] == [(before.topics[0].id, 3)]
    assert client.produce("kept", batch(bytes(200))).error == Error.MESSAGE_TOO_LARGE


@millrace_only
def test_deletion_frees_the_files(launch):
    broker = launch(log_segment_bytes=64 * KIB)
    client = broker.connect()
    client.create("events", partitions=2)
    for index in (0, 1) * 10:
        client.append("events", bytes(30 * KIB), partition=index)
    wait_until(lambda: list(broker.data.rglob("*.log")), "a segment")
    client.delete("events")

    def is_gone():
        with contextlib.suppress(FileNotFoundError):
            return not [*broker.data.rglob("*.log"), *broker.data.glob("events*")]

    wait_until(is_gone, "the files to go")
    wait_until(
        lambda: not any("(deleted)" in path for path in broker.open_paths()), "them to be closed"
    )


@millrace_only
def test_deletion_races_with_producers_and_consumers(launch):
    broker = launch(log_segment_bytes=64 * KIB)
    admin, producer, consumer = (broker.connect() for _ in range(3))
    expected = {Error.NONE, Error.UNKNOWN_TOPIC_OR_PARTITION, Error.NOT_LEADER_OR_FOLLOWER}
    for _ in range(15):
        admin.create("events")
        assert admin.offset_at("events", LATEST) == 0
        for _ in range(20):
            producer.send("Produce", topics=one_partition("events", records=batch(bytes(20 * KIB))))
            consumer.send("Fetch", topics=one_partition("events", offset=0, max_bytes=64 * KIB))
        assert admin.delete("events").error == Error.NONE
        for each in [producer, consumer] * 20:
            assert only_partition(each.receive()).error in expected
