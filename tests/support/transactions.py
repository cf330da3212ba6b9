"""A transactional producer that takes one step at a time, and a reader of what is committed."""

import itertools

from .batches import CONTROL, TRANSACTIONAL, batch, parse_batches
from .client import LATEST, one_partition, only_partition
from .errors import Error
from .groups import NOT_READY, commit_topics, only_error
from .waiting import wait_until

READ_COMMITTED = 1
PASSING = (*NOT_READY, Error.CONCURRENT_TRANSACTIONS)

numbers = itertools.count()


def persist(call, error_of=lambda reply: reply.error):
    """Repeats a call while the coordinator is not ready or reports CONCURRENT_TRANSACTIONS."""
    return wait_until(lambda: error_of(reply := call()) not in PASSING and reply, "the coordinator")


class Transactor:
    def __init__(self, broker, name=None, **fields):
        self.name = name or f"producer-{next(numbers)}"
        self.attach(broker)
        reply = self.init(**fields)
        assert reply.error == Error.NONE, reply

    def attach(self, broker):
        self.client = self.coordinator = broker.connect()
        persist(lambda: self.client.call("FindCoordinator", 3, key=self.name, key_type=1))
        return self

    @property
    def who(self):
        return {"transactional_id": self.name, "producer_id": self.id, "epoch": self.epoch}

    def init(self, version=None, **fields):
        reply = persist(
            lambda: self.coordinator.call(
                "InitProducerId", version, transactional_id=self.name, **fields
            )
        )
        if reply.error == Error.NONE:
            self.id, self.epoch, self.sequences = reply.producer_id, reply.epoch, {}
        return reply

    def try_add(self, topic, partitions=(0,), version=None):
        topics = [{"name": topic, "partitions": list(partitions)}]

        def add():
            reply = self.coordinator.call("AddPartitionsToTxn", version, topics=topics, **self.who)
            return [
                each.error for each in sorted(reply.topics[0].partitions, key=lambda p: p.index)
            ]

        return persist(add, lambda errors: errors[0])

    def begin(self, topic, *partitions):
        assert set(self.try_add(topic, partitions or [0])) == {Error.NONE}
        return self

    def try_write(self, topic, *records, partition=0):
        sequence = self.sequences.get((topic, partition), 0)
        data = batch(
            *records, flags=TRANSACTIONAL, producer_id=self.id, epoch=self.epoch, sequence=sequence
        )
        result = self.client.produce(topic, data, partition, transactional_id=self.name)
        if result.error == Error.NONE:
            self.sequences[topic, partition] = sequence + len(records)
        return result

    def write(self, topic, *records, partition=0):
        result = self.try_write(topic, *records, partition=partition)
        assert result.error == Error.NONE, result
        return self

    def add_group(self, group, version=None):
        return persist(
            lambda: self.coordinator.call("AddOffsetsToTxn", version, group=group.id, **self.who)
        ).error

    def try_offsets(self, group, topic, offsets, version=None, **fields):
        fields |= self.who | {"group": group.id, "topics": commit_topics(topic, offsets)}
        return only_error(
            persist(lambda: group.client.call("TxnOffsetCommit", version, **fields), only_error)
        )

    def offsets(self, group, topic, offsets):
        assert self.add_group(group) == self.try_offsets(group, topic, offsets) == Error.NONE
        return self

    def try_end(self, commit, version=None):
        return persist(
            lambda: self.coordinator.call("EndTxn", version, commit=commit, **self.who)
        ).error

    def end(self, commit):
        """Returns once the markers are written."""
        assert self.try_end(commit) == Error.NONE
        return self.await_state("CompleteCommit" if commit else "CompleteAbort")

    def commit(self):
        return self.end(commit=True)

    def abort(self):
        return self.end(commit=False)

    def describe(self):
        return self.coordinator.call(
            "DescribeTransactions", transactional_ids=[self.name]
        ).transactions[0]

    def await_state(self, state):
        wait_until(lambda: self.describe().state == state, state)
        return self


def stable_offset(client, topic, partition=0):
    topics = one_partition(topic, partition, timestamp=LATEST)
    return only_partition(
        client.call("ListOffsets", isolation_level=READ_COMMITTED, topics=topics)
    ).offset


def fetch_committed(client, topic, offset=0, partition=0, **fields):
    topics = one_partition(topic, partition, offset=offset, **fields)
    result = only_partition(client.call("Fetch", isolation_level=READ_COMMITTED, topics=topics))
    assert result.error == Error.NONE, result
    return result


def committed_values(client, topic, partition=0, offset=0, **fields):
    """The values that a read_committed consumer sees, with aborted batches left out."""
    values = []
    while (result := fetch_committed(client, topic, offset, partition, **fields)).records:
        starts, aborting = (
            {(each.producer_id, each.first_offset) for each in result.aborted or []},
            set(),
        )
        for each in parse_batches(result.records):
            begun = {start for start in starts if start[1] <= each.last_offset}
            starts, aborting = starts - begun, aborting | {producer for producer, _ in begun}
            if each.header.attributes & CONTROL:
                if any(record.key == bytes(4) for record in each.records()):
                    aborting.discard(each.header.producer_id)
            elif not (
                each.header.attributes & TRANSACTIONAL and each.header.producer_id in aborting
            ):
                values += [record.value for record in each.records()]
            offset = each.last_offset + 1
    return values
