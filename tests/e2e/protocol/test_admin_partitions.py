"""Adding partitions, and describing log folders and the cluster."""

import shutil

import pytest

from support.admin import Admin
from support.batches import batch
from support.client import LATEST
from support.errors import Error
from support.marks import either_ending, every_version, millrace_only
from support.storage import Partition, append_values


def partition_count(client, topic):
    return len(client.describe(topic).partitions)


def sizes_in(folder):
    return {
        (topic.name, partition.index): partition.size_bytes
        for topic in folder.topics
        for partition in topic.partitions
    }


@pytest.mark.sanitize
@every_version("CreatePartitions")
def test_new_partitions_are_usable_at_once_on_every_connection(broker, admin, topic, version):
    clients = [broker.connect() for _ in range(6)]
    clients[0].append(topic, b"old", partition=3)
    topic_id = clients[0].describe(topic).id
    assert admin.add_partitions(topic, 10, version).error == Error.NONE
    for index, client in enumerate(clients, start=4):
        assert client.append(topic, b"new", partition=index) == 0
        assert client.values(topic, index) == [b"new"]
        assert partition_count(client, topic) == 10
    assert clients[0].values(topic, 3) == [b"old"]
    assert clients[0].describe(topic).id == topic_id


@pytest.mark.parametrize("count", [4, 3, 0, -1])
def test_partitions_are_never_removed(admin, client, topic, count):
    client.append(topic, b"kept", partition=3)
    result = admin.add_partitions(topic, count)
    assert result.error == Error.INVALID_PARTITIONS
    assert "4" in result.message
    assert client.values(topic, 3) == [b"kept"]


def test_validating_adds_no_partition(admin, client, topic):
    assert admin.add_partitions(topic, 6, validate_only=True).error == Error.NONE
    assert admin.add_partitions(topic, 2, validate_only=True).error == Error.INVALID_PARTITIONS
    assert partition_count(client, topic) == 4


def test_partitions_are_not_added_to_a_missing_topic(admin, client, name):
    assert admin.add_partitions(name, 2).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert name not in client.topic_names()


def test_new_partitions_may_be_assigned_to_this_broker_alone(admin, client, topic):
    node = int(admin.this_broker[1])

    def add(*replicas):
        return admin.add_partitions(topic, 6, assignments=[{"brokers": each} for each in replicas])

    for wrong in ([[node]], [[node], [node + 1]], [[node], [node, node]], [[node], []]):
        assert add(*wrong).error == Error.INVALID_REPLICA_ASSIGNMENT
    assert partition_count(client, topic) == 4
    assert add([node], [node]).error == Error.NONE
    assert partition_count(client, topic) == 6


@pytest.mark.sanitize
def test_of_several_who_add_the_same_partitions_one_succeeds(broker, admin, topic):
    clients = [broker.connect() for _ in range(6)]
    for client in clients:
        client.send("CreatePartitions", topics=[{"name": topic, "count": 8}])
    errors = sorted(client.receive().topics[0].error for client in clients)
    assert errors == [Error.NONE] + [Error.INVALID_PARTITIONS] * 5
    admin.settle()
    assert partition_count(admin.client, topic) == 8


def test_new_partitions_have_the_settings_of_their_topic(admin, client, name):
    client.create(name, configs={"max.message.bytes": 500})
    admin.add_partitions(name, 3)
    assert client.produce(name, batch(bytes(500)), 2).error == Error.MESSAGE_TOO_LARGE


@millrace_only
def test_added_partitions_count_towards_the_limit(launch):
    admin = Admin(launch(max_partitions=10))
    admin.client.create("events", partitions=4)
    for count in (11, 2**31 - 1):
        assert admin.add_partitions("events", count).error in (
            Error.POLICY_VIOLATION,
            Error.INVALID_PARTITIONS,
        )
    assert "max.partitions" in admin.add_partitions("events", 11).message
    assert admin.add_partitions("events", 10).error == Error.NONE
    assert admin.client.try_create("more", partitions=1).error != Error.NONE


@pytest.mark.sanitize
@either_ending
def test_added_partitions_survive(launch, ending):
    admin = Admin(broker := launch())
    admin.client.append(admin.client.create("events"), b"first")
    admin.add_partitions("events", 3)
    admin.client.append("events", b"second", partition=2)
    assert admin.add_partitions("events", 5).error == Error.NONE

    client = broker.restart(ending)
    values = [client.values("events", index) for index in range(partition_count(client, "events"))]
    assert values == [[b"first"], [], [b"second"], [], []]
    assert client.append("events", b"third", partition=4) == 0


def test_a_topic_made_again_has_only_its_new_partitions(admin, client, topic):
    admin.add_partitions(topic, 6)
    client.append(topic, b"old", partition=5)
    client.delete(topic)
    admin.settle()
    client.create(topic, partitions=2)
    assert partition_count(client, topic) == 2
    admin.add_partitions(topic, 6)
    assert client.offset_at(topic, LATEST, partition=5) == 0


@every_version("DescribeLogDirs")
def test_a_log_folder_reports_the_partitions_asked_for(broker, client, topic, version):
    append_values(client, topic, count=3, size=1000, partition=1)
    topics = [{"name": topic, "partitions": [0, 1, 9]}, {"name": "missing", "partitions": [0]}]
    (folder,) = client.call("DescribeLogDirs", version, topics=topics).folders
    assert (folder.error, folder.path) == (Error.NONE, str(broker.data))
    stored_bytes = sum(len(each.data) for each in client.batches(topic, 1))
    assert sizes_in(folder) == {(topic, 0): 0, (topic, 1): stored_bytes}
    if version >= 4:
        assert folder.total_bytes == shutil.disk_usage(broker.data).total
        assert 0 < folder.usable_bytes < folder.total_bytes


@millrace_only
@pytest.mark.sanitize
def test_each_log_folder_reports_what_it_holds(new_broker):
    broker = new_broker(log_segment_bytes=2000)
    paths = [broker.data / name for name in ("a", "b", "c with space")]
    admin = Admin(broker.start(log_dirs=",".join(map(str, paths))))
    admin.client.create("events", partitions=2)
    admin.add_partitions("events", 6)
    for index in range(6):
        append_values(admin.client, "events", count=index + 1, size=900, partition=index)
    reported = admin.client.call("DescribeLogDirs", topics=None).folders
    broker.stop()

    assert [folder.path for folder in reported] == list(map(str, paths))
    for folder, path in zip(reported, paths, strict=True):
        files = {("events", index): Partition(path, "events", index).files() for index in range(6)}
        on_disk = {key: sum(f.stat().st_size for f in each) for key, each in files.items() if each}
        assert sizes_in(folder) == on_disk
        assert len(on_disk) == 2
    restarted = broker.start().connect().call("DescribeLogDirs", topics=None).folders
    assert list(map(sizes_in, restarted)) == list(map(sizes_in, reported))


def address_of(broker):
    return broker.node_id, broker.host, broker.port, broker.rack


@every_version("DescribeCluster")
def test_the_cluster_is_described_as_in_metadata(client, version):
    cluster, metadata = client.call("DescribeCluster", version), client.call("Metadata", topics=[])
    assert cluster.error == Error.NONE
    assert list(map(address_of, cluster.brokers)) == list(map(address_of, metadata.brokers))
    assert version < 2 or not any(broker.is_fenced for broker in cluster.brokers)
    assert (cluster.cluster_id, cluster.controller_id) == (
        metadata.cluster_id,
        metadata.controller_id,
    )


def test_a_broker_does_not_describe_controllers(client):
    assert client.call("DescribeCluster", endpoint_type=2).error == Error.MISMATCHED_ENDPOINT_TYPE


def test_no_partition_is_being_reassigned(client, topic):
    for topics in (None, [{"name": topic, "partitions": [0]}]):
        reply = client.call("ListPartitionReassignments", topics=topics)
        assert (reply.error, reply.topics) == (Error.NONE, [])
