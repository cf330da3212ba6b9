"""Bytes that change on the disk under a running broker never reach a reader."""

import random
import struct

import pytest

from support.batches import Record, parse_batches, values_of
from support.broker import KIB, MIB
from support.commands import run
from support.errors import Error
from support.kafka_tools import NEW, Tools
from support.marks import millrace_only
from support.storage import Partition
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

# Where the lowest byte of each is in a batch. The CRC covers only the last three.
FIELDS = {
    "base offset": 7,
    "length": 11,
    "leader epoch": 15,
    "magic": 16,
    "CRC": 20,
    "last offset delta": 26,
    "max timestamp": 42,
    "value": 100,
}
MAX_TIMESTAMP_SECOND_BYTE = 41
COUNT, VICTIM = 12, 5
# A read of 64 KiB or more from a sealed segment is spliced. A segment holds ten of these batches.
PATHS = {"spliced": (20 * KIB, 210 * KIB), "copied": (KIB, 11 * KIB), "direct": (20 * KIB, MIB)}


def toggle(path, position, bits=1):
    with path.open("r+b") as file:
        file.seek(position)
        (byte,) = file.read(1)
        file.seek(position)
        file.write(bytes([byte ^ bits]))


def fill(client, topic, value_bytes):
    values = [random.Random(offset).randbytes(value_bytes) for offset in range(COUNT)]
    for offset, value in enumerate(values):
        client.append(topic, Record(value, timestamp=1000 + offset))
    return values


def position_of(path, number):
    return parse_batches(path.read_bytes())[number].position


def stored(launch, path):
    """A restarted broker, so that nothing is cached, and with no scrubber to find damage first."""
    value_bytes, segment_bytes = PATHS[path]
    broker = launch(log_segment_bytes=segment_bytes, log_scrub_bytes_per_second=0)
    client = broker.connect()
    values = fill(client, client.create("t"), value_bytes)
    return broker, broker.restart(), values, Partition(broker.data, "t").files()[0]


@pytest.mark.parametrize("path", PATHS)
def test_a_fetch_stops_before_a_flipped_bit_in_any_field(launch, path):
    broker, client, values, segment = stored(launch, path)
    start = position_of(segment, VICTIM)
    for field, position in FIELDS.items():
        toggle(segment, start + position)
        assert client.fetch("t").records == segment.read_bytes()[:start], field
        result = client.fetch("t", VICTIM)
        assert (result.error, result.records) == (Error.CORRUPT_MESSAGE, b""), field
        assert client.values("t", offset=COUNT - 2) == values[-2:], field
        toggle(segment, start + position)
        assert client.values("t") == values, field
    broker.wait_for_log(f"{segment.name} is DAMAGED at offset {VICTIM};")


@pytest.mark.parametrize("path", PATHS)
def test_a_segment_that_is_cut_short_serves_what_is_left(launch, path):
    _, client, values, segment = stored(launch, path)
    with segment.open("r+b") as file:
        file.truncate(position_of(segment, VICTIM) + 100)
    served = []
    while (result := client.fetch("t", len(served))).records:
        served += values_of(result.records)
    assert (served, result.error) == (values[:VICTIM], Error.CORRUPT_MESSAGE)


def test_a_spliced_reply_holds_only_whole_batches(launch):
    _, client, _, segment = stored(launch, "spliced")
    end = position_of(segment, VICTIM)
    for spare_bytes in 0, 30, 10 * KIB:
        assert len(client.fetch("t", max_bytes=end + spare_bytes).records) == end


def test_a_time_lookup_does_not_step_over_a_damaged_timestamp(launch):
    _, client, _, segment = stored(launch, "copied")
    toggle(segment, position_of(segment, VICTIM) + MAX_TIMESTAMP_SECOND_BYTE)
    assert client.list_offset("t", 1000 + VICTIM).error == Error.CORRUPT_MESSAGE
    assert client.offset_at("t", 1000 + VICTIM - 1) == VICTIM - 1


@pytest.mark.parametrize("suffix", [".index", ".timeindex"])
def test_an_index_that_is_damaged_after_its_check_misleads_no_lookup(launch, suffix):
    _, client, values, segment = stored(launch, "spliced")
    index = segment.with_suffix(suffix)
    sound = index.read_bytes()
    for position in range(len(sound) // 2):
        with index.open("r+b") as file:
            file.write(sound)
        toggle(index, position, 1 << position % 3)
        assert [client.offset_at("t", 1000 + n) for n in range(10)] == list(range(10)), position
        assert values_of(client.fetch("t", position % 10).records) == values[position % 10 : 10]


def test_an_offset_that_moves_into_a_gap_left_by_compaction_is_damage(launch):
    broker = launch(log_cleaner_backoff_ms=20, log_scrub_bytes_per_second=0)
    client = broker.connect()
    client.create("t", configs={"cleanup.policy": "compact", "max.compaction.lag.ms": 300})
    for key in b"axxxbcxxxdx":
        client.append("t", Record(b"value", bytes([key])))
    kept = [0, 4, 5, 9, 10]
    wait_until(lambda: [each.offset for each in client.records("t")] == kept, "compaction")
    client = broker.restart()
    segment = Partition(broker.data, "t").files()[0]
    sound = segment.read_bytes()
    for number, wrong_offset in (0, 1), (1, 1), (1, 3), (2, 7), (3, 8):
        start = parse_batches(sound)[number].position
        segment.write_bytes(sound[:start] + struct.pack(">q", wrong_offset) + sound[start + 8 :])
        assert client.fetch("t").records == sound[:start]
        assert client.fetch("t", kept[number]).error == Error.CORRUPT_MESSAGE


def replicated(form, configs):
    """Two brokers that have restarted, so that nothing is cached, and what they hold."""
    cluster = form(2, log_scrub_bytes_per_second=0, auto_leader_rebalance_enable="false")
    cluster.await_whole(cluster.create("t", configs=configs, replicas=[1, 2]), 2)
    values = [b"%05d" % offset * 4000 for offset in range(COUNT)]
    for value in values:
        cluster.append("t", value)
    cluster.stop()
    for broker in cluster:
        broker.start()
    cluster.await_whole("t", 2)
    return cluster, values


def damage(broker):
    segment = Partition(broker.data, "t").files()[0]
    toggle(segment, position_of(segment, VICTIM) + FIELDS["value"])
    return segment


@pytest.mark.parametrize("segment_bytes", [210 * KIB, MIB], ids=["sealed", "active"])
def test_with_a_replica_a_default_consumer_gets_every_record_right(form, segment_bytes):
    cluster, values = replicated(form, {"segment.bytes": segment_bytes})
    leader = cluster.leader("t")
    segment = damage(leader)
    output = run("kcat", "-C", "-e", "-q", "-b", cluster.address, "-t", "t", with_errors=True)
    assert output.split() == values
    leader.wait_for_log(f"{segment.name} is repaired")


@pytest.mark.full
def test_with_a_replica_so_does_the_java_consumer(form):
    cluster, values = replicated(form, {"segment.bytes": 210 * KIB})
    leader = cluster.leader("t")
    damage(leader)
    words = f"--topic t --partition 0 --offset earliest --max-messages {COUNT}"
    assert Tools(NEW, leader)("console-consumer", words).encode().split() == values
    assert "is DAMAGED" in leader.log


def test_a_new_coordinator_waits_for_the_repair_of_its_offsets(form):
    cluster = form(2, log_scrub_bytes_per_second=0, offsets_topic_num_partitions=1)
    cluster.create("t")
    group = cluster.group("g")
    cluster.await_whole("__consumer_offsets", 2)
    group.store("t", {0: 5})
    (heir,) = (broker for broker in cluster if broker is not group.broker)
    heir.restart()
    cluster.await_whole("__consumer_offsets", 2)
    toggle(Partition(heir.data, "__consumer_offsets").files()[0], FIELDS["CRC"])
    group.broker.stop()
    heir.wait_for_log("is DAMAGED")
    group.broker.start()
    heir.wait_for_log("is repaired")
    assert cluster.group("g").offsets() == {"t": {0: 5}}


def test_readers_are_asked_to_retry_until_no_replica_can_help(form):
    cluster, values = replicated(form, {"segment.bytes": 210 * KIB})
    for broker in cluster:
        damage(broker)
    leader = cluster.leader("t")
    client = leader.connect()
    assert client.fetch("t", VICTIM).error == Error.KAFKA_STORAGE_ERROR
    leader.wait_for_log(f"no other replica has a sound copy of offset {VICTIM}")
    assert client.fetch("t", VICTIM).error == Error.CORRUPT_MESSAGE
    assert values_of(client.fetch("t").records) == values[:VICTIM]
