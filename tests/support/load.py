"""Producers and a consumer that keep a broker busy up to a fault, and note what it promised."""

import contextlib
import random
import threading
from collections import deque, namedtuple
from concurrent.futures import ThreadPoolExecutor

from .batches import batch, parse_records
from .broker import KIB, MIB
from .client import Client, one_partition
from .errors import Error
from .ledger import Ledger, entry_of, record_of
from .waiting import wait_until

SMALL_PARTITIONS = [("small", index) for index in range(40)]
MIXED_PARTITIONS = [("mixed", index) for index in range(4)]

# How many requests a writer keeps in flight. A broker remembers only a producer's last five
# batches, so with more it could forget one that is then retried.
PIPELINE_DEPTHS = (1, 2, 4, 4)

Pending = namedtuple("Pending", "entries records")


class Writer:
    """A producer. If it is idempotent it resends unanswered batches, and otherwise drops them."""

    def __init__(self, ledger, number, producer_id):
        self.ledger = ledger
        self.number = number
        self.producer_id = producer_id
        self.random = random.Random(number)
        self.unanswered = deque()
        self.acknowledged = 0

    def new_batch(self, partition):
        is_large = partition in MIXED_PARTITIONS and self.random.random() < 0.3
        sizes = [
            self.random.randint(1, 80 * KIB if is_large else 400)
            for _ in range(self.random.randint(1, 5))
        ]
        entries = [self.ledger.new_entry(self.number, partition, size) for size in sizes]
        identity = {}
        if self.producer_id is not None:
            identity = {"producer_id": self.producer_id, "epoch": 0}
            identity["sequence"] = entries[0].serial - 1
        return Pending(entries, batch(*map(record_of, entries), **identity))

    def new_request(self):
        chosen = self.random.sample(SMALL_PARTITIONS, self.random.choice([0, 1, 1, 12]))
        chosen += self.random.sample(MIXED_PARTITIONS, self.random.randint(0 if chosen else 1, 2))
        return {partition: self.new_batch(partition) for partition in chosen}

    def send(self, client, request):
        topics = []
        for partition, pending in request.items():
            topics += one_partition(*partition, records=pending.records)
        client.send("Produce", acks=1 if self.producer_id is None else -1, topics=topics)

    def receive(self, client, request):
        """Returns the errors."""
        errors = []
        for topic in client.receive().topics:
            for result in topic.partitions:
                partition = topic.name, result.index
                if result.error:
                    errors.append(result)
                else:
                    self.ledger.promise(partition, result.base_offset, request[partition].entries)
        return errors

    def run(self, client, fault_begun):
        if self.producer_id is None:
            self.unanswered.clear()
        for request in self.unanswered:
            self.send(client, request)
        depth = self.random.choice(PIPELINE_DEPTHS)
        while True:
            while len(self.unanswered) < depth:
                self.unanswered.append(self.new_request())
                self.send(client, self.unanswered[-1])
            if errors := self.receive(client, self.unanswered[0]):
                break
            self.unanswered.popleft()
            self.acknowledged += 1
        assert fault_begun.is_set(), errors
        # An acknowledgement that follows a failure is a promise too.
        for request in list(self.unanswered)[1:]:
            self.receive(client, request)


class Load:
    def __init__(self, broker):
        self.broker = broker
        self.ledger = Ledger(SMALL_PARTITIONS + MIXED_PARTITIONS)
        with broker.connect() as client:
            small_segment_bytes = max(16 * KIB, broker.smallest_segment_bytes)
            client.create("small", len(SMALL_PARTITIONS), {"segment.bytes": small_segment_bytes})
            client.create("mixed", len(MIXED_PARTITIONS), {"segment.bytes": 2 * MIB})
            ids = [None, None, client.new_producer_id(), client.new_producer_id()]
        self.writers = [Writer(self.ledger, *each) for each in enumerate(ids)]
        self.fault_begun = threading.Event()
        self.fault_done = threading.Event()

    def acknowledged(self):
        return sum(writer.acknowledged for writer in self.writers)

    def follow(self, client, fault_begun):
        watched = SMALL_PARTITIONS[:4] + MIXED_PARTITIONS[:2]
        offsets = {partition: len(self.ledger.stored[partition]) for partition in watched}
        while not self.fault_done.is_set():
            topics = [one_partition(*each, offset=offsets[each])[0] for each in watched]
            for topic in client.call("Fetch", max_wait_ms=100, min_bytes=1, topics=topics).topics:
                for result in topic.partitions:
                    assert result.error == Error.NONE or fault_begun.is_set(), result
                    partition = topic.name, result.index
                    entries = [entry_of(record) for record in parse_records(result.records)]
                    self.ledger.promise(partition, offsets[partition], entries)
                    offsets[partition] += len(entries)

    def work(self, task):
        try:
            with Client(self.broker.port) as client:
                task(client, self.fault_begun)
        except ConnectionError:
            if not self.fault_begun.is_set():
                raise

    @contextlib.contextmanager
    def running(self, requests):
        """
        Runs the load, and enters the `with` block once `requests` more have been acknowledged. The
        block must cause a fault, since the load ends only by failing.
        """
        target = self.acknowledged() + requests
        self.fault_begun.clear()
        self.fault_done.clear()
        tasks = [self.follow] + [writer.run for writer in self.writers]
        with ThreadPoolExecutor(len(tasks)) as pool:
            futures = [pool.submit(self.work, task) for task in tasks]
            try:
                wait_until(
                    lambda: self.acknowledged() >= target or any(each.done() for each in futures),
                    f"{requests} acknowledgements",
                )
                self.fault_begun.set()
                yield
                self.fault_done.set()
                wait_until(lambda: all(each.done() for each in futures), "the load to fail")
            except BaseException:
                # The threads end only with their connections.
                if self.broker.process:
                    self.broker.process.kill()
                raise
            for future in futures:
                future.result()
