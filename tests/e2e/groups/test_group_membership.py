"""Joining, syncing, heartbeats and leaving, in the classic protocol."""

import pytest

from support.errors import Error
from support.groups import (
    COMPLETING,
    DEAD,
    EMPTY,
    PREPARING,
    STABLE,
    Group,
    ids_of,
    offer,
    subscription,
)
from support.marks import every_version, millrace_only
from support.waiting import wait_until

pytestmark = pytest.mark.sanitize


@every_version("FindCoordinator")
def test_find_coordinator(group, version):
    reply = group.client.call("FindCoordinator", version, key=group.id, keys=[group.id, "other"])
    (broker,) = group.client.call("Metadata", topics=[]).brokers
    for found in getattr(reply, "coordinators", [reply]):
        assert (found.error, found.node_id) == (Error.NONE, broker.node_id)
        assert (found.host, found.port) == (broker.host, broker.port)
    if version >= 4:
        assert [found.key for found in reply.coordinators] == [group.id, "other"]


@every_version("JoinGroup")
def test_join(group, version):
    leader = group.member(version, protocols=offer("range", metadata=subscription("a")))
    follower = group.member(version, protocols=offer("range", metadata=subscription("b")))
    group.gather(leader, follower)

    assert leader.id != follower.id
    for member in leader, follower:
        assert member.id.startswith("tests-")
        assert (member.generation, member.joined.leader) == (2, leader.id)
        assert member.joined.protocol == "range"
        assert version < 7 or member.joined.protocol_type == "consumer"
        assert version < 9 or not member.joined.skip_assignment
    assert {each.member_id: each.metadata for each in leader.joined.members} == {
        leader.id: subscription("a"),
        follower.id: subscription("b"),
    }
    assert version < 5 or {each.instance_id for each in leader.joined.members} == {None}
    assert follower.joined.members == []
    assert group.state == COMPLETING


@every_version("JoinGroup", oldest=4)
def test_a_new_member_is_first_given_its_id(group, version):
    (veteran,) = group.form(1)
    reply = group.member(version).try_join()
    assert (reply.error, reply.generation) == (Error.MEMBER_ID_REQUIRED, -1)
    assert (reply.leader, reply.members) == ("", [])
    assert reply.member_id not in ("", veteran.id)
    assert (group.state, group.member_ids()) == (STABLE, {veteran.id})


@every_version("SyncGroup")
def test_sync(group, version):
    leader, early, late = group.gather(group.member(), group.member(), group.member())
    early.start_sync(version)
    assert early.client.is_silent_for(0.02)
    replies = {leader: leader.sync(version), early: early.client.receive()}
    replies[late] = late.sync(version)
    for member, reply in replies.items():
        assert (reply.error, reply.assignment) == (Error.NONE, member.share)
        assert version < 5 or (reply.protocol_type, reply.protocol) == ("consumer", "range")
    assert group.state == STABLE


@every_version("Heartbeat")
def test_heartbeat(group, version):
    member = group.member()
    member.join()
    assert member.heartbeat(version) == Error.NONE
    group.distribute(member)
    assert member.heartbeat(version) == Error.NONE
    assert member.heartbeat(version, generation=0) == Error.ILLEGAL_GENERATION
    assert member.heartbeat(version, generation=2) == Error.ILLEGAL_GENERATION
    assert member.heartbeat(version, member_id="stranger") == Error.UNKNOWN_MEMBER_ID
    assert member.heartbeat(version, group="unheard of") == Error.UNKNOWN_MEMBER_ID
    group.member().start_join()
    group.await_state(PREPARING)
    assert member.heartbeat(version) == Error.REBALANCE_IN_PROGRESS
    assert member.heartbeat(version, generation=0) == Error.ILLEGAL_GENERATION


@every_version("LeaveGroup")
def test_leave(group, version):
    def leave(group_id, member_id):
        members = [{"member_id": member_id, "reason": "closing"}]
        fields = {"group": group_id, "member_id": member_id, "members": members}
        reply = group.client.call("LeaveGroup", version, **fields)
        if version < 3 or reply.error:
            return reply.error
        (left,) = reply.members
        assert (left.member_id, left.instance_id) == (member_id, None)
        return left.error

    leaver, stayer = group.form(2)
    assert leave(group.id, "stranger") == Error.UNKNOWN_MEMBER_ID
    assert leave("unheard of", leaver.id) == Error.UNKNOWN_MEMBER_ID
    assert group.state == STABLE
    assert leave(group.id, leaver.id) == Error.NONE
    assert leave(group.id, leaver.id) == Error.UNKNOWN_MEMBER_ID
    assert leaver.heartbeat() == Error.UNKNOWN_MEMBER_ID
    assert stayer.heartbeat() == Error.REBALANCE_IN_PROGRESS
    group.settle(stayer)
    assert (stayer.is_leader, stayer.generation, group.member_ids()) == (True, 3, {stayer.id})


def test_several_leave_at_once_each_with_its_own_result(group):
    first, second, third = group.form(3)
    named = [{"member_id": each} for each in (first.id, "stranger", third.id, first.id)]
    assert group.remove(*named) == [Error.NONE, Error.UNKNOWN_MEMBER_ID] * 2
    group.settle(second)
    assert (second.generation, group.member_ids()) == (3, {second.id})


def test_an_emptied_group_goes_on_counting_generations(group):
    (member,) = group.form(1)
    member.leave()
    assert group.state == EMPTY
    assert member.try_join().error == Error.UNKNOWN_MEMBER_ID
    assert group.member().join().generation == 3


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"group": ""}, Error.INVALID_GROUP_ID),
        ({"session_timeout_ms": 99}, Error.INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": -1}, Error.INVALID_SESSION_TIMEOUT),
        ({"session_timeout_ms": 1_800_001}, Error.INVALID_SESSION_TIMEOUT),
        ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
        ({"protocols": []}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol_type": ""}, Error.INCONSISTENT_GROUP_PROTOCOL),
    ],
)
@pytest.mark.parametrize("version", [0, 9])
def test_a_bad_join_admits_nobody(group, version, fields, expected):
    member = group.member(version)
    member.fields |= fields
    reply = member.try_join()
    assert (reply.error, reply.generation, reply.members) == (expected, -1, [])
    assert group.state in (DEAD, EMPTY)


def test_the_longest_timeouts_are_taken(group):
    members = group.form(2, session_timeout_ms=1_800_000, rebalance_timeout_ms=2**31 - 1)
    assert [member.heartbeat() for member in members] == [Error.NONE] * 2


@pytest.mark.parametrize("api", ["SyncGroup", "Heartbeat", "LeaveGroup", "OffsetDelete"])
def test_an_empty_group_id_is_invalid(group, api):
    assert group.client.call(api, 0, group="").error == Error.INVALID_GROUP_ID


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"group": "unheard of"}, Error.UNKNOWN_MEMBER_ID),
        ({"member_id": "stranger"}, Error.UNKNOWN_MEMBER_ID),
        ({"generation": 7}, Error.ILLEGAL_GENERATION),
        ({"protocol_type": "connect"}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol": "sticky"}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol_type": None}, Error.INCONSISTENT_GROUP_PROTOCOL),
        ({"protocol": None}, Error.INCONSISTENT_GROUP_PROTOCOL),
    ],
)
def test_a_bad_sync_changes_nothing(group, fields, expected):
    (member,) = group.gather(group.member())
    reply = member.sync(**fields)
    assert (reply.error, reply.assignment) == (expected, b"")
    assert group.state == COMPLETING
    group.distribute(member)


def test_only_the_leaders_first_assignment_counts(group):
    leader, follower, forgotten = group.gather(group.member(), group.member(), group.member())

    def assigning(value, *ids):
        return [{"member_id": each, "assignment": value} for each in ids]

    follower.start_sync(assignments=assigning(b"usurped", leader.id, follower.id, forgotten.id))
    assert follower.client.is_silent_for(0.02)
    first = assigning(b"first", leader.id, follower.id, "stranger")
    assert leader.sync(assignments=first).assignment == b"first"
    assert follower.client.receive().assignment == b"first"
    assert leader.sync(assignments=assigning(b"second", leader.id)).assignment == b"first"
    reply = forgotten.sync()
    assert (reply.error, reply.assignment) == (Error.NONE, b"")
    assert group.member_ids() == ids_of(leader, follower, forgotten)


def test_an_assignment_does_not_outlive_its_generation(group):
    leader, follower = group.form(2)
    group.gather(leader, follower)
    assert leader.sync(assignments=[]).assignment == follower.sync().assignment == b""


@pytest.mark.parametrize(
    ("preferences", "expected"),
    [
        (["a b", "b a", "b a"], "b"),
        (["a b", "a b", "b"], "b"),
        (["x a b", "y b a", "z a b"], "a"),
        pytest.param(["a a b", "b", "b b"], "b", marks=millrace_only),
    ],
)
def test_members_vote_among_the_protocols_that_all_have(group, preferences, expected):
    members = group.gather(*(group.member(protocols=offer(*each.split())) for each in preferences))
    assert {member.joined.protocol for member in members} == {expected}
    metadata = {each.metadata for each in members[0].joined.members}
    assert metadata == {offer(expected)[0]["metadata"]}


def test_a_rolling_upgrade_changes_the_protocol_when_the_last_old_member_goes(group):
    both = offer("cooperative-sticky", "range")
    old, new = group.settle(group.member(), group.member(protocols=both))
    assert new.joined.protocol == "range"
    old.leave()
    assert new.join().protocol == "cooperative-sticky"


@pytest.mark.parametrize(
    "fields", [{"protocols": offer("a", "c")}, {"protocols": []}, {"protocol_type": "connect"}]
)
def test_a_member_with_nothing_in_common_is_refused_and_disturbs_nobody(group, fields):
    usual = {"protocols": offer("b")}
    members = group.settle(
        group.member(protocols=offer("a", "b")), group.member(protocols=offer("b", "c"))
    )
    assert group.member(**usual | fields).try_join().error == Error.INCONSISTENT_GROUP_PROTOCOL
    members[1].fields |= fields
    assert members[1].try_join().error == Error.INCONSISTENT_GROUP_PROTOCOL
    assert [member.heartbeat() for member in members] == [Error.NONE] * 2


@pytest.mark.parametrize(
    "protocol_type", ["connect", pytest.param("consumer", marks=millrace_only)]
)
def test_metadata_is_opaque(group, protocol_type):
    metadata = bytes(reversed(range(256)))
    protocols = offer("sessioned", metadata=metadata)
    leader, _ = group.form(2, protocol_type=protocol_type, protocols=protocols)
    assert leader.joined.protocol_type == group.describe().protocol_type == protocol_type
    assert [each.metadata for each in leader.joined.members] == [metadata] * 2


def test_an_emptied_group_takes_another_protocol_type(group):
    group.form(1)[0].leave()
    group.form(1, protocol_type="connect", protocols=offer("sessioned"))
    assert (group.describe().protocol_type, group.describe().protocol) == ("connect", "sessioned")


def test_an_unchanged_follower_rejoins_without_a_rebalance(group):
    leader, follower = group.form(2)
    reply = follower.join()
    assert (reply.generation, reply.leader, reply.members) == (2, leader.id, [])
    assert leader.heartbeat() == Error.NONE
    group.distribute(follower)


def test_a_follower_with_new_metadata_starts_a_rebalance(group):
    """That is how a cooperative assignor asks for its second round."""
    leader, follower = group.form(2)
    follower.start_join(protocols=offer("range", metadata=subscription("more")))
    leader.await_rebalance()
    metadata = {each.member_id: each.metadata for each in leader.join().members}
    assert metadata[follower.id] == subscription("more")
    assert follower.finish_join().generation == 3


def test_an_unchanged_leader_starts_a_rebalance(group):
    leader, follower = group.form(2)
    leader.start_join()
    follower.await_rebalance()
    assert follower.sync().error == Error.REBALANCE_IN_PROGRESS
    assert follower.join().generation == leader.finish_join().generation == 3
    assert leader.is_leader


def test_a_join_that_is_repeated_before_the_sync_gets_the_same_answer(group):
    for member in group.gather(group.member(), group.member()):
        first = member.joined
        assert member.join() == first
    assert group.state == COMPLETING


@pytest.mark.parametrize("cause", ["a newcomer", "new metadata", "the leader leaving"])
def test_a_waiting_sync_is_told_of_a_new_rebalance(group, cause):
    leader, follower = group.gather(group.member(), group.member())
    follower.start_sync()
    assert follower.client.is_silent_for(0.02)
    if cause == "a newcomer":
        group.member().start_join()
    elif cause == "new metadata":
        leader.start_join(protocols=offer("sticky", "range"))
    else:
        leader.leave()
    assert follower.client.receive().error == Error.REBALANCE_IN_PROGRESS


def test_a_join_ends_when_the_last_member_awaited_leaves(group):
    leader, follower = group.form(2)
    newcomer = group.member().start_join()
    follower.await_rebalance()
    follower.start_join()
    assert newcomer.client.is_silent_for(0.02)
    leader.leave()
    assert newcomer.finish_join().leader == follower.finish_join().leader != leader.id
    group.distribute(newcomer, follower)
    assert group.member_ids() == ids_of(newcomer, follower)


def test_a_member_that_is_removed_while_its_join_waits_is_told(group):
    (leader,) = group.form(1)
    newcomer = group.member().start_join()
    leader.await_rebalance()
    newcomer.leave()
    assert newcomer.client.receive().error == Error.UNKNOWN_MEMBER_ID
    assert [each.member_id for each in leader.join().members] == [leader.id]


def test_a_join_waits_for_a_pending_id_until_it_leaves(group):
    (leader,) = group.form(1)
    pending = group.member()
    pending.get_id()
    leader.start_join()
    group.await_state(PREPARING)
    pending.leave()
    assert [each.member_id for each in leader.finish_join().members] == [leader.id]
    assert pending.try_join().error == Error.UNKNOWN_MEMBER_ID


def test_a_member_that_reconnects_while_its_join_waits_is_answered(group):
    (leader,) = group.form(1)
    newcomer = group.member().start_join()
    leader.await_rebalance()
    for _ in range(3):
        newcomer.client.close()
        newcomer.connect()
        newcomer.start_join()
        # A join on another shard could otherwise overtake this one, which would then replace it.
        assert newcomer.client.is_silent_for(0.1)
    leader.join()
    newcomer.finish_join()
    group.distribute(leader, newcomer)
    assert (leader.generation, group.member_ids()) == (2, ids_of(leader, newcomer))


def test_a_member_that_reconnects_while_its_sync_waits_is_answered(group):
    leader, follower = group.gather(group.member(), group.member())
    follower.start_sync()
    assert follower.client.is_silent_for(0.02)
    follower.client.close()
    follower.connect()
    group.distribute(follower, leader)


def test_a_closed_connection_does_not_end_a_membership(group):
    (member,) = group.form(1)
    member.client.close()
    member.connect()
    assert member.heartbeat() == Error.NONE


def test_a_request_behind_a_waiting_join_is_answered_after_it(group):
    (leader,) = group.form(1)
    newcomer = group.member().start_join()
    newcomer.client.send("Heartbeat", **newcomer.identity() | {"generation": 2})
    leader.await_rebalance()
    leader.join()
    assert newcomer.finish_join().generation == 2
    assert newcomer.client.receive().error == Error.NONE


def test_a_rebalance_leaves_other_groups_alone(group):
    other = Group(group.broker)
    (bystander,) = other.form(1)
    (leader,) = group.form(1)
    group.member().start_join()
    leader.await_rebalance()
    assert bystander.heartbeat() == Error.NONE
    assert bystander.heartbeat(group=group.id) == Error.UNKNOWN_MEMBER_ID


def test_group_max_size(launch_group):
    group = launch_group(group_max_size=2)
    dynamic, static = group.settle(group.member(), group.member(instance_id="a"))
    for extra in group.member(), group.member(version=0), group.member(instance_id="b"):
        reply = extra.try_join()
        assert (reply.error, reply.member_id) == (Error.GROUP_MAX_SIZE_REACHED, "")
    assert dynamic.heartbeat() == Error.NONE
    group.settle(dynamic, static)
    dynamic.leave()
    group.settle(static, group.member())
    assert len(group.member_ids()) == 2


def test_a_member_whose_place_is_taken_in_a_rebalance_is_not_waited_for(launch_group):
    group = launch_group(group_max_size=2)
    (late,) = group.form(1)
    newcomers = [group.member().start_join() for _ in range(2)]
    wait_until(lambda: len(group.member_ids()) == 3, "both joins")
    assert late.try_join().error == Error.GROUP_MAX_SIZE_REACHED
    assert set(group.member_ids()) == {each.id for each in newcomers}


def test_a_group_of_500_settles(group):
    def assert_settled(members, generation):
        found = group.describe()
        assert (found.state, {member.generation for member in members}) == (STABLE, {generation})
        assert {each.member_id: each.assignment for each in found.members} == {
            member.id: member.share for member in members
        }
        assert {member.heartbeat() for member in members} == {Error.NONE}

    members = group.form(500, protocols=offer("range", metadata=subscription("events" * 40)))
    assert_settled(members, generation=2)
    for member in members[::5]:
        member.leave()
    rest = [member for index, member in enumerate(members) if index % 5]
    assert_settled(group.settle(*rest), generation=3)
