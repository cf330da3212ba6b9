"""A refusal names the records that caused it, so that a client can send the others again."""

import pytest

from support.batches import CODECS, LOG_APPEND_TIME, Record, batch, now_ms
from support.client import LATEST, partitions_of, produce_topics
from support.errors import Error
from support.marks import millrace_only

pytestmark = pytest.mark.sanitize

DAY_MS = 86_400_000
STRICT = {"cleanup.policy": "compact", "message.timestamp.before.max.ms": DAY_MS}


def named(result):
    return result.error, [each.batch_index for each in result.record_errors]


@pytest.mark.parametrize("codec", CODECS)
def test_each_bad_record_is_named_with_its_cause(client, name, codec):
    topic = client.create(name, configs=STRICT)
    good, keyless = Record(b"v", b"k"), Record(b"v")
    old, new = (Record(b"v", b"k", timestamp=now_ms() + days * DAY_MS) for days in (-2, 2))
    timeless, both = Record(b"v", b"k", timestamp=-1), Record(b"v", timestamp=1)

    result = client.produce(topic, batch(good, keyless, timeless, both, codec=codec))
    assert named(result) == (Error.INVALID_RECORD, [1, 3])
    assert all("key" in each.message for each in result.record_errors)

    result = client.produce(topic, batch(keyless, good, old, new, good, codec=codec))
    assert named(result) == (Error.INVALID_TIMESTAMP, [0, 2, 3])
    assert ["timestamp" in each.message for each in result.record_errors] == [False, True, True]
    assert client.offset_at(topic, LATEST) == 0


def test_every_record_is_named_if_the_producer_sets_the_brokers_time(client, name):
    topic = client.create(name, configs={"message.timestamp.type": "LogAppendTime"})
    result = client.produce(topic, batch(b"a", b"b", flags=LOG_APPEND_TIME))
    assert named(result) == (Error.INVALID_TIMESTAMP, [0, 1])


@millrace_only
def test_a_reply_names_at_most_ten_thousand_records(client, name):
    topic = client.create(name, 3, STRICT)
    batches = dict.fromkeys(range(3), batch(*[b""] * 6000, codec="zstd"))
    found = partitions_of(client.call("Produce", topics=produce_topics(topic, batches)))
    assert [named(each) for each in found.values()] == [
        (Error.INVALID_RECORD, list(range(count))) for count in (6000, 4000, 0)
    ]
