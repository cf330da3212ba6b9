"""Members of classic groups, an operator's view of a group, and the fixtures that make them."""

import itertools
import struct
import time

import pytest

from .client import FOREVER_MS, each_partition, partitions_of
from .codec import frame
from .errors import Error
from .waiting import wait_until

OFFSETS_TOPIC = "__consumer_offsets"
EMPTY, PREPARING, COMPLETING = "Empty", "PreparingRebalance", "CompletingRebalance"
STABLE, DEAD = "Stable", "Dead"
NO_OFFSET = -1
NOT_READY = (
    Error.COORDINATOR_LOAD_IN_PROGRESS,
    Error.COORDINATOR_NOT_AVAILABLE,
    Error.NOT_COORDINATOR,
)
QUICK = {"group_initial_rebalance_delay_ms": 0, "group_min_session_timeout_ms": 100}

# A timeout that is meant to pass. A healthy member must be able to answer within it on a busy
# machine. Every other timeout is FOREVER_MS, so that a wait which should be cut short cannot end.
BRIEF_MS = 1500

group_numbers = itertools.count()


def text(value):
    return struct.pack(">h", len(value.encode())) + value.encode()


def subscription(*topics, user_data=b""):
    """A consumer's metadata, at version 0."""
    return struct.pack(">hi", 0, len(topics)) + b"".join(map(text, topics)) + frame(user_data)


def offer(*names, metadata=None):
    """Protocols in order of preference. Unless given, each one's metadata is its own."""
    return [
        {"name": name, "metadata": metadata or subscription(user_data=name.encode())}
        for name in names
    ]


def share_of(member_id, generation):
    return f"{generation} {member_id[-40:]}".encode()


def commit_topics(topic, offsets, **fields):
    """`offsets` maps a partition to its offset."""
    partitions = [{"index": index, "offset": offset, **fields} for index, offset in offsets.items()]
    return [{"name": topic, "partitions": partitions}]


def only_error(reply):
    (error,) = {partition.error for topic in reply.topics for partition in topic.partitions}
    return error


class Stopwatch:
    """Checks lower bounds on elapsed time. Unlike upper bounds, they hold on a slow machine."""

    def __init__(self):
        self.started = time.monotonic()

    def has_reached(self, milliseconds):
        # A broker's clock may be a tick behind.
        return (time.monotonic() - self.started) * 1000 >= milliseconds - 50


class Member:
    """One consumer on its own connection. `fields` go into each JoinGroup."""

    def __init__(self, group, version=None, client_id=b"tests", **fields):
        self.group = group
        self.version = version
        self.client_id = client_id
        timeouts = {"session_timeout_ms": FOREVER_MS, "rebalance_timeout_ms": FOREVER_MS}
        usual = {"protocol_type": "consumer", "protocols": offer("range"), "instance_id": None}
        self.fields = usual | timeouts | fields
        self.id = ""
        self.generation = -1
        self.joined = None
        self.connect()

    def connect(self):
        self.client = self.group.broker.connect(client_id=self.client_id)

    @property
    def is_leader(self):
        return self.joined.leader == self.id

    @property
    def share(self):
        """The assignment that the group's leader gives this member in these tests."""
        return share_of(self.id, self.generation)

    def identity(self):
        return {
            "group": self.group.id,
            "generation": self.generation,
            "member_id": self.id,
            "instance_id": self.fields["instance_id"],
        }

    def send_join(self):
        fields = {"group": self.group.id, "member_id": self.id} | self.fields
        self.client.send("JoinGroup", self.version, **fields)

    def try_join(self):
        """Sends one JoinGroup and returns its reply, even if that is an error."""
        self.send_join()
        return self.client.receive()

    def get_id(self):
        reply = self.try_join()
        assert reply.error == Error.MEMBER_ID_REQUIRED, reply
        self.id = reply.member_id

    def start_join(self, **changes):
        self.fields |= changes
        asks_for_id = self.version is None or self.version >= 4
        if not self.id and asks_for_id and self.fields["instance_id"] is None:
            self.get_id()
        self.send_join()
        return self

    def finish_join(self):
        self.joined = self.client.receive()
        assert self.joined.error == Error.NONE, self.joined
        self.id, self.generation = self.joined.member_id, self.joined.generation
        return self.joined

    def join(self, **changes):
        return self.start_join(**changes).finish_join()

    def start_sync(self, version=None, **fields):
        assignments = [
            {"member_id": each.member_id, "assignment": share_of(each.member_id, self.generation)}
            for each in self.joined.members
        ]
        usual = self.identity() | {
            "protocol_type": self.fields["protocol_type"],
            "protocol": self.joined.protocol,
            "assignments": assignments,
        }
        self.client.send("SyncGroup", version, **usual | fields)

    def finish_sync(self):
        reply = self.client.receive()
        assert (reply.error, reply.assignment) == (Error.NONE, self.share), reply

    def sync(self, version=None, **fields):
        self.start_sync(version, **fields)
        return self.client.receive()

    def heartbeat(self, version=None, **fields):
        return self.client.call("Heartbeat", version, **self.identity() | fields).error

    def await_rebalance(self):
        """Sends heartbeats until one says to rejoin."""
        assert wait_until(self.heartbeat, "a rebalance") == Error.REBALANCE_IN_PROGRESS

    def commit(self, topic, offsets, version=None, **fields):
        topics = commit_topics(topic, offsets)
        fields = self.identity() | fields
        return only_error(self.client.call("OffsetCommit", version, topics=topics, **fields))

    def leave(self):
        assert self.group.remove({"member_id": self.id}) == [Error.NONE]


class Group:
    """A group id on a broker, with the calls that need no membership."""

    def __init__(self, broker, group_id=None, client=None):
        self.broker = broker
        self.id = f"group-{next(group_numbers)}" if group_id is None else group_id
        self.members = []
        self.attach(client)

    def attach(self, client=None):
        """Waits for the coordinator, as a client must at first and after a restart."""
        self.client = client or self.broker.connect()

        def is_ready():
            (found,) = self.client.call("FindCoordinator", keys=[self.id]).coordinators
            error = found.error or self.fetch([]).error
            assert error in (Error.NONE, *NOT_READY), error
            return error == Error.NONE

        wait_until(is_ready, "the coordinator")
        for member in self.members:
            member.connect()

    def sibling(self, group_id=None):
        """Another group, on the same connection."""
        return Group(self.broker, group_id, self.client)

    def member(self, version=None, **fields):
        """Returns a new member, which has not joined yet."""
        self.members.append(Member(self, version, **fields))
        return self.members[-1]

    def gather(self, *members):
        """Takes the members through a join, but no sync. A new group's first member leads."""
        if not any(member.joined for member in members):
            members[0].join()
            # Kafka answers a group's first join before others can see the group.
            self.await_size(1)
            if len(members) == 1:
                return members
        # The join ends once the last of the known members is in, so the new ones must come first.
        known = [member for member in members if member.joined]
        if newcomers := [member for member in members if not member.joined]:
            size = len(self.describe().members) + len(newcomers)
            for member in newcomers:
                member.start_join()
            self.await_size(size)
        # In a stable group, only the leader's join starts a rebalance.
        first, *others = sorted(known, key=lambda member: not member.is_leader)
        first.start_join()
        if others:
            self.await_state(PREPARING)
        for member in others:
            member.start_join()
        for member in members:
            member.finish_join()
        return members

    def settle(self, *members):
        """Takes the members through a whole rebalance."""
        return self.distribute(*self.gather(*members))

    def distribute(self, *members):
        """Takes members that have joined through a sync."""
        for member in members:
            member.start_sync()
        for member in members:
            member.finish_sync()
        return members

    def form(self, size, **fields):
        return self.settle(*(self.member(**fields) for _ in range(size)))

    def describe(self, version=None, **fields):
        (found,) = self.client.call("DescribeGroups", version, groups=[self.id], **fields).groups
        assert (found.error, found.group) == (Error.NONE, self.id), found
        return found

    @property
    def state(self):
        return self.describe().state

    def member_ids(self):
        return {member.member_id for member in self.describe().members}

    def await_state(self, state):
        wait_until(lambda: self.state == state, f"the group to be {state}")

    def await_size(self, size):
        wait_until(lambda: len(self.describe().members) == size, f"{size} members")

    def listed(self, version=None, **fields):
        """Its entry in the list of groups, or None."""

        def complete_list():
            reply = self.client.call("ListGroups", version, **fields)
            return None if reply.error in NOT_READY else reply

        reply = wait_until(complete_list, "every coordinator")
        found = [each for each in reply.groups if each.group == self.id]
        assert reply.error == Error.NONE
        assert len(found) <= 1
        return found[0] if found else None

    def remove(self, *members, version=None):
        """Returns an error for each member."""
        reply = self.client.call("LeaveGroup", version, group=self.id, members=members)
        assert reply.error == Error.NONE, reply
        return [member.error for member in reply.members]

    def delete(self, version=None):
        (result,) = self.client.call("DeleteGroups", version, groups=[self.id]).groups
        assert result.group == self.id
        return result.error

    def try_commit(self, topics, version=None, **fields):
        return self.client.call("OffsetCommit", version, group=self.id, topics=topics, **fields)

    def commit(self, topic, offsets, **fields):
        """Commits without being a member, as with assign(). Returns the error code."""
        return only_error(self.try_commit(commit_topics(topic, offsets, **fields)))

    def store(self, topic, offsets, **fields):
        assert self.commit(topic, offsets, **fields) == Error.NONE

    def fetch(self, topics=None, version=None):
        """The part of the reply that has the group's topics and error."""
        asked = {"group": self.id, "topics": topics}
        reply = self.client.call("OffsetFetch", version, groups=[asked], **asked)
        (found,) = getattr(reply, "groups", [reply])
        return found

    def committed(self, topic, indexes, version=None):
        """All that is known of each partition, by index."""
        found = self.fetch([{"name": topic, "partitions": list(indexes)}], version)
        assert getattr(found, "error", Error.NONE) == only_error(found) == Error.NONE, found
        return partitions_of(found)

    def offsets(self, version=None):
        """Every committed offset, by topic and partition."""
        found = self.fetch(None, version)
        assert found.error == Error.NONE, found
        assert not found.topics or only_error(found) == Error.NONE, found
        return {
            topic.name: {partition.index: partition.offset for partition in topic.partitions}
            for topic in found.topics
        }

    def delete_offsets(self, topic, indexes):
        topics = each_partition(topic, indexes)
        return self.client.call("OffsetDelete", group=self.id, topics=topics)


def ids_of(*members):
    return {member.id for member in members}


def restart(broker, groups, how="stop", **changes):
    client = broker.restart(how, **changes)
    for group in groups:
        group.attach(client)


@pytest.fixture
def launch_group(launch):
    """Starts a broker of the test's own, with an "events" topic, and returns a group on it."""

    def start(**settings):
        group = Group(launch(**QUICK | {"offsets_topic_num_partitions": 4} | settings))
        group.client.create("events", partitions=4)
        return group

    return start


@pytest.fixture(scope="session")
def shared_coordinator(broker_type, tmp_path_factory):
    broker = broker_type(tmp_path_factory.mktemp("groups"), **QUICK)
    yield broker
    if broker.process:
        broker.stop()


@pytest.fixture
def group(shared_coordinator):
    """A new group, on a broker that other tests use too and that has no initial delay."""
    if not shared_coordinator.process:
        shared_coordinator.start()
    logged = len(shared_coordinator.log)
    yield Group(shared_coordinator)
    shared_coordinator.disconnect()
    print(shared_coordinator.log[logged:][-3000:])
    shared_coordinator.check()


@pytest.fixture
def events(group, name):
    """A topic of four partitions on the group's broker."""
    return group.client.create(name, partitions=4)


def commit_for(group, retention_ms, topic, offsets, version=4):
    reply = group.try_commit(commit_topics(topic, offsets), version, retention_ms=retention_ms)
    assert only_error(reply) == Error.NONE
