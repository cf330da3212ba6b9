"""The disk budget, groups that retention waits for, and records that expire unread."""

import os

import pytest

from support.admin import Admin
from support.batches import batch
from support.broker import KIB, MIB
from support.client import EARLIEST, LATEST
from support.errors import Error
from support.groups import Group
from support.marks import either_ending
from support.metrics import await_metric, metric
from support.waiting import wait_until

pytestmark = [pytest.mark.millrace_only, pytest.mark.sanitize]

BUDGET_BYTES, VALUE_BYTES = 8 * MIB, 50 * KIB
YIELDING = {"disk.budget.policy": "delete-oldest"}
EXPIRED = "millrace_consumergroup_expired_records_total"
BRIEF = {"segment.bytes": KIB, "retention.ms": 1}


@pytest.fixture
def broker(launch):
    return launch(log_disk_budget_bytes=BUDGET_BYTES, log_retention_check_interval_ms=50)


def fill(client, topic, partitions=1, most_bytes=4 * BUDGET_BYTES):
    """Returns how many records were taken before the first refusal."""
    for count in range(most_bytes // VALUE_BYTES):
        result = client.produce(topic, batch(os.urandom(VALUE_BYTES)), count % partitions)
        if result.error:
            assert result.error == Error.NOT_ENOUGH_REPLICAS
            assert "log.disk.budget.bytes" in result.message
            return count
    return count + 1


def stored_bytes(broker):
    return sum(path.stat().st_size for path in broker.data.rglob("*.log"))


@either_ending
def test_at_the_budget_writes_are_refused_and_nothing_is_lost(broker, client, topic, ending):
    count = fill(client, topic, 4)
    assert 0.97 < count * VALUE_BYTES / BUDGET_BYTES < 1.03
    broker.wait_for_log("ERROR .*log.disk.budget.bytes")
    assert metric(broker, "millrace_disk_budget_exhausted") == 1
    Group(broker).store(topic, {0: 1})
    client = broker.restart(ending)
    assert fill(client, topic) == 0
    assert sum(len(client.values(topic, index)) for index in range(4)) == count


@pytest.mark.parametrize("remedy", ["raise", "delete", "retention", "yield"])
def test_writes_resume_once_there_is_room(broker, client, topic, remedy):
    admin, other = Admin(broker), client.create("other")
    fill(client, topic)
    {
        "raise": lambda: admin.set(admin.this_broker, {"log.disk.budget.bytes": 2 * BUDGET_BYTES}),
        "delete": lambda: client.delete(topic),
        "retention": lambda: admin.set(topic, {"retention.ms": 1}),
        "yield": lambda: admin.set(topic, YIELDING),
    }[remedy]()
    wait_until(lambda: fill(client, other, most_bytes=VALUE_BYTES), "room")
    broker.wait_for_log("produce resumes")


def test_a_topic_that_opts_in_gives_up_its_oldest_and_no_other_does(broker, client, topic):
    kept = fill(client, topic, most_bytes=BUDGET_BYTES // 4)
    debug = client.create("debug", 4, YIELDING)
    assert fill(client, debug, 4) == 4 * BUDGET_BYTES // VALUE_BYTES
    assert len(client.values(topic)) == kept
    starts = [client.offset_at(debug, EARLIEST, index) for index in range(4)]
    assert min(starts) > 0
    assert max(starts) - min(starts) < 10
    assert 0.8 < metric(broker, "millrace_stored_bytes") / BUDGET_BYTES <= 1.02
    broker.stop()
    assert stored_bytes(broker) <= 1.05 * BUDGET_BYTES


def test_the_budget_gives_up_nothing_that_a_protected_group_has_to_read(broker, client):
    topic = client.create("audit", 1, YIELDING | {"retention.protected.groups": "archive"})
    count = fill(client, topic)
    assert count * VALUE_BYTES < 1.03 * BUDGET_BYTES
    assert client.offset_at(topic, EARLIEST) == 0
    Group(broker, "archive").store(topic, {0: count // 2})
    wait_until(lambda: fill(client, topic, most_bytes=VALUE_BYTES), "room")
    fill(client, topic)
    assert 0 < client.offset_at(topic, EARLIEST) <= count // 2


def write_and_outlast(client, *topics):
    """The last topic has no protection, and shows that retention has had its chance."""
    for topic in topics:
        for _ in range(10):
            client.append(topic, bytes(600))
    end = client.offset_at(topics[-1], LATEST)
    wait_until(lambda: client.offset_at(topics[-1], EARLIEST) == end, "retention")


@either_ending
def test_retention_waits_for_the_slowest_protected_group(broker, client, ending):
    topic = client.create("audit", 1, BRIEF | {"retention.protected.groups": "fast, slow"})
    witness = client.create("witness", 1, BRIEF)
    Group(broker, "fast").store(topic, {0: 8})
    write_and_outlast(client, topic, witness)
    assert client.offset_at(topic, EARLIEST) == 0
    Group(broker, "slow").store(topic, {0: 5})
    wait_until(lambda: client.offset_at(topic, EARLIEST) == 5, "retention to follow the group")
    client = broker.restart(ending)
    # A kill may come before the files have gone, and then they wait for the commits to be read.
    wait_until(lambda: client.offset_at(topic, EARLIEST) >= 5, "retention to follow the group")
    write_and_outlast(client, witness)
    assert client.offset_at(topic, EARLIEST) == 5
    Admin(broker).set(topic, {"retention.protected.groups": None})
    wait_until(lambda: client.offset_at(topic, EARLIEST) == 10, "retention")


def test_records_that_expire_unread_are_counted_once_for_each_group(broker, client):
    topic = client.create("logs", 1, {"segment.bytes": KIB})
    for _ in range(10):
        client.append(topic, bytes(600))
    for group, offset in {"slow": 3, "done": 10, "skipper": 6}.items():
        Group(broker, group).store(topic, {0: offset})
    await_metric(broker, "kafka_consumergroup_lag", 7, consumergroup="slow")
    Admin(broker).set(topic, BRIEF)
    wait_until(lambda: client.offset_at(topic, EARLIEST) == 10, "retention")
    assert client.fetch(topic, 6).error == Error.OFFSET_OUT_OF_RANGE
    Group(broker, "skipper").store(topic, {0: 10})
    for _ in range(2):
        counts = {
            name: metric(broker, EXPIRED, consumergroup=name)
            for name in ("slow", "done", "skipper")
        }
        assert counts == {"slow": 7, "done": 0, "skipper": 4}
    broker.wait_for_log('logs-0: 7 records, from offset 3, were deleted before group "slow"')
