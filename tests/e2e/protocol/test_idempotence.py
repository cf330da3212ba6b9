"""A producer's retries are stored once, and its batches in order."""

import pytest

from support.batches import batch
from support.broker import KIB
from support.client import LATEST, one_partition, only_partition
from support.errors import Error
from support.marks import either_ending, millrace_only
from support.storage import Partition
from support.waiting import wait_until

pytestmark = pytest.mark.sanitize

LAST_SEQUENCE = 2**31 - 1
OUT_OF_ORDER = Error.OUT_OF_ORDER_SEQUENCE_NUMBER


class Producer:
    def __init__(self, client, topic):
        self.client = client
        self.topic = topic
        self.id = client.new_producer_id()

    def batch(self, sequence, count=1, epoch=0, value=b"value"):
        return batch(*[value] * count, producer_id=self.id, epoch=epoch, sequence=sequence)

    def send(self, sequence, partition=0, **options):
        """Returns the error, or else the first offset in a list, so that the two never match."""
        result = self.client.produce(self.topic, self.batch(sequence, **options), partition)
        return result.error or [result.base_offset]


@pytest.fixture
def producer(client, topic):
    return Producer(client, topic)


def test_each_of_the_last_five_batches_may_be_sent_again(client, topic, producer):
    sequences = range(0, 14, 2)
    assert [producer.send(each, count=2) for each in sequences] == [[each] for each in sequences]
    for sequence in sequences[-5:]:
        assert producer.send(sequence, count=2) == [sequence]
    assert producer.send(2, count=2) in (OUT_OF_ORDER, Error.DUPLICATE_SEQUENCE_NUMBER)
    assert client.offset_at(topic, LATEST) == 14


@millrace_only
@either_ending
def test_an_older_retry_is_told_that_it_is_stored(launch, ending):
    """Java sends one after a change of leader, and on OUT_OF_ORDER repeats it until it expires."""
    broker = launch()
    producer = Producer(broker.connect(), broker.connect().create("t"))
    producer.client.append("t", b"so that a producer may begin anywhere")
    for sequence in range(LAST_SEQUENCE - 3, LAST_SEQUENCE + 16, 2):
        assert producer.send(sequence % 2**31, count=2) != OUT_OF_ORDER
    producer.client = broker.restart(ending)
    for sequence in LAST_SEQUENCE - 3, LAST_SEQUENCE - 1, 4:
        assert producer.send(sequence, count=2) == Error.DUPLICATE_SEQUENCE_NUMBER
    assert producer.send(LAST_SEQUENCE - 5, count=2) == OUT_OF_ORDER
    assert producer.send(4, count=3) == OUT_OF_ORDER
    assert producer.client.offset_at("t", LATEST) == 21


def test_a_retry_right_behind_its_original_is_stored_once(broker, client, topic, producer):
    connections = [client, client, broker.connect()]
    for sequence in range(20):
        topics = one_partition(topic, records=producer.batch(sequence))
        for connection in connections:
            connection.send("Produce", topics=topics)
        results = [only_partition(connection.receive()) for connection in connections]
        assert [(each.error, each.base_offset) for each in results] == [(0, sequence)] * 3
    assert client.offset_at(topic, LATEST) == 20


def test_a_gap_is_refused_until_it_is_filled(producer):
    assert producer.send(0) == [0]
    assert producer.send(2) == OUT_OF_ORDER
    assert producer.send(1) == [1]
    assert producer.send(2) == [2]


def test_a_batch_that_overlaps_another_is_refused(producer):
    assert producer.send(0, count=3) == [0]
    assert producer.send(2, count=3) == OUT_OF_ORDER
    assert producer.send(0, count=4) == OUT_OF_ORDER


def test_a_refused_batch_uses_no_sequence(producer):
    assert producer.send(0) == [0]
    assert producer.send(1, value=bytes(2048 * KIB)) == Error.MESSAGE_TOO_LARGE
    assert producer.send(1) == [1]


def test_sequences_belong_to_one_producer_and_one_partition(client, topic, producer):
    other = Producer(client, topic)
    assert [producer.send(0), other.send(0), producer.send(0, partition=1)] == [[0], [1], [0]]
    assert [other.send(1), producer.send(1), other.send(0)] == [[2], [3], [1]]


def test_a_new_epoch_starts_at_0_and_fences_the_old(producer):
    assert producer.send(0) == [0]
    assert producer.send(1, epoch=1) == OUT_OF_ORDER
    assert producer.send(0, epoch=1) == [1]
    assert producer.send(1, epoch=0) == Error.INVALID_PRODUCER_EPOCH
    assert producer.send(0, epoch=0) == Error.INVALID_PRODUCER_EPOCH
    assert producer.send(1, epoch=1) == [2]


@millrace_only
def test_a_partition_that_never_held_a_record_takes_only_sequence_0(producer):
    assert producer.send(5) == OUT_OF_ORDER
    assert producer.send(0) == [0]


def test_an_unknown_producer_may_resume_at_any_sequence(client, topic, producer):
    client.append(topic, b"earlier")
    assert [producer.send(41), producer.send(42), producer.send(44)] == [[1], [2], OUT_OF_ORDER]


@pytest.mark.parametrize(("count", "following"), [(2, 0), (5, 3)], ids=["between", "inside"])
def test_sequences_wrap(client, topic, producer, count, following):
    client.append(topic, b"earlier")
    assert producer.send(LAST_SEQUENCE - 1, count=count) == [1]
    assert producer.send(following + 1) == OUT_OF_ORDER
    assert producer.send(following) == [1 + count]
    assert producer.send(LAST_SEQUENCE - 1, count=count) == [1]


def test_a_producer_that_asks_again_gets_a_new_id(client, producer):
    reply = client.call("InitProducerId", producer_id=producer.id, epoch=0)
    assert (reply.error, reply.epoch) == (Error.NONE, 0)
    assert reply.producer_id != producer.id


@either_ending
def test_state_and_ids_outlast_the_process(launch, ending):
    broker = launch()
    client = broker.connect()
    producer = Producer(client, client.create("events"))
    given = {producer.id} | {client.new_producer_id() for _ in range(20)}
    for sequence in range(6):
        assert producer.send(sequence, epoch=3) == [sequence]

    producer.client = broker.restart(ending)
    assert producer.send(5, epoch=3) == [5]
    assert producer.send(7, epoch=3) == OUT_OF_ORDER
    assert producer.send(6, epoch=2) == Error.INVALID_PRODUCER_EPOCH
    assert producer.send(6, epoch=3) == [6]
    assert given.isdisjoint(producer.client.new_producer_id() for _ in range(20))


@millrace_only
@either_ending
@pytest.mark.parametrize("snapshots", ["kept", "removed"])
def test_five_batches_in_old_segments_are_known_after_a_restart(launch, ending, snapshots):
    broker = launch(log_segment_bytes=4 * KIB)
    client = broker.connect()
    producer = Producer(client, client.create("events"))
    for sequence in range(8):
        producer.send(sequence, value=bytes(KIB))
    for _ in range(20):
        client.append("events", bytes(KIB))
    broker.restart("stop")
    getattr(broker, ending)()
    if snapshots == "removed":
        Partition(broker.data, "events").remove_all_but_logs()

    producer.client = broker.start().connect()
    assert [producer.send(sequence) for sequence in range(3, 8)] == [[3], [4], [5], [6], [7]]
    assert producer.send(9) == OUT_OF_ORDER
    assert producer.send(8) == [28]


@millrace_only
def test_a_producer_whose_state_has_expired_may_resume_anywhere(launch):
    client = launch(producer_id_expiration_ms=200, log_retention_check_interval_ms=50).connect()
    producer = Producer(client, client.create("events"))
    assert producer.send(0) == [0]
    wait_until(lambda: producer.send(100) == [1], "the producer to be forgotten")
    assert len(client.values("events")) == 2
