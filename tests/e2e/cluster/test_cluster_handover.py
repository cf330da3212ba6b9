"""A planned change of leader keeps every record that was acknowledged, even with acks=1."""

import pytest

from support.batches import batch
from support.client import one_partition, only_partition
from support.cluster import await_exit, paused
from support.errors import Error
from support.marks import millrace_only
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

PATIENT = {"broker_session_timeout_ms": 60000, "replica_lag_time_max_ms": 60000}
# A paused follower is still sent a reply to its last fetch, so one record would not be enough.
VALUES = [b"%d" % number for number in range(5)]


def write_alone(leader):
    with leader.connect() as client:
        for value in VALUES:
            assert client.produce("t", batch(value), acks=1).error == Error.NONE


def stop(cluster):
    cluster[1].process.terminate()


def move_away(cluster):
    assert cluster.move("t", [2, 3]).error == Error.NONE


def elect_preferred(cluster):
    assert cluster.move("t", [2, 1, 3]).error == Error.NONE
    cluster[1].connect().send("ElectLeaders", topics=[{"name": "t", "partitions": [0]}])


@pytest.mark.parametrize("change", [stop, move_away, elect_preferred])
def test_a_successor_first_gets_all_that_was_acknowledged(form, etcd, change):
    cluster = form(**PATIENT)
    cluster.await_whole(cluster.create("t", replicas=[1, 2, 3]))
    cluster.leader("t")
    late = cluster[1].connect()
    with paused(cluster[2], cluster[3]):
        write_alone(cluster[1])
        change(cluster)
        wait_until(
            lambda: '"successor"' in etcd.control("get", "--prefix", "/millrace/partitions/"),
            "the handover to begin",
        )
        wait_until(lambda: late.produce("t", batch(b"late"), acks=1, timeout_ms=1).error, "a wait")
        assert cluster.partitions("t")[0].leader == 1
    wait_until(lambda: cluster.partitions("t", cluster[2])[0].leader == 2, "the handover")
    if change is stop:
        await_exit(cluster[1])
    assert cluster.values("t")[: len(VALUES)] == VALUES


def test_a_replica_that_lacks_records_waits_for_a_leader_that_stopped_cleanly(cluster):
    cluster.await_whole(cluster.create("t", replicas=[1, 2, 3]))
    cluster[3].stop()
    cluster[2].stop()
    wait_until(lambda: cluster.partitions("t")[0].in_sync == [1], "the followers to leave")
    write_alone(cluster[1])
    cluster[1].stop()
    cluster[2].start()
    cluster[3].start()
    # A new controller waits one and a half sessions before it replaces a leader.
    wait_until(lambda: cluster.partitions("t")[0].in_sync == [], "the leader to be dropped")
    assert cluster.partitions("t")[0].leader == -1
    cluster[1].start()
    cluster.await_whole("t")
    wait_until(lambda: cluster.values("t") == VALUES, "every record")


def test_acks_one_waits_for_the_followers_while_the_lease_is_in_doubt(form, etcd):
    cluster = form()
    cluster.await_whole(cluster.create("t", replicas=[1, 2, 3]))
    writer = cluster.leader("t").connect()
    etcd.kill()
    assert writer.is_silent_for(2)
    with paused(cluster[3]):
        writer.send("Produce", acks=1, topics=one_partition("t", records=batch(b"a")))
        assert writer.is_silent_for(0.5)
    assert only_partition(writer.receive()).error == Error.NONE
