"""A cluster comes back from its brokers' disks, with its newest metadata, if etcd is lost."""

import os
import shutil
import stat

import pytest

from support.admin import EVERY_BROKER, Admin
from support.cli import Tool
from support.cluster import wipe
from support.errors import Error
from support.marks import full, millrace_only
from support.quotas import set_quota
from support.restores import (
    ADVICE,
    EAGER,
    FLAG,
    FOR_EVER,
    SHORT,
    await_ready,
    copy_of,
    replace_etcd,
    restore,
    snapshot,
)
from support.security import READ, TOPIC, acl, form_guarded, log_in
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

NO_FLAG = {"etcd_restored": None}
THROTTLED = "leader.replication.throttled.replicas"


def replica_list(count):
    """A long value for a setting."""
    return ",".join(f"{number}:1" for number in range(count))


def kill_all(cluster):
    for broker in cluster.running():
        broker.kill()


def start_waiting(broker, what="must start with"):
    broker.spawn(**FLAG)
    broker.wait_for_log(what)


def generation(cluster):
    return cluster.etcd.control("get", "--print-value-only", "/millrace/generation")


def outgrow_snapshot(cluster, replicas=None):
    """Returns a snapshot by which the record in `audit` has expired, and `late` does not exist."""
    cluster.create("audit", configs=SHORT, replicas=replicas)
    saved = snapshot(cluster)
    Admin(cluster.running()[0]).set("audit", FOR_EVER)
    cluster.create("late", replicas=[cluster.running()[0].id])
    for topic in "audit", "late":
        cluster.append(topic, b"kept")
    return saved


def assert_nothing_lost(cluster):
    assert Admin(cluster.running()[0]).own_settings("audit") == FOR_EVER
    assert cluster.values("audit") == cluster.values("late") == [b"kept"]


@pytest.mark.parametrize("has_snapshot", [True, False], ids=["stale", "empty"])
def test_one_broker_comes_back_with_all_that_it_answered(form, has_snapshot):
    cluster = form(1, **EAGER)
    saved = outgrow_snapshot(cluster)
    cluster_id, producer_id = cluster.metadata().cluster_id, cluster[1].connect().new_producer_id()
    cluster[1].connect().try_create("last")
    cluster[1].kill()
    assert stat.S_IMODE(copy_of(cluster[1]).stat().st_mode) == 0o600
    replace_etcd(cluster, saved if has_snapshot else None)

    assert ADVICE in cluster[1].refusal()
    restore(cluster)
    assert_nothing_lost(cluster)
    assert cluster.append("last", b"new") == 0
    assert cluster.metadata().cluster_id == cluster_id
    assert cluster[1].connect().new_producer_id() > producer_id + 10**9


def test_the_newest_copy_wins_though_the_stalest_starts_first(form, tmp_path):
    cluster = form_guarded(form, tmp_path, **EAGER, offsets_topic_num_partitions=1)
    client, admin = cluster[1].connect(), Admin(cluster[1])
    cluster.create("audit", configs=SHORT | {"segment.ms": 10**9}, replicas=[1, 2, 3])
    cluster.append(cluster.create("deleted", replicas=[1, 2, 3]), b"gone")
    cluster.append(cluster.create("again", replicas=[1, 2, 3]), b"old")
    cluster.append(cluster.create("moved", replicas=[3]), b"moved")
    cluster[1].allow(acl(cluster[1].add_user("fired"), READ, TOPIC, "audit"))
    set_quota(client, 10**6, user="fired")
    admin.set(EVERY_BROKER, {"log.retention.bytes": 10**9})
    saved = snapshot(cluster)
    shutil.copy(copy_of(cluster[3]), tmp_path / "old copy")
    cluster.move("moved", [1])
    cluster.await_each("moved", lambda each: each.replicas == [1], "to move")
    cluster[3].stop()
    shutil.copy(tmp_path / "old copy", copy_of(cluster[3]))

    admin.set("audit", FOR_EVER | {"segment.ms": None})
    admin.set(EVERY_BROKER, {"log.retention.bytes": None})
    client.delete("deleted")
    client.delete("again")
    cluster.append(cluster.create("again", replicas=[1, 2]), b"new")
    admin.add_partitions("again", 2, assignments=[{"brokers": [1, 2]}])
    cluster.append("again", b"grown", partition=1)
    cluster.append(cluster.create("late", replicas=[2, 1]), b"kept")
    cluster.append("audit", b"kept")
    cluster.group("g").store("late", {0: 1})
    cluster[1].tool("users").run("--delete", "--user", "fired")
    cluster[1].tool("acls").run("--remove", "--force", "--topic", "audit")
    set_quota(client, None, user="fired")
    cluster[1].allow(acl(cluster[1].add_user("hired"), READ, TOPIC, "late"))
    kill_all(cluster)
    wipe(cluster[2])
    replace_etcd(cluster, saved)

    start_waiting(cluster[3], "brokers 1, 2 must start")
    start_waiting(cluster[2], "broker 1 must start")
    assert not cluster[3].is_ready()
    restore(cluster)
    assert_nothing_lost(cluster)
    assert (cluster.values("again"), cluster.values("again", 1)) == ([b"new"], [b"grown"])
    assert (cluster.values("moved"), cluster.partitions("moved")[0].replicas) == ([b"moved"], [1])
    assert cluster.group("g").offsets() == {"late": {0: 1}}
    cluster.await_whole("audit")
    for broker in cluster:
        client = broker.connect()
        assert client.topic_names() == {"audit", "again", "moved", "late", "__consumer_offsets"}
        assert log_in(broker.connect(None), "fired").error != Error.NONE
        assert broker.connect("hired").topic_names() == {"late"}
        assert broker.tool("acls", "--list", "--principal", "User:fired").json() == []
        assert client.call("DescribeClientQuotas", components=[]).entries == []
        assert Admin(broker).setting("late", "retention.bytes").value == "-1"
        assert not (broker.data / "deleted-0").exists()


def test_a_snapshot_is_noticed_though_its_revision_has_moved_on(form):
    cluster = form(1)
    saved = snapshot(cluster)
    assert set_quota(cluster[1].connect(), 10**6, client_id="late") == Error.NONE
    revision = cluster.etcd.revision()
    replace_etcd(cluster, saved, later_revisions=revision + 2)
    assert cluster[1].reap() > 0
    assert ADVICE in cluster[1].log
    assert ADVICE in cluster[1].refusal()
    restore(cluster)
    assert len(cluster[1].connect().call("DescribeClientQuotas", components=[]).entries) == 1


@pytest.mark.parametrize("how", ["deleted", "stale"])
def test_a_running_broker_stops_when_etcd_loses_its_keys(form, how):
    cluster = form(1, **EAGER)
    saved = outgrow_snapshot(cluster)
    if how == "deleted":
        cluster.etcd.control("del", "--prefix", "/millrace/")
    else:
        replace_etcd(cluster, saved)
    assert cluster[1].reap() > 0
    assert ADVICE in cluster[1].log
    restore(cluster)
    assert_nothing_lost(cluster)


@full
def test_a_broker_that_cannot_tell_is_stopped_by_one_that_can(form):
    cluster = form(2, **EAGER)
    cluster[2].stop()
    saved = outgrow_snapshot(cluster, replicas=[1])
    cluster.stop()
    replace_etcd(cluster, saved)
    # Its own history overtakes the lost one, in revisions and in the number of changes.
    admin = Admin(cluster[2].start())
    for size in range(10**6, 10**6 + 20):
        admin.set(EVERY_BROKER, {"message.max.bytes": size})
    assert ADVICE in cluster[1].refusal()
    assert cluster[2].reap() > 0
    assert ADVICE in cluster[2].refusal()

    start_waiting(cluster[1])
    assert "restored without the last changes" in cluster[2].refusal(**FLAG)
    copy_of(cluster[2]).unlink()
    await_ready(cluster)
    cluster[2].start()
    assert_nothing_lost(cluster)


@full
def test_a_second_restore_prefers_the_later_history_to_the_higher_revision(form):
    cluster = form(2, **EAGER)
    admin = Admin(cluster[1])
    for size in range(10**6, 10**6 + 60):
        admin.set(EVERY_BROKER, {"message.max.bytes": size})
    cluster.create("audit", configs=SHORT, replicas=[1])
    saved = snapshot(cluster)
    cluster.stop()
    old_copy = copy_of(cluster[2]).read_bytes()
    replace_etcd(cluster, None)
    restore(cluster)
    Admin(cluster[1]).set("audit", FOR_EVER)
    cluster.append("audit", b"kept")
    cluster.append(cluster.create("late"), b"kept")
    producer_id = cluster[1].connect().new_producer_id()
    kill_all(cluster)
    copy_of(cluster[2]).write_bytes(old_copy)
    replace_etcd(cluster, saved)

    start_waiting(cluster[2])
    restore(cluster)
    assert_nothing_lost(cluster)
    assert cluster[2].connect().new_producer_id() > producer_id + 10**9


@full
def test_the_setting_may_be_left_in_place(form):
    cluster = form(2, **EAGER)
    saved = outgrow_snapshot(cluster)
    cluster.stop()
    replace_etcd(cluster, saved)
    restore(cluster)
    first = generation(cluster)
    cluster[2].restart()
    cluster.grow(**FLAG)
    assert generation(cluster) == first

    # After a full stop it cannot know that etcd is whole, but it keeps no other broker out.
    cluster.stop()
    start_waiting(cluster[3], "remove that setting")
    cluster[1].start(**NO_FLAG)
    restore(cluster)
    assert generation(cluster) == first
    cluster.stop()
    restore(cluster)
    assert_nothing_lost(cluster)


@full
def test_a_restore_goes_on_without_a_broker_that_is_declared_absent(form):
    cluster = form(3, **EAGER)
    cluster.await_whole(cluster.create("everywhere"))
    cluster.append(cluster.create("alone", replicas=[3]), b"alone")
    outgrow_snapshot(cluster, replicas=[1])
    cluster.append("everywhere", b"a")
    for broker in cluster[1], cluster[2]:
        broker.stop()
    set_quota(cluster[3].connect(), 10**6, client_id="known only to 3")
    cluster[3].kill()
    replace_etcd(cluster, None)

    start_waiting(cluster[1])
    start_waiting(cluster[2], "etcdctl put /millrace/restore/3 absent")
    cluster.etcd.control("put", "/millrace/restore/3", "absent")
    await_ready(cluster)
    assert_nothing_lost(cluster)
    assert cluster.values("everywhere") == [b"a"]

    assert "restored without the last changes" in cluster[3].refusal()
    copy_of(cluster[3]).unlink()
    cluster[3].start()
    assert cluster.values("alone") == [b"alone"]
    cluster.await_whole("everywhere")


@full
def test_a_replica_that_was_behind_does_not_lead_for_an_absent_one(form):
    cluster = form(2)
    cluster.append(cluster.create("t", replicas=[2, 1]), b"a")
    cluster[1].stop()
    cluster.append("t", b"b")
    cluster[2].stop()
    shutil.copy(copy_of(cluster[2]), copy_of(cluster[1]))
    replace_etcd(cluster, None)
    start_waiting(cluster[1])
    cluster.etcd.control("put", "/millrace/restore/2", "absent")
    await_ready(cluster)
    wait_until(lambda: '"report":[' in cluster.etcd.control("get", "--prefix", "/"), "a report")
    cluster.create("u")  # by which time the controller has seen it
    assert cluster.partitions("t")[0].leader == -1
    cluster[2].start()
    assert cluster.values("t") == [b"a", b"b"]


@full
def test_a_decommissioned_broker_is_not_waited_for(form):
    cluster = form(3, **EAGER)
    saved = outgrow_snapshot(cluster, replicas=[1])
    Tool("cluster", broker=cluster[1]).run("--decommission", "3")
    cluster[3].stop()
    wait_until(lambda: not cluster.etcd.control("get", "/millrace/nodes/3"), "3 to be forgotten")
    cluster.create("after")
    cluster.stop()
    replace_etcd(cluster, saved)
    for broker in cluster[1], cluster[2]:
        broker.spawn(**FLAG)
    await_ready(cluster)
    assert_nothing_lost(cluster)
    assert not cluster.etcd.control("get", "/millrace/nodes/3")


@full
def test_a_restore_that_is_cut_short_is_finished_by_the_next(form):
    cluster = form(2, **EAGER)
    saved = outgrow_snapshot(cluster)
    cluster[2].stop()
    cluster.create("wide", 150)
    for number in range(5):
        cluster.create(f"long-{number}", configs={THROTTLED: replica_list(4000)})
    cluster[1].kill()
    # etcd refuses a commit with three of the long entries, which is not the first.
    cluster.etcd.flags.append("--max-request-bytes=70000")
    replace_etcd(cluster, saved)
    start_waiting(cluster[2])
    cluster[1].spawn(**FLAG)
    assert cluster[1].reap() > 0
    assert "request is too large" in cluster[1].log
    cluster[2].kill()
    keys = cluster.etcd.control("get", "--prefix", "--keys-only", "/millrace/")
    assert "topics/wide" in keys
    assert "generation" not in keys
    cluster.etcd.flags.pop()
    cluster.etcd.kill()
    cluster.etcd.start()

    assert ADVICE in cluster[2].refusal(**NO_FLAG)
    start_waiting(cluster[2], "broker 1 is to write it")
    restore(cluster)
    assert_nothing_lost(cluster)
    assert cluster.append("wide", b"a", partition=149) == 0
    assert cluster.append("long-4", b"a") == 0


@full
def test_without_any_copy_a_moved_replica_keeps_its_records(form):
    cluster = form(2)
    cluster.append(cluster.create("t", replicas=[1]), b"a")
    saved = snapshot(cluster)
    cluster.move("t", [2])
    cluster.await_each("t", lambda each: each.replicas == [2], "to move")
    cluster.append("t", b"b")
    cluster.stop()
    for broker in cluster:
        copy_of(broker).unlink()
    replace_etcd(cluster, saved)
    assert ADVICE in cluster[2].refusal()
    start_waiting(cluster[1])
    restore(cluster)
    assert cluster.values("t") == [b"a", b"b"]


def test_a_damaged_copy_is_never_taken_for_an_older_one(form):
    cluster = form(1, **EAGER)
    outgrow_snapshot(cluster)
    cluster[1].kill()
    path = copy_of(cluster[1])
    whole = path.read_bytes()
    replace_etcd(cluster, None)
    for position in 0, whole.rindex(b'"retention.ms":"-1"'):
        path.write_bytes(whole[:position] + b"!" + whole[position + 1 :])
        assert "metadata is damaged at byte" in cluster[1].refusal(**FLAG)

    # A crash leaves any part of a frame in place of the empty one that ends the file.
    path.write_bytes(whole[:-32] + b"MRMD" + os.urandom(100))
    restore(cluster)
    assert_nothing_lost(cluster)
    cluster[1].stop()
    path.write_bytes(b"junk")
    assert "written anew" in cluster[1].start(**NO_FLAG).log


@full
def test_the_copy_grows_by_the_changes_and_is_bounded(form):
    cluster = form(1)
    admin, path = Admin(cluster[1]), copy_of(cluster[1])
    cluster.create("wide", 300)
    before = path.stat()
    admin.set("wide", FOR_EVER)
    assert path.stat().st_ino == before.st_ino
    assert 0 < path.stat().st_size - before.st_size < 1000 < before.st_size // 30

    for count in range(4000, 4020):
        admin.set("wide", {THROTTLED: replica_list(count)})
    assert path.stat().st_size < 15 * len(replica_list(4000))
    cluster[1].kill()
    replace_etcd(cluster, None)
    restore(cluster)
    assert Admin(cluster[1]).setting("wide", THROTTLED).value == replica_list(4019)


@full
def test_an_answer_waits_for_the_copy_but_a_hung_disk_stops_nothing(form, ext4):
    disk, cluster = ext4(256 << 20), form(1)
    sick = cluster.add(log_dirs=disk.path / "data")
    sick.data = disk.path / "data"
    client = sick.start().connect()
    cluster.create("t", replicas=[1])
    Admin(sick).set("t", FOR_EVER)
    with disk.frozen():
        client.send("CreateTopics", topics=[on_broker_1("first")])
        wait_until(lambda: "first" in sick.connect().topic_names(), "the new image")
        assert client.is_silent_for(0.5)
        assert client.receive().topics[0].error == Error.NONE
        assert "its disk does not answer" in sick.log
        cluster.create("second", replicas=[1])
        assert client.call("CreateTopics", topics=[on_broker_1("third")]).topics[0].error == 0
    sick.wait_for_log("being written again")
    wait_until(lambda: b"topics/third" in copy_of(sick).read_bytes(), "the copy to catch up")
    cluster.stop()


def on_broker_1(name):
    placed = [{"index": 0, "brokers": [1]}]
    return {"name": name, "partitions": -1, "assignments": placed, "configs": []}


@full
def test_a_copy_that_cannot_be_written_moves_to_another_folder(form, tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    cluster = form(1, **EAGER, log_dirs=",".join(map(str, folders)))
    cluster.create("early")
    path = folders[0] / "millrace/metadata"
    old_copy = path.read_bytes()
    path.unlink()
    path.mkdir()
    outgrow_snapshot(cluster)
    cluster[1].wait_for_log("falling behind etcd: cannot open(.*\n)+.*being written again")
    cluster.create("after")
    cluster[1].kill()
    path.rmdir()
    path.write_bytes(old_copy)
    replace_etcd(cluster, None)
    restore(cluster)
    assert_nothing_lost(cluster)
