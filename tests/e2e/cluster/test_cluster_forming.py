"""How brokers become a cluster, which are kept out of it, and what needs etcd."""

import os
import signal
import subprocess

import pytest

from support.admin import BROKER, Admin
from support.broker import MILLRACE, ROOT, free_port, is_free
from support.cli import Tool
from support.client import Client, one_partition, only_partition
from support.cluster import wipe
from support.errors import Error
from support.etcd import Etcd
from support.groups import Group
from support.marks import millrace_only
from support.waiting import PATIENCE_S, wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]


def min_isr(cluster, topic):
    return int(Admin(cluster[1]).setting(topic, "min.insync.replicas").value)


def test_a_topic_gets_three_replicas_on_distinct_racks(form):
    cluster = form(0)
    for rack in "aabc":
        cluster.grow(broker_rack=rack)
    partitions = cluster.await_whole(cluster.create("t", 8))
    assert all({3, 4} < set(each.replicas) for each in partitions)
    assert sorted(each.leader for each in partitions) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert min_isr(cluster, "t") == 2


def test_topics_grow_to_three_replicas_unless_they_name_a_factor(form):
    cluster = form(1)
    cluster.append(cluster.create("grows"), b"a")
    cluster[1].connect().try_create("stays", replicas=1)
    Group(cluster[1])
    for size, needed in [(2, 1), (3, 2), (4, 2)]:
        cluster.grow()
        cluster.await_whole("grows", min(size, 3))
        cluster.await_whole("__consumer_offsets", min(size, 3))
        assert min_isr(cluster, "grows") == needed
    assert cluster.partitions("stays")[0].replicas == [1]
    cluster[1].kill()
    assert cluster.values("grows") == [b"a"]


def test_a_default_factor_that_is_set_holds(form):
    cluster = form(1, default_replication_factor=2)
    assert cluster[1].connect().try_create("t").error == Error.INVALID_REPLICATION_FACTOR
    cluster.grow(2)
    cluster.await_whole(cluster.create("t"), 2)


def test_of_brokers_that_race_to_create_a_topic_one_wins(cluster):
    clients = [broker.connect() for broker in cluster]
    for number in range(30):
        for client in clients:
            client.send("CreateTopics", topics=[{"name": f"t{number}", "configs": []}])
        errors = sorted(client.receive().topics[0].error for client in clients)
        assert errors == [Error.NONE, Error.TOPIC_ALREADY_EXISTS, Error.TOPIC_ALREADY_EXISTS]


def test_a_single_broker_becomes_the_first_of_a_cluster(form):
    cluster = form(0)
    first = cluster.add().start(etcd_endpoints=None, node_id=None)
    client = first.connect()
    client.append(client.create("t", configs={"retention.ms": 10**10}), b"a")
    Group(first, "g").store("t", {0: 1})
    cluster_id, producer_id = cluster.metadata().cluster_id, client.new_producer_id()

    client = first.restart(etcd_endpoints=cluster.etcd.url)
    assert client.new_producer_id() > producer_id
    cluster.grow(2)
    cluster.await_whole("t")
    cluster.await_whole("__consumer_offsets")
    first.kill()
    assert cluster.metadata().cluster_id == cluster_id
    assert cluster.values("t") == [b"a"]
    assert Admin(cluster[2]).own_settings("t") == {"retention.ms": str(10**10)}
    assert cluster.group("g").offsets() == {"t": {0: 1}}
    assert "etcd.endpoints" in first.refusal(etcd_endpoints=None)


def test_a_broker_with_data_of_its_own_cannot_join(form):
    cluster = form(1)
    stranger = cluster.add().start(etcd_endpoints=None)
    client = stranger.connect()
    client.append(client.create("t"), b"a")
    stranger.stop()
    assert "must be the first of its cluster" in stranger.refusal(etcd_endpoints=cluster.etcd.url)
    assert stranger.start(etcd_endpoints=None).connect().values("t") == [b"a"]


def test_a_disk_of_another_cluster_or_broker_is_refused(form):
    cluster = form(1)
    cluster.append(cluster.create("t"), b"a")
    cluster.add(etcd_prefix="/other").start()
    cluster[1].stop()
    assert "belongs to cluster" in cluster[1].refusal(etcd_prefix="/other")
    assert "belongs to node 1" in cluster[1].refusal(etcd_prefix=None, node_id=7)
    assert cluster[1].start(node_id=None).connect().values("t") == [b"a"]


def test_a_joining_broker_needs_an_id_of_its_own(form):
    cluster = form(1)
    assert "needs a node.id" in cluster.add(node_id=None).refusal()
    assert "node 1 is running elsewhere" in cluster[2].refusal(node_id=1)
    cluster.append(cluster.create("t"), b"a")


def test_only_a_member_may_fetch_as_a_follower(cluster):
    cluster.append(cluster.create("t", replicas=[1, 2, 3]), b"a")
    topics = one_partition("t", offset=1, current_leader_epoch=0)
    reply = cluster[1].connect().call("Fetch", replica_id=2, topics=topics)
    assert (reply.error or only_partition(reply).error) == Error.CLUSTER_AUTHORIZATION_FAILED


def test_a_cluster_serves_without_etcd(cluster):
    cluster.await_whole(cluster.create("t", 3))
    group = cluster.group("g")
    cluster.await_whole("__consumer_offsets")
    cluster.etcd.kill()
    for broker in cluster:
        broker.wait_for_log("cannot reach etcd")
    refused = cluster[2].connect().try_create("u")
    assert refused.error != Error.NONE
    assert f"cannot reach etcd at {cluster.etcd.url}" in refused.message
    assert "cannot reach etcd" in Admin(cluster[3]).edit("t", {"retention.ms": 10**9}).message
    cluster[1].connect().new_producer_id()
    for partition in range(3):
        cluster.append("t", b"a", partition=partition)
        assert cluster.values("t", partition) == [b"a"]
    group.store("t", {0: 1})

    before = cluster.partitions("t")
    cluster.etcd.start()
    wait_until(lambda: cluster[2].connect().try_create("v").error == Error.NONE, "etcd's return")
    assert cluster.partitions("t") == before


def test_losing_every_lease_changes_no_leader(cluster):
    before = cluster.await_whole(cluster.create("t", 6))
    for lease in cluster.etcd.control("lease", "list").split()[3:]:
        cluster.etcd.control("lease", "revoke", lease)
    for broker in cluster:
        broker.wait_for_log("registering again")
    cluster.await_brokers()
    cluster.create("u")
    assert cluster.partitions("t") == before


def test_a_broker_catches_up_with_compacted_history(cluster):
    cluster.create("deleted", replicas=[1, 2])
    cluster[3].pause()
    cluster.etcd.kill()
    cluster.etcd.start()
    client = cluster[1].connect()
    wait_until(lambda: client.try_create("made").error == Error.NONE, "etcd's return")
    client.delete("deleted")
    cluster.etcd.control("compact", cluster.etcd.revision())
    cluster[3].process.send_signal(signal.SIGCONT)
    wait_until(lambda: cluster[3].connect().topic_names() == {"made"}, "the new topics")


def test_a_broker_waits_for_etcd_and_uses_any_endpoint(form, etcd):
    cluster = form(0, etcd_endpoints=f"http://127.0.0.1:{free_port()},{etcd.url}")
    etcd.kill()
    broker = cluster.add()
    broker.spawn()
    broker.wait_for_log("cannot reach etcd.*; waiting")
    etcd.start()
    wait_until(broker.is_ready, "the broker")
    cluster.append(cluster.create("t"), b"a")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_the_loss_of_an_etcd_member_changes_no_leader(form, etcd, tmp_path, cleanup, ending):
    members = [etcd, Etcd(tmp_path / "second"), Etcd(tmp_path / "third")]
    for member in members:
        member.members, member.flags = members, []
        cleanup.callback(member.kill)
        member.spawn()
    wait_until(lambda: all(member.is_serving() for member in members), "etcd")
    cluster = form(etcd_endpoints=",".join(member.url for member in members))
    before = cluster.await_whole(cluster.create("t", 6))
    etcd.process.send_signal(ending)
    client = cluster[2].connect()
    wait_until(lambda: client.try_create("u").error == Error.TOPIC_ALREADY_EXISTS, "another member")
    cluster.await_whole("u")
    assert cluster.partitions("t") == before


def test_etcd_may_demand_tls_and_a_password(form, etcd):
    authority, certificate, key = etcd.secure()
    password = 'p"ä\\ss'
    etcd.start().add_user("broker", password, "/millrace/").enable_passwords()
    cluster = form(
        2,
        etcd_ssl_ca_location=authority,
        etcd_ssl_certificate_location=certificate,
        etcd_ssl_key_location=key,
        etcd_username="broker",
        etcd_password=password,
    )
    etcd.kill()
    etcd.start()  # which forgets its tokens
    client = cluster[2].connect()
    wait_until(lambda: client.try_create("t").error == Error.NONE, "a new token")
    cluster.await_whole("t", 2)
    assert password not in cluster[1].log + str(Admin(cluster[1]).settings((BROKER, "1")))

    assert "authentication failed" in cluster.add(etcd_password="wrong").refusal()
    assert "permission denied" in cluster.add(etcd_prefix="/other").refusal()
    doubter = cluster.add(etcd_ssl_ca_location=None)
    doubter.spawn()
    doubter.wait_for_log("SSL certificate problem")
    doubter.end(signal.SIGKILL)


def test_a_sole_replica_is_not_replaced_by_an_empty_disk(cluster):
    cluster.append(cluster.create("t", replicas=[3]), b"a")
    cluster[3].stop()
    wipe(cluster[3])
    assert "is its disk mounted?" in cluster[3].refusal()


def test_the_script_runs_a_cluster_until_it_is_interrupted(tmp_path):
    port = free_ports(8)
    # A job in the background ignores SIGINT, and bash cannot trap what it starts out ignoring.
    command = ["env", "--default-signal=INT", ROOT / "tools/cluster"]
    command += ["--dir", tmp_path / "a b", "--port", str(port)]
    environment = os.environ | {"MILLRACE": str(MILLRACE)}
    for run in range(2):
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as script:
            try:
                assert any(b"is ready" in line for line in script.stdout)
                tool = Tool("cluster", "-b", f"127.0.0.1:{port + 2}")
                assert [each["state"] for each in tool.json()["brokers"]] == ["up"] * 3
                with Client(port) as client:
                    made = client.try_create("t").error
                assert made == [Error.NONE, Error.TOPIC_ALREADY_EXISTS][run]
            finally:
                script.send_signal(signal.SIGINT)
            assert script.wait(PATIENCE_S) == 0
        assert are_free(range(port, port + 8))
        for path in (tmp_path / "a b").iterdir():
            assert path.stat().st_mode & 0o077 == 0, f"others can read {path}"
            path.chmod(0o755)  # the next run must close it again


def are_free(ports):
    return all(map(is_free, ports))


def free_ports(count):
    """The first of a run, below those that the kernel gives out."""
    return next(port for port in range(21000, 22000, count) if are_free(range(port, port + count)))
