"""Brokers that are alive but cannot do their job: they step aside, and say why."""

import contextlib
import ctypes
import os
from pathlib import Path

import pytest

from support.batches import Record, batch
from support.broker import MIB
from support.cli import Tool
from support.client import one_partition, only_partition
from support.commands import run
from support.errors import Error
from support.etcd_proxy import HANG, EtcdProxy
from support.libraries import LIBRARIES
from support.marks import millrace_only, needs_root
from support.metrics import await_metric, metric, page
from support.waiting import wait_until

pytestmark = millrace_only

mounts = needs_root("mount a filesystem")
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 17, 0x4206, 0x4207, 0x40000000
FLOOR_BYTES = 32 * MIB
QUICK = {"log_dir_io_timeout_ms": 1000, "log_dir_min_free_bytes": FLOOR_BYTES}


@pytest.fixture
def disk(ext4):
    return ext4(256 * MIB)


@pytest.fixture
def trio(form):
    """Makes a cluster whose broker 1 has these settings, is the controller, and leads topic t."""

    def start(**settings):
        cluster = form(0).grow(1, **settings).grow(2)
        cluster.await_whole(cluster.create("t", replicas=[1, 2, 3]))
        cluster.append("t", b"before")
        return cluster

    return start


@pytest.fixture
def proxy(etcd, cleanup):
    made = EtcdProxy(etcd.start())
    cleanup.callback(made.close)
    return made


def start_write(broker, topic="t", acks=-1):
    client = broker.connect()
    client.send("Produce", acks=acks, topics=one_partition(topic, records=batch(b"waiting")))
    return client


def await_successor(cluster):
    wait_until(lambda: cluster.partitions("t", cluster[2])[0].leader > 1, "another leader")
    return cluster[cluster.partitions("t", cluster[2])[0].leader]


def append_once_it_leads(broker, value):
    client = broker.connect()
    wait_until(lambda: client.produce("t", batch(value)).error == Error.NONE, "a write")


def await_page(broker, path, status, words):
    def says_so():
        found, text = page(broker, path)
        return found == status and words in text

    wait_until(says_so, f"{path} to say {status}, {words}")


def survey(broker):
    """Each broker's state and problems, as `millrace cluster` gives them."""
    rows = Tool("cluster", broker=broker).json()["brokers"]
    return {row["broker"]: (row["state"], " ".join(row["problems"])) for row in rows}


def assert_stepped_aside(cluster, words):
    assert page(cluster[1], "/readyz") == (503, page(cluster[1], "/healthz")[1])
    await_page(cluster[1], "/healthz", 200, words)
    assert metric(cluster[1], "millrace_broker_sick") == 1
    found = survey(cluster[2])
    assert (found[1][0], words in found[1][1], found[2]) == ("sick", True, ("up", ""))
    assert f"Broker 1: {words}" in Tool("cluster", broker=cluster[2]).lines()
    assert cluster.elect("t").error == Error.PREFERRED_LEADER_NOT_AVAILABLE
    with cluster[2].connect() as client:
        assert client.try_create("new", partitions=6, replicas=2).error == Error.NONE
        assert not any(1 in each.replicas for each in client.describe("new").partitions)


def assert_it_returns(cluster, values):
    cluster.await_whole("t")
    await_metric(cluster[1], "millrace_broker_sick", 0)
    assert page(cluster[1], "/readyz") == (200, "ok\n")
    wait_until(lambda: cluster.elect("t").error == Error.NONE, "a preferred election")
    assert (cluster.leader("t").id, cluster.values("t")) == (1, values)


@mounts
@pytest.mark.sanitize
def test_a_leader_with_a_hung_disk_hands_over_and_returns(disk, trio):
    cluster = trio(log_dirs=disk.path / "data", **QUICK)
    with disk.frozen():
        waiting = start_write(cluster[1])
        assert only_partition(waiting.receive()).error == Error.NOT_LEADER_OR_FOLLOWER
        append_once_it_leads(await_successor(cluster), b"during")
        assert metric(cluster[1], "millrace_disk_hung") == 1
        assert_stepped_aside(cluster, f"log folder {disk.path}/data is hung")
    # The followers copied the waiting record although its leader could not flush it.
    assert_it_returns(cluster, [b"before", b"waiting", b"during"])


@mounts
def test_a_leader_with_a_full_disk_hands_over_and_returns(disk, trio):
    cluster = trio(log_dirs=disk.path / "data", **QUICK)
    ballast = disk.fill(FLOOR_BYTES // 4)
    append_once_it_leads(await_successor(cluster), b"during")
    assert_stepped_aside(cluster, f"log folder {disk.path}/data is full")
    ballast.unlink()
    assert_it_returns(cluster, [b"before", b"during"])


def test_a_leader_at_its_disk_budget_hands_over(trio):
    cluster = trio(log_disk_budget_bytes=MIB)
    cluster.append(cluster.create("own", replicas=[1]), bytes(MIB - 1000))
    cluster.append("t", bytes(100_000))
    append_once_it_leads(await_successor(cluster), b"during")
    await_page(cluster[1], "/readyz", 503, "log.disk.budget.bytes is full")
    assert cluster.values("own") == [bytes(MIB - 1000)]


@mounts
def test_the_only_replica_serves_reads_from_a_hung_disk(disk, launch):
    broker = launch(log_dirs=disk.path / "data", **QUICK)
    reader = broker.connect()
    reader.append(reader.create("t"), b"before")
    with disk.frozen():
        waiting = start_write(broker)
        await_page(broker, "/readyz", 503, "is hung")
        assert reader.values("t") == [b"before"]
        report = Tool("cluster", broker=broker).json()
        assert [each["topic"] for each in report["partitions"]] == ["t"]
    assert only_partition(waiting.receive()).error == Error.NONE
    await_page(broker, "/readyz", 200, "ok")


@mounts
@pytest.mark.full
def test_leaders_stay_and_brokers_are_ready_when_every_disk_is_full(disk, form):
    cluster = form(0, **QUICK)
    for number in range(3):
        cluster.grow(log_dirs=disk.path / str(number))
    cluster.await_whole(cluster.create("t", 3))
    cluster.append("t", b"before")
    disk.fill(FLOOR_BYTES // 4)
    for broker in cluster:
        await_metric(broker, "millrace_broker_sick", 1)
    for broker in cluster:
        await_page(broker, "/readyz", 200, "is full")
    before = cluster.await_whole("t")
    assert max(each.leader_epoch for each in before) <= 2
    assert cluster.produce("t", b"refused").error == Error.NOT_ENOUGH_REPLICAS
    assert cluster[1].connect().is_silent_for(3)
    assert (cluster.partitions("t"), cluster.values("t")) == (before, [b"before"])


@contextlib.contextmanager
def stuck(broker, thread_name):
    """Stops one thread of the broker, as a debugger would."""
    threads = Path(f"/proc/{broker.process.pid}/task").iterdir()
    (thread,) = (int(t.name) for t in threads if (t / "comm").read_text().strip() == thread_name)
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    assert ptrace(PTRACE_SEIZE, thread, 0, 0) == ptrace(PTRACE_INTERRUPT, thread, 0, 0) == 0
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        assert ptrace(PTRACE_DETACH, thread, 0, 0) == 0


def test_a_stuck_shard_costs_a_broker_its_partitions_and_the_controllers_role(trio):
    cluster = trio(shard_count=2)
    assert cluster.controller().id == 1
    with stuck(cluster[1], "shard-1"):
        append_once_it_leads(await_successor(cluster), b"during")
        assert cluster.controller().id != 1
        assert "shard 1 is stuck" in cluster[1].log
    cluster.await_whole("t")
    assert cluster.values("t") == [b"before", b"during"]


@pytest.mark.sanitize
def test_a_leader_that_has_lost_etcd_acknowledges_nothing_and_sends_clients_away(proxy, trio):
    cluster = trio(etcd_endpoints=proxy.url)
    client = cluster[1].connect()
    client.describe("t")
    proxy.answer = lambda path: HANG
    append_once_it_leads(await_successor(cluster), b"during")
    assert client.produce("t", batch(b"lost"), acks=1).error == Error.NOT_LEADER_OR_FOLLOWER
    assert client.fetch("t").error == Error.NONE
    assert client.fetch("t", offset=1).error == Error.NOT_LEADER_OR_FOLLOWER
    client.send("Metadata", topics=[])
    assert client.is_closed_unanswered()

    await_page(cluster[1], "/readyz", 503, proxy.url)
    assert metric(cluster[1], "millrace_store_reachable") == 0
    for asked in cluster[1], cluster[2]:
        found = survey(asked)
        assert (found[1][0], "no lease" in found[1][1], found[2]) == ("down", True, ("up", ""))

    # These know of no other broker to begin with.
    run("kcat", "-P", "-b", cluster[1].address, "-t", "t", "-X", "acks=1", input=b"moved\n")
    read = run("kcat", "-C", "-q", "-e", "-b", cluster[1].address, "-t", "t")
    assert read.split() == [b"before", b"during", b"moved"]

    proxy.answer = lambda path: None
    await_page(cluster[1], "/readyz", 200, "ok")
    cluster.await_whole("t")


@pytest.mark.full
def test_every_library_gets_past_a_broker_that_has_lost_etcd(proxy, trio):
    cluster = trio(etcd_endpoints=proxy.url)
    proxy.answer = lambda path: HANG
    await_page(cluster[1], "/readyz", 503, "is sending its clients to others")
    values = [b"%d" % number for number in range(len(LIBRARIES))]
    for library, value in zip(LIBRARIES, values, strict=True):
        library.on(cluster[1]).produce("t", [(0, Record(value))])
    assert await_successor(cluster).connect().values("t") == [b"before", *values]


def test_a_cluster_whose_etcd_is_down_keeps_serving_and_says_so(etcd, trio):
    cluster = trio()
    client = cluster[1].connect()
    etcd.kill()
    for broker in cluster:
        await_page(broker, "/readyz", 200, etcd.url)
    # This is longer than a lease, and than a leader waits for followers that have stopped fetching.
    assert client.is_silent_for(5)
    assert [client.describe("t").partitions[0].leader for _ in range(2)] == [1, 1]
    assert client.produce("t", batch(b"during"), acks=1).error == Error.NONE
    assert client.values("t") == [b"before", b"during"]
    assert {(state, etcd.url in text) for state, text in survey(cluster[2]).values()} == {
        ("sick", True)
    }


@pytest.mark.full
def test_a_leader_stays_ready_and_readable_when_etcd_and_its_only_follower_are_down(cluster, etcd):
    cluster.await_whole(cluster.create("t", replicas=[1, 2]), replicas=2)
    cluster.append("t", b"before")
    etcd.kill()
    cluster[2].kill()
    wait_until(lambda: "may have taken its place" in cluster[1].log, "the leader to be in doubt")
    assert page(cluster[1], "/readyz")[0] == 200
    assert run("kcat", "-C", "-q", "-c", "1", "-b", cluster[1].address, "-t", "t") == b"before\n"
    listed = Tool("cluster", broker=cluster[3]).json()["partitions"]
    assert [each["topic"] for each in listed] == ["t"]
