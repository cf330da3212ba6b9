"""Reassignments and elections, by the protocol, `millrace cluster` and Kafka's own tools."""

import json
import time

import pytest

from support.admin import EVERY_BROKER, Admin
from support.broker import KIB, MIB
from support.cli import USAGE, Tool, columns
from support.errors import Error
from support.kafka_tools import NEW, OLD, Tools
from support.marks import every_version, millrace_only
from support.storage import Partition, append_values
from support.waiting import wait_until

pytestmark = millrace_only

RATES = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"]


def moves(cluster):
    reply = cluster[1].connect().call("ListPartitionReassignments", topics=None)
    return [(each.adding, each.removing) for topic in reply.topics for each in topic.partitions]


def await_replicas(cluster, ids):
    def has_arrived(partition):
        return partition.replicas == ids and sorted(partition.in_sync) == sorted(ids)

    cluster.await_each("t", has_arrived, f"to be on {ids}")


def throttles(cluster):
    return [name for name in RATES if name in Admin(cluster[1]).settings(EVERY_BROKER)]


def tool(cluster):
    return Tool("cluster", broker=cluster)


@pytest.mark.sanitize
def test_a_move_copies_and_then_deletes(cluster):
    cluster.append(cluster.create("t", replicas=[1, 2]), b"a")
    assert cluster.move("t", [3, 2]).error == Error.NONE
    await_replicas(cluster, [3, 2])
    assert (cluster.leader("t").id, cluster.values("t"), moves(cluster)) == (3, [b"a"], [])
    wait_until(lambda: not Partition(cluster[1].data, "t").folder.exists(), "the old copy to go")
    assert cluster.move("t", [1]).error == Error.NONE
    await_replicas(cluster, [1])
    assert cluster.values("t") == [b"a"]


@pytest.mark.sanitize
def test_a_move_keeps_its_old_replicas_until_it_ends_and_may_be_cancelled(cluster):
    cluster.append(cluster.create("t", replicas=[1]), b"a")
    cluster[3].stop()
    assert cluster.move("t", [3]).error == Error.NONE
    assert moves(cluster) == [([3], [1])]
    cluster.append("t", b"b")
    assert cluster.move("t", None).error == Error.NONE
    await_replicas(cluster, [1])
    assert cluster.move("t", None).error == Error.NO_REASSIGNMENT_IN_PROGRESS


def test_bad_moves_are_refused(cluster):
    cluster.create("t", replicas=[1])
    for replicas, cause in [([9], "does not have"), ([2, 2], "twice"), ([], "from 1 to 16")]:
        refused = cluster.move("t", replicas)
        assert (refused.error, cause in refused.message) == (Error.INVALID_REPLICA_ASSIGNMENT, True)
    assert cluster.move("t", [2], partition=1).error == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert cluster.move("unknown", [2]).error == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_throttle_holds_a_move_back_but_not_the_isr(cluster):
    cluster.create("t", replicas=[1, 2])
    Admin(cluster[1]).set(EVERY_BROKER, dict.fromkeys(RATES, MIB))
    values = append_values(cluster.leader("t").connect(), "t", 40, 100 * KIB)
    started = time.monotonic()
    cluster.move("t", [1, 3])
    await_replicas(cluster, [1, 3])
    assert time.monotonic() - started > 2.5  # four seconds' worth, less a second's burst
    Admin(cluster[1]).set(EVERY_BROKER, dict.fromkeys(RATES, 1))
    values += append_values(cluster[1].connect(), "t", 5, 100 * KIB)
    assert cluster.values("t") == values


@every_version("ElectLeaders")
def test_the_preferred_leader_is_elected(form, version):
    cluster = form(2, auto_leader_rebalance_enable="false")
    cluster.await_whole(cluster.create("t", replicas=[1, 2]), 2)
    cluster.move("t", [2, 1])
    assert cluster.leader("t").id == 1
    assert cluster.elect("t", version=version).error == Error.NONE
    assert cluster.leader("t").id == 2
    assert cluster.elect("t", version=version).error == Error.ELECTION_NOT_NEEDED


@pytest.mark.sanitize
def test_the_command_shows_brokers_and_lag(form):
    cluster = form(0)
    for rack in "a", "b\x1b[2J", None:
        cluster.grow(broker_rack=rack)
    cluster.await_whole(cluster.create("t", replicas=[1, 2, 3]))
    assert "all of its replicas in sync" in tool(cluster).lines()[-1]
    assert b"\x1b" not in tool(cluster).run().stdout

    cluster[3].stop()
    append_values(cluster[1].connect(), "t", 5, 100 * KIB)
    shown = tool(cluster).json()
    assert columns(
        shown["brokers"], "broker", "state", "leaders", "replicas", "in_sync", "lag"
    ) == [
        (1, "up", 1, 1, 1, 0),
        (2, "up", 0, 1, 1, 0),
        (3, "down", 0, 1, 0, None),
    ]
    assert columns(shown["partitions"], "topic", "leader", "isr") == [("t", 1, [1, 2])]

    Admin(cluster[1]).set(EVERY_BROKER, dict.fromkeys(RATES, 1))
    Admin(cluster[1]).set("t", {"follower.replication.throttled.replicas": "*"})
    cluster[3].start()
    wait_until(lambda: tool(cluster).json()["partitions"][0]["lag"]["3"] in (4, 5), "the lag")
    assert 'topic "u" does not exist' in tool(cluster).failure("--topic", "u")


@pytest.mark.sanitize
def test_a_rebalance_evens_out_racks_replicas_and_leaders(form):
    cluster = form(2, broker_rack="old")
    cluster.await_whole(cluster.create("t", 8, replicas=[1, 2]), 2)
    cluster.append("t", b"a", partition=5)
    cluster.grow(2, broker_rack="new")
    plan = tool(cluster).json("--rebalance", "--dry-run")
    assert {tuple(each.replicas) for each in cluster.partitions("t")} == {(1, 2)}
    assert tool(cluster).json("--rebalance", "--throttle", 10 * MIB) == plan

    partitions = cluster.await_whole("t", 2)
    assert all(min(each.replicas) <= 2 < max(each.replicas) for each in partitions)
    assert columns(tool(cluster).json()["brokers"], "leaders", "replicas") == [(2, 4)] * 4
    assert (cluster.values("t", 5), throttles(cluster)) == ([b"a"], [])
    assert tool(cluster).lines("--rebalance") == ["The replicas are balanced."]


@pytest.mark.sanitize
@pytest.mark.parametrize("is_dead", [False, True])
def test_a_broker_is_decommissioned(cluster, is_dead):
    cluster.append(cluster.create("t", replicas=[3, 2, 1]), b"a")
    refusal = tool(cluster).failure("--decommission", 3, "--throttle", 1)
    assert ("add a broker first" in refusal, throttles(cluster)) == (True, [])
    assert "no such broker" in tool(cluster).failure("--decommission", 9)
    cluster.grow()
    if is_dead:
        cluster[3].kill()
    tool(cluster).run("--decommission", 3)
    await_replicas(cluster, [4, 2, 1])
    assert cluster.values("t") == [b"a"]
    if not is_dead:
        assert tool(cluster).json()["brokers"][2]["state"] == "leaving"
        assert 3 not in cluster.await_whole(cluster.create("u"))[0].replicas
        assert all(3 not in each["to"] for each in tool(cluster).json("--rebalance"))
        cluster[3].stop()
    cluster.controller().wait_for_log("broker 3 is decommissioned")
    assert columns(tool(cluster).json()["brokers"], "broker") == [(1,), (2,), (4,)]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--rebalance --decommission 1", "not both"),
        ("--dry-run", "needs --rebalance"),
        ("--rebalance --allow-fewer-replicas", "needs --decommission"),
        ("--throttle 5", "needs --rebalance or --decommission"),
        ("--rebalance --topic t", "the whole cluster"),
        ("--decommission x", "not a whole number"),
    ],
)
def test_bad_usage_names_its_cause(words, cause):
    assert cause in Tool("cluster").failure(*words.split(), status=USAGE)


@pytest.mark.full
@pytest.mark.parametrize("version", [NEW, OLD])
def test_kafkas_tools_move_replicas_and_elect_leaders(form, tmp_path, version):
    cluster = form(auto_leader_rebalance_enable="false")
    cluster.append(cluster.create("t", replicas=[1, 2]), b"a")
    tools, plan = Tools(version, cluster), tmp_path / "plan.json"

    plan.write_text(json.dumps({"version": 1, "topics": [{"topic": "t"}]}))
    words = "--generate --broker-list 2,3 --topics-to-move-json-file"
    proposed = json.loads(tools("reassign-partitions", words, plan).splitlines()[-1])
    assert sorted(proposed["partitions"][0]["replicas"]) == [2, 3]

    proposed["partitions"][0]["replicas"] = [3, 1]
    plan.write_text(json.dumps(proposed))
    tools("reassign-partitions", f"--execute --throttle {MIB} --reassignment-json-file", plan)
    await_replicas(cluster, [3, 1])
    assert "leader.replication.throttled.replicas" in Admin(cluster[1]).own_settings("t")
    verified = tools("reassign-partitions", "--verify --reassignment-json-file", plan)
    assert "t-0 is complete" in verified
    assert Admin(cluster[1]).own_settings("t") == {}

    assert cluster.leader("t").id == 1
    elected = tools("leader-election", "--election-type preferred --all-topic-partitions")
    assert "Successfully completed leader election" in elected
    assert (cluster.leader("t").id, cluster.values("t")) == (3, [b"a"])
