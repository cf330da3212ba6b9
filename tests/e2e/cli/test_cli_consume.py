"""`millrace consume`."""

import fcntl
import re
import signal
import struct
import termios

import pytest

from support.batches import Record, now_ms
from support.cli import Tool, columns, properties
from support.groups import STABLE
from support.marks import millrace_only
from support.waiting import PATIENCE_S, wait_until

pytestmark = [pytest.mark.sanitize, pytest.mark.librdkafka]

LONG = "org.apache.kafka.common.serialization.LongDeserializer"


@pytest.fixture
def consume(group, events):
    return Tool("consume", "--topic", events, broker=group.broker)


@pytest.fixture
def everything(consume):
    return consume.having("--from-beginning", "--timeout-ms", 0)


def test_bytes_reach_a_pipe_unchanged_and_a_terminal_escaped(everything, group, events):
    value = "é\tb\n".encode() + b"\x1b]0;title\x07\0\xff\xc2\x9b\r"
    group.client.append(events, value, b"", None)
    assert everything.run().stdout == value + b"\n\nnull\n"
    assert everything.on_terminal().decode() == (
        "é\tb\n" + r"\x1b]0;title\x07\x00\xff\xc2\x9b\x0d" + "\n\nnull\n"
    )


def test_fields_are_printed_as_kafka_prints_them(everything, group, events):
    time = now_ms()
    full = Record(b"v", b"k", (("a", b"1"), ("b", None)), time)
    group.client.append(events, full, Record(b"\xff", timestamp=time), partition=2)
    fields = ["key", "offset", "headers", "timestamp", "partition"]
    every = properties(**{f"print_{field}": "true" for field in fields})
    assert everything.run(*every).stdout == (
        b"CreateTime:%d\tPartition:2\tOffset:0\ta:1,b:null\tk\tv\n" % time
        + b"CreateTime:%d\tPartition:2\tOffset:1\tNO_HEADERS\tnull\t\xff\n" % time
    )
    style = properties(print_key="true", print_offset="true", print_value="false")
    style += properties(key_separator="=", line_separator=";", null_literal="?")
    assert everything.run(*style).stdout == b"Offset:0=k;Offset:1=?;"
    first, second = everything.json_lines()
    place = {"topic": events, "partition": 2, "offset": 0, "timestamp": time}
    headers = [{"key": "a", "value": "1"}, {"key": "b", "value": None}]
    assert first == place | {"headers": headers, "key": "k", "value": "v"}
    assert (second["key"], second["value"]) == (None, {"hex": "ff"})


def test_a_record_that_the_deserializer_cannot_read_stops_it(everything, group, events):
    group.client.append(events, struct.pack(">q", -5), b"odd", struct.pack(">q", 2**40))
    numbers = everything.having("--value-deserializer", LONG)
    result = numbers.run("--group", group.id, status=1)
    assert result.stdout == b"-5\n"
    assert f"{events}-0 at offset 1" in result.stderr
    assert group.offsets() == {events: {0: 1}}
    assert numbers.lines("--skip-message-on-error") == ["-5", str(2**40)]


def test_a_partition_is_read_from_an_offset(consume, group, events):
    group.client.append(events, b"other")
    group.client.append(events, b"a", b"b", b"c", b"d", partition=1)
    one = consume.having("--partition", 1, "--timeout-ms", 0)
    assert one.lines("--offset", 1, "--max-messages", 2) == ["b", "c"]
    assert one.lines("--offset", "earliest") == ["a", "b", "c", "d"]
    assert one.lines() == one.lines("--offset", 4) == []
    assert "out of range" in one.failure("--offset", 5)
    assert "no partition 4" in consume.failure("--partition", 4)


def test_a_timeout_never_cuts_a_backlog_short(everything, group, events):
    for index in range(4):
        for number in range(3):
            group.client.append(events, b"%d-%d" % (index, number), partition=index)
    slowly = ["--consumer-property", "max.partition.fetch.bytes=1"]
    assert len(set(everything.lines(*slowly))) == 12


def test_without_a_group_nothing_is_left_behind(everything, group, events):
    group.client.append(events, b"a")
    before = {each.group for each in group.client.call("ListGroups").groups}
    assert everything.lines() == everything.lines() == ["a"]
    assert {each.group for each in group.client.call("ListGroups").groups} <= before


@pytest.mark.parametrize("in_group", [False, True])
def test_a_pattern_reads_whole_names_and_no_internal_topic(group, name, in_group):
    for suffix in ("a", "b", "bb"):
        group.client.append(group.client.create(f"{name}-{suffix}"), suffix.encode())
    group.sibling().store(f"{name}-a", {0: 0})
    consume = Tool("consume", "--from-beginning", "--timeout-ms", 0, broker=group.broker)
    joining = ["--group", group.id] if in_group else []
    assert sorted(consume.lines("--include", f"{name}-.|__.*", *joining)) == ["a", "b"]


def test_a_missing_topic_is_awaited_and_never_created(group, name):
    consume = Tool("consume", "--topic", name, broker=group.broker)
    assert f'"{name}" does not exist' in consume.failure("--timeout-ms", 0)
    with consume.running("--max-messages", 1) as process:
        assert b"does not exist yet" in process.stderr.readline()
        group.client.append(group.client.create(name), b"first")
        assert process.communicate(timeout=PATIENCE_S)[0] == b"first\n"


@pytest.mark.parametrize("assignor", ["RangeAssignor", "CooperativeStickyAssignor"])
def test_a_group_resumes_after_the_last_record_printed(everything, group, events, assignor):
    group.client.append(events, *(b"%d" % number for number in range(6)))
    strategy = f"partition.assignment.strategy=org.apache.kafka.clients.consumer.{assignor}"
    member = everything.having("--group", group.id, "--consumer-property", strategy)
    assert member.lines("--max-messages", 2) == ["0", "1"]
    assert group.offsets() == {events: {0: 2}}
    assert member.lines("--consumer-property", "enable.auto.commit=false") == ["2", "3", "4", "5"]
    assert columns(member.json_lines(), "offset") == [(2,), (3,), (4,), (5,)]
    assert group.offsets() == {events: {0: 6}}
    assert group.describe().members == []


def test_members_hand_partitions_over_without_loss(consume, group, events, cleanup):
    member = consume.having("--group", group.id, "--from-beginning")
    member = member.having("--consumer-property", "heartbeat.interval.ms=100")

    def add_round(label):
        for index in range(4):
            group.client.append(events, b"%s%d" % (label, index), partition=index)
        return {b"%s%d\n" % (label, index) for index in range(4)}

    first = cleanup.enter_context(member.running())
    assert add_round(b"a") == {first.stdout.readline() for _ in range(4)}
    second = cleanup.enter_context(member.running())
    group.await_size(2)
    group.await_state(STABLE)
    wanted = add_round(b"b")
    assert {each.stdout.readline() for each in (first, second) for _ in range(2)} == wanted
    first.terminate()
    assert first.wait(PATIENCE_S) == 128 + signal.SIGTERM
    assert add_round(b"c") == {second.stdout.readline() for _ in range(4)}


def is_full(pipe):
    (waiting,) = struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))
    return waiting > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) // 2


def test_ctrl_c_at_a_full_pipe_commits_just_the_lines_that_went_out(consume, group, events):
    group.client.append(events, *[b"x" * 999] * 900)
    with consume.running("--group", group.id, "--from-beginning") as process:
        wait_until(lambda: is_full(process.stdout), "a full pipe")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == 128 + signal.SIGINT
        printed = process.stdout.read().count(b"\n")
    assert 0 < printed < 900
    assert group.offsets() == {events: {0: printed}}


def test_a_closed_pipe_ends_it_quietly_even_when_idle(consume, group, events):
    group.client.append(events, b"seen")
    with consume.running("--group", group.id, "--from-beginning") as process:
        assert process.stdout.readline() == b"seen\n"
        process.stdout.close()
        group.client.append(events, b"unseen")
        assert process.wait(PATIENCE_S) == 0
        assert process.stderr.read() == b""
    assert group.offsets() == {events: {0: 1}}
    with consume.running() as process:
        process.stdout.close()
        assert process.wait(PATIENCE_S) == 0


def test_a_full_disk_is_a_failure_and_commits_nothing(everything, group, events):
    group.client.append(events, b"one")
    with open("/dev/full", "wb") as full:
        assert "No space left" in everything.failure("--group", group.id, stdout=full)
    assert group.offsets() == {}


@millrace_only
def test_a_lost_broker_is_not_taken_for_the_end_of_the_topic(launch):
    broker = launch()
    client = broker.connect()
    client.append(client.create("events"), b"one")
    consume = Tool("consume", "--topic", "events", "--from-beginning", broker=broker)
    with consume.running("--timeout-ms", 2000) as process:
        assert process.stdout.readline() == b"one\n"
        broker.kill()
        assert process.wait(PATIENCE_S) == 1
        # It names whichever of its two connections failed last.
        complaint = f"lost the broker: (GroupCoordinator: )?{re.escape(broker.address)}"
        assert re.search(complaint, process.stderr.read().decode())
