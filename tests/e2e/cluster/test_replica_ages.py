"""A copy of a partition is as old as its original, however it was made and whatever its clock."""

import pytest

from support.admin import BROKER, Admin
from support.batches import Record, batch
from support.broker import KIB
from support.client import EARLIEST, only_partition
from support.clocks import DAY_MS, DAY_S, MillraceWithClock
from support.cluster import wipe
from support.errors import Error
from support.marks import millrace_only
from support.metrics import metric
from support.storage import Partition, append_values, forget_recovery_points
from support.waiting import wait_until

pytestmark = millrace_only

KEYED = Record(b"value", key=b"key")
WEEK = {"retention.ms": 7 * DAY_MS, "segment.ms": DAY_MS}
# The clocks differ by a month. All are in the past, so a file's time is later than any append.
SHIFTS_DAYS = [-60, -30, -90]


@pytest.fixture
def cluster(form):
    cluster = form(
        0,
        log_retention_check_interval_ms=20,
        log_cleaner_backoff_ms=20,
        log_message_timestamp_after_max_ms=100 * DAY_MS,
        offsets_topic_num_partitions=1,
        auto_leader_rebalance_enable="false",
    )
    for days in SHIFTS_DAYS:
        broker = cluster.add(MillraceWithClock)
        broker.advance(days)
        broker.start()
    cluster.await_brokers()
    return cluster


def pass_days(cluster, days):
    for broker in cluster:
        broker.advance(days)


def write_for_six_days(cluster):
    """Each of the days 0, 2 and 4 gets a segment of two records."""
    for _ in range(3):
        cluster.append("t", b"a")
        cluster.append("t", b"b")
        pass_days(cluster, 2)


def move_to(cluster, *ids):
    assert cluster.move("t", list(ids)).error == Error.NONE
    cluster.await_each("t", lambda each: each.replicas == list(ids), f"to be on {ids}")


def next_start(cluster, present):
    client = cluster.leader("t").connect()
    wait_until(lambda: client.offset_at("t", EARLIEST) > present, f"offset {present} to expire")
    return client.offset_at("t", EARLIEST)


def assert_each_segment_lasts_a_week(cluster):
    """Retention removes all that is due at once, so one that went too soon would show."""
    pass_days(cluster, 1.1)
    assert next_start(cluster, 0) == 2
    pass_days(cluster, 2)
    assert next_start(cluster, 2) == 4
    pass_days(cluster, 2)
    assert next_start(cluster, 4) == 6


@pytest.mark.sanitize
def test_moves_keep_the_age_through_a_copy_of_a_copy(cluster):
    cluster.create("t", configs=WEEK, replicas=[1])
    write_for_six_days(cluster)
    move_to(cluster, 2)
    cluster[2].restart()
    move_to(cluster, 3)
    assert_each_segment_lasts_a_week(cluster)


@pytest.mark.parametrize(
    "mishap",
    [
        "outage",
        "lost checkpoints",
        *(pytest.param(each, marks=pytest.mark.full) for each in ("new disk", "lost segment")),
    ],
)
def test_a_follower_that_returns_has_the_leaders_ages(cluster, mishap):
    cluster.create("t", configs=WEEK, replicas=[1, 2])
    follower = cluster[2]
    if mishap == "outage":
        follower.stop()
    write_for_six_days(cluster)
    if mishap != "outage":
        follower.stop()
    if mishap == "new disk":
        wipe(follower)
    elif mishap == "lost segment":
        Partition(follower.data, "t").files()[1].unlink()
    elif mishap == "lost checkpoints":
        forget_recovery_points(follower.data)
    follower.start()
    cluster.await_whole("t", 2)
    move_to(cluster, 2)
    assert_each_segment_lasts_a_week(cluster)


@pytest.mark.full
def test_a_follower_that_crashed_does_not_date_its_last_records_by_its_restart(cluster):
    cluster.create("t", configs=WEEK, replicas=[1, 2])
    cluster.append("t", b"a", b"b")
    cluster[2].kill()
    cluster.await_each("t", lambda each: each.in_sync == [1], "to go on without broker 2")
    for _ in range(2):
        pass_days(cluster, 2)
        cluster.append("t", b"a", b"b")
    pass_days(cluster, 2)
    cluster[2].start()
    cluster.await_whole("t", 2)
    move_to(cluster, 2)
    assert_each_segment_lasts_a_week(cluster)


def test_a_copy_in_smaller_segments_keeps_records_as_long_as_the_original(cluster):
    cluster.create("t", configs={"retention.ms": 7 * DAY_MS}, replicas=[1])
    cluster.append("t", b"goes first")
    pass_days(cluster, 6.5)
    cluster.append("t", b"goes with it")
    pass_days(cluster, 1)
    for _ in range(3):
        cluster.append("t", bytes(1000))
        pass_days(cluster, 1)
    Admin(cluster[1]).set("t", {"segment.bytes": 1024})
    move_to(cluster, 3)
    assert Partition(cluster[3].data, "t").base_offsets() == [0, 2, 3, 4]
    pass_days(cluster, 4.1)
    assert next_start(cluster, 0) == 2
    pass_days(cluster, 2)
    assert next_start(cluster, 4) == 5


@pytest.mark.full
def test_a_copy_rolls_when_its_original_would_have(cluster):
    cluster.create("t", configs={"segment.ms": 2 * DAY_MS}, replicas=[1])
    cluster.append("t", b"a")
    pass_days(cluster, 1.5)
    cluster.append("t", b"b")
    move_to(cluster, 2)
    cluster.append("t", b"c")
    pass_days(cluster, 1)
    cluster.append("t", b"d")
    cluster[2].stop()
    assert Partition(cluster[2].data, "t").base_offsets() == [0, 3]


@pytest.mark.full
def test_the_minimum_compaction_lag_counts_from_the_original_append(cluster):
    configs = {
        "cleanup.policy": "compact",
        "segment.ms": DAY_MS,
        "min.compaction.lag.ms": 7 * DAY_MS,
        "min.cleanable.dirty.ratio": 0,
    }
    cluster.create("t", configs=configs, replicas=[1])
    for _ in range(3):
        cluster.append("t", KEYED, KEYED)
        pass_days(cluster, 2)
    move_to(cluster, 2)
    pass_days(cluster, 1.1)
    wait_until(lambda: cluster.records("t")[0].offset > 0, "a compaction")
    assert [record.offset for record in cluster.records("t")] == [1, 2, 3, 4, 5]


@pytest.mark.full
def test_the_disk_budget_gives_up_an_old_copy_before_a_newer_topic(cluster):
    configs = {"disk.budget.policy": "delete-oldest", "segment.bytes": 100 * KIB}
    for topic, broker in (("t", cluster[1]), ("newer", cluster[2])):
        cluster.create(topic, configs=configs, replicas=[broker.id])
        append_values(cluster.leader(topic).connect(), topic, 10, 90 * KIB)
        pass_days(cluster, 1)
    move_to(cluster, 2)
    Admin(cluster[2]).set((BROKER, "2"), {"log.disk.budget.bytes": 1536 * KIB})
    next_start(cluster, 0)
    assert cluster[2].connect().offset_at("newer", EARLIEST) == 0


@pytest.mark.full
def test_lag_and_producers_keep_their_ages(cluster):
    cluster.create("t", replicas=[1])
    client = cluster[1].connect()
    silent, recent = client.new_producer_id(), client.new_producer_id()
    for producer_id, days in ((silent, 3), (recent, 0.25)):
        produced = client.produce("t", batch(b"a", producer_id=producer_id, epoch=0, sequence=0))
        assert produced.error == Error.NONE
        pass_days(cluster, days)
    cluster.append("t", b"b")
    move_to(cluster, 2)
    cluster.group("g").store("t", {0: 1})
    lag_s = wait_until(lambda: metric(cluster[2], "millrace_consumergroup_lag_seconds"), "the lag")
    assert round(lag_s / DAY_S, 2) == 0.25

    def remembered():
        topics = [{"name": "t", "partitions": [0]}]
        reply = only_partition(client.call("DescribeProducers", topics=topics))
        return [each.producer_id for each in reply.producers]

    # Forgotten producers are looked for at the start, and then only every few minutes.
    client = cluster[2].restart()
    cluster.leader("t")
    wait_until(lambda: silent not in remembered(), "the silent producer to be forgotten")
    assert remembered() == [recent]
