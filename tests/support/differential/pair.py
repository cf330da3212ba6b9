"""Two brokers that get the same requests, and how to know that both are done with one."""

import contextlib
from types import SimpleNamespace

from ..admin import BROKER, Admin
from ..client import Client, one_partition, only_partition
from ..errors import Error
from ..marks import KAFKA_OLDEST
from ..schema import APIS
from ..waiting import wait_until
from .replies import CLOSED, WAITING

DAY_MS = 86_400_000
# A new Kafka cluster has this default, and lets nobody remove it. Millrace is given it too.
CLUSTER_DEFAULTS = [{"name": "min.insync.replicas", "value": "1"}]

# For both brokers: nothing happens by the clock, and all groups share one queue.
SETTINGS = {
    "node_id": 1,
    "log_retention_check_interval_ms": DAY_MS,
    "log_cleaner_backoff_ms": DAY_MS,
    "group_initial_rebalance_delay_ms": 0,
    "group_max_size": 3,
    "offsets_topic_num_partitions": 1,
}
# With one thread for each stage, requests on different connections keep their order.
KAFKA_SETTINGS = SETTINGS | {
    "num_network_threads": 1,
    "num_io_threads": 1,
    "group_coordinator_threads": 1,
    "group_coordinator_append_linger_ms": 0,
    "controller_quorum_append_linger_ms": 0,
}


class Side(Admin):
    """One of the two brokers. It has a group of its own, whose commits settle_groups awaits."""

    def __init__(self, broker, name="progress"):
        super().__init__(broker, Client(broker.port))
        self.name = self.client.create(name)
        listed = {api.key: api for api in self.client.call("ApiVersions").apis}
        self.versions = {key: range(api.oldest, api.newest + 1) for key, api in listed.items()}
        self.client.new_producer_id()
        wait_until(self.has_coordinator, "a group coordinator")
        self.reset_settings()

    def reset_settings(self):
        resources = [
            {"type": BROKER, "name": "1"},
            {"type": BROKER, "name": "", "configs": CLUSTER_DEFAULTS},
        ]
        reply = self.client.call("AlterConfigs", resources=resources)
        assert not any(result.error for result in reply.resources), reply
        self.settle()

    def has_coordinator(self):
        self.client.call("FindCoordinator", keys=[self.name])
        return self.commit() == Error.NONE

    def commit(self):
        topics = one_partition(self.name, offset=0)
        return only_partition(
            self.client.call("OffsetCommit", group=self.name, topics=topics)
        ).error

    def settle_groups(self):
        """
        Waits until the broker has handled the earlier group requests. A Metadata round trip shows
        that it has read them, and an offset commit that it has written their records.
        """
        self.client.call("Metadata", topics=[])
        assert self.commit() == Error.NONE
        self.client.call("Metadata", topics=[])

    def await_last_rebalance(self, group):
        """Waits out the rebalance of a group with no members, which Kafka ends on a timer."""

        def has_ended():
            (found,) = self.client.call("DescribeGroups", groups=[group]).groups
            return found.members or found.state != "PreparingRebalance"

        wait_until(has_ended, "the end of the rebalance")


class Line:
    """A connection to each broker. One that is closed is opened again."""

    def __init__(self, sides, client_id):
        self.sides = sides
        self.client_id = client_id.encode()
        self.clients = [self.connect(side) for side in sides]

    def connect(self, side):
        client = Client(side.broker.port, self.client_id)
        client.call("Metadata", topics=[])
        return client

    def close(self):
        for client in self.clients:
            client.close()

    def send(self, api, version, requests):
        for client, fields in zip(self.clients, requests, strict=True):
            client.send(api, version, **fields)
            if not client.awaited:
                # What there is to compare is whether the connection is still open.
                with contextlib.suppress(ConnectionError):
                    client.send("Metadata", topics=[])

    def has_reply(self):
        return not all(client.is_silent_for(0) for client in self.clients)

    def receive(self, patience_s=None):
        return [self.receive_from(index, patience_s) for index in range(len(self.clients))]

    def receive_from(self, index, patience_s):
        client = self.clients[index]
        if patience_s is not None and client.is_silent_for(patience_s):
            return SimpleNamespace(error=WAITING)
        try:
            return client.receive()
        except ConnectionError:
            client.close()
            self.clients[index] = self.connect(self.sides[index])
            return SimpleNamespace(error=CLOSED)


def shared_versions(sides):
    """The versions of each API that both serve, by name, or by key if the schema lacks it."""
    names = {api.key: api.name for api in APIS.values()}
    ours, theirs = (side.versions for side in sides)
    shared = {
        names.get(key, key): [version for version in versions if version in theirs.get(key, ())]
        for key, versions in ours.items()
    }
    # Kafka lists versions of Produce that it does not serve, for the sake of librdkafka.
    shared["Produce"] = [each for each in shared["Produce"] if each >= KAFKA_OLDEST["Produce"]]
    return shared
