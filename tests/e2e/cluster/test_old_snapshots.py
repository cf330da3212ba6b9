"""A broker that was down when a snapshot of etcd was taken cannot tell it from the present."""

import pytest

from support.admin import Admin
from support.batches import Record, batch
from support.client import EARLIEST
from support.cluster import stored
from support.errors import Error
from support.groups import commit_for
from support.marks import full, millrace_only
from support.restores import ADVICE, EAGER, FOR_EVER, SHORT, replace_etcd, restore, snapshot
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

WAITING = "too few brokers have started"
COMPACT = {"cleanup.policy": "compact", "max.compaction.lag.ms": 1}


def stop_in_turn(cluster):
    for broker in cluster.running():
        broker.stop()


def trip_and_restore(cluster):
    assert ADVICE in cluster[1].refusal()
    assert cluster[3].reap() > 0
    restore(cluster)


def test_a_broker_that_starts_alone_begins_no_second_history(form):
    cluster = form(3)
    cluster.await_whole(cluster.create("t", replicas=[3, 2, 1]))
    cluster.append("t", b"early")
    stop_in_turn(cluster)
    saved = snapshot(cluster)
    cluster[1].start()
    cluster[2].start()
    cluster.await_each("t", lambda each: len(each.in_sync) == 2, "to take acks=all")
    cluster.append("t", b"acknowledged")
    cluster.stop()
    replace_etcd(cluster, saved)

    client = cluster[3].start().connect()
    cluster[3].wait_for_log(WAITING)
    assert cluster.elect("t").error == Error.PREFERRED_LEADER_NOT_AVAILABLE
    assert cluster.partitions("t")[0].leader == -1
    assert client.produce("t", batch(b"stray", b"stray"), acks=1).error != Error.NONE
    trip_and_restore(cluster)
    cluster.await_whole("t")
    assert cluster.values("t") == [b"early", b"acknowledged"]
    cluster.stop()
    assert stored(cluster[1], "t") == stored(cluster[2], "t") == stored(cluster[3], "t")


@full
def test_a_broker_that_starts_alone_deletes_nothing_by_old_settings(form):
    # The snapshot has the leases of brokers 1 and 2, which seem to be up when 3 starts on it.
    cluster = form(3, **EAGER, log_cleaner_backoff_ms=20)
    client = cluster[3].connect()
    for topic in "aged", "compacted":
        cluster.create(topic, replicas=[3])
        for value in b"a", b"b":
            client.append(topic, Record(value, key=b"k"))
    cluster[3].stop()
    admin = Admin(cluster[1])
    admin.set("aged", SHORT)
    admin.set("compacted", COMPACT)
    saved = snapshot(cluster)
    admin.set("aged", FOR_EVER)
    admin.set("compacted", {"cleanup.policy": "delete"})
    cluster.stop()
    replace_etcd(cluster, saved)

    cluster[3].start().wait_for_log(WAITING)
    assert cluster.append("aged", b"c") == 2  # an only replica serves meanwhile
    cluster[3].restart()
    cluster[3].wait_for_log(WAITING)  # by which time it has led them for a second
    trip_and_restore(cluster)
    assert cluster.values("aged") == [b"a", b"b", b"c"]
    assert cluster.values("compacted") == [b"a", b"b"]


def await_expiry(cluster, topic):
    end = cluster.append(topic, b"brief") + 1
    client = cluster.leader(topic).connect()
    wait_until(lambda: client.list_offset(topic, EARLIEST).offset == end, "retention")


@full
def test_records_expire_after_a_cold_start_without_one_broker(form):
    cluster = form(3, **EAGER)
    cluster.create("t", configs=SHORT, replicas=[2])
    cluster.stop()
    cluster[1].start()
    cluster[2].start()
    await_expiry(cluster, "t")


@full
def test_the_operator_or_a_running_broker_confirms_for_too_few(form):
    cluster = form(4, **EAGER)
    cluster.create("t", configs=SHORT, replicas=[2])
    cluster.await_whole(cluster.create("wide", replicas=[1, 3]), replicas=2)
    cluster[3].kill()
    cluster[1].kill()
    cluster.stop()
    cluster[1].start().wait_for_log("Until 2 more of the 4 do.*etcdctl put /millrace/confirmed yes")
    cluster.etcd.control("put", "/millrace/confirmed", "yes")
    assert cluster.append("wide", b"a") == 0
    cluster[2].start()
    await_expiry(cluster, "t")


@full
def test_offsets_expire_only_once_etcd_is_confirmed(form):
    cluster = form(2, offsets_topic_num_partitions=1)
    group = cluster.group("g")
    commit_for(group, 1, cluster.create("t"), {0: 1})
    other = cluster[3 - group.broker.id]
    other.stop()
    cluster.await_each("__consumer_offsets", lambda each: len(each.in_sync) == 1, "to shrink")
    cluster.stop()
    group.broker.start(offsets_retention_check_interval_ms=20).wait_for_log(WAITING)
    group = cluster.group("g")
    assert group.offsets() == {"t": {0: 1}}
    other.start()
    wait_until(lambda: group.offsets() == {}, "the offset to expire")
