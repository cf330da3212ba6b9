"""Every served version of every API, laid out as the protocol says."""

import struct

import pytest

from support.batches import Record, batch, parse_records
from support.client import EARLIEST, LATEST, one_partition, only_partition
from support.codec import Codec, frame
from support.errors import Error
from support.marks import every_version, millrace_only
from support.schema import APIS, KAFKA_APIS, NO_ID
from support.waiting import wait_until

pytestmark = pytest.mark.sanitize

RECORD = Record(b"value", b"key", (("header", b"text"),))


@every_version("ApiVersions")
def test_api_versions(client, version):
    reply = client.call("ApiVersions", version)
    newest = {api.key: api.newest for api in reply.apis}
    assert reply.error == Error.NONE
    assert all(newest[api.key] >= api.newest for api in KAFKA_APIS)


@millrace_only
def test_only_served_apis_are_listed_and_each_from_version_0(client):
    listed = [(api.key, api.oldest, api.newest) for api in client.call("ApiVersions").apis]
    assert sorted(listed) == sorted((api.key, 0, api.newest) for api in KAFKA_APIS)


def test_api_versions_from_the_future_is_told_ours_on_an_open_socket(client):
    client.socket.sendall(frame(struct.pack(">hhih", 18, 99, 7, -1) + b"\0unknown layout"))
    reply = Codec(APIS["ApiVersions"], 0).decode_reply(7, client.read_frame())
    assert reply.error == Error.UNSUPPORTED_VERSION
    assert (18, 0, 4) in [(api.key, api.oldest, api.newest) for api in reply.apis]
    assert client.call("ApiVersions").error == Error.NONE


@every_version("Metadata")
def test_metadata(broker, client, topic, version):
    reply = client.call("Metadata", version, topics=[{"name": topic}])
    (node,), (found,) = reply.brokers, reply.topics
    assert (node.host, node.port) == ("127.0.0.1", broker.port)
    assert (found.error, found.name) == (Error.NONE, topic)
    assert sorted(partition.index for partition in found.partitions) == [0, 1, 2, 3]
    for partition in found.partitions:
        assert (partition.error, partition.leader) == (Error.NONE, node.node_id)
        assert partition.replicas == partition.in_sync == [node.node_id]
        assert version < 5 or partition.offline == []
        assert version < 7 or partition.leader_epoch == 0
    assert version < 1 or (reply.controller_id, found.internal) == (node.node_id, False)
    assert version < 2 or len(reply.cluster_id) == 22
    assert version < 10 or found.id != NO_ID


@every_version("Produce", oldest=3)
def test_produce(client, topic, version):
    client.append(topic, b"first")
    result = client.produce(topic, batch(RECORD), version=version)
    assert (result.error, result.base_offset, result.log_append_time) == (Error.NONE, 1, -1)
    assert version < 5 or result.log_start_offset == 0
    assert version < 8 or (result.record_errors, result.message) == ([], None)
    assert client.records(topic, offset=1) == [RECORD]


@every_version("Fetch", oldest=4)
def test_fetch(client, topic, version):
    client.append(topic, RECORD, RECORD)
    reply = client.call("Fetch", version, topics=one_partition(topic, offset=0))
    result = only_partition(reply)
    assert (result.error, result.high_watermark, result.last_stable_offset) == (Error.NONE, 2, 2)
    assert parse_records(result.records) == [RECORD, RECORD]
    assert not result.aborted
    assert version < 5 or result.log_start_offset == 0
    assert version < 7 or (reply.error, reply.session_id) == (Error.NONE, 0)
    assert version < 11 or result.preferred_replica == -1


@millrace_only
@pytest.mark.parametrize("version", range(4))
def test_fetch_in_an_old_format_gets_a_clean_error(client, topic, version):
    client.append(topic, RECORD)
    result = client.fetch(topic, version=version)
    assert result.error in (Error.UNSUPPORTED_VERSION, Error.UNSUPPORTED_FOR_MESSAGE_FORMAT)
    assert result.records == b""
    assert client.records(topic) == [RECORD]


@every_version("ListOffsets", oldest=1)
def test_list_offsets(client, topic, version):
    client.append(topic, Record(b"a", timestamp=1000), Record(b"b", timestamp=2000))
    for asked, expected in {EARLIEST: (0, -1), LATEST: (2, -1), 1500: (1, 2000)}.items():
        found = client.list_offset(topic, asked, version=version)
        assert (found.error, found.offset, found.timestamp) == (Error.NONE, *expected)
        assert version < 4 or found.leader_epoch == 0


@millrace_only
def test_list_offsets_0_answers_with_a_list(client, topic):
    client.append(topic, b"a", b"b")
    assert client.list_offset(topic, EARLIEST, version=0).offsets == [0]
    assert client.list_offset(topic, LATEST, version=0).offsets == [2]


@every_version("InitProducerId")
def test_init_producer_id(client, version):
    earlier_id = client.new_producer_id()
    reply = client.call("InitProducerId", version)
    assert (reply.error, reply.epoch) == (Error.NONE, 0)
    assert 0 <= reply.producer_id != earlier_id


@every_version("OffsetForLeaderEpoch")
def test_offset_for_leader_epoch(client, topic, version):
    client.append(topic, b"a", b"b", b"c")
    topics = one_partition(topic, leader_epoch=0)
    result = only_partition(client.call("OffsetForLeaderEpoch", version, topics=topics))
    assert (result.error, result.end_offset) == (Error.NONE, 3)
    assert version < 1 or result.leader_epoch == 0


@every_version("FindCoordinator")
def test_find_coordinator(broker, client, version):
    def found():
        """Kafka has none until it has made its topic of offsets."""
        reply = client.call("FindCoordinator", version, key="a", keys=["a", "b"])
        assert version < 4 or sorted(each.key for each in reply.coordinators) == ["a", "b"]
        answers = [reply] if version < 4 else reply.coordinators
        return [each for each in answers if each.error != Error.COORDINATOR_NOT_AVAILABLE]

    (node,) = client.call("Metadata", topics=[]).brokers
    for answer in wait_until(found, "a coordinator"):
        assert (answer.error, answer.node_id) == (Error.NONE, node.node_id)
        assert (answer.host, answer.port) == ("127.0.0.1", broker.port)


@every_version("CreateTopics")
def test_create_topics(client, name, version):
    made = client.try_create(name, version, {"retention.ms": 12345678}, partitions=3, replicas=1)
    assert (made.error, made.name) == (Error.NONE, name)
    client.wait_for_leaders(name, 3)
    found = client.describe(name)
    assert len(found.partitions) == 3
    if version >= 5:
        settings = {setting.name: (setting.value, setting.source) for setting in made.configs}
        assert (made.partitions, made.replicas) == (3, 1)
        assert settings["retention.ms"] == ("12345678", 1)
        assert settings["message.timestamp.type"] == ("CreateTime", 5)
    assert version < 7 or made.id == found.id


@every_version("DeleteTopics")
def test_delete_topics(client, topic, version):
    deleted = client.delete(topic, version)
    assert (deleted.error, deleted.name) == (Error.NONE, topic)
    wait_until(lambda: topic not in client.topic_names(), "the topic to go")


def test_unknown_tagged_fields_are_skipped(client, topic):
    tags = b"\x02" + b"\x40\x03abc" + b"\x90\x01\x00"
    assert client.produce(topic, batch(RECORD), tags=tags).error == Error.NONE
    reply = client.call("Fetch", tags=tags, topics=one_partition(topic, offset=0))
    assert parse_records(only_partition(reply).records) == [RECORD]


def test_bytes_left_over_in_a_frame_are_ignored(client, topic):
    client.socket.sendall(frame(client.encode("Metadata", 9, topics=None) + bytes(3)))
    assert topic in [found.name for found in client.receive().topics]
    assert client.call("ApiVersions").error == Error.NONE


@pytest.mark.parametrize("client_id", [None, b"", b"x" * 32767], ids=["null", "empty", "longest"])
def test_any_client_id_is_taken(broker, client_id):
    assert broker.connect(client_id=client_id).call("ApiVersions").error == Error.NONE
