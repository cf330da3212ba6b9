"""A session's later fetches name only what has changed, and so do their replies."""

import time
from random import Random

import pytest

from support.batches import parse_batches
from support.client import FOREVER_MS, each_partition, one_partition
from support.errors import Error
from support.marks import millrace_only

pytestmark = pytest.mark.sanitize

ASLEEP_S = 0.6  # an idle partition is set aside after 0.4


class Session:
    def __init__(self, client, topic, partitions=4):
        self.client = client
        self.id, self.epoch = 0, 0
        self.first = self.fetch(topics=each_partition(topic, range(partitions), offset=0))
        self.id = self.first.session_id
        assert self.id != 0

    def send(self, **fields):
        self.client.send("Fetch", session_id=self.id, session_epoch=self.epoch, **fields)
        self.epoch += 1

    def fetch(self, **fields):
        self.send(**fields)
        return self.client.receive()


def news(reply):
    """The values or the error of each partition that a reply names."""
    assert reply.error == Error.NONE
    return {
        partition.index: partition.error
        or [each.value for batch in parse_batches(partition.records) for each in batch.records()]
        for topic in reply.topics
        for partition in topic.partitions
    }


@pytest.fixture
def session(broker, topic):
    return Session(broker.connect(), topic)


@pytest.fixture(params=["awake", "asleep"])
def idle(request, session):
    if request.param == "asleep":
        time.sleep(ASLEEP_S)
        assert news(session.fetch()) == {}
    return session


def test_only_the_first_reply_names_idle_partitions(session):
    assert news(session.first) == {0: [], 1: [], 2: [], 3: []}
    assert news(session.fetch()) == {}


def test_records_come_until_the_offset_is_moved(idle, client, topic):
    client.append(topic, b"a", partition=2)
    assert news(idle.fetch()) == {2: [b"a"]}
    assert news(idle.fetch()) == {2: [b"a"]}
    assert news(idle.fetch(topics=one_partition(topic, 2, offset=1))) == {}


def test_a_record_ends_a_wait(idle, client, topic):
    idle.send(max_wait_ms=FOREVER_MS, min_bytes=1)
    assert idle.client.is_silent_for(0.05)
    client.append(topic, b"a", partition=1)
    assert news(idle.client.receive()) == {1: [b"a"]}


def test_a_wide_session_gets_each_record_however_long_its_partition_was_quiet(broker, client):
    client.create("wide", partitions=40)
    session, ends, moved = Session(broker.connect(), "wide", 40), [0] * 40, []
    for number, partition in enumerate(Random(1).choices([0, 0, 0, 1, 1, 2, 17, 39], k=40)):
        value = b"%d" % number
        if number % 2:
            client.append("wide", value, partition=partition)
        session.send(max_wait_ms=FOREVER_MS, min_bytes=1, topics=moved)
        if not number % 2:
            client.append("wide", value, partition=partition)
        assert news(session.client.receive()) == {partition: [value]}
        ends[partition] += 1
        moved = one_partition("wide", partition, offset=ends[partition])
    client.delete("wide")


def test_a_forgotten_partition_is_left_out(idle, client, topic):
    assert news(idle.fetch(forgotten=[{"name": topic, "partitions": [1]}])) == {}
    client.append(topic, b"a", partition=1)
    client.append(topic, b"b", partition=3)
    assert news(idle.fetch()) == {3: [b"b"]}


@millrace_only
def test_a_deleted_topic_is_reported(idle, client, topic):
    client.delete(topic)
    reply = idle.fetch(max_wait_ms=FOREVER_MS, min_bytes=1)
    assert news(reply) == dict.fromkeys(range(4), Error.UNKNOWN_TOPIC_OR_PARTITION)


def test_a_skipped_epoch_is_refused(session):
    session.epoch += 1
    assert session.fetch().error == Error.INVALID_FETCH_SESSION_EPOCH


def test_a_closed_session_is_gone(session, topic):
    topics = one_partition(topic, offset=0)
    closing = session.client.call("Fetch", session_id=session.id, session_epoch=-1, topics=topics)
    assert (closing.session_id, news(closing)) == (0, {0: []})
    assert session.fetch().error == Error.FETCH_SESSION_ID_NOT_FOUND
