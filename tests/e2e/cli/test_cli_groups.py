"""`millrace groups`."""

import struct
from datetime import UTC, datetime, timedelta, timezone

import pytest

from support.batches import Record, now_ms
from support.cli import USAGE, Tool, columns
from support.client import one_partition
from support.codec import frame
from support.groups import offer, subscription, text
from support.marks import millrace_only

pytestmark = [pytest.mark.sanitize, pytest.mark.librdkafka]

HOUR_MS = 3_600_000
NOW_MS = now_ms() // 1000 * 1000


@pytest.fixture
def groups(group):
    return Tool("groups", broker=group.broker)


@pytest.fixture
def filled(group, name):
    """Partition 0 has offsets 2 to 9, from seven and a half hours ago, hourly. 1 is empty."""
    group.client.create(name, partitions=2)
    times = [NOW_MS - (19 - 2 * offset) * HOUR_MS // 2 for offset in range(10)]
    group.client.append(name, *(Record(b"x", timestamp=time) for time in times))
    group.client.call("DeleteRecords", topics=one_partition(name, 0, offset=2))
    return name


def seat(group, topic, partitions, **fields):
    """Makes the group's one member, with an assignment in the consumers' format."""
    member = group.member(protocols=offer("range", metadata=subscription(topic)), **fields)
    member.join()
    numbers = struct.pack(f">i{len(partitions)}i", len(partitions), *partitions)
    share = struct.pack(">hi", 0, 1) + text(topic) + numbers + frame(b"")
    assignments = [{"member_id": member.id, "assignment": share}]
    fields = member.identity() | {"protocol_type": "consumer", "protocol": "range"}
    assert not member.client.call("SyncGroup", **fields, assignments=assignments).error
    return member


def test_describe_shows_offsets_lag_and_owners(groups, group, filled):
    group.store(filled, {0: 4})
    member = seat(group, filled, [1], client_id=b"worker", instance_id="host-1")
    describe = groups.having("--describe", "--group", group.id)
    heading, unowned, owned = describe.table()
    assert " ".join(heading) == (
        "GROUP TOPIC PARTITION CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID"
    )
    assert unowned == [group.id, filled, "0", "4", "10", "6", "-", "-", "-"]
    host = f"/{group.broker.client_host}"
    assert owned == [group.id, filled, "1", "-", "0", "-", member.id, host, "worker"]
    assert columns(describe.json("--offsets"), "current_offset", "lag") == [(4, 6), (None, None)]
    assert describe.table("--members", "--verbose")[1] == (
        [group.id, member.id, "host-1", host, "worker", "1", f"{filled}=[1]"]
    )
    state = columns(
        describe.json("--state"), "coordinator", "assignment_strategy", "state", "members"
    )
    assert state == [(group.broker.address, "range", "Stable", 1)]


def test_groups_are_listed_by_state(groups, group, filled):
    idle = group.sibling()
    idle.store(filled, {0: 3})
    seat(group, filled, [0])
    assert {group.id, idle.id} <= set(groups.lines("--list"))
    assert [idle.id, "Empty"] in groups.table("--list", "--state")
    stable = columns(groups.json("--list", "--state", "stable,dead"), "group", "state")
    assert (group.id, "Stable") in stable
    assert {state for _, state in stable} == {"Stable"}


def test_all_groups_are_described_however_many(launch_group):
    first = launch_group()
    names = [f"reader-{number:03}" for number in range(120)]
    for number, name in enumerate(names):
        first.sibling(name).store("events", {number % 4: number})
    rows = Tool("groups", broker=first.broker).json("--describe", "--all-groups")
    assert columns(rows, "group", "current_offset") == [(name, i) for i, name in enumerate(names)]


def test_a_missing_group_fails_and_the_others_are_shown(groups, group, filled):
    group.store(filled, {0: 4})
    result = groups.run("--describe", "--group", "absent", "--group", group.id, status=1)
    assert 'group "absent" does not exist' in result.stderr
    assert filled.encode() in result.stdout
    for view in ("--members", "--state"):
        assert "does not exist" in groups.failure("--describe", "--group", "absent", view)


def test_a_group_of_another_protocol_is_named_as_such(groups, group):
    group.form(1, protocol_type="connect")
    assert "not a consumer group (connect)" in groups.failure("--describe", "--group", group.id)


def test_names_from_clients_stay_text(groups, group, filled):
    odd = group.sibling('e\x1b[2J\nvil "\x9b')
    seat(odd, filled, [0], client_id=b"tab\there")
    assert r'e\x1b[2J\x0avil "\xc2\x9b' in groups.lines("--list")
    assert odd.id in groups.json("--list")
    members = groups.having("--describe", "--group", odd.id, "--members")
    assert r"tab\x09here" in members.lines()[1]
    assert columns(members.json(), "group", "client_id") == [(odd.id, "tab\there")]
    assert members.on_terminal("--json").isascii()


@millrace_only
def test_a_name_that_is_not_utf8_gives_valid_json(groups, group, filled):
    seat(group, filled, [0], client_id=b"caf\xe9")
    (member,) = groups.json("--describe", "--group", group.id, "--members")
    assert member["client_id"] == r"caf\xe9"


def test_columns_line_up_under_wide_characters(groups, group, filled):
    for name in ("漢字漢字", "éléphant"):
        group.sibling(name).store(filled, {0: 4})
    lines = groups.lines("--describe", "--group", "漢字漢字", "--group", "éléphant")
    assert [line[:10] for line in lines[:2]] == ["GROUP     ", "éléphant  "]
    assert lines[2].startswith(f"漢字漢字  {filled}")


def moment(before_ms, zone=UTC):
    return datetime.fromtimestamp((NOW_MS - before_ms) / 1000, zone).isoformat("T", "milliseconds")


@pytest.mark.parametrize(
    ("scenario", "offset"),
    [
        (["--to-earliest"], 2),
        (["--to-latest"], 10),
        (["--to-current"], 5),
        (["--to-offset", 7], 7),
        (["--to-offset", 0], 2),
        (["--to-offset", 99], 10),
        (["--shift-by", -2], 3),
        (["--shift-by", -99], 2),
        (["--shift-by", 2**63 - 1], 10),
        (["--to-datetime", moment(HOUR_MS * 5 // 2).removesuffix("+00:00")], 7),
        (["--to-datetime", moment(HOUR_MS * 5 // 2 - 1).replace("+00:00", "Z")], 8),
        (["--to-datetime", moment(HOUR_MS * 5 // 2, timezone(-timedelta(hours=3.5)))], 7),
        (["--to-datetime", "2999-01-01T00:00:00"], 10),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else value,
)
def test_a_reset_is_a_dry_run_until_executed(groups, group, filled, scenario, offset):
    group.store(filled, {0: 5})
    reset = groups.having("--reset-offsets", "--group", group.id, "--all-topics", *scenario)
    planned = reset.run()
    assert planned.stdout.decode().split()[-5:] == [group.id, filled, "0", str(offset), "5"]
    assert "--execute" in planned.stderr
    assert group.offsets() == {filled: {0: 5}}
    assert columns(reset.json("--execute"), "new_offset") == [(offset,)]
    assert group.offsets() == {filled: {0: offset}}


@pytest.mark.parametrize(
    ("duration", "offset"), [("PT3H", 2), ("pt0h180m0.5s", 2), ("P1DT1H", 1), ("P2D", 0)]
)
def test_a_reset_goes_back_by_a_duration(groups, group, events, duration, offset):
    times = [now_ms() - hours * HOUR_MS for hours in (30, 20, 2, 0)]
    group.client.append(events, *(Record(b"x", timestamp=time) for time in times))
    reset = groups.having("--reset-offsets", "--group", group.id, "--topic", f"{events}:0")
    assert columns(reset.json("--by-duration", duration), "new_offset") == [(offset,)]


@pytest.mark.parametrize(
    ("flag", "texts"),
    [
        ("--by-duration", ["15m", "P", "PT", "P1M", "P1DT", "PT1S1M", "PT-1H", "PT1.5H"]),
        ("--to-datetime", ["2024-05-01", "2024-02-30T00:00:00", "1969-12-31T23:59:59.999"]),
        ("--to-datetime", ["2024-05-01T00:00:00 PST", "2024-05-01T25:00:00"]),
    ],
)
def test_a_time_that_could_be_misread_is_refused(groups, flag, texts):
    reset = groups.having("--reset-offsets", "--group", "g", "--all-topics", flag)
    for each in texts:
        assert f'"{each}" is not a' in reset.failure(each, status=USAGE)


def test_a_reset_takes_topics_or_partitions_and_may_make_the_group(groups, group, filled):
    other = group.client.create(f"{filled}-other", partitions=3)
    reset = groups.having("--reset-offsets", "--group", group.id, "--to-latest", "--execute")
    assert "name a topic" in reset.failure("--all-topics")
    assert '"absent" does not exist' in reset.failure("--topic", filled, "--topic", "absent")
    assert "no partition 2" in reset.failure("--topic", f"{filled}:0,2")
    assert group.offsets() == {}
    reset.run("--topic", filled, "--topic", f"{other}:0,2")
    assert group.offsets() == {filled: {0: 10, 1: 0}, other: {0: 0, 2: 0}}


def test_a_reset_that_cannot_be_done_whole_changes_nothing(groups, group, filled):
    group.store(filled, {0: 5})
    reset = groups.having("--reset-offsets", "--group", group.id, "--topic", filled, "--execute")
    assert f"no offset in {filled}-1" in reset.failure("--shift-by", 1)
    seat(group, filled, [0])
    assert "stop its consumers" in reset.failure("--to-earliest")
    assert group.offsets() == {filled: {0: 5}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_exported_offsets_can_be_restored(groups, group, filled, tmp_path, encoding):
    other = group.sibling(f'{group.id}, "b"')
    group.store(filled, {0: 5})
    other.store(filled, {0: 7, 1: 0})
    both = groups.having("--reset-offsets", "--group", group.id, "--group", other.id)
    saved = both.lines("--all-topics", "--to-current", "--export")
    assert saved[:2] == [f"{group.id},{filled},0,5", f'"{group.id}, ""b""",{filled},0,7']
    both.run("--all-topics", "--to-latest", "--execute")
    path = tmp_path / "offsets.csv"
    path.write_bytes("\r\n".join([*saved, "", ""]).encode(encoding))
    both.run("--from-file", path, "--execute")
    assert (group.offsets(), other.offsets()) == ({filled: {0: 5}}, {filled: {0: 7, 1: 0}})


def test_a_file_for_one_group_has_three_columns(groups, group, filled, tmp_path):
    reset = groups.having("--reset-offsets", "--group", group.id)
    path = tmp_path / "offsets.csv"
    path.write_text(f"{filled},0,6\n{filled},1,oops")
    assert f"{path}:2" in reset.failure("--from-file", path, "--execute")
    assert group.offsets() == {}
    path.write_text(f"{filled}, 0, 6")
    assert reset.lines("--from-file", path, "--execute", "--export") == [f"{filled},0,6"]
    assert group.offsets() == {filled: {0: 6}}


def test_offsets_and_groups_are_deleted_unless_in_use(groups, group, filled):
    group.store(filled, {0: 5, 1: 0})
    this = groups.having("--group", group.id)
    member = seat(group, filled, [0])
    assert "subscribed" in this.failure("--delete-offsets", "--topic", filled)
    assert "has members" in this.failure("--delete")
    member.leave()
    this.run("--delete-offsets", "--topic", f"{filled}:1")
    assert group.offsets() == {filled: {0: 5}}
    assert this.lines("--delete") == [f"Deleted group {group.id}."]
    assert group.offsets() == {}
    assert "does not exist" in this.failure("--delete")
    this.failure("--delete-offsets", "--topic", filled)
