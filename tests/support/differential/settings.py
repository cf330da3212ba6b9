"""Episodes that describe and alter the settings of topics, of the broker, and of all brokers."""

from typing import ClassVar

from ..admin import APPEND, BROKER, DELETE, SET, SUBTRACT, TOPIC
from .episode import Episode
from .pair import CLUSTER_DEFAULTS

BOOLEANS = ["true", "false", "TRUE", " false ", "yes", ""]
NUMBERS = ["0", "1", "-1", "-2", "2000000", " 3000000 ", "+4000000", "2147483648", "1.5", "1k", ""]
POLICIES = ["delete", "compact", "compact,delete", "delete, compact", "Compact", "x", ""]
TIMESTAMP_TYPES = ["CreateTime", "LogAppendTime", "createtime", ""]
RATIOS = ["0", "0.25", "1", "1.0", "1e-1", "1.5", "-0.1", "x"]
REPLICAS = ["", "*", "0:1", "0:1,1:1", "x"]

# A topic's key, the broker's, and values that are right or wrong for them.
KEYS = [
    ("cleanup.policy", "log.cleanup.policy", POLICIES),
    ("compression.type", "compression.type", ["producer", "gzip", "uncompressed", "x"]),
    ("compression.gzip.level", None, ["-1", "0", "9", "10"]),
    ("compression.lz4.level", None, ["0", "1", "17", "18"]),
    ("compression.zstd.level", None, ["-5", "22", "23"]),
    ("delete.retention.ms", "log.cleaner.delete.retention.ms", NUMBERS),
    ("file.delete.delay.ms", None, NUMBERS),
    ("flush.messages", None, NUMBERS),
    ("flush.ms", None, NUMBERS),
    ("follower.replication.throttled.replicas", None, REPLICAS),
    ("index.interval.bytes", "log.index.interval.bytes", NUMBERS),
    ("leader.replication.throttled.replicas", None, REPLICAS),
    ("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", NUMBERS),
    # The broker's limit also applies to the offset commits of Side.settle_groups.
    ("max.message.bytes", "message.max.bytes", ["2000000", "5000", "-1", "2147483648", "x"]),
    ("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", NUMBERS),
    ("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", NUMBERS),
    ("message.timestamp.type", "log.message.timestamp.type", TIMESTAMP_TYPES),
    ("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", RATIOS),
    ("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", NUMBERS),
    ("min.insync.replicas", None, NUMBERS),
    ("preallocate", None, BOOLEANS),
    ("remote.storage.enable", None, BOOLEANS),
    ("retention.bytes", "log.retention.bytes", NUMBERS),
    ("retention.ms", "log.retention.ms", NUMBERS),
    ("segment.bytes", "log.segment.bytes", [*NUMBERS, "2000"]),
    ("segment.index.bytes", "log.index.size.max.bytes", NUMBERS),
    ("segment.jitter.ms", "log.roll.jitter.ms", NUMBERS),
    ("segment.ms", "log.roll.ms", NUMBERS),
    ("unclean.leader.election.enable", None, BOOLEANS),
    ("no.such.setting", "no.such.setting", ["1"]),
    (None, "max.connections", ["1000", "-1", "x"]),
    (None, "log.retention.hours", ["100"]),
    (None, "auto.create.topics.enable", BOOLEANS),
    (None, "log.dirs", ["elsewhere"]),
]
TOPIC_VALUES = {key: values for key, _, values in KEYS if key}
BROKER_VALUES = {key: values for _, key, values in KEYS if key}
LISTS = ["cleanup.policy", "leader.replication.throttled.replicas"]


def keeping_defaults(resources):
    for resource in resources:
        if (resource["type"], resource["name"]) == (BROKER, ""):
            resource["configs"] = resource["configs"] + CLUSTER_DEFAULTS
    return resources


class TopicSettings(Episode):
    STEPS: ClassVar = {"alter": 2, "alter_incrementally": 5, "try_values": 6, "describe": 3}
    LENGTH = 20

    def begin(self):
        self.topics = [self.create("a", 1), self.create("b", 1, {"retention.ms": "5000000"})]
        self.resources = [(TOPIC, name) for name in self.topics]

    def some_resources(self):
        missing = [(TOPIC, self.prefix + "no"), (TOPIC, "a b"), (TOPIC, "")]
        missing += [(BROKER, "2"), (BROKER, "x")]
        chosen = list(
            dict.fromkeys(self.mostly(each, *missing) for each in self.some(self.resources, 2))
        )
        chosen = self.mostly(chosen, [(0, "a")], [(3, "a")], [], odds=0.06)
        return [{"type": kind, "name": name} for kind, name in chosen]

    def setting(self, resource, key=None):
        values = TOPIC_VALUES if resource["type"] == TOPIC else BROKER_VALUES
        key = key or self.choice(list(values))
        return {"name": key, "value": self.mostly(self.choice(values[key]), None, odds=0.03)}

    def change(self, resource):
        if resource["type"] == TOPIC and self.chance(0.3):
            setting = self.setting(resource, self.choice(LISTS))
            return setting | {"operation": self.choice([SET, APPEND, APPEND, SUBTRACT])}
        operation = self.mostly(SET, DELETE, DELETE, DELETE, APPEND, SUBTRACT, odds=0.3)
        return self.setting(resource) | {"operation": operation}

    def send_changes(self, api, make):
        resources = self.some_resources()
        for resource in resources:
            changes = [make(resource) for _ in range(self.mostly(1, 0, 2, odds=0.3))]
            resource["configs"] = self.mostly(changes, changes * 2, odds=0.04)
        self.call(api, resources=keeping_defaults(resources), validate_only=self.chance(0.15))
        self.describe_all()

    def alter(self):
        self.send_changes("AlterConfigs", self.setting)

    def alter_incrementally(self):
        self.send_changes("IncrementalAlterConfigs", self.change)

    def try_values(self):
        """These change nothing, so they cost little and never end the episode."""
        kind, name = self.choice(self.resources)
        resource = {"type": kind, "name": name}
        for _ in range(5):
            configs = [self.setting(resource)]
            self.call(
                "AlterConfigs",
                resources=keeping_defaults([resource | {"configs": configs}]),
                validate_only=True,
            )
            if kind == TOPIC:
                topics = [{"name": self.prefix + "new", "configs": configs}]
                self.call("CreateTopics", topics=topics, validate_only=True)

    def describe_all(self):
        keys = {TOPIC: None, BROKER: list(BROKER_VALUES)}
        resources = [
            {"type": kind, "name": name, "keys": keys[kind]} for kind, name in self.resources
        ]
        self.call("DescribeConfigs", resources=resources, include_synonyms=True)

    def describe(self):
        resources = self.some_resources()
        # Only here, as Kafka never answers an alteration that names a resource twice.
        resources += [dict(each) for each in resources if self.chance(0.05)]
        for resource in resources:
            keys = [self.setting(resource)["name"] for _ in range(self.randint(1, 3))]
            resource["keys"] = self.mostly(keys, None, [], odds=0.2)
        self.call(
            "DescribeConfigs",
            resources=resources,
            include_synonyms=self.chance(0.5),
            include_documentation=self.chance(0.5),
        )


class BrokerSettings(TopicSettings):
    def begin(self):
        self.resources = [(BROKER, "1"), (BROKER, ""), (TOPIC, self.create("a", 1))]
        for side in self.sides:
            self.cleanup.callback(side.reset_settings)
