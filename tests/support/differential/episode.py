"""The random choices of an episode, and the tally of a run."""

import contextlib
import random
from collections import Counter, defaultdict
from pprint import pformat

from ..errors import Error
from ..schema import NO_ID
from .pair import Line, shared_versions
from .replies import CLOSED, UNKNOWN_ID, WAITING, Normaliser, compare, errors_in

CHANGE_METADATA = {
    "AlterConfigs",
    "CreatePartitions",
    "CreateTopics",
    "DeleteTopics",
    "IncrementalAlterConfigs",
}
CHANGE_DATA = {"DeleteRecords", "Produce"}
CHANGE_GROUPS = {
    "DeleteGroups",
    "JoinGroup",
    "LeaveGroup",
    "OffsetCommit",
    "OffsetDelete",
    "SyncGroup",
}
STORY_REQUESTS = 8


class Parted(Exception):
    """The two brokers may no longer hold the same state."""


class Tally:
    """What a run has sent and found. `differences` maps a name to a test of a mismatch."""

    def __init__(self, differences):
        self.differences = differences
        self.shared = {}  # the versions that both brokers serve
        self.sent = Counter()  # by API and version
        self.agreed = defaultdict(set)  # the error codes of each API
        self.intended = Counter()
        self.unintended = {}  # the first story of each kind
        self.episodes = self.parted = 0

    def is_intended(self, mismatch):
        name = next((name for name, test in self.differences.items() if test(mismatch)), None)
        if name:
            self.intended[name] += 1
        return name is not None

    def report(self, mismatch, story):
        errors = (mismatch.ours, mismatch.theirs) if mismatch.field.endswith("error") else ()
        kind = (
            mismatch.api,
            mismatch.error,
            mismatch.field,
            mismatch.case,
            mismatch.key("configs"),
            *errors,
        )
        self.unintended.setdefault(kind, (mismatch, story))

    def explain(self):
        return "\n\n".join(
            f"{story}\nAt {mismatch.path}:\n"
            f"  Millrace: {mismatch.ours!r}\n  Kafka:    {mismatch.theirs!r}"
            for mismatch, story in self.unintended.values()
        )


class Episode(random.Random):
    """A subclass has `STEPS`, which maps the names of its methods to their weights."""

    LENGTH = 40

    def __new__(cls, *_):
        return super().__new__(cls)

    def __init__(self, sides, tally, seed, prefix):
        super().__init__(f"{type(self).__name__} {seed}")
        self.sides, self.tally = sides, tally
        self.title = f"{type(self).__name__}, seed {seed}"
        self.prefix = f"{prefix}{type(self).__name__.lower()}{seed}-"
        self.versions = shared_versions(sides)
        self.normalisers = [Normaliser(side.broker) for side in sides]
        self.cleanup = contextlib.ExitStack()
        self.line = self.new_line("tests")
        self.history = []

    def run(self):
        self.tally.episodes += 1
        with self.cleanup:
            self.cleanup.callback(self.delete_own_topics)
            try:
                self.begin()
                for step in self.choices(list(self.STEPS), self.STEPS.values(), k=self.LENGTH):
                    getattr(self, step)()
            except Parted:
                self.tally.parted += 1

    def begin(self):
        raise NotImplementedError

    def delete_own_topics(self):
        for side in self.sides:
            topics = [{"name": name} for name in side.client.topic_names() if self.prefix in name]
            side.client.call("DeleteTopics", topics=topics)

    def new_line(self, client_id):
        return self.cleanup.enter_context(contextlib.closing(Line(self.sides, client_id)))

    def chance(self, probability):
        return self.random() < probability

    def mostly(self, usual, *others, odds=0.1):
        return self.choice(others) if self.chance(odds) else usual

    def some(self, choices, most=3):
        return self.sample(choices, self.randint(1, min(most, len(choices))))

    def version(self, api):
        return self.choice(self.versions[api])

    def create(self, name, partitions, settings=None):
        configs = [{"name": key, "value": value} for key, value in (settings or {}).items()]
        topics = [{"name": self.prefix + name, "partitions": partitions, "configs": configs}]
        (made,) = self.call("CreateTopics", 4, topics=topics).topics
        assert made.error == Error.NONE, made
        return made.name

    def call(self, api, version=None, case="", **request):
        """
        Sends a request to both brokers, compares the replies and returns Kafka's. `case` names what
        is unusual about the request, so that differences.py can recognise it.
        """
        version = self.version(api) if version is None else version
        self.send(self.line, api, version, request)
        replies = self.line.receive()
        if api in CHANGE_METADATA and not request.get("validate_only"):
            for side in self.sides:
                side.settle()
        return self.judge(api, version, request, replies, case)

    def send(self, line, api, version, request):
        self.tally.sent[api, version] += 1
        self.history.append((api, version, request))
        line.send(api, version, [each.resolve(request) for each in self.normalisers])

    def hide_others(self, api, request, reply):
        """Where a reply lists everything, other episodes' topics and groups are left out."""

        def is_own(name):
            return self.prefix in name or name == "__consumer_offsets"

        if api == "Metadata" and not request["topics"] and hasattr(reply, "topics"):
            reply.topics = [topic for topic in reply.topics if is_own(topic.name)]
        for folder in getattr(reply, "folders", ()):
            folder.topics = [topic for topic in folder.topics if self.prefix in topic.name]
        if api == "ListGroups":
            reply.groups = [group for group in reply.groups if is_own(group.group)]
        if api == "CreateTopics" and request.get("validate_only"):
            for topic in getattr(reply, "topics", ()):
                # An id that no topic gets must not use up an alias.
                if getattr(topic, "id", NO_ID) != NO_ID:
                    topic.id = UNKNOWN_ID
        if request.get("acks") == 0 and not hasattr(reply, "error"):
            vars(reply).clear()
        return reply

    def judge(self, api, version, request, replies, case=""):
        ours, theirs = (
            normaliser.structure(self.hide_others(api, request, reply))
            for normaliser, reply in zip(self.normalisers, replies, strict=True)
        )
        self.tally.agreed[api] |= errors_in(ours) & errors_in(theirs)
        parted = False
        for mismatch in compare(ours, theirs):
            vars(mismatch).update(api=api, version=version, request=request, case=case)
            if not self.tally.is_intended(mismatch):
                self.tally.report(mismatch, self.story(api, version, request))
            parted |= may_part(mismatch)
        if parted:
            raise Parted
        return theirs

    def story(self, api, version, request):
        earlier = ", ".join(
            f"{api} {version}" for api, version, _ in self.history[-STORY_REQUESTS:]
        )
        return (
            f"{self.title}, after {earlier}\n{api} {version}: {pformat(request, width=100)[:2000]}"
        )


def may_part(mismatch):
    if mismatch.case == "unused id leaves":
        return mismatch.field == "groups.state"
    if mismatch.api not in CHANGE_METADATA | CHANGE_DATA | CHANGE_GROUPS:
        return False
    if mismatch.request.get("validate_only"):
        return False
    outcomes = [mismatch.ours, mismatch.theirs]
    if mismatch.field.endswith("error"):
        return any(
            each in (Error.NONE, Error.MEMBER_ID_REQUIRED, WAITING) for each in outcomes
        ) or (CLOSED in outcomes and len(mismatch.request.get("topics", ())) > 1)
    return False
