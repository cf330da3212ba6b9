"""Memory limits are for the whole broker, however many shards it has."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.batches import Record, batch
from support.broker import KIB, MIB
from support.errors import Error
from support.marks import millrace_only
from support.waiting import wait_until

pytestmark = millrace_only

SHARDS = 16
MEMORY_BYTES = 128 * MIB


@pytest.fixture
def broker(launch):
    return launch(shard_count=SHARDS, memory_bytes=MEMORY_BYTES, log_cleaner_enable="false")


def append_to_each(broker, topic, records):
    def append(partition):
        return broker.connect().produce(topic, records, partition=partition).error

    with ThreadPoolExecutor(SHARDS) as pool:
        assert set(pool.map(append, range(SHARDS))) == {Error.NONE}


def test_compacting_very_large_records_stays_within_the_limit(broker, client):
    client.create("t", SHARDS, {"cleanup.policy": "compact", "segment.bytes": KIB})
    value = bytes(15_000_000)
    records = batch(Record(value, b"a"), Record(value, b"a"), Record(value, b"b"), codec="zstd")
    for _ in range(2):
        append_to_each(broker, "t", records)
    # After a start, every shard's cleaner begins at the same moment.
    broker.stop()
    broker.start(log_cleaner_enable="true", log_cleaner_backoff_ms=20)

    def is_cleaned(partition):
        stored = broker.connect().fetch("t", partition=partition).records
        return not stored.startswith(records[:12])

    wait_until(lambda: all(map(is_cleaned, range(SHARDS))), "compaction")
    broker.assert_peak_memory_below(MEMORY_BYTES * 1.1)


def test_recompressing_at_a_high_level_stays_within_the_limit(broker, client):
    client.create("t", SHARDS, {"compression.type": "zstd", "compression.zstd.level": 9})
    generator = random.Random(0)
    records = batch(*(generator.randbytes(500).hex().encode() for _ in range(1000)))
    for _ in range(2):
        append_to_each(broker, "t", records)
    broker.assert_peak_memory_below(MEMORY_BYTES * 1.1)


def test_one_group_may_use_the_whole_budget_for_groups(launch_group):
    group = launch_group(shard_count=SHARDS, group_max_memory_bytes=512 * KIB)
    group.client.create("wide", 1000)
    group.store("wide", dict.fromkeys(range(1000), 1))
    assert group.offsets() == {"wide": dict.fromkeys(range(1000), 1)}
