"""The coordinator's rules, and what read_committed sees."""

import random

import pytest

from support.admin import Admin
from support.batches import Record, batch, parse_batches
from support.broker import KIB, MIB
from support.client import EARLIEST, FOREVER_MS, LATEST, one_partition, only_partition
from support.errors import Error
from support.groups import Group
from support.marks import either_ending, every_version, millrace_only
from support.transactions import (
    CONTROL,
    Transactor,
    committed_values,
    fetch_committed,
    stable_offset,
)
from support.waiting import wait_until

pytestmark = pytest.mark.sanitize


@pytest.fixture
def producer(broker):
    return Transactor(broker)


def test_records_show_in_every_partition_once_they_are_committed(client, topic, producer):
    producer.begin(topic, 0, 1).write(topic, b"a").write(topic, b"b", partition=1)
    client.append(topic, b"plain")
    assert committed_values(client, topic) == committed_values(client, topic, 1) == []
    assert (stable_offset(client, topic), client.offset_at(topic, LATEST)) == (0, 2)
    assert client.values(topic) == [b"a", b"plain"]
    producer.commit()
    assert committed_values(client, topic) == [b"a", b"plain"]
    assert committed_values(client, topic, 1) == [b"b"]
    assert stable_offset(client, topic) == 3


def test_aborted_records_never_show_wherever_the_reader_starts(client, topic, producer):
    producer.begin(topic).write(topic, b"no").write(topic, b"no").abort()
    producer.begin(topic).write(topic, b"yes").commit()
    for offset in range(4):
        assert committed_values(client, topic, offset=offset, max_bytes=1) == [b"yes"]


def test_a_waiting_reader_is_woken_by_the_marker(broker, topic, producer):
    producer.begin(topic).write(topic, b"a")
    reader = broker.connect()
    reader.send(
        "Fetch", isolation_level=1, max_wait_ms=FOREVER_MS, min_bytes=1, topics=one_partition(topic)
    )
    assert reader.is_silent_for(0.1)
    producer.commit()
    assert only_partition(reader.receive()).last_stable_offset == 2


@every_version("AddPartitionsToTxn")
def test_every_version_takes_a_transaction_through(broker, client, topic, producer, version):
    group = Group(broker)
    assert producer.try_add(topic, version=version) == [Error.NONE]
    producer.write(topic, b"a")
    assert producer.add_group(group, version) == Error.NONE
    assert producer.try_offsets(group, topic, {0: 7}, version) == Error.NONE
    assert producer.try_end(True, version) == Error.NONE
    producer.await_state("CompleteCommit")
    assert (committed_values(client, topic), group.offsets()) == ([b"a"], {topic: {0: 7}})


def test_a_write_outside_the_transaction_is_refused(client, topic, producer):
    assert producer.try_write(topic, b"early").error == Error.TRANSACTION_ABORTABLE
    producer.begin(topic).write(topic, b"a")
    assert producer.try_write(topic, b"aside", partition=1).error == Error.TRANSACTION_ABORTABLE
    plain = batch(b"x", producer_id=producer.id, epoch=producer.epoch, sequence=1)
    assert client.produce(topic, plain).error == Error.INVALID_TXN_STATE
    producer.commit()
    assert producer.try_write(topic, b"late").error == Error.TRANSACTION_ABORTABLE
    assert stable_offset(client, topic) == client.offset_at(topic, LATEST) == 2


def test_partitions_are_added_all_or_none(topic, producer):
    errors = producer.try_add(topic, [0, 9])
    assert errors == [Error.OPERATION_NOT_ATTEMPTED, Error.UNKNOWN_TOPIC_OR_PARTITION]
    assert producer.describe().state == "Empty"


def test_an_end_may_be_repeated_but_not_reversed(topic, producer):
    assert producer.try_end(True) == Error.INVALID_TXN_STATE
    producer.begin(topic).commit()
    assert (producer.try_end(True), producer.try_end(False)) == (
        Error.NONE,
        Error.INVALID_TXN_STATE,
    )


def test_a_new_instance_fences_the_old_and_aborts_its_work(broker, client, topic, producer):
    group = Group(broker)
    producer.begin(topic, 0, 1).write(topic, b"old").offsets(group, topic, {0: 1})
    successor = Transactor(broker, producer.name)
    assert (successor.id, successor.epoch > producer.epoch) == (producer.id, True)
    for partition in (0, 1):
        assert (
            producer.try_write(topic, b"x", partition=partition).error
            == Error.INVALID_PRODUCER_EPOCH
        )
    assert producer.try_offsets(group, topic, {0: 2}) == Error.INVALID_PRODUCER_EPOCH
    assert producer.try_end(True) == producer.try_add(topic)[0] == Error.PRODUCER_FENCED
    assert producer.try_end(True, version=1) == Error.INVALID_PRODUCER_EPOCH
    assert (
        producer.init(producer_id=producer.id, epoch=producer.epoch).error == Error.PRODUCER_FENCED
    )
    successor.begin(topic).write(topic, b"new").commit()
    assert (committed_values(client, topic), group.offsets()) == ([b"new"], {})


def test_a_producer_may_ask_twice_for_a_new_epoch(producer):
    asked = {"producer_id": producer.id, "epoch": producer.epoch}
    assert [producer.init(**asked).epoch for _ in range(2)] == [asked["epoch"] + 1] * 2


@pytest.mark.parametrize("timeout_ms", [0, 900_001])
def test_a_timeout_must_be_within_the_brokers(producer, timeout_ms):
    assert producer.init(timeout_ms=timeout_ms).error == Error.INVALID_TRANSACTION_TIMEOUT


def test_a_transaction_that_outlasts_its_timeout_is_aborted(broker, client, topic):
    producer = Transactor(broker, timeout_ms=2000).begin(topic).write(topic, b"a")
    producer.await_state("CompleteAbort")
    assert (committed_values(client, topic), stable_offset(client, topic)) == ([], 2)
    assert producer.try_end(True) == Error.PRODUCER_FENCED


@either_ending
def test_offsets_are_pending_until_their_transaction_ends(launch, ending):
    def fetch_stable():
        topics = [{"name": topic, "partitions": [0]}]
        found = only_partition(
            group.client.call("OffsetFetch", 7, group=group.id, topics=topics, require_stable=True)
        )
        return found.error or found.offset

    broker = launch()
    topic, group = broker.connect().create("logs"), Group(broker)
    group.store(topic, {0: 1})
    producer = (
        Transactor(broker).offsets(group, topic, {0: 2}).abort().offsets(group, topic, {0: 3})
    )
    for commits, expected in [(True, 3), (False, 3)]:
        assert fetch_stable() == Error.UNSTABLE_OFFSET_COMMIT
        broker.restart(ending)
        group.attach()
        assert fetch_stable() == Error.UNSTABLE_OFFSET_COMMIT
        producer.attach(broker).end(commits)
        assert fetch_stable() == expected
        producer.offsets(group, topic, {0: 4})
    assert group.offsets() == {topic: {0: 3}}


def test_of_two_offsets_the_later_in_the_log_wins(broker, topic, producer):
    group = Group(broker)
    producer.offsets(group, topic, {0: 1, 1: 1})
    group.store(topic, {0: 2})
    producer.commit()
    assert group.offsets() == {topic: {0: 2, 1: 1}}


def test_offsets_need_the_group_in_the_transaction_and_a_present_member(broker, topic, producer):
    group = Group(broker)
    assert producer.begin(topic).try_offsets(group, topic, {0: 1}) == Error.INVALID_TXN_STATE
    (member,) = group.settle(group.member())
    producer.add_group(group)
    assert (
        producer.try_offsets(group, topic, {0: 1}, member_id=member.id, generation=9)
        == Error.ILLEGAL_GENERATION
    )
    assert (
        producer.try_offsets(group, topic, {0: 1}, member_id="gone", generation=1)
        == Error.UNKNOWN_MEMBER_ID
    )
    assert (
        producer.try_offsets(group, topic, {0: 1}, member_id=member.id, generation=1) == Error.NONE
    )


def test_an_operator_sees_it_and_may_abort_it(client, topic, producer):
    client.append(topic, b"plain")
    producer.begin(topic, 0, 2).write(topic, b"a", b"b")
    described, named = producer.describe(), [{"name": topic, "partitions": [0]}]
    assert (described.state, sorted(described.topics[0].partitions)) == ("Ongoing", [0, 2])
    listed = client.call("ListTransactions", states=["Ongoing", "Odd"], producer_ids=[producer.id])
    assert ([each.transactional_id for each in listed.transactions], listed.unknown_states) == (
        [producer.name],
        ["Odd"],
    )
    (active,) = only_partition(client.call("DescribeProducers", topics=named)).producers
    assert (active.producer_id, active.last_sequence, active.open_offset) == (producer.id, 1, 1)
    client.call(
        "WriteTxnMarkers",
        markers=[{"producer_id": producer.id, "epoch": producer.epoch, "topics": named}],
    )
    assert (committed_values(client, topic), stable_offset(client, topic)) == ([b"plain"], 4)


def test_a_deleted_topic_does_not_hold_a_transaction_up(client, topic, producer):
    producer.begin(topic).write(topic, b"a")
    client.delete(topic)
    assert producer.commit().describe().topics == []


def mingle(broker, topic, seed, steps, value_bytes):
    """Three producers write by turns. Returns the records that were committed, in order."""
    dice, producers, written, fates = (
        random.Random(seed),
        [Transactor(broker) for _ in range(3)],
        [],
        {},
    )
    for step in range(steps):
        producer = dice.choice(producers)
        if producer in fates and dice.random() < 0.4:
            fates[producer].append(dice.random() < 0.5)
            producer.end(fates.pop(producer)[0])
            continue
        record = Record(
            b"%d " % step + bytes(dice.randrange(value_bytes)), b"%d" % dice.randrange(8)
        )
        producer.begin(topic).write(topic, record)
        written.append((record, fates.setdefault(producer, [])))
    for producer, fate in fates.items():
        fate.append(True)
        producer.commit()
    return [record for record, fate in written if fate == [True]]


@millrace_only
@pytest.mark.parametrize("ending", ["stop", "kill", "checkpoints lost"])
def test_mingled_transactions_read_alike_from_memory_and_from_disk(launch, ending):
    broker = launch()
    topic = broker.connect().create("logs", configs={"segment.bytes": 400 * KIB})
    expected = [each.value for each in mingle(broker, topic, 1, 300, 20 * KIB)]
    Transactor(broker).begin(topic).write(topic, b"open")
    for _ in range(2):
        for max_bytes in (1, 30 * KIB, 100 * KIB, MIB):
            assert committed_values(broker.connect(), topic, max_bytes=max_bytes) == expected
        broker.kill() if ending == "kill" else broker.stop()
        for path in broker.data.glob("millrace/checkpoint-*") if "lost" in ending else []:
            path.unlink()
        broker.start()
    assert len(fetch_committed(broker.connect(), topic, max_bytes=1).aborted) <= 1


@millrace_only
@pytest.mark.parametrize("seed", range(3))
def test_compaction_keeps_the_last_committed_value_and_drops_spent_markers(launch, seed):
    broker = launch(log_cleaner_backoff_ms=10)
    client = broker.connect()
    settings = {
        "cleanup.policy": "compact",
        "segment.bytes": KIB,
        "delete.retention.ms": 0,
        "min.cleanable.dirty.ratio": 0,
    }
    topic = client.create("table", configs=settings)
    committed = mingle(broker, topic, seed, 200, 100)
    latest = sorted({each.key: each.value for each in committed}.values())
    assert set(latest) <= set(committed_values(client, topic)) <= {each.value for each in committed}

    def is_clean():
        client.append(topic, Record(b"padding" * 200, b"padding"))
        markers = [
            each
            for each in client.batches(topic)
            if each.header.attributes & CONTROL and each.records()
        ]
        return len(markers) <= len(latest)

    wait_until(is_clean, "the markers to go")
    for _ in range(2):
        assert (
            sorted(each for each in committed_values(client, topic) if b"padding" not in each)
            == latest
        )
        client = broker.restart("kill")


def kept_values(client, topic):
    """Retention may overtake the reader."""
    values, offset = [], client.offset_at(topic, EARLIEST)
    while batches := parse_batches(client.fetch(topic, offset).records):
        values += [record.value for each in batches for record in each.records()]
        offset = batches[-1].last_offset + 1
    return values


@millrace_only
@pytest.mark.parametrize("policy", ["delete", "compact"])
def test_an_open_transaction_holds_retention_and_compaction_back(launch, policy):
    broker = launch(log_cleaner_backoff_ms=10, log_retention_check_interval_ms=10)
    client, settings = broker.connect(), {"cleanup.policy": policy, "segment.bytes": KIB}
    topic, witness = (client.create(name, configs=settings) for name in ("held", "witness"))
    client.append(topic, Record(b"first", b"key"))
    producer = Transactor(broker).begin(topic).write(topic, Record(b"unsure", b"key"))
    for name in (topic, witness):
        for _ in range(5):
            client.append(name, Record(bytes(KIB), b"other"))
        Admin(broker).set(name, {"retention.ms": 1})
    wait_until(lambda: len(kept_values(client, witness)) < 5, "the witness to shrink")
    assert client.values(topic)[:2] == [b"first", b"unsure"]
    producer.abort()
    wait_until(lambda: b"unsure" not in kept_values(client, topic), "the topic to shrink")
    assert policy == "delete" or committed_values(client, topic)[0] == b"first"


@millrace_only
def test_a_marker_is_written_at_the_disk_budget(launch):
    broker = launch(log_disk_budget_bytes=MIB)
    client = broker.connect()
    topic = client.create("logs")
    producer = Transactor(broker).begin(topic)
    wait_until(lambda: producer.try_write(topic, bytes(200 * KIB)).error, "the budget")
    producer.commit()
    assert stable_offset(client, topic) > client.offset_at(topic, EARLIEST)


@millrace_only
def test_unused_ids_expire_and_too_many_are_refused(launch):
    broker = launch(
        transaction_max_memory_bytes=8 * KIB, transactional_id_expiration_ms=2000, shard_count=1
    )
    producer = Transactor(broker)
    replies = [producer.client.call("InitProducerId", transactional_id=str(n)) for n in range(40)]
    assert Error.COORDINATOR_NOT_AVAILABLE in {each.error for each in replies}
    broker.wait_for_log("transaction.max.memory.bytes")
    wait_until(lambda: producer.describe().error == Error.TRANSACTIONAL_ID_NOT_FOUND, "the expiry")
    assert Transactor(broker, producer.name).id != producer.id


@millrace_only
@pytest.mark.parametrize("commit", [True, False])
def test_an_end_that_was_delayed_does_not_end_the_next_transaction(broker, client, topic, commit):
    producer = Transactor(broker)
    abandoned = producer.begin(topic).write(topic, b"first").coordinator
    producer.attach(broker).end(commit)
    producer.begin(topic).write(topic, b"second")
    abandoned.send("EndTxn", commit=commit, **producer.who)
    assert abandoned.is_closed_unanswered()
    producer.write(topic, b"second").end(not commit)
    assert committed_values(client, topic) == ([b"first"] if commit else [b"second"] * 2)


@millrace_only
def test_a_beginning_that_was_delayed_starts_no_transaction(broker, topic, producer):
    abandoned = producer.coordinator
    producer.attach(broker).begin(topic).commit()
    abandoned.send(
        "AddPartitionsToTxn", topics=[{"name": topic, "partitions": [0]}], **producer.who
    )
    assert abandoned.is_closed_unanswered()
    assert producer.describe().state == "CompleteCommit"
