"""Session, rebalance and sync timeouts, and the initial delay."""

import pytest

from support.client import FOREVER_MS
from support.errors import Error
from support.groups import BRIEF_MS, EMPTY, PREPARING, STABLE, Stopwatch, ids_of, restart
from support.marks import millrace_only
from support.waiting import wait_until


def keep_up(milliseconds, action):
    """Repeats a call, which must go on succeeding, for at least so long."""
    watch = Stopwatch()

    def is_over():
        assert action() == Error.NONE
        return watch.has_reached(milliseconds)

    wait_until(is_over, "the time to pass")


@pytest.mark.sanitize
@pytest.mark.parametrize("instance_id", [None, "silent"])
def test_a_silent_member_is_expelled_after_its_session_timeout(group, instance_id):
    silent = group.member(session_timeout_ms=BRIEF_MS, instance_id=instance_id)
    watch = Stopwatch()
    _, survivor = group.settle(silent, group.member())
    survivor.await_rebalance()
    assert watch.has_reached(BRIEF_MS)
    assert silent.heartbeat() == Error.UNKNOWN_MEMBER_ID
    group.settle(survivor)
    assert (survivor.is_leader, group.member_ids()) == (True, {survivor.id})


@millrace_only
def test_the_log_says_who_caused_each_rebalance(launch_group):
    group = launch_group()
    silent, survivor = group.settle(group.member(session_timeout_ms=BRIEF_MS), group.member())
    survivor.await_rebalance()
    group.settle(survivor)
    survivor.leave()
    for members, generation, member, cause in [
        ("1 member", survivor.generation, silent, "missed its heartbeats"),
        ("0 members", survivor.generation + 1, survivor, "left"),
    ]:
        line = f'"{group.id}" has {members} in generation {generation}, since "{member.id}" {cause}'
        assert line in group.broker.log


def test_heartbeats_and_commits_each_keep_a_session_alive(group, events):
    beating, committing = group.form(2, session_timeout_ms=BRIEF_MS)
    keep_up(1.5 * BRIEF_MS, lambda: beating.heartbeat() or committing.commit(events, {0: 1}))
    assert (group.state, group.member_ids()) == (STABLE, ids_of(beating, committing))
    group.await_state(EMPTY)
    assert group.offsets() == {events: {0: 1}}


@pytest.mark.sanitize
def test_a_join_outlasts_its_own_session_and_ends_when_the_awaited_member_expires(group):
    waiter = group.member(session_timeout_ms=BRIEF_MS)
    group.settle(waiter, group.member(session_timeout_ms=BRIEF_MS * 3 // 2))
    assert [each.member_id for each in waiter.join().members] == [waiter.id]
    group.distribute(waiter)


@pytest.mark.sanitize
def test_a_sync_ends_when_the_leader_expires(group):
    _, follower = group.gather(group.member(session_timeout_ms=BRIEF_MS), group.member())
    assert follower.sync().error == Error.REBALANCE_IN_PROGRESS
    assert follower.join().leader == follower.id


@pytest.mark.sanitize
def test_a_pending_id_holds_up_a_join_until_it_expires(group):
    (leader,) = group.form(1)
    pending = group.member(session_timeout_ms=300)
    watch = Stopwatch()
    pending.get_id()
    assert [each.member_id for each in leader.join().members] == [leader.id]
    assert watch.has_reached(300)
    assert pending.try_join().error == Error.UNKNOWN_MEMBER_ID


@pytest.mark.sanitize
def test_a_member_that_disconnects_while_its_join_waits_expires_after_the_join(group):
    (leader,) = group.form(1)
    vanished = group.member(session_timeout_ms=300).start_join()
    leader.await_rebalance()
    vanished.client.close()
    leader.join()
    leader.await_rebalance()
    group.settle(leader)
    assert group.member_ids() == {leader.id}


@pytest.mark.sanitize
def test_the_longest_rebalance_timeout_ends_a_join_without_the_dynamic_laggards(group):
    static = group.member(rebalance_timeout_ms=BRIEF_MS // 2, instance_id="static")
    dynamic = group.member(rebalance_timeout_ms=BRIEF_MS)
    group.settle(dynamic, static)
    watch = Stopwatch()
    newcomer = group.member(rebalance_timeout_ms=100).start_join()
    dynamic.await_rebalance()
    wait_until(lambda: dynamic.heartbeat() == Error.UNKNOWN_MEMBER_ID, "the laggard to go")
    assert watch.has_reached(BRIEF_MS)
    reply = newcomer.finish_join()
    assert reply.leader == newcomer.id
    assert {each.member_id for each in reply.members} == ids_of(newcomer, static)


def test_version_0_rebalances_within_its_session_timeout(group):
    (laggard,) = group.form(1, version=0, session_timeout_ms=BRIEF_MS)
    watch = Stopwatch()
    newcomer = group.member(version=0, session_timeout_ms=BRIEF_MS).start_join()
    wait_until(lambda: laggard.heartbeat() == Error.UNKNOWN_MEMBER_ID, "the laggard to go")
    assert watch.has_reached(BRIEF_MS)
    assert newcomer.finish_join().leader == newcomer.id


@pytest.mark.sanitize
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_member_that_never_syncs_is_expelled_despite_its_heartbeats(group, role):
    watch = Stopwatch()
    members = group.gather(*(group.member(rebalance_timeout_ms=BRIEF_MS) for _ in range(2)))
    idle, diligent = members if role == "leader" else reversed(members)
    diligent.start_sync()
    assert wait_until(idle.heartbeat, "the sync to time out") == Error.UNKNOWN_MEMBER_ID
    assert watch.has_reached(BRIEF_MS)
    expected = Error.REBALANCE_IN_PROGRESS if role == "leader" else Error.NONE
    assert diligent.client.receive().error == expected
    assert [each.member_id for each in diligent.join().members] == [diligent.id]


def test_the_initial_delay(launch_group):
    group = launch_group(group_initial_rebalance_delay_ms=BRIEF_MS)
    first, second = group.member(), group.member()
    watch = Stopwatch()
    first.start_join()
    group.await_state(PREPARING)
    second.start_join()
    assert first.finish_join().generation == second.finish_join().generation == 1
    assert watch.has_reached(2 * BRIEF_MS), "an arrival during the delay prolongs it"


def test_the_initial_delay_is_for_empty_groups_only(launch_group):
    group = launch_group(group_initial_rebalance_delay_ms=500)
    watch = Stopwatch()
    (leader,) = group.form(1)
    assert watch.has_reached(500)
    restart(group.broker, [group], group_initial_rebalance_delay_ms=FOREVER_MS)
    group.settle(leader, group.member())
    assert leader.generation == 2
