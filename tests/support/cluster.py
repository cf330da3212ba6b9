"""Several brokers on one etcd, and the fixtures that make them."""

import contextlib
import shutil
import signal

import pytest

from .batches import batch
from .broker import Millrace, free_port
from .client import LATEST, one_partition, only_partition
from .errors import Error
from .etcd import Etcd
from .groups import Group
from .storage import Partition
from .waiting import wait_until

LOG_TAIL_CHARACTERS = 3000


class Cluster:
    """Its brokers are indexed by their ids, from 1."""

    def __init__(self, folder, etcd, **settings):
        self.folder = folder
        self.etcd = etcd
        self.settings = settings
        self.brokers = {}

    def __getitem__(self, node_id):
        return self.brokers[node_id]

    def __iter__(self):
        return iter(self.brokers.values())

    @property
    def address(self):
        return ",".join(broker.address for broker in self)

    def running(self):
        return [broker for broker in self if broker.process]

    def add(self, kind=Millrace, **settings):
        """Returns a broker that has not been started."""
        node_id = len(self.brokers) + 1
        settings = {"node_id": node_id, "etcd_endpoints": self.etcd.url} | self.settings | settings
        broker = self.brokers[node_id] = kind(self.folder / f"broker-{node_id}", **settings)
        broker.id, broker.port = node_id, free_port()
        return broker

    def grow(self, count=1, **settings):
        for _ in range(count):
            self.add(**settings).start()
        self.await_brokers()
        return self

    def close(self):
        """Stops them all at once, so that none waits to hand its partitions over."""
        with contextlib.ExitStack() as stack:
            for broker in self:
                stack.callback(shutil.rmtree, broker.data, ignore_errors=True)
                if broker.runs:
                    stack.callback(show_log, broker)
                if broker.process:
                    stack.callback(await_exit, broker)
                    broker.process.terminate()

    def stop(self):
        brokers = self.running()
        for broker in brokers:
            broker.process.terminate()
        for broker in brokers:
            await_exit(broker)

    def metadata(self, *topics, broker=None):
        with (broker or self.running()[0]).connect() as client:
            return client.call("Metadata", topics=[{"name": name} for name in topics] or None)

    def partitions(self, topic, broker=None):
        return self.metadata(topic, broker=broker).topics[0].partitions

    def await_brokers(self):
        ids = {broker.id for broker in self.running()}
        for broker in self.running():
            wait_until(
                lambda b=broker: {each.node_id for each in self.metadata(broker=b).brokers} == ids,
                f"broker {broker.id} to know of {ids}",
            )

    def await_each(self, topic, condition, what):
        """
        Waits until all running brokers report the same partitions for the topic, and each partition
        meets `condition`. Returns the partitions.
        """

        def holds():
            views = [self.partitions(topic, broker) for broker in self.running()]
            return all(map(condition, views[0])) and views == [views[0]] * len(views) and views[0]

        return wait_until(holds, f"{topic} {what}")

    def await_whole(self, topic, replicas=3):
        def is_whole(partition):
            return partition.leader > 0 and (
                len(partition.in_sync) == len(partition.replicas) == replicas
            )

        return self.await_each(topic, is_whole, f"to have {replicas} replicas in sync")

    def create(self, topic, partitions=1, configs=None, replicas=None):
        """`replicas` puts every partition on those brokers."""
        fields = {"partitions": partitions}
        if replicas:
            placed = [{"index": index, "brokers": replicas} for index in range(partitions)]
            fields = {"partitions": -1, "assignments": placed}
        with self.running()[0].connect() as client:
            made = client.try_create(topic, configs=configs, **fields)
        assert made.error == Error.NONE, made
        self.await_each(topic, lambda partition: partition.leader > 0, "to have leaders")
        return topic

    def leader(self, topic, partition=0):
        """Returns the partition's leader, once it answers ListOffsets without an error."""

        def find():
            broker = self.brokers.get(self.partitions(topic)[partition].leader)
            if broker not in self.running():
                return None
            with broker.connect() as client:
                return client.list_offset(topic, LATEST, partition).error == Error.NONE and broker

        return wait_until(find, f"a leader of {topic}-{partition}")

    def controller(self):
        def find():
            return self.etcd.control("get", "--print-value-only", "/millrace/controller")

        return self[int(wait_until(find, "a controller").partition(":")[2].partition(",")[0])]

    def group(self, name):
        """Waits for a coordinator that serves."""

        def find():
            with self.running()[0].connect() as client:
                (found,) = client.call("FindCoordinator", keys=[name]).coordinators
            broker = self.brokers.get(found.node_id)
            return broker in self.running() and broker

        return Group(wait_until(find, f"the coordinator of {name}"), name)

    def append(self, topic, *values, partition=0):
        with self.leader(topic, partition).connect() as client:
            return client.append(topic, *values, partition=partition)

    def produce(self, topic, value, **fields):
        with self.leader(topic).connect() as client:
            return client.produce(topic, batch(value), **fields)

    def records(self, topic, partition=0, offset=0):
        with self.leader(topic, partition).connect() as client:
            return client.records(topic, partition, offset)

    def values(self, topic, partition=0):
        return [record.value for record in self.records(topic, partition)]

    def move(self, topic, replicas, partition=0):
        with self.running()[0].connect() as client:
            topics = one_partition(topic, partition, replicas=replicas)
            return only_partition(client.call("AlterPartitionReassignments", topics=topics))

    def elect(self, topic, unclean=False, version=None):
        with self.running()[0].connect() as client:
            topics = [{"name": topic, "partitions": [0]}]
            return only_partition(
                client.call("ElectLeaders", version, unclean=unclean, topics=topics)
            )


@contextlib.contextmanager
def paused(*brokers):
    for broker in brokers:
        broker.pause()
    try:
        yield
    finally:
        for broker in brokers:
            broker.process.send_signal(signal.SIGCONT)


def show_log(broker):
    print(f"{broker.log_path}:\n{broker.log[-LOG_TAIL_CHARACTERS:]}")


def await_exit(broker):
    assert broker.reap() == 0, broker.log


def stored(broker, topic, partition=0):
    """The batches in a stopped broker's files."""
    return [each.data for each in Partition(broker.data, topic, partition).batches()]


def wipe(broker):
    shutil.rmtree(broker.data)


@pytest.fixture
def etcd(tmp_path, cleanup):
    """An etcd server that has not been started."""
    server = Etcd(tmp_path / "etcd")
    cleanup.callback(shutil.rmtree, server.data, ignore_errors=True)
    cleanup.callback(server.kill)
    return server


@pytest.fixture
def form(tmp_path, etcd, cleanup):
    """A function that starts a cluster of `size` brokers with the given settings."""

    def start(size=3, **settings):
        cluster = Cluster(tmp_path, etcd if etcd.process else etcd.start(), **settings)
        cleanup.callback(cluster.close)
        return cluster.grow(size)

    return start


@pytest.fixture
def cluster(form):
    return form()
