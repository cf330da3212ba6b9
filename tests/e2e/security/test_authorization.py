"""Every API, without a login, without its ACL, and with it."""

from types import SimpleNamespace

import pytest

from support.batches import batch
from support.client import LATEST, one_partition
from support.errors import Error
from support.groups import Group, commit_topics, offer
from support.schema import APIS
from support.security import (
    ALL,
    ALTER,
    ALTER_CONFIGS,
    CLUSTER,
    CLUSTER_ACTION,
    CREATE,
    DELETE,
    DESCRIBE,
    DESCRIBE_CONFIGS,
    GROUP,
    READ,
    TOPIC,
    TRANSACTIONAL_ID,
    WRITE,
    Guarded,
    acl,
)
from support.transactions import Transactor

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

OPEN_TO_ALL = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}
REFUSALS = {
    TOPIC: Error.TOPIC_AUTHORIZATION_FAILED,
    GROUP: Error.GROUP_AUTHORIZATION_FAILED,
    CLUSTER: Error.CLUSTER_AUTHORIZATION_FAILED,
    TRANSACTIONAL_ID: Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
# What is there, and what is not. Only the names may set the answers about them apart.
REAL, UNREAL = "secret", "absent"
HIDDEN_OFFSET = 987654321
IN_TRANSACTION = (WRITE, TRANSACTIONAL_ID)


def one_topic(name, **fields):
    return [{"name": name, **fields}]


def resources(kind, name, **fields):
    return {"resources": [{"type": kind, "name": name, **fields}]}


def member(name, **fields):
    return {"group": name, "member_id": "m", **fields}


# An API, what it needs, and its request about the topic and the group of a name.
CASES = [
    ("Produce", [(WRITE, TOPIC)], lambda n: {"topics": one_partition(n, records=batch(b"x"))}),
    ("Fetch", [(READ, TOPIC)], lambda n: {"topics": one_partition(n)}),
    ("ListOffsets", [(DESCRIBE, TOPIC)], lambda n: {"topics": one_partition(n, timestamp=LATEST)}),
    (
        "Metadata",
        [(DESCRIBE, TOPIC)],
        lambda n: {"topics": one_topic(n), "allow_auto_creation": True},
    ),
    (
        "OffsetCommit",
        [(READ, GROUP), (READ, TOPIC)],
        lambda n: {"group": n, "topics": commit_topics(n, {1: 1})},
    ),
    (
        "OffsetFetch",
        [(DESCRIBE, GROUP), (DESCRIBE, TOPIC)],
        lambda n: {
            "group": n,
            "topics": one_topic(n, partitions=[0]),
            "groups": [{"group": n, "topics": one_topic(n, partitions=[0])}],
        },
    ),
    ("FindCoordinator", [(DESCRIBE, GROUP)], lambda n: {"key": n, "keys": [n]}),
    ("JoinGroup", [(READ, GROUP)], lambda n: member(n, protocols=offer("range"))),
    ("Heartbeat", [(READ, GROUP)], member),
    ("LeaveGroup", [(READ, GROUP)], lambda n: member(n, members=[{"member_id": "m"}])),
    ("SyncGroup", [(READ, GROUP)], member),
    ("DescribeGroups", [(DESCRIBE, GROUP)], lambda n: {"groups": [n]}),
    ("DeleteGroups", [(DELETE, GROUP)], lambda n: {"groups": [n]}),
    (
        "OffsetDelete",
        [(DELETE, GROUP), (READ, TOPIC)],
        lambda n: {"group": n, "topics": one_partition(n)},
    ),
    ("CreateTopics", [(CREATE, TOPIC)], lambda n: {"topics": one_topic(n)}),
    ("DeleteTopics", [(DELETE, TOPIC)], lambda n: {"names": [n], "topics": one_topic(n)}),
    ("DeleteRecords", [(DELETE, TOPIC)], lambda n: {"topics": one_partition(n, offset=1)}),
    ("CreatePartitions", [(ALTER, TOPIC)], lambda n: {"topics": one_topic(n, count=3)}),
    ("InitProducerId", [(ALL, CLUSTER)], lambda n: {}),
    ("OffsetForLeaderEpoch", [(DESCRIBE, TOPIC)], lambda n: {"topics": one_partition(n)}),
    ("DescribeConfigs", [(DESCRIBE_CONFIGS, TOPIC)], lambda n: resources(2, n)),
    ("DescribeConfigs", [(DESCRIBE_CONFIGS, CLUSTER)], lambda n: resources(4, "1")),
    ("AlterConfigs", [(ALTER_CONFIGS, TOPIC)], lambda n: resources(2, n)),
    ("AlterConfigs", [(ALTER_CONFIGS, CLUSTER)], lambda n: resources(4, "1")),
    ("IncrementalAlterConfigs", [(ALTER_CONFIGS, TOPIC)], lambda n: resources(2, n)),
    ("IncrementalAlterConfigs", [(ALTER_CONFIGS, CLUSTER)], lambda n: resources(4, "1")),
    ("DescribeLogDirs", [(DESCRIBE, CLUSTER)], lambda n: {}),
    ("ElectLeaders", [(ALTER, CLUSTER)], lambda n: {"topics": one_topic(n, partitions=[0])}),
    (
        "AlterPartitionReassignments",
        [(ALTER, CLUSTER)],
        lambda n: {"topics": one_partition(n, replicas=[1])},
    ),
    ("ListPartitionReassignments", [(DESCRIBE, CLUSTER)], lambda n: {}),
    ("UnregisterBroker", [(ALTER, CLUSTER)], lambda n: {"broker_id": 7}),
    ("DecommissionBroker", [(ALTER, CLUSTER)], lambda n: {"broker_id": 7}),
    ("DescribeAcls", [(DESCRIBE, CLUSTER)], lambda n: {}),
    ("CreateAcls", [(ALTER, CLUSTER)], lambda n: {"acls": [acl("other", READ, TOPIC, n)]}),
    ("DeleteAcls", [(ALTER, CLUSTER)], lambda n: {"filters": [{"principal": "User:other"}]}),
    ("DescribeClientQuotas", [(DESCRIBE_CONFIGS, CLUSTER)], lambda n: {}),
    (
        "AlterClientQuotas",
        [(ALTER_CONFIGS, CLUSTER)],
        lambda n: {"entries": [{"entity": [{"type": "user", "name": n}]}]},
    ),
    ("DescribeUserScramCredentials", [(DESCRIBE, CLUSTER)], lambda n: {}),
    (
        "AlterUserScramCredentials",
        [(ALTER, CLUSTER)],
        lambda n: {"deletions": [{"name": n, "mechanism": 1}]},
    ),
    ("InitProducerId", [IN_TRANSACTION], lambda n: {"transactional_id": n}),
    (
        "AddPartitionsToTxn",
        [IN_TRANSACTION, (WRITE, TOPIC)],
        lambda n: {"transactional_id": n, "topics": one_topic(n, partitions=[0])},
    ),
    (
        "AddOffsetsToTxn",
        [IN_TRANSACTION, (READ, GROUP)],
        lambda n: {"transactional_id": n, "group": n},
    ),
    (
        "TxnOffsetCommit",
        [IN_TRANSACTION, (READ, GROUP), (READ, TOPIC)],
        lambda n: {"transactional_id": n, "group": n, "topics": commit_topics(n, {0: 1})},
    ),
    ("EndTxn", [IN_TRANSACTION], lambda n: {"transactional_id": n}),
    (
        "WriteTxnMarkers",
        [(ALTER, CLUSTER)],
        lambda n: {"markers": [{"topics": one_topic(n, partitions=[0])}]},
    ),
    ("DescribeProducers", [(READ, TOPIC)], lambda n: {"topics": one_topic(n, partitions=[0])}),
    ("DescribeTransactions", [(DESCRIBE, TRANSACTIONAL_ID)], lambda n: {"transactional_ids": [n]}),
    ("DescribeActivity", [(DESCRIBE, CLUSTER)], lambda n: {}),
]
# These have tests of their own, below.
OTHERS = {"ListGroups", "DescribeCluster", "ListCommits", "ListTransactions", "RunTxnRpcs"}


@pytest.fixture(scope="module")
def broker_type():
    return Guarded


@pytest.fixture
def scene(broker, client, name):
    """A topic and a group of one name, and a user who has no ACL yet."""
    real = client.create(f"{name}-{REAL}", 2, {"retention.ms": HIDDEN_OFFSET})
    client.append(real, b"classified", b"classified")
    Group(broker, real).commit(real, {0: HIDDEN_OFFSET})
    user = broker.add_user(name)
    return SimpleNamespace(
        real=real, unreal=f"{name}-{UNREAL}", user=user, client=broker.connect(user)
    )


def errors_in(value):
    if isinstance(value, SimpleNamespace):
        value = list(vars(value).values())
    if isinstance(value, list):
        return {error for each in value for error in errors_in(each)}
    return {value} - {Error.NONE} if isinstance(value, Error) else set()


def state_of(broker, client, name):
    topics = client.call("Metadata", topics=None).topics
    settings = client.call("DescribeConfigs", **resources(2, name))
    return (
        topics,
        settings,
        client.values(name),
        Group(broker, name).fetch(None),
        client.call("DescribeAcls"),
    )


def test_the_table_has_every_api_that_is_served(broker):
    served = broker.connect(client_id=b"millrace").call("ApiVersions").apis
    covered = {api for api, _, _ in CASES} | OTHERS | OPEN_TO_ALL
    assert {APIS[api].key for api in covered} == {api.key for api in served}


@pytest.mark.parametrize("api", sorted(APIS.keys() - OPEN_TO_ALL))
def test_without_a_login_the_connection_is_closed(broker, api):
    for has_begun in (False, True):
        client = broker.connect(None)
        if has_begun:
            client.call("SaslHandshake", mechanism="PLAIN")
        client.send(api)
        assert client.is_closed_unanswered()


@pytest.mark.parametrize(("api", "needs", "ask"), CASES, ids=[case[0] for case in CASES])
def test_without_the_acl_it_is_refused_and_reveals_nothing(broker, client, scene, api, needs, ask):
    for operation, kind in needs:
        before = state_of(broker, client, scene.real)
        for version in range(APIS[api].newest + 1):
            real, unreal = (
                scene.client.call(api, version, **ask(n)) for n in (scene.real, scene.unreal)
            )
            assert repr(real) == repr(unreal).replace(UNREAL, REAL), version
            assert str(HIDDEN_OFFSET) not in repr(real)
            assert "classified" not in repr(real)
            # Before version 3 it has no place for an error.
            if api != "DescribeLogDirs" or version >= 3:
                assert errors_in(real) == {REFUSALS[kind]}, version
        assert state_of(broker, client, scene.real) == before
        names = [scene.real, scene.unreal] if kind in (GROUP, TRANSACTIONAL_ID) else [scene.real]
        broker.allow(*(acl(scene.user, operation, kind, *[n] * (kind != CLUSTER)) for n in names))
        if kind == GROUP and len(needs) > 1:
            Group(broker, scene.unreal).commit(scene.real, {1: 0})
    assert not errors_in(scene.client.call(api, **ask(scene.real))) & set(REFUSALS.values())


def test_lists_leave_out_what_may_not_be_described(broker, scene):
    def listed():
        offsets = scene.client.call("OffsetFetch", groups=[{"group": scene.real}]).groups[0].topics
        groups = scene.client.call("ListGroups").groups
        return (
            scene.client.topic_names(),
            [each.group for each in groups],
            [each.name for each in offsets],
        )

    assert listed() == (set(), [], [])
    broker.allow(acl(scene.user, DESCRIBE, GROUP, scene.real))
    assert listed() == (set(), [scene.real], [])
    broker.allow(acl(scene.user, DESCRIBE, TOPIC, scene.real))
    assert listed() == ({scene.real}, [scene.real], [scene.real])


def test_a_transactional_id_is_listed_and_written_with_only_by_its_acl(broker, scene):
    producer = Transactor(broker, scene.real).begin(scene.real)
    broker.allow(acl(scene.user, WRITE, TOPIC, scene.real))
    producer.client = scene.client
    assert producer.try_write(scene.real, b"x").error == Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    assert scene.client.call("ListTransactions").transactions == []
    broker.allow(acl(scene.user, WRITE, TRANSACTIONAL_ID, scene.real))
    producer.write(scene.real, b"x").commit()
    assert len(scene.client.call("ListTransactions").transactions) == 1


def test_a_topics_id_does_not_give_its_name_away(client, scene):
    topics = [{"id": client.describe(scene.real).id, "name": None}]
    for api in ("Metadata", "DeleteTopics"):
        (found,) = scene.client.call(api, topics=topics).topics
        assert (found.error, found.name) == (Error.TOPIC_AUTHORIZATION_FAILED, None)


def test_the_cluster_is_described_to_any_user_but_not_its_operations(scene):
    reply = scene.client.call("DescribeCluster", include_operations=True)
    assert (reply.error, reply.operations) == (Error.NONE, 0)


def test_activity_leaves_out_what_may_not_be_described(broker, scene):
    broker.allow(acl(scene.user, DESCRIBE, CLUSTER))
    reply = scene.client.call("DescribeActivity")
    assert (reply.topics, reply.groups) == ([], [])


def test_no_user_passes_for_a_broker(broker, scene):
    def as_broker():
        fetched = scene.client.call("Fetch", replica_id=2, topics=one_partition(scene.real))
        txn_rpcs = scene.client.call("RunTxnRpcs", replica_id=1, txn_rpcs=[{"kind": 1}])
        return [fetched, scene.client.call("ListCommits", replica_id=1), txn_rpcs]

    for _ in range(2):
        assert all(map(errors_in, as_broker()))
        assert scene.real not in repr(as_broker()[1])
        assert "classified" not in repr(as_broker())
        broker.allow(acl(scene.user, CLUSTER_ACTION, CLUSTER))


def test_a_fetch_session_ends_with_its_acl(broker, client, scene):
    broker.allow(grant := acl(scene.user, READ, TOPIC, scene.real))
    opened = scene.client.call("Fetch", session_epoch=0, topics=one_partition(scene.real, offset=2))
    client.call("DeleteAcls", filters=[grant])
    client.append(scene.real, b"classified")
    reply = scene.client.call("Fetch", session_id=opened.session_id, session_epoch=1)
    assert errors_in(reply)
    assert "classified" not in repr(reply)
