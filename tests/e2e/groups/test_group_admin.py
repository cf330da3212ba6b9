"""Describing, listing and deleting groups."""

import pytest

from support.errors import Error
from support.groups import COMPLETING, DEAD, EMPTY, PREPARING, STABLE, offer, subscription
from support.marks import every_version

pytestmark = pytest.mark.sanitize

NOT_ASKED = -(2**31)
READ_DELETE_DESCRIBE = 1 << 3 | 1 << 6 | 1 << 8


@every_version("DescribeGroups")
def test_describe(group, version):
    dynamic = group.member(client_id=b"one", protocols=offer("sticky", "range"))
    static = group.member(client_id=None, instance_id="a")
    group.settle(dynamic, static)
    found = group.describe(version)
    assert (found.state, found.protocol_type, found.protocol) == (STABLE, "consumer", "range")
    metadata, host = subscription(user_data=b"range"), f"/{group.broker.client_host}"
    assert {
        each.member_id: (each.client_id, each.client_host, each.metadata, each.assignment)
        for each in found.members
    } == {
        dynamic.id: ("one", host, metadata, dynamic.share),
        static.id: ("", host, metadata, static.share),
    }
    assert version < 4 or {each.instance_id for each in found.members} == {None, "a"}
    assert version < 3 or found.operations == NOT_ASKED


@every_version("DescribeGroups")
def test_an_unknown_group_is_described_as_dead(group, version):
    found = group.describe(version)
    assert (found.state, found.protocol_type, found.protocol, found.members) == (DEAD, "", "", [])
    assert group.listed() is None


def test_describe_gives_the_allowed_operations_when_asked(group):
    group.form(1)
    operations = group.describe(include_operations=True).operations
    assert operations & READ_DELETE_DESCRIBE == READ_DELETE_DESCRIBE


def test_only_a_stable_group_shows_its_protocol_and_metadata(group):
    def assert_bare(state, size):
        found = group.describe()
        assert (found.state, found.protocol_type, found.protocol) == (state, "consumer", "")
        assert [each.metadata for each in found.members] == [b""] * size
        assert group.listed().state == state

    (leader,) = group.form(1)
    newcomer = group.member().start_join()
    leader.await_rebalance()
    assert_bare(PREPARING, 2)
    leader.join()
    assert_bare(COMPLETING, 2)
    leader.leave()
    newcomer.leave()
    assert_bare(EMPTY, 0)


@every_version("ListGroups")
def test_list(group, events, version):
    plain, workers = group.sibling(), group.sibling()
    group.form(1)
    plain.store(events, {0: 1})
    workers.form(1, protocol_type="connect")
    entries = [each.listed(version) for each in (group, plain, workers)]
    assert [each.protocol_type for each in entries] == ["consumer", "", "connect"]
    assert version < 4 or [each.state for each in entries] == [STABLE, EMPTY, STABLE]


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([STABLE], [True, False]),
        ([EMPTY, PREPARING], [False, True]),
        (["stable", "EMPTY"], [True, True]),
        (["Unheard of"], [False, False]),
    ],
)
def test_list_by_state(group, events, states, expected):
    plain = group.sibling()
    group.form(1)
    plain.store(events, {0: 1})
    assert [each.listed(states=states) is not None for each in (group, plain)] == expected


@every_version("DeleteGroups")
def test_delete(group, events, version):
    assert group.delete(version) == Error.GROUP_ID_NOT_FOUND
    member = group.member()
    member.join()
    assert group.delete(version) == Error.NON_EMPTY_GROUP
    group.distribute(member)
    assert member.commit(events, {0: 1}) == Error.NONE
    assert group.delete(version) == Error.NON_EMPTY_GROUP
    member.leave()
    assert group.delete(version) == Error.NONE
    assert (group.state, group.listed(), group.offsets()) == (DEAD, None, {})
    assert group.delete(version) == Error.GROUP_ID_NOT_FOUND
    assert (group.member().join().generation, group.offsets()) == (1, {})


def test_one_request_describes_or_deletes_many_groups(group, events):
    plain = [group.sibling() for _ in range(20)]
    for each in plain:
        each.store(events, {0: 1})
    group.form(1)
    ids = [group.id, "unheard of", *(each.id for each in plain)]

    def states():
        found = group.client.call("DescribeGroups", groups=ids).groups
        return {each.group: each.state for each in found}

    assert states() == dict.fromkeys(ids, EMPTY) | {group.id: STABLE, "unheard of": DEAD}
    results = group.client.call("DeleteGroups", groups=ids).groups
    assert {each.group: each.error for each in results} == dict.fromkeys(ids, Error.NONE) | {
        group.id: Error.NON_EMPTY_GROUP,
        "unheard of": Error.GROUP_ID_NOT_FOUND,
    }
    assert states() == dict.fromkeys(ids, DEAD) | {group.id: STABLE}
