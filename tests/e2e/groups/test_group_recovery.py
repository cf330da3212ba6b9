"""Groups and their offsets outlive the broker, however it ends."""

import contextlib
import itertools
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import batch
from support.broker import KIB, MIB
from support.client import Client
from support.errors import Error
from support.groups import (
    BRIEF_MS,
    DEAD,
    EMPTY,
    NO_OFFSET,
    NOT_READY,
    OFFSETS_TOPIC,
    STABLE,
    commit_topics,
    offer,
    only_error,
    restart,
    subscription,
)
from support.marks import either_ending, millrace_only, needs_root
from support.waiting import wait_until

sanitize = pytest.mark.sanitize
few_or_many = pytest.mark.parametrize(
    "rounds", [pytest.param(4, marks=sanitize), pytest.param(25, marks=pytest.mark.full)]
)


def snapshot(group):
    found = group.describe()
    found.members.sort(key=lambda member: member.member_id)
    return found, group.listed(), group.offsets(), group.committed("events", range(4))


@sanitize
@pytest.mark.parametrize(
    ("ending", "shard_counts"),
    [("stop", [None]), ("kill", [None]), pytest.param("kill", [3, 1], marks=millrace_only)],
)
def test_every_kind_of_group_is_as_it_was(launch_group, ending, shard_counts):
    group = launch_group()
    groups = [group, *(group.sibling() for _ in range(12))]
    workers, emptied, deleted, *plain = groups[1:]
    for offset, each in enumerate(groups):
        each.store("events", {0: offset, 1: 1, 2: 2}, leader_epoch=4, metadata=f"of {each.id}")
    assert only_error(plain[0].delete_offsets("events", [1])) == Error.NONE
    assert deleted.delete() == Error.NONE
    emptied.form(1)[0].leave()
    workers.form(2, protocol_type="connect", protocols=offer("sessioned", metadata=b"\xff\0"))
    reading = offer("range", metadata=subscription("events"))
    members = group.form(3, protocols=reading)
    before = [snapshot(each) for each in groups]

    for count in shard_counts:
        restart(group.broker, groups, ending, shard_count=count or 2)
        assert [snapshot(each) for each in groups] == before
        assert [member.heartbeat() for member in members] == [Error.NONE] * 3
        group.distribute(*members)

    assert only_error(group.delete_offsets("events", [0])) == Error.GROUP_SUBSCRIBED_TO_TOPIC
    assert members[1].commit("events", {3: 1}) == Error.NONE
    assert members[1].join().generation == 2
    assert emptied.member().join().generation == 3
    assert group.settle(*members, group.member())[0].joined.leader == members[0].id
    assert members[0].generation == 3


@sanitize
def test_a_static_members_new_id_and_the_fencing_of_its_old_one_survive(launch_group):
    group = launch_group()
    leader, old = group.settle(group.member(instance_id="a"), group.member(instance_id="b"))
    new = group.member(instance_id="b")
    new.join()
    restart(group.broker, [group], "kill")
    assert (new.heartbeat(), old.heartbeat()) == (Error.NONE, Error.FENCED_INSTANCE_ID)
    newest = group.member(instance_id="b")
    assert (newest.join().generation, newest.sync().assignment) == (2, old.share)
    assert leader.heartbeat() == Error.NONE


@sanitize
def test_a_member_that_never_comes_back_expires(launch_group):
    group = launch_group()
    survivor, _ = group.settle(group.member(), group.member(session_timeout_ms=BRIEF_MS))
    restart(group.broker, [group], "kill")
    survivor.await_rebalance()
    assert [each.member_id for each in survivor.join().members] == [survivor.id]


@sanitize
@either_ending
def test_the_broker_ends_while_joins_and_syncs_wait(launch_group, ending):
    """Their timeouts are far longer than the wait for an exit."""
    joining = launch_group()
    syncing = joining.sibling()
    (leader,) = joining.form(1)
    waiters = [joining.member().start_join() for _ in range(20)]
    joining.member().get_id()
    joining.await_size(21)
    waiters[0].client.close()
    _, follower = syncing.gather(syncing.member(), syncing.member())
    follower.start_sync()
    assert follower.client.is_silent_for(0.02)

    restart(joining.broker, [joining, syncing], ending)
    assert (joining.state, joining.member_ids()) == (STABLE, {leader.id})
    assert waiters[1].try_join().error == follower.heartbeat() == Error.UNKNOWN_MEMBER_ID
    assert syncing.state in (EMPTY, DEAD)
    joining.settle(leader, joining.member())


class Committer:
    """Commits ever higher offsets for two partitions, a few requests ahead of the replies."""

    def __init__(self, group, identity):
        self.group = group
        self.identity = identity
        self.sent = self.acknowledged = NO_OFFSET
        self.count = 0

    def run(self, fault_begun):
        try:
            with Client(self.group.broker.port) as client:
                error = self.commit_until_refused(client)
        except ConnectionError as failure:
            error = failure
        assert fault_begun.is_set(), error

    def commit_until_refused(self, client):
        offset = self.sent
        while True:
            offset += 1
            while len(client.awaited) < 3:
                self.sent += 1
                offsets = {0: self.sent, 3: self.sent}
                topics = commit_topics("events", offsets, metadata=f"{self.sent:200}")
                client.send("OffsetCommit", topics=topics, **self.identity)
            if error := only_error(client.receive()):
                assert error in (*NOT_READY, Error.REQUEST_TIMED_OUT), "clients must retry it"
                return error
            self.acknowledged = offset
            self.count += 1

    def audit(self):
        first, last = self.group.committed("events", [0, 3]).values()
        assert self.acknowledged <= first.offset == last.offset <= self.sent, self.group.id
        assert first.metadata == f"{first.offset:200}"
        # What a client has once been told may not be taken back either.
        self.acknowledged = first.offset


@contextlib.contextmanager
def committing(committers, count):
    """Enters once each has had so many more commits acknowledged. The block causes a fault."""
    fault_begun = threading.Event()
    targets = {each: each.count + count for each in committers}
    with ThreadPoolExecutor(len(committers)) as pool:
        futures = [pool.submit(each.run, fault_begun) for each in committers]
        try:
            wait_until(
                lambda: (
                    all(each.count >= target for each, target in targets.items())
                    or any(future.done() for future in futures)
                ),
                f"{count} commits",
            )
            fault_begun.set()
            yield
            wait_until(lambda: all(future.done() for future in futures), "the commits to fail")
        except BaseException:
            # The threads end only with their connections.
            if process := committers[0].group.broker.process:
                process.kill()
            raise
        for future in futures:
            future.result()


def survive(group, rounds, fault, recover=lambda: None):
    generator = random.Random(rounds)
    (member,) = group.form(1)
    committers = [Committer(group, member.identity())]
    committers += [Committer(each, {"group": each.id}) for each in map(group.sibling, "abcde")]
    for _ in range(rounds):
        with committing(committers, generator.choice([1, 10, 60])):
            fault()
        recover()
        client = group.broker.start(shard_count=generator.randint(1, 4)).connect()
        for each in committers:
            each.group.attach(client)
            each.audit()


def compacting(broker_type):
    return {
        "offsets_topic_segment_bytes": max(32 * KIB, broker_type.smallest_segment_bytes),
        "log_cleaner_backoff_ms": 20,
        "log_cleaner_min_cleanable_ratio": 0.01,
    }


@few_or_many
def test_acknowledged_commits_survive_kill_9(launch_group, broker_type, rounds):
    group = launch_group(**compacting(broker_type))
    survive(group, rounds, group.broker.kill)


@millrace_only
@needs_root("mount a filesystem")
@few_or_many
def test_acknowledged_commits_survive_a_filesystem_shutdown(
    launch_group, broker_type, ext4, rounds
):
    disk = ext4(4096 * MIB)
    group = launch_group(log_dirs=disk.path / "data", **compacting(broker_type))

    def recover():
        assert group.broker.end(signal.SIGKILL) in (-signal.SIGKILL, 1), group.broker.log
        disk.remount()

    survive(group, rounds, disk.shut_down, recover)


@millrace_only
@sanitize
@needs_root("mount a filesystem")
def test_groups_go_on_while_the_disk_is_at_its_floor(launch_group, ext4):
    """Consumers must be able to drain the topics that fill it."""
    disk = ext4(1024 * MIB)
    group = launch_group(log_dirs=disk.path / "data", log_dir_min_free_bytes=256 * MIB)
    disk.fill(leaving_bytes=200 * MIB)

    def produce_is_refused():
        return group.client.produce("events", batch(b"x")).error == Error.NOT_ENOUGH_REPLICAS

    groups = [group, *(group.sibling() for _ in range(8))]
    for offset in (1, 2):
        wait_until(produce_is_refused, "the floor to be noticed")
        for each in groups:
            (member,) = each.form(1)
            assert member.commit("events", {0: offset}) == Error.NONE
            member.leave()
        restart(group.broker, groups, "kill")
        assert [each.offsets() for each in groups] == [{"events": {0: offset}}] * len(groups)
    assert group.delete() == Error.NONE


@sanitize
@pytest.mark.parametrize(("ending", "keeps_tombstones"), [("stop", True), ("kill", False)])
def test_compaction_keeps_the_latest_and_revives_nothing(
    launch_group, broker_type, ending, keeps_tombstones
):
    busy = launch_group(
        offsets_topic_num_partitions=1,
        log_cleaner_delete_retention_ms=None if keeps_tombstones else 1,
        **compacting(broker_type),
    )
    quiet, deleted = busy.sibling("quiet"), busy.sibling("deleted")
    for each in quiet, deleted:
        each.form(1)[0].leave()
        each.store("events", {0: 1, 1: 1})
    (member,) = quiet.form(1)
    assert member.commit("events", {0: 2}) == Error.NONE
    assert only_error(quiet.delete_offsets("events", [1])) == Error.NONE
    assert deleted.delete() == Error.NONE
    offsets = itertools.count()

    def is_compacted():
        for offset in itertools.islice(offsets, 10):
            busy.store("events", dict.fromkeys(range(4), offset), metadata="x" * 4000)
        left = [r for r in busy.client.records(OFFSETS_TOPIC) if b"deleted" in r.key]
        return [record.value for record in left] == [None] * (3 if keeps_tombstones else 0)

    wait_until(is_compacted, "compaction")
    restart(busy.broker, [busy, quiet, deleted], ending)
    assert busy.offsets() == {"events": dict.fromkeys(range(4), next(offsets) - 1)}
    assert (quiet.offsets(), member.heartbeat()) == ({"events": {0: 2}}, Error.NONE)
    assert (deleted.state, deleted.listed(), deleted.offsets()) == (DEAD, None, {})
