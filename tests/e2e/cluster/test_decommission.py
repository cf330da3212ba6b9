"""What a decommission may cost, what is refused, and the dry run."""

import concurrent.futures
import threading

import pytest

from support.admin import Admin
from support.cli import FAILURE, Tool, columns
from support.errors import Error
from support.etcd_proxy import EtcdProxy
from support.marks import millrace_only
from support.waiting import PATIENCE_S, wait_until

pytestmark = millrace_only

FLAG = "--allow-fewer-replicas"


def decommission(cluster, node_id):
    return Tool("cluster", "--decommission", node_id, broker=cluster[1])


def kill(cluster, *ids):
    for node_id in ids:
        cluster[node_id].kill()
    cluster.await_brokers()


def replicas(cluster, topic):
    return [sorted(partition.replicas) for partition in cluster.partitions(topic)]


def leaving(cluster):
    brokers = Tool("cluster", broker=cluster[1]).json()["brokers"]
    return [each["broker"] for each in brokers if each["state"] == "leaving"]


@pytest.mark.sanitize
def test_replication_is_lowered_only_when_that_is_asked_for(form):
    cluster = form(offsets_topic_num_partitions=1)
    cluster.append(cluster.create("t", 2), b"a")
    cluster.group("g")
    cluster.await_whole("__consumer_offsets")
    third = decommission(cluster, 3)

    by_kafkas_call = cluster[2].connect().call("UnregisterBroker", broker_id=3)
    assert by_kafkas_call.error == Error.INVALID_REPLICATION_FACTOR
    for refusal in by_kafkas_call.message, third.failure(), third.failure("--dry-run"):
        assert "replicas of __consumer_offsets, t;" in refusal
        assert FLAG in refusal
    plan = third.json("--dry-run", FLAG)
    assert plan == third.json("--dry-run", status=FAILURE)
    assert columns(plan, "topic", "partition", "effect") == [
        ("__consumer_offsets", 0, "shrinks"),
        ("t", 0, "shrinks"),
        ("t", 1, "shrinks"),
    ]
    assert (leaving(cluster), replicas(cluster, "t")) == ([], [[1, 2, 3]] * 2)

    assert third.json(FLAG) == plan
    assert [each.replicas for each in cluster.partitions("t")] == [each["to"] for each in plan[1:]]
    third.run()  # which only waits, so it needs no flag

    second = decommission(cluster, 2)
    assert FLAG in second.failure()
    assert Admin(cluster[1]).edit("t", {"min.insync.replicas": 2}).error == Error.NONE
    assert "min.insync.replicas of t;" in second.failure(FLAG)
    assert (replicas(cluster, "t"), cluster.values("t")) == ([[1, 2]] * 2, [b"a"])


def test_a_dry_run_shows_the_moves_that_are_then_made(form):
    cluster = form(4)
    cluster.await_whole(cluster.create("t", 8))
    cluster.create("elsewhere", replicas=[1, 2])
    before = cluster.partitions("t")
    plan = decommission(cluster, 4).json("--dry-run", "--throttle", 1)
    assert columns(plan, "topic", "partition", "from", "effect") == [
        ("t", each.index, each.replicas, "moves") for each in before if 4 in each.replicas
    ]
    assert "throttled" not in cluster.etcd.control("get", "--prefix", "/")
    assert leaving(cluster) == []
    decommission(cluster, 4).run()
    after = cluster.partitions("t")
    assert [after[each["partition"]].replicas for each in plan] == [each["to"] for each in plan]


def test_a_refusal_names_the_first_topics_and_counts_the_rest(form):
    cluster = form(2)
    names = [f"{number}{'x' * 49}" for number in range(7)]
    for name in names:
        cluster.create(name)
    assert f"{names[0]}, {names[1]} and 5 more topics;" in decommission(cluster, 2).failure()


def test_of_two_calls_that_race_only_one_passes(form, etcd, cleanup):
    """Each is judged while there is a broker to spare, and held back until both have been."""
    proxy = EtcdProxy(etcd)
    cleanup.callback(proxy.close)
    cluster = form(4, etcd_endpoints=proxy.url)
    cluster.await_whole(cluster.create("t", 4))
    clients = {3: cluster[1].connect(), 4: cluster[2].connect()}
    held, are_both_held = [], threading.Event()

    def hold(value):
        if b'"leaving":true' in value and not are_both_held.is_set():
            held.append(value)
            if len(held) == len(clients):
                are_both_held.set()
            are_both_held.wait(PATIENCE_S)

    proxy.before_put = hold
    with concurrent.futures.ThreadPoolExecutor() as pool:
        replies = pool.map(lambda n: clients[n].call("UnregisterBroker", broker_id=n), clients)
    assert {reply.error for reply in replies} == {Error.NONE, Error.INVALID_REPLICATION_FACTOR}
    assert are_both_held.is_set()
    (gone,) = leaving(cluster)
    kept = sorted({1, 2, 3, 4} - {gone})
    wait_until(lambda: replicas(cluster, "t") == [kept] * 4, "the moves")


@pytest.mark.full
def test_brokers_that_are_down_are_not_counted_on(form):
    cluster = form(3)
    cluster.append(cluster.create("t"), b"a")
    cluster.await_whole("t")
    cluster.grow().create("only", replicas=[4])
    kill(cluster, 3, 4)
    third, fourth = decommission(cluster, 3), decommission(cluster, 4)

    assert "no broker that is up has all the records of only;" in fourth.failure(FLAG)
    cluster[1].connect().delete("only")
    assert "too few brokers are up and healthy for the replicas of t;" in third.failure()
    assert columns(third.json("--dry-run", FLAG), "effect") == [("waits",)]
    assert "keeps 1 partitions until" in third.failure(FLAG)
    assert replicas(cluster, "t") == [[1, 2, 3]]

    # The fourth holds nothing, but the third's replica was to go there.
    assert "too few brokers for the replicas of t;" in fourth.failure()
    fourth.run(FLAG)
    cluster.await_whole("t", 2)
    assert cluster.values("t") == [b"a"]
