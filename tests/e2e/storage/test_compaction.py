"""Compacted topics: what survives, what clients make of the gaps, and what a crash leaves."""

import random
import re

import pytest

from support.batches import CODECS, Record, batch
from support.broker import KAFKA, KIB, MIB
from support.client import EARLIEST, LATEST, MAX_TIMESTAMP
from support.commands import run
from support.errors import Error
from support.marks import either_ending, millrace_only
from support.programs import Program, debian, java
from support.storage import Partition, damage_batch, forget_recovery_points
from support.waiting import wait_until

# Kafka's segments are at least 1 MiB, and only an append rolls them.
pytestmark = millrace_only

TOPIC = "events"
DELETE_HORIZON = 0x40
EAGER = {
    "cleanup.policy": "compact",
    "segment.bytes": 4 * KIB,
    "max.compaction.lag.ms": 300,
    "delete.retention.ms": 0,
}


@pytest.fixture
def cleaner(launch):
    return lambda **settings: launch(**{"log_cleaner_backoff_ms": 20} | settings)


def fill(client, count=60, keys=40, size=40, codecs=CODECS):
    """Appends batches of five, each from a producer of its own, and returns the records."""
    generator = random.Random(count)
    written = []
    for number in range(count):
        records = [
            Record(
                None if generator.random() < 0.2 else generator.randbytes(size),
                b"key-%d" % generator.randrange(keys),
                (("origin", b"%d" % number),),
                timestamp=1_000_000 + generator.randrange(100_000),
                offset=len(written) + index,
            )
            for index in range(5)
        ]
        written += records
        if number == count - 1:
            records[-1].value = b"last"
        identity = {"producer_id": 1000 + number, "epoch": 0, "sequence": 0}
        client.append(TOPIC, *records, codec=codecs[number % len(codecs)], **identity)
    return written


def latest(records):
    return sorted({each.key: each for each in records}.values(), key=lambda each: each.offset)


def live(records):
    return [each for each in latest(records) if each.value is not None]


def exactly(records):
    return [(each.offset, each.timestamp, each) for each in records]


def wait_for(client, records):
    wait_until(lambda: exactly(client.records(TOPIC)) == exactly(records), "compaction")


def compacted(broker, **options):
    client = broker.connect()
    client.create(TOPIC, configs=EAGER)
    records = live(fill(client, **options))
    wait_for(client, records)
    return records


@pytest.mark.sanitize
def test_the_latest_record_of_each_key_survives_as_it_was(cleaner):
    broker = cleaner()
    client = broker.connect()
    client.create(TOPIC, configs=EAGER | {"delete.retention.ms": 3_600_000})
    records = latest(fill(client))
    wait_for(client, records)

    for each in filter(lambda each: each.header.count, client.batches(TOPIC)):
        number = each.header.base_offset // 5
        assert each.codec == CODECS[number % len(CODECS)]
        assert (each.header.producer_id, each.header.last_offset_delta) == (1000 + number, 4)
        has_tombstone = any(record.value is None for record in each.records())
        assert bool(each.header.attributes & DELETE_HORIZON) == has_tombstone

    assert (client.offset_at(TOPIC, EARLIEST), client.offset_at(TOPIC, LATEST)) == (0, 300)
    newest = max(records, key=lambda each: each.timestamp)
    assert client.offset_at(TOPIC, MAX_TIMESTAMP) == newest.offset
    for timestamp in range(1_000_000, newest.timestamp, 5000):
        first = next(each for each in records if each.timestamp >= timestamp)
        assert client.offset_at(TOPIC, timestamp) == first.offset
    assert exactly(broker.restart().records(TOPIC)) == exactly(records)


def test_old_clients_read_past_gaps_and_empty_batches(cleaner):
    broker = cleaner()
    records = compacted(broker, count=150)
    stored = Partition(broker.data, TOPIC).batches()
    assert sum(each.header.count == 0 for each in stored) > 50

    kcat = ["kcat", "-C", "-b", broker.address, "-t", TOPIC, "-e", "-q", "-f", "%o\\n"]
    assert list(map(int, run(*kcat).split())) == [each.offset for each in records]
    assert Program(debian("kafka_python"), broker).consume(TOPIC, 1, len(records)) == [records]


def test_a_log_of_tombstones_keeps_its_last_so_that_consumers_reach_the_end(cleaner):
    broker = cleaner()
    client = broker.connect()
    client.create(TOPIC, configs=EAGER)
    client.append(TOPIC, Record(b"1", b"a"), Record(b"2", b"b"))
    client.append(TOPIC, Record(None, b"a"), Record(None, b"b"))
    wait_until(lambda: [each.offset for each in client.records(TOPIC)] == [3], "compaction")
    assert Program(debian("kafka_python"), broker).consume(TOPIC, 1, 1) == [[Record(None, b"b")]]


def test_a_topic_that_becomes_compacted_loses_its_keyless_records_and_merges(cleaner):
    broker = cleaner(log_segment_bytes=2 * KIB)
    client = broker.connect()
    client.create(TOPIC)
    for number in range(20):
        client.append(TOPIC, bytes(KIB), Record(b"%d" % number, b"key"))
    partition = Partition(broker.data, TOPIC)
    client = broker.restart(log_cleanup_policy="compact", log_cleaner_max_compaction_lag_ms=1)
    wait_until(lambda: client.records(TOPIC) == [Record(b"19", b"key")], "compaction")
    wait_until(lambda: partition.base_offsets() == [0, 40], "the segments to merge")


@pytest.mark.sanitize
@either_ending
def test_producers_outlast_their_records_and_the_checkpoints(cleaner, ending):
    broker = cleaner()
    client = broker.connect()
    client.create(TOPIC, configs=EAGER)

    def numbered(sequence):
        return batch(Record(b"old", b"key"), producer_id=7, epoch=0, sequence=sequence)

    for sequence in range(20):
        assert client.produce(TOPIC, numbered(sequence)).error == Error.NONE
    client.append(TOPIC, Record(b"new", b"key"))
    wait_until(lambda: client.values(TOPIC) == [b"new"], "compaction")
    getattr(broker, ending)()
    forget_recovery_points(broker.data)

    client = broker.start().connect()
    assert client.values(TOPIC) == [b"new"]
    assert client.produce(TOPIC, numbered(15)).base_offset == 15
    assert client.produce(TOPIC, numbered(21)).error == Error.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert client.produce(TOPIC, numbered(20)).base_offset == 21


def dirty(cleaner, configs, **options):
    """A stopped broker with a log that the next start will clean."""
    broker = cleaner(log_cleaner_enable="false")
    client = broker.connect()
    client.create(TOPIC, configs=EAGER | configs)
    written = fill(client, **options)
    broker.stop()
    broker.settings["log_cleaner_enable"] = "true"
    return broker, written


@pytest.mark.sanitize
def test_kills_while_cleaning_lose_nothing_and_revive_nothing(cleaner):
    broker, written = dirty(cleaner, {"segment.bytes": 64 * KIB}, count=300, keys=900, size=200)
    partition = Partition(broker.data, TOPIC)
    seen = {each.offset for each in written}
    for kill in range(1, 5):
        broker.start(
            log_cleaner_io_max_bytes_per_second=400 * KIB, log_cleaner_dedupe_buffer_size=8 * KIB
        )
        drafts = set()

        def has_drafted(drafts=drafts, count=kill):
            drafts.update(partition.files(".log.*.cleaning"))
            return len(drafts) >= min(count, 2)

        wait_until(has_drafted, "a draft")
        client = broker.restart("kill", log_cleaner_enable="false")
        records = client.records(TOPIC)
        assert exactly(live(records)) == exactly(live(written))
        assert {each.offset for each in records} <= seen
        assert not partition.files(".cleaning")
        seen = {each.offset for each in records}
        broker.stop()
        broker.settings["log_cleaner_enable"] = "true"
    assert len(seen) < len(written)
    wait_for(broker.start(log_cleaner_io_max_bytes_per_second=None).connect(), live(written))


def test_a_throttled_cleaner_holds_up_neither_a_stop_nor_a_deletion(cleaner):
    broker, written = dirty(cleaner, {})
    broker.start(log_cleaner_io_max_bytes_per_second=1)

    def wait_for_a_pass():
        wait_until(lambda: any(path.endswith("0.log") for path in broker.open_paths()), "a pass")

    wait_for_a_pass()
    client = broker.restart()
    wait_for_a_pass()
    assert client.records(TOPIC) == written
    assert client.delete(TOPIC).error == Error.NONE
    wait_until(lambda: not Partition(broker.data, TOPIC).folder.exists(), "the deletion")


def test_a_damaged_batch_is_reported_and_nothing_changes(cleaner):
    broker, _ = dirty(cleaner, {})
    partition = Partition(broker.data, TOPIC)
    victim = damage_batch(partition.files()[1], 1)
    before = {path: path.read_bytes() for path in partition.files()}
    broker.start().wait_for_log(f"cannot compact .* DAMAGED at offset {victim.header.base_offset}:")
    assert {path: path.read_bytes() for path in before} == before


def test_a_damaged_swap_record_takes_the_partition_offline_until_it_is_moved(cleaner):
    broker = cleaner()
    records = compacted(broker)
    broker.stop()
    record = Partition(broker.data, TOPIC).folder / "compaction.state"
    record.write_bytes(record.read_bytes()[:-1])
    assert broker.start().connect().fetch(TOPIC).error == Error.KAFKA_STORAGE_ERROR
    assert "compaction.state is DAMAGED" in broker.log
    record.unlink()
    assert broker.restart().records(TOPIC) == records


def test_one_large_segment_with_too_many_keys_is_cleaned_in_bounded_memory(cleaner):
    keys, size = 40_000, KIB
    broker = cleaner(log_cleaner_enable="false", log_cleanup_policy="compact")
    client = broker.connect()
    client.create(TOPIC)
    batches = [
        batch(*(Record(bytes(size), b"%d" % key) for key in range(first, first + 500)))
        for first in range(0, keys, 500)
    ]
    for each in 2 * batches:
        assert client.produce(TOPIC, each).error == Error.NONE
    broker.restart(
        log_cleaner_enable="true",
        log_cleaner_max_compaction_lag_ms=1,
        log_cleaner_dedupe_buffer_size=MIB,
    )
    broker.wait_for_log(f"compacted below offset {2 * keys} ")
    broker.assert_peak_memory_below(40 * MIB)
    assert broker.log.count("compacted below") >= 4
    left = broker.connect().batches(TOPIC)
    assert [each.header.base_offset for each in left] == list(range(keys, 2 * keys, 500))
    assert [each.data[16:] for each in left] == [each[16:] for each in batches]


@pytest.mark.full
def test_kafka_reads_cleaned_segments(cleaner):
    broker = cleaner(log_index_interval_bytes=200)
    client = broker.connect()
    client.create(TOPIC, configs=EAGER | {"delete.retention.ms": 3_600_000})
    records = latest(fill(client, count=150))
    wait_for(client, records)
    assert Program(java("get"), broker).consume(TOPIC, 1, len(records)) == [records]
    broker.stop()

    def dump(suffixes, *options):
        sealed = Partition(broker.data, TOPIC).files()[:-1]
        files = ",".join(str(path.with_suffix(each)) for path in sealed for each in suffixes)
        tool = [KAFKA, "run", "kafka.tools.DumpLogSegments", "--files", files, *options]
        return run(*tool, with_errors=True).decode(errors="replace")

    text = dump([".log"], "--deep-iteration")
    found = re.findall(r"^\| offset: (\d+) CreateTime: (\d+)", text, re.MULTILINE)
    assert found == [(str(each.offset), str(each.timestamp)) for each in records]
    assert re.search(r"deleteHorizonMs: OptionalLong\[\d+\]", text)
    text += dump([".index", ".timeindex"])
    assert not re.search(r"mismatch|invalid|isvalid: false|out of order|exception", text, re.I)
