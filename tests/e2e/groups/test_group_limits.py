"""Input that no sound client sends. Other groups must carry on, within bounded memory."""

import contextlib
import itertools

import pytest

from support.broker import KIB, MIB
from support.client import FOREVER_MS
from support.codec import frame
from support.errors import Error
from support.groups import (
    EMPTY,
    NOT_READY,
    STABLE,
    Group,
    commit_topics,
    offer,
    only_error,
    restart,
)
from support.marks import millrace_only

pytestmark = pytest.mark.sanitize

LONGEST_STRING = 2**15 - 1
CONTROLS = "\x1b[2J\r\nFORGED\x00\x07\x9b"


@pytest.fixture
def watched(launch_group):
    """A broker's first group. Whatever a test does beside it, it is stable after a restart."""
    group = launch_group()
    (member,) = group.form(1)
    yield group
    for _ in range(2):
        assert member.commit("events", {0: 1}) == member.heartbeat() == Error.NONE
        # The oldest versions have the tightest limits on what a reply can hold.
        ids = [each.group for each in group.client.call("ListGroups", 0).groups]
        described = group.client.call("DescribeGroups", 4, groups=ids).groups
        assert {each.error for each in described} == {Error.NONE}
        if group.broker.runs == 1:
            restart(group.broker, [group], "kill")


def is_refused(call):
    """By an error code, which `call` returns, or by closing the connection."""
    with contextlib.suppress(ConnectionError):
        return call() != Error.NONE
    return True


def try_to_settle(member):
    reply = member.try_join()
    if reply.error == Error.MEMBER_ID_REQUIRED:
        member.id = reply.member_id
        reply = member.try_join()
    member.joined, member.id, member.generation = reply, reply.member_id, reply.generation
    return reply.error or member.sync().error


def test_long_names_and_large_metadata_work(launch_group):
    group = launch_group().sibling("g" * LONGEST_STRING)
    protocols = offer("p" * LONGEST_STRING, metadata=b"m" * 200 * KIB)
    fields = {"protocol_type": "t" * LONGEST_STRING, "protocols": protocols}
    members = group.settle(
        group.member(client_id=b"c" * 30_000, **fields),
        group.member(instance_id="i" * 30_000, **fields),
    )
    assert members[0].commit("events", {0: 1}) == Error.NONE
    restart(group.broker, [group], "kill")
    assert {each.metadata for each in group.describe(0).members} == {b"m" * 200 * KIB}
    assert [member.heartbeat() for member in members] == [Error.NONE] * 2
    assert group.offsets() == {"events": {0: 1}}


@millrace_only
def test_names_that_no_record_could_hold_are_refused(watched):
    too_long = "x" * (LONGEST_STRING + 1)
    for fields in [
        {"group": too_long},
        {"instance_id": too_long},
        {"protocol_type": too_long},
        {"protocols": offer(too_long)},
    ]:
        member = watched.sibling().member(instance_id="static")
        member.fields |= fields
        assert is_refused(lambda member=member: member.try_join().error)
    topics = commit_topics("events", {0: 1})
    client = watched.broker.connect()
    assert is_refused(
        lambda: only_error(client.call("OffsetCommit", group=too_long, topics=topics))
    )


@millrace_only
def test_a_member_id_fits_a_string_however_long_the_name_that_it_is_made_from(watched):
    for version, fields in itertools.product(
        (5, 9),
        [
            {"client_id": b"c" * LONGEST_STRING},
            {"client_id": ("é" * (LONGEST_STRING // 2)).encode()},
            {"instance_id": "i" * LONGEST_STRING},
        ],
    ):
        member = watched.sibling().member(version, **fields)
        error = try_to_settle(member)
        assert len(member.id.encode()) <= LONGEST_STRING
        assert member.heartbeat() == (Error.UNKNOWN_MEMBER_ID if error else Error.NONE)


@millrace_only
def test_huge_metadata_is_stored_whole_or_refused(watched):
    groups, kept = [], {}
    for size in (2 * MIB, 30 * MIB):
        groups.append(group := watched.sibling())
        member = group.member(protocols=offer("range", metadata=b"m" * size))
        if not is_refused(lambda member=member: try_to_settle(member)):
            kept[group.id] = [size]
    restart(watched.broker, [watched, *groups], "kill")
    assert kept == {
        group.id: [len(each.metadata) for each in group.describe().members]
        for group in groups
        if group.state == STABLE
    }


@millrace_only
def test_long_lists_are_answered(watched):
    """A search of one such list for each item of another would take far longer than we wait."""
    names = [f"name-{number}" for number in range(50_000)]
    group = watched.sibling()
    (leader,) = group.form(1)
    strangers = [{"member_id": name} for name in names]
    assert set(group.remove(*strangers)) == {Error.UNKNOWN_MEMBER_ID}
    leader.join()
    assert leader.sync(assignments=strangers).error == Error.NONE
    assert leader.commit("events", dict.fromkeys(range(4, 50_000), 1)) != Error.NONE
    topics = commit_topics("events", {0: 1})
    topics[0]["partitions"] *= 10_000
    assert only_error(leader.client.call("OffsetCommit", topics=topics, **leader.identity())) == 0

    results = group.client.call("DeleteGroups", groups=names[:10_000]).groups
    assert [each.error for each in results] == [Error.GROUP_ID_NOT_FOUND] * 10_000
    assert len(group.client.call("DescribeGroups", groups=names[:10_000]).groups) == 10_000
    assert group.listed(states=[*names, STABLE])

    voters = watched.sibling()
    first = voters.member(protocols=offer(*names, metadata=b"m"))
    if not is_refused(lambda: try_to_settle(first)):
        others = offer(*(f"other-{name}" for name in names), names[-1], metadata=b"m")
        voters.settle(first, voters.member(protocols=others))
        assert first.joined.protocol == names[-1]


@millrace_only
def test_a_small_request_cannot_ask_for_a_vast_reply(launch_group):
    group = launch_group(queued_max_reply_bytes=32 * MIB)
    group.store("events", dict.fromkeys(range(4), 1), metadata="m" * 4096)
    group.form(1, protocols=offer("range", metadata=b"m" * 500 * KIB))
    again_and_again = [{"name": "events", "partitions": [0] * 100_000}]
    for api, fields in [
        ("DescribeGroups", {"groups": [group.id] * 2000}),
        ("OffsetFetch", {"groups": [{"group": group.id}] * 30_000}),
        ("OffsetFetch", {"groups": [{"group": group.id, "topics": again_and_again}]}),
    ]:
        with group.broker.connect() as client, contextlib.suppress(ConnectionError):
            client.send(api, **fields)
            client.read(4)
        group.broker.assert_peak_memory_below(200 * MIB)
    assert group.offsets() == {"events": dict.fromkeys(range(4), 1)}


@millrace_only
def test_a_small_commit_cannot_ask_for_a_vast_write(watched):
    """Each partition's record repeats the group id."""
    group = Group(watched.broker, "g" * LONGEST_STRING)
    topics = commit_topics("events", {0: 1})
    topics[0]["partitions"] *= 30_000
    refused = is_refused(lambda: only_error(group.try_commit(topics)))
    watched.broker.assert_peak_memory_below(300 * MIB)
    group.attach()
    assert group.offsets() == ({} if refused else {"events": {0: 1}})


@millrace_only
@pytest.mark.parametrize("api", ["JoinGroup", "SyncGroup", "OffsetCommit", "DescribeGroups"])
def test_a_count_with_nothing_behind_it_closes_the_connection(group, api):
    with group.broker.connect() as client:
        request = client.encode(api, 2)
        assert request.endswith(bytes(4))
        client.socket.sendall(frame(request[:-4] + b"\x7f\xff\xff\xff"))
        assert client.is_closed_unanswered()
    group.form(1)


@millrace_only
def test_control_characters_are_kept_in_ids_and_escaped_in_the_log(watched):
    group = watched.sibling(f"group{CONTROLS}")
    fields = {"protocol_type": CONTROLS, "protocols": offer(CONTROLS), "reason": CONTROLS}
    fields["client_id"] = CONTROLS.encode()
    leader, static = group.settle(
        group.member(**fields), group.member(instance_id=CONTROLS, **fields)
    )
    found = group.describe()
    assert (found.protocol_type, found.protocol) == (CONTROLS, CONTROLS)
    assert {each.client_id for each in found.members} == {CONTROLS}
    group.member(instance_id=CONTROLS, **fields).join()
    assert static.heartbeat() == Error.FENCED_INSTANCE_ID
    assert group.remove({"instance_id": CONTROLS, "reason": CONTROLS}) == [Error.NONE]
    group.member(session_timeout_ms=100, **fields).start_join()
    leader.leave()
    group.await_state(EMPTY)
    assert group.delete() == Error.NONE

    log = watched.broker.log_path.read_bytes().decode()
    assert "FORGED" in log, "a rebalance is worth logging"
    assert "\nFORGED" not in log
    assert not set(log) & set("\x1b\r\x00\x07\x9b")


def commit_in_new_group(client, number):
    topics = commit_topics("events", dict.fromkeys(range(4), 1), metadata="m" * 2000)
    return only_error(client.call("OffsetCommit", group=f"flood-{number}", topics=topics))


def join_new_group(client, number):
    protocols = offer("range", metadata=b"m" * 8000)
    fields = {"group": f"flood-{number}", "session_timeout_ms": FOREVER_MS}
    return client.call("JoinGroup", 3, protocols=protocols, **fields).error


def ask_for_an_id(client, _):
    fields = {"group": "flood-0", "session_timeout_ms": FOREVER_MS, "protocols": offer("range")}
    error = client.call("JoinGroup", **fields).error
    return Error.NONE if error == Error.MEMBER_ID_REQUIRED else error


@millrace_only
@pytest.mark.parametrize(
    ("flood", "least_bytes"),
    [(commit_in_new_group, 8000), (join_new_group, 8000), (ask_for_an_id, 200)],
)
def test_endless_groups_stay_within_their_memory(launch_group, flood, least_bytes):
    limit_bytes = 512 * KIB
    group = launch_group(group_max_memory_bytes=limit_bytes, offsets_topic_num_partitions=1)
    members = group.form(2)
    assert members[0].commit("events", {0: 1}) == Error.NONE
    client = group.broker.connect(client_id=b"c" * 200)
    most = limit_bytes // least_bytes
    errors = [flood(client, number) for number in range(most + 1)]
    assert most // 20 < errors.count(Error.NONE) <= most
    assert set(errors) - {Error.NONE} <= set(NOT_READY), "clients must retry it"
    group.broker.wait_for_log(r"WARN.*group\.max\.memory\.bytes")

    assert members[0].commit("events", {0: 2}) == Error.NONE
    group.settle(*members)
    restart(group.broker, [group], "kill")
    assert (group.offsets(), members[1].heartbeat()) == ({"events": {0: 2}}, Error.NONE)


@millrace_only
def test_deleting_groups_makes_room_and_a_lower_limit_loses_none(launch_group):
    group = launch_group(group_max_memory_bytes=512 * KIB, offsets_topic_num_partitions=1)

    def fill():
        return next(n for n in range(1000) if commit_in_new_group(group.client, n) != Error.NONE)

    count = fill()
    flooded = [group.sibling(f"flood-{number}") for number in range(count)]
    for _ in range(2):
        assert {each.delete() for each in flooded} == {Error.NONE}
        assert fill() == count
    restart(group.broker, [group, *flooded], group_max_memory_bytes=64 * KIB)
    for each in flooded:
        assert each.offsets() == {"events": dict.fromkeys(range(4), 1)}
    flooded[0].store("events", {0: 2})
    assert commit_in_new_group(group.client, count) in NOT_READY


@millrace_only
def test_a_commit_that_takes_many_time_slices_is_seen_whole(launch_group):
    """Each commit sets one offset many times, so only its last value may ever be fetched."""
    width, rounds = 20_000, 5
    group = launch_group()
    group.store("events", {0: 0}, metadata="m" * 200)
    writer = group.broker.connect()
    seen = set()
    for last in range(width, width * rounds + 1, width):
        offsets = range(last - width + 1, last + 1)
        partitions = [{"index": 0, "offset": each, "metadata": "m" * 200} for each in offsets]
        topics = [{"name": "events", "partitions": partitions}]
        writer.send("OffsetCommit", group=group.id, topics=topics)
        while last not in seen:
            seen.add(group.offsets()["events"][0])
            assert all(offset % width == 0 for offset in seen)
        assert only_error(writer.receive()) == Error.NONE
    restart(group.broker, [group], "kill")
    assert group.offsets() == {"events": {0: width * rounds}}
