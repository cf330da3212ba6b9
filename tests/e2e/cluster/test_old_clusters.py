"""
What a released cluster stored opens whole. Each archive in tests/data holds the folders of three
brokers and the keys in etcd that `fill` left, after a clean stop and after a kill:

    MILLRACE=PROGRAM PYTHONPATH=tests python3 \\
        tests/e2e/cluster/test_old_clusters.py tests/data/format-N-cluster.tar.xz
"""

import base64
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from support.admin import BROKER, EVERY_BROKER, Admin
from support.archives import COMPACTED, FOR_EVER, KEPT, VALUES, archives
from support.batches import Record
from support.client import Client
from support.cluster import Cluster
from support.errors import Error
from support.etcd import Etcd
from support.marks import millrace_only
from support.quotas import set_quota
from support.restores import copy_of, replace_etcd, restore
from support.security import DENY, DESCRIBE, READ, TOPIC, Authority, Guarded, acl, log_in
from support.transactions import Transactor, committed_values
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

ARCHIVES = archives("format-*-cluster.tar.xz")
SETTINGS = FOR_EVER | {
    "offsets_topic_num_partitions": 1,
    "transaction_state_log_num_partitions": 1,
    "transactional_id_expiration_ms": 2**31 - 1,
    "listener_security_protocol_map": "PLAINTEXT:SASL_SSL,SSL:SSL",
    "ssl_client_auth": "requested",
}
OFFSETS, TRANSACTIONS = "__consumer_offsets", "__transaction_state"
SUBJECT = "1.2.840.113549.1.9.1=web@example.com,CN=web"
# How format 2 spells that subject in an ACL.
STORED_SUBJECT = "emailAddress=web@example.com,CN=web"


def add_brokers(cluster):
    """They are not started. The second listener of each names users by their certificates."""
    authority = Authority(cluster.folder / "certificates")
    for _ in range(3):
        broker = cluster.add(Guarded, authority=authority, **SETTINGS)
        broker.settings["listeners"] = f"PLAINTEXT://{broker.address},SSL://127.0.0.1:0"


def start(cluster):
    for broker in cluster:
        broker.spawn()
    for broker in cluster:
        wait_until(lambda b=broker: b.check() or b.is_ready(), "a broker")
    cluster.await_brokers()


def fill(cluster):
    client, admin = cluster[1].connect(), Admin(cluster[1])
    cluster.create("t", 3, KEPT)
    cluster.create("compacted", configs=COMPACTED)
    cluster.create("transactional", configs={"retention.ms": -1})
    cluster.append(cluster.create("deleted"), b"gone")
    client.delete("deleted")
    admin.set("compacted", {"retention.ms": -1})
    for value in VALUES:
        cluster.append("t", value)
        cluster.append("compacted", Record(value, b"key"))
    wait_until(lambda: len(cluster.values("compacted")) < 10, "compaction")
    admin.set(EVERY_BROKER, {"message.max.bytes": 12345})
    admin.set((BROKER, "1"), {"log.retention.bytes": 10**9})
    cluster.group("g").store("t", {0: 9})

    client.call("FindCoordinator", 3, key="any", key_type=1)
    cluster.await_whole(TRANSACTIONS)
    producer = Transactor(cluster.leader(TRANSACTIONS), "p")
    producer.client = cluster.leader("transactional").connect()
    producer.begin("transactional").write("transactional", b"aborted").abort()
    producer.begin("transactional").write("transactional", b"committed").commit()

    cluster[1].allow(
        acl(cluster[1].add_user("alice"), READ, TOPIC, "t"),
        acl("*", DESCRIBE, TOPIC, "compacted"),
        acl(STORED_SUBJECT, DESCRIBE, TOPIC, "transactional"),
        acl(STORED_SUBJECT, DESCRIBE, TOPIC, "compacted", permission=DENY),
    )
    assert set_quota(client, 10**6, user="alice") == Error.NONE


def topics_seen_by_certificate(broker):
    context = broker.authority.context(broker.authority.issue("web", SUBJECT))
    with Client(broker.ports()[1], tls=context) as client:
        return client.topic_names()


def check(cluster):
    topics = {"t", "compacted", "transactional", OFFSETS, TRANSACTIONS}
    for topic in topics:
        cluster.await_whole(topic)
    client, admin = cluster[1].connect(), Admin(cluster[1])
    assert client.topic_names() == topics
    assert cluster.values("t") == VALUES
    assert cluster.values("compacted")[-1] == VALUES[-1]
    assert admin.own_settings("t") == KEPT
    assert admin.setting("t", "max.message.bytes").value == "12345"
    assert admin.setting("t", "retention.bytes").value == str(10**9)
    assert cluster.group("g").offsets() == {"t": {0: 9}}
    reader = cluster.leader("transactional").connect()
    assert wait_until(lambda: committed_values(reader, "transactional"), "it") == [b"committed"]
    (quota,) = client.call("DescribeClientQuotas", components=[]).entries
    assert (quota.entity[0].name, quota.values[0].value) == ("alice", 10**6)
    for broker in cluster:
        assert broker.connect("alice").topic_names() == {"t", "compacted"}
        assert log_in(broker.connect(None), "alice", "wrong").error != Error.NONE
        assert topics_seen_by_certificate(broker) == {"transactional"}


def unpack(cluster, path, ending):
    """Gives the brokers their folders, and etcd its keys."""
    with tarfile.open(path) as archive:
        archive.extractall(cluster.folder / "archive")
    source = cluster.folder / "archive" / ending
    add_brokers(cluster)
    for broker in cluster:
        (source / str(broker.id)).rename(broker.data)
    for key, value in json.loads((source / "etcd.json").read_text()).items():
        cluster.etcd.control("put", "--", key, value)


@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.name)
def test_an_old_cluster_opens_whole(form, path):
    cluster = form(0)
    unpack(cluster, path, "kill")
    start(cluster)
    check(cluster)
    assert cluster.append("t", b"new") == len(VALUES)


@pytest.mark.full
@pytest.mark.parametrize("path", ARCHIVES, ids=lambda path: path.name)
def test_an_old_cluster_needs_no_snapshot_once_it_has_run(form, path):
    cluster = form(0)
    unpack(cluster, path, "stop")
    start(cluster)
    wait_until(lambda: all(copy_of(broker).exists() for broker in cluster), "the copies")
    cluster.stop()
    replace_etcd(cluster, None)
    restore(cluster)
    check(cluster)


def lasting_keys(etcd):
    """Those that are left once every lease has expired."""
    pairs = json.loads(etcd.control("get", "--prefix", "/", "-w", "json"))["kvs"]
    return {
        base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", "")).decode()
        for pair in pairs
        if not pair.get("lease")
    }


def record_ending(folder, ending):
    cluster = Cluster(folder, Etcd(folder / "etcd").start(), log_cleaner_backoff_ms=20)
    try:
        add_brokers(cluster)
        start(cluster)
        fill(cluster)
        check(cluster)
        if ending == "stop":
            cluster.stop()
        for broker in cluster.running():
            broker.kill()
        (folder / "kept").mkdir()
        (folder / "kept/etcd.json").write_text(json.dumps(lasting_keys(cluster.etcd), indent=1))
        for broker in cluster:
            shutil.move(broker.data, folder / "kept" / str(broker.id))
        return folder / "kept"
    finally:
        cluster.close()
        cluster.etcd.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as output:
        for how in "stop", "kill":
            output.add(record_ending(Path(scratch, how), how), how)
