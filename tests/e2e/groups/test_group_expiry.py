"""Offsets go when they expire, and when their topic does."""

import pytest

from support.client import FOREVER_MS
from support.errors import Error
from support.groups import (
    BRIEF_MS,
    DEAD,
    STABLE,
    Stopwatch,
    commit_for,
    offer,
    restart,
    subscription,
)
from support.marks import either_ending, millrace_only
from support.waiting import wait_until

MINUTE_MS = 60_000
READING_EVENTS = offer("range", metadata=subscription("events"))


def await_offsets(group, expected):
    wait_until(lambda: group.offsets() == expected, f"the offsets to be {expected}")


@pytest.mark.sanitize
def test_an_old_commit_names_its_own_retention(launch_group):
    group = launch_group(offsets_retention_check_interval_ms=20)
    brief = group.sibling()
    commit_for(group, -1, "events", {0: 1})
    commit_for(group, FOREVER_MS, "events", {1: 1})
    for version in (2, 3, 4):
        commit_for(group, 1, "events", {2: 1}, version)
        await_offsets(group, {"events": {0: 1, 1: 1}})

    watch = Stopwatch()
    commit_for(brief, BRIEF_MS, "events", {0: 1})
    restart(group.broker, [group, brief], "kill")
    brief.await_state(DEAD)
    assert watch.has_reached(BRIEF_MS)
    restart(group.broker, [group, brief], offsets_retention_check_interval_ms=FOREVER_MS)
    assert (group.offsets(), brief.offsets()) == ({"events": {0: 1, 1: 1}}, {})
    assert brief.listed() is None


@pytest.mark.sanitize
def test_offsets_outlast_their_time_while_a_member_reads_their_topic(launch_group):
    group = launch_group(offsets_retention_check_interval_ms=20)
    (member,) = group.form(1, protocols=READING_EVENTS)
    for topic in "events", group.client.create("dropped"):
        assert member.commit(topic, {0: 1}, version=4, retention_ms=1) == Error.NONE
    await_offsets(group, {"events": {0: 1}})
    member.leave()
    group.await_state(DEAD)
    assert group.offsets() == {}


@pytest.mark.full
def test_offsets_retention_minutes(launch_group):
    """The least that the setting takes is a minute, so every case shares that minute."""
    plain = launch_group(offsets_retention_minutes=1, offsets_retention_check_interval_ms=100)
    groups = reading, workers, left_early, left_late = [plain.sibling() for _ in range(4)]
    plain.client.create("dropped")
    watch = Stopwatch()
    for group in (*groups, plain):
        group.store("events", {0: 1, 1: 1})
    reading.store("dropped", {0: 1})
    reading.form(1, protocols=READING_EVENTS)
    workers.form(1, protocol_type="connect")
    left_early.form(1, protocols=READING_EVENTS)[0].leave()
    (lingerer,) = left_late.form(1, protocols=READING_EVENTS)

    # A restart must neither start the minute again nor cut it short.
    wait_until(lambda: watch.has_reached(MINUTE_MS // 2), "half of the time")
    plain.store("events", {1: 2})
    lingerer.leave()
    restart(plain.broker, [*groups, plain], "kill")

    await_offsets(plain, {"events": {1: 2}})
    assert watch.has_reached(MINUTE_MS)
    left_early.await_state(DEAD)
    await_offsets(reading, {"events": {0: 1, 1: 1}})
    assert workers.offsets() == left_late.offsets() == {"events": {0: 1, 1: 1}}
    assert left_early.offsets() == {}


@pytest.mark.sanitize
def test_deleting_a_topic_drops_its_offsets_in_every_group(group, events):
    kept = group.client.create(f"{events}-kept")
    groups = [group, *(group.sibling() for _ in range(8))]
    for each in groups:
        each.store(events, {0: 1, 3: 1})
        each.store(kept, {0: 2})
    group.form(1, protocols=offer("range", metadata=subscription(events)))
    assert group.client.delete(events).error == Error.NONE
    for each in groups:
        await_offsets(each, {kept: {0: 2}})
    assert group.state == STABLE
    assert groups[1].commit(events, {0: 1}) == Error.UNKNOWN_TOPIC_OR_PARTITION


@millrace_only
@pytest.mark.sanitize
@either_ending
def test_a_topic_that_is_made_again_never_has_the_old_offsets(launch_group, ending):
    """Kafka drops them in the background, so for a moment it may show them."""
    group = launch_group()
    idle = group.sibling()

    def commit_and_delete():
        for each in group, idle:
            each.store("events", {0: 100, 1: 100})
        assert group.client.delete("events").error == Error.NONE

    commit_and_delete()
    group.client.create("events", partitions=4)
    assert group.offsets() == {}
    group.store("events", {1: 5})
    restart(group.broker, [group, idle], ending)
    assert (group.offsets(), idle.offsets()) == ({"events": {1: 5}}, {})

    commit_and_delete()
    restart(group.broker, [group, idle], ending)
    group.client.create("events", partitions=4)
    restart(group.broker, [group, idle], ending)
    assert (group.offsets(), idle.offsets()) == ({}, {})
