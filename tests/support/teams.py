"""Consumer groups made of real clients: the `member` programs of tests/clients."""

import contextlib
import itertools
import subprocess

from kafka.coordinator.protocol import ConsumerProtocolMemberAssignment

from .batches import Record
from .client import partitions_of
from .errors import Error
from .libraries import PARTITIONS
from .programs import from_word
from .waiting import PATIENCE_S, wait_until

RECORDS_EACH = 4
SHORT_SESSION_MS = 4000


def prompt_broker(broker_type, tmp_path_factory):
    """A `shared_broker` whose new groups do not wait for more members. test_kcat.py's do."""
    broker = broker_type(
        tmp_path_factory.mktemp("groups"),
        group_initial_rebalance_delay_ms=0,
        group_min_session_timeout_ms=SHORT_SESSION_MS,
    )
    yield broker
    if broker.process:
        broker.stop()


class Feed:
    """A new topic. Each value names its own partition and offset."""

    def __init__(self, broker, topic):
        self.broker = broker
        self.topic = topic
        self.end_offset = 0
        with broker.connect() as client:
            client.create(topic, PARTITIONS)

    def more(self):
        """Adds records to every partition, and returns their (partition, offset) pairs."""
        offsets = range(self.end_offset, self.end_offset + RECORDS_EACH)
        self.end_offset = offsets.stop
        with self.broker.connect() as client:
            for index in range(PARTITIONS):
                records = [Record(b"%d %d" % (index, offset)) for offset in offsets]
                assert client.append(self.topic, *records, partition=index) == offsets.start
        return list(itertools.product(range(PARTITIONS), offsets))


class Member:
    """One running program. Leaving its `with` block kills it."""

    def __init__(self, command, name, path):
        self.name = name
        self.output, self.errors = path.with_suffix(".out"), path.with_suffix(".err")
        self.taken = 0
        with self.output.open("wb") as output, self.errors.open("wb") as errors:
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=errors, bufsize=0
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(f"{self.name}: {self.events}\n{self.errors.read_text(errors='replace')[-2000:]}")

    def lines(self):
        """The words of each whole line printed so far."""
        return [line.split() for line in self.output.read_text().split("\n")[:-1]]

    @property
    def events(self):
        """Each ("assigned" or "revoked", partitions)."""
        wanted = (words for words in self.lines() if words[0] in ("assigned", "revoked"))
        return [(event, set(map(int, partitions))) for event, *partitions in wanted]

    @property
    def held(self):
        """The partitions that the client believes it has."""
        partitions = set()
        for event, changed in self.events:
            partitions = partitions | changed if event == "assigned" else partitions - changed
        return partitions

    def unread(self):
        values = [from_word(words[2]) for words in self.lines() if words[0].isdigit()]
        return [tuple(map(int, value.split())) for value in values[self.taken :]]

    def take(self, count):
        """Waits for `count` more records, and returns all that came, in order by partition."""
        wait_until(lambda: self.check() and len(self.unread()) >= count, f"{self.name}'s records")
        places = self.unread()
        self.taken += len(places)
        return sorted(places, key=lambda place: place[0])

    def order(self, *words):
        done = self.lines().count(["done"])
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        wait_until(lambda: self.check() and self.lines().count(["done"]) > done, words[0])

    def check(self):
        assert self.process.poll() is None, f"{self.name} exited with {self.process.returncode}"
        return True

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_S) == 0
        assert self.unread() == []

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()


def assigned_partitions(assignment):
    topics = ConsumerProtocolMemberAssignment.decode(assignment).assignment if assignment else []
    return {index for _, indexes in topics for index in indexes}


class Team(contextlib.ExitStack):
    """A group that reads a feed. Leaving its `with` block kills its members."""

    def __init__(self, feed, group, folder):
        super().__init__()
        self.feed = feed
        self.group = group
        self.folder = folder
        self.started = []

    @property
    def members(self):
        return [each for each in self.started if not each.process.stdin.closed]

    def add(self, program, **settings):
        """Settings have _ for each dot."""
        path = self.folder / f"{self.group}-member-{len(self.started)}"
        # Kafka goes on reporting the client id that a static member first had.
        name = settings.get("group_instance_id", path.name)
        command = [*program, "member", self.feed.broker.address, self.feed.topic, self.group, name]
        command += [f"{key.replace('_', '.')}={value}" for key, value in settings.items()]
        self.started.append(self.enter_context(Member(command, name, path)))
        return self.started[-1]

    def call(self, api, version=None, **fields):
        """On a new connection, as the broker may have restarted."""
        for member in self.members:
            member.check()
        with self.feed.broker.connect() as client:
            return client.call(api, version, **fields)

    def describe(self):
        (group,) = self.call("DescribeGroups", groups=[self.group]).groups
        return group

    def commits(self):
        topics = [{"name": self.feed.topic, "partitions": list(range(PARTITIONS))}]
        reply = self.call("OffsetFetch", 7, group=self.group, topics=topics)
        if reply.error != Error.NONE:
            return None
        return [each.offset for _, each in sorted(partitions_of(reply).items())]

    def wait_for_commits(self):
        wanted = [self.feed.end_offset] * PARTITIONS
        wait_until(lambda: self.commits() == wanted, f"{self.group} to commit {wanted}")

    def settled_shares(self):
        group = self.describe()
        shares = {each.client_id: assigned_partitions(each.assignment) for each in group.members}
        if group.state != "Stable" or shares.keys() != {each.name for each in self.members}:
            return None
        # Between the two rounds of a cooperative rebalance, some partitions have no owner.
        if set().union(*shares.values()) != set(range(PARTITIONS)):
            return None
        assert sum(map(len, shares.values())) == PARTITIONS, f"two owners: {shares}"
        return {member: shares[member.name] for member in self.members}

    def settle(self):
        """Waits until the group is just its running members, and returns each one's partitions."""
        return wait_until(self.settled_shares, f"{self.group} to settle")

    def expect(self, places):
        """Each of these records must reach its partition's owner once, and be committed."""
        shares = self.settle()
        self.wait_for_commits()
        for member, share in shares.items():
            wanted = sorted(place for place in places if place[0] in share)
            assert member.take(len(wanted)) == wanted
        return shares

    def feed_and_expect(self):
        self.settle()
        return self.expect(self.feed.more())
