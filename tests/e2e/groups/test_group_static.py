"""Static members: those with a group.instance.id."""

import pytest

from support.errors import Error
from support.groups import COMPLETING, PREPARING, STABLE, ids_of, offer
from support.marks import every_version

pytestmark = pytest.mark.sanitize


@pytest.fixture
def pair(group):
    """The leader "a" and the follower "b", stable in generation 2."""
    return group.settle(group.member(instance_id="a"), group.member(instance_id="b"))


def instances(members):
    return {each.instance_id: each.member_id for each in members}


@every_version("JoinGroup", oldest=5)
def test_a_static_member_joins_without_first_asking_for_an_id(group, version):
    reply = group.member(version, instance_id="a").try_join()
    assert (reply.error, reply.generation) == (Error.NONE, 1)
    assert reply.member_id.startswith("a-")
    group.await_size(1)
    assert instances(reply.members) == instances(group.describe().members) == {"a": reply.member_id}


@every_version("JoinGroup", oldest=5)
def test_a_restarted_follower_gets_its_assignment_back_without_a_rebalance(group, pair, version):
    leader, old = pair
    new = group.member(version, instance_id="b")
    reply = new.join()
    assert (reply.generation, reply.leader, reply.members) == (2, leader.id, [])
    assert version < 9 or not reply.skip_assignment
    assert new.id != old.id
    assert new.sync().assignment == old.share
    assert leader.heartbeat() == new.heartbeat() == Error.NONE
    assert instances(group.describe().members) == {"a": leader.id, "b": new.id}


@every_version("JoinGroup", oldest=5)
def test_a_restarted_leader_is_kept_from_assigning(group, pair, version):
    old, follower = pair
    new = group.member(version, instance_id="a")
    reply = new.join()
    if version >= 9:
        assert (reply.leader, reply.skip_assignment) == (new.id, True)
        assert instances(reply.members) == {"a": new.id, "b": follower.id}
    else:
        assert (reply.leader, reply.members) == (old.id, [])
    assert (reply.generation, new.sync().assignment) == (2, old.share)
    assert follower.heartbeat() == Error.NONE

    new.start_join()
    follower.await_rebalance()
    assert follower.join().leader == new.id


def test_the_old_id_is_fenced(group, pair, events):
    _, old = pair
    new = group.member(instance_id="b")
    new.join()
    assert old.heartbeat() == Error.FENCED_INSTANCE_ID
    assert old.sync().error == Error.FENCED_INSTANCE_ID
    assert old.commit(events, {0: 1}) == Error.FENCED_INSTANCE_ID
    assert old.try_join().error == Error.FENCED_INSTANCE_ID
    assert group.remove({"member_id": old.id, "instance_id": "b"}) == [Error.FENCED_INSTANCE_ID]
    assert old.heartbeat(instance_id=None) == Error.UNKNOWN_MEMBER_ID
    assert (group.state, group.offsets()) == (STABLE, {})
    assert new.commit(events, {0: 2}) == Error.NONE


def test_a_member_cannot_use_another_instance_id(pair):
    leader, _ = pair
    assert leader.heartbeat(instance_id="b") == Error.FENCED_INSTANCE_ID
    assert leader.heartbeat(instance_id="c") == Error.UNKNOWN_MEMBER_ID
    assert leader.heartbeat(instance_id=None) == Error.NONE


def test_a_waiting_join_is_fenced(group, pair):
    leader, follower = pair
    leader.start_join()
    group.await_state(PREPARING)
    new = group.member(instance_id="a").start_join()
    assert leader.client.receive().error == Error.FENCED_INSTANCE_ID
    follower.join()
    assert instances(new.finish_join().members) == {"a": new.id, "b": follower.id}


def test_a_restart_before_the_sync_rebalances_since_the_leader_has_the_old_id(group, pair):
    leader, old = group.gather(*pair)
    assert group.state == COMPLETING
    old.start_sync()
    assert old.client.is_silent_for(0.02)
    new = group.member(instance_id="b").start_join()
    assert old.client.receive().error == Error.FENCED_INSTANCE_ID
    assert leader.sync().error == Error.REBALANCE_IN_PROGRESS
    assert leader.join().generation == new.finish_join().generation == 4


def test_a_restart_that_changes_the_groups_protocol_rebalances(group):
    leader = group.member(instance_id="a", protocols=offer("sticky", "range"))
    group.settle(leader, group.member(instance_id="b"))
    new = group.member(instance_id="b", protocols=offer("sticky", "range")).start_join()
    leader.await_rebalance()
    assert leader.join().protocol == new.finish_join().protocol == "sticky"


@every_version("LeaveGroup", oldest=3)
def test_an_operator_removes_a_member_by_its_instance_id(group, pair, version):
    leader, follower = pair
    members = [{"instance_id": "b"}, {"instance_id": "c"}]
    reply = group.client.call("LeaveGroup", version, group=group.id, members=members)
    assert [(each.instance_id, each.error) for each in reply.members] == [
        ("b", Error.NONE),
        ("c", Error.UNKNOWN_MEMBER_ID),
    ]
    assert follower.heartbeat() == Error.UNKNOWN_MEMBER_ID
    assert leader.heartbeat() == Error.REBALANCE_IN_PROGRESS
    group.settle(leader)

    returned = group.member(instance_id="b")
    group.settle(leader, returned)
    assert (leader.generation, group.member_ids()) == (4, ids_of(leader, returned))


def test_leaving_by_member_id_frees_the_instance_id(group, pair):
    leader, follower = pair
    follower.leave()
    assert group.remove({"instance_id": "b"}) == [Error.UNKNOWN_MEMBER_ID]
    assert group.member_ids() == {leader.id}
