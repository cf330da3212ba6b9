"""Leaders, followers and the ISR, as brokers come and go."""

import shutil

import pytest

from support.admin import Admin
from support.batches import Record, batch
from support.broker import KIB, MIB
from support.client import EARLIEST, LATEST, one_partition, only_partition
from support.cluster import paused, stored, wipe
from support.errors import Error
from support.marks import either_ending, millrace_only, needs_root
from support.storage import Partition, append_values, damage_batch
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

ANY_REPLICA = -2


def await_in_sync(cluster, ids):
    wait_until(lambda: sorted(cluster.partitions("t")[0].in_sync) == ids, f"an ISR of {ids}")


def own_offset(broker, which=LATEST):
    with broker.connect() as client:
        topics = one_partition("t", timestamp=which)
        return only_partition(
            client.call("ListOffsets", replica_id=ANY_REPLICA, topics=topics)
        ).offset


def assert_copies_agree(cluster):
    cluster.await_whole("t")
    cluster.stop()
    assert stored(cluster[1], "t") == stored(cluster[2], "t") == stored(cluster[3], "t") != []


@pytest.fixture
def trio(form):
    """Makes a cluster with topic t, which broker 1 leads."""

    def start(configs=None, **settings):
        cluster = form(**settings)
        cluster.await_whole(cluster.create("t", configs=configs, replicas=[1, 2, 3]))
        cluster.leader("t")
        return cluster

    return start


def test_a_record_waits_for_the_whole_isr(trio):
    cluster = trio(broker_session_timeout_ms=60000, replica_lag_time_max_ms=60000)
    writer, reader = cluster[1].connect(), cluster[1].connect()
    with paused(cluster[3]):
        assert reader.produce("t", batch(b"a"), acks=1).base_offset == 0
        timed_out = reader.produce("t", batch(b"b"), timeout_ms=50)
        assert (timed_out.error, timed_out.base_offset) == (Error.REQUEST_TIMED_OUT, -1)
        writer.send("Produce", topics=one_partition("t", records=batch(b"c")))
        assert writer.is_silent_for(0.2)
        assert (reader.values("t"), reader.offset_at("t", LATEST)) == ([], 0)
    assert only_partition(writer.receive()).base_offset == 2
    assert reader.values("t") == [b"a", b"b", b"c"]
    assert cluster[2].connect().produce("t", batch(b"d")).error == Error.NOT_LEADER_OR_FOLLOWER
    assert cluster[2].connect().fetch("t").error == Error.NOT_LEADER_OR_FOLLOWER


def test_a_laggard_leaves_the_isr_and_returns(trio):
    cluster = trio(broker_session_timeout_ms=60000, replica_lag_time_max_ms=1000)
    with paused(cluster[3]):
        cluster.append("t", b"a")
        await_in_sync(cluster, [1, 2])
    await_in_sync(cluster, [1, 2, 3])
    assert own_offset(cluster[3]) == 1


def test_writes_are_refused_below_the_minimum(trio):
    cluster = trio(controlled_shutdown_timeout_ms=100)
    cluster.append("t", b"a")
    cluster[3].kill()
    cluster[2].kill()
    await_in_sync(cluster, [1])
    assert cluster.produce("t", b"refused").error == Error.NOT_ENOUGH_REPLICAS
    assert cluster.produce("t", b"hidden", acks=1).error == Error.NONE
    assert cluster.values("t") == [b"a"]
    cluster[3].start()
    wait_until(lambda: cluster.values("t") == [b"a", b"hidden"], "the high watermark")


@either_ending
def test_leadership_passes_on_and_returns(trio, ending):
    cluster = trio(leader_imbalance_check_interval_seconds=1)
    retried = batch(b"a", producer_id=cluster[1].connect().new_producer_id(), epoch=0, sequence=0)
    assert cluster[1].connect().produce("t", retried).base_offset == 0
    getattr(cluster[1], ending)()
    assert ending == "kill" or cluster.partitions("t")[0].leader == 2
    assert cluster.leader("t").connect().produce("t", retried).base_offset == 0
    cluster.append("t", b"b")
    cluster[1].start()
    cluster.await_each("t", lambda partition: partition.leader == 1, "to return to broker 1")
    assert cluster.values("t") == [b"a", b"b"]
    assert_copies_agree(cluster)


def test_requests_from_an_old_epoch_are_fenced(trio):
    cluster = trio()
    cluster[1].stop()
    client = cluster.leader("t").connect()
    assert [client.fetch("t", current_leader_epoch=epoch).error for epoch in range(3)] == [
        Error.FENCED_LEADER_EPOCH,
        Error.NONE,
        Error.UNKNOWN_LEADER_EPOCH,
    ]


def test_an_old_leader_drops_what_was_never_committed(trio):
    cluster = trio(broker_session_timeout_ms=4000)
    cluster.append("t", b"a")
    client = cluster[1].connect()
    cluster[2].kill()
    cluster[3].kill()
    assert client.produce("t", batch(b"lost"), acks=1).base_offset == 1
    cluster[1].kill()
    cluster[2].start()
    cluster[3].start()
    wait_until(lambda: cluster.produce("t", b"b").error == Error.NONE, "a new leader")
    cluster[1].start()
    assert cluster.values("t") == [b"a", b"b"]
    assert_copies_agree(cluster)


def test_a_truncated_replica_expects_each_producers_first_lost_batch(trio):
    cluster = trio({"segment.bytes": KIB}, broker_session_timeout_ms=4000)
    producer_id = cluster[1].connect().new_producer_id()

    def send(sequence, **fields):
        records = batch(bytes(300), producer_id=producer_id, epoch=0, sequence=sequence)
        return cluster[1].connect().produce("t", records, **fields).error

    assert [send(0), send(1)] == [Error.NONE] * 2
    cluster[2].kill()
    cluster[3].kill()
    assert {send(sequence, acks=1) for sequence in range(2, 10)} == {Error.NONE}
    assert send(2, timeout_ms=50) == Error.REQUEST_TIMED_OUT
    cluster[1].kill()
    cluster[2].start()
    cluster[3].start()
    wait_until(lambda: cluster.produce("t", b"other").error == Error.NONE, "a new leader")
    cluster[1].start()
    cluster.await_whole("t")
    cluster.elect("t")
    wait_until(lambda: send(5) != Error.NOT_LEADER_OR_FOLLOWER, "broker 1 to lead again")
    assert send(5) == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert [send(1), send(2)] == [Error.DUPLICATE_SEQUENCE_NUMBER, Error.NONE]
    assert len(cluster.values("t")) == 4


def test_a_stale_replica_leads_only_when_told_to(trio):
    cluster = trio()
    cluster.append("t", b"a")
    cluster[3].stop()
    cluster.append("t", b"b")
    cluster[1].kill()
    cluster[2].kill()
    cluster[3].start()
    cluster.await_brokers()
    cluster.await_each("t", lambda partition: partition.leader == -1, "to have no leader")
    assert cluster.elect("t").error == Error.PREFERRED_LEADER_NOT_AVAILABLE
    assert cluster.partitions("t")[0].error == Error.LEADER_NOT_AVAILABLE
    assert cluster.elect("t", unclean=True).error == Error.NONE
    cluster.await_each("t", lambda partition: partition.leader == 3, "to be led by broker 3")
    cluster[2].start()
    assert cluster.values("t") == [b"a"]


@pytest.mark.parametrize("victim", [1, 3], ids=["leader", "follower"])
def test_a_wiped_disk_is_filled_again(trio, victim):
    cluster = trio({"segment.bytes": 10 * KIB})
    values = append_values(cluster[1].connect(), "t", 40, KIB)
    cluster[victim].kill()
    wipe(cluster[victim])
    cluster[victim].start()
    assert cluster.values("t") == values
    wait_until(lambda: own_offset(cluster[victim]) == len(values), "the copy")
    assert_copies_agree(cluster)


@pytest.mark.parametrize("victim", [1, 3], ids=["leader", "follower"])
def test_a_flipped_bit_is_found_and_repaired(trio, victim):
    cluster = trio({"segment.bytes": 10 * KIB})
    values = append_values(cluster[1].connect(), "t", 40, KIB)
    cluster.stop()
    path = Partition(cluster[victim].data, "t").files()[1]
    sound = path.read_bytes()
    offset = damage_batch(path, 3).header.base_offset
    for broker in cluster:
        broker.start()
    cluster[victim].wait_for_log(f"{path.name} is DAMAGED at offset {offset};")
    cluster[victim].wait_for_log(f"{path.name} is repaired")
    assert path.read_bytes() == sound
    assert cluster.values("t") == values


@needs_root("mount a filesystem")
def test_a_failed_disk_gives_up_its_partitions_until_it_is_replaced(ext4, form):
    disk, cluster = ext4(512 * MIB), form(0)
    broker = cluster.add()
    broker.start(log_dirs=f"{broker.data},{disk.path}/data")
    cluster.grow(2)
    cluster.await_whole(cluster.create("t", 8, replicas=[1, 2, 3]))
    for partition in range(8):
        cluster.append("t", b"a", partition=partition)
    failed = [
        index for index in range(8) if Partition(disk.path / "data", "t", index).folder.exists()
    ]
    disk.shut_down()
    assert broker.connect().produce("t", batch(b"unflushed"), failed[0]).error != Error.NONE
    cluster.await_each(
        "t", lambda each: (1 in each.in_sync) == (each.index not in failed), "to leave that disk"
    )
    # The followers may have copied the record before the leader's write failed.
    assert cluster.values("t", failed[0]) in ([b"a"], [b"a", b"unflushed"])
    assert all(cluster.values("t", index) == [b"a"] for index in failed[1:])

    broker.kill()
    disk.remount()
    shutil.rmtree(disk.path / "data")
    broker.start()
    cluster.await_whole("t")


def test_a_group_survives_its_coordinator(trio):
    cluster = trio()
    group = cluster.group("g")
    cluster.await_whole("__consumer_offsets")
    (member,) = group.form(1)
    assert member.commit("t", {0: 5}) == Error.NONE
    group.broker.kill()
    heir = cluster.group("g")
    assert heir.offsets() == {"t": {0: 5}}
    assert (heir.state, heir.member_ids()) == ("Stable", {member.id})


def test_deleted_records_stay_deleted_under_a_new_leader(trio):
    cluster = trio()
    for value in b"a", b"b", b"c":
        cluster.append("t", value)
    assert Admin(cluster[1]).delete_records("t", 2).error == Error.NONE
    assert [own_offset(broker, EARLIEST) for broker in cluster] == [2, 2, 2]


def test_a_replica_that_was_away_sees_a_key_deleted(trio):
    compacted = {"cleanup.policy": "compact", "delete.retention.ms": 0, "segment.bytes": KIB}
    cluster = trio(compacted | {"min.cleanable.dirty.ratio": 0}, log_cleaner_backoff_ms=20)
    cluster.append("t", Record(b"old", b"k"))
    cluster[3].stop()
    cluster.append("t", Record(None, b"k"))

    def values_of_key():
        cluster.append("t", Record(bytes(KIB), b"filler"))
        return [record.value for record in cluster.records("t") if record.key == b"k"]

    wait_until(lambda: values_of_key() == [None], "compaction")
    assert [values_of_key() for _ in range(30)][-1] == [None]
    cluster[3].start()
    wait_until(lambda: values_of_key() == [], "the tombstone to go")
    cluster.await_whole("t")
    assert cluster.move("t", [3, 2, 1]).error == cluster.elect("t").error == Error.NONE
    cluster.await_each("t", lambda partition: partition.leader == 3, "to be led by broker 3")
    assert b"old" not in values_of_key()


def test_a_topic_is_deleted_from_a_broker_that_was_down(trio):
    cluster = trio()
    cluster.append("t", b"old")
    cluster[3].stop()
    assert cluster[2].connect().delete("t").error == Error.NONE
    # Another broker may still be removing its copy, and refuses the name until it has.
    other = cluster[1].connect()
    wait_until(lambda: other.try_create("t", validate_only=True).error == Error.NONE, "the name")
    cluster.append(cluster.create("t", replicas=[1, 2, 3]), b"new")
    cluster[3].start()
    assert cluster.values("t") == [b"new"]
    assert_copies_agree(cluster)
