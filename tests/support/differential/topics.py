"""Episodes that make, grow, describe and delete topics, and that ask about the cluster."""

from typing import ClassVar

from ..client import LATEST, each_partition
from ..errors import Error
from ..waiting import wait_until
from .episode import Episode
from .replies import UNKNOWN_ID, Alias

NODE = 1
BAD_NAMES = ["", ".", "..", "a b", "a/b", "é", "x" * 250]
ODD_REPLICAS = [[], [2], [NODE, NODE], [NODE, 2], [-1]]


class Topics(Episode):
    STEPS: ClassVar = {
        "create_topics": 8,
        "create_partitions": 4,
        "delete_topics": 3,
        "metadata": 5,
        "list_reassignments": 1,
        "reassign": 2,
        "elect_leaders": 2,
        "use": 2,
        "create_by_asking": 0.3,
    }
    LENGTH = 25

    def begin(self):
        # c.d and c_d collide in Kafka's metric names. The last name has the greatest legal length.
        self.names = [self.prefix + end for end in ("a", "B", "c.d", "c_d")]
        self.names.append(self.prefix.ljust(249, "x"))
        self.ids = []
        self.create("a", 2)

    def some_names(self):
        names = [self.mostly(name, *BAD_NAMES) for name in self.some(self.names)]
        # Of two that collide in one request, Kafka makes both.
        names = [name for name in names if name != self.names[2] or self.names[3] not in names]
        return self.mostly(names, [*names, names[0]], [])

    def new_topic(self, name):
        topic = {
            "name": name,
            "partitions": self.choice([-1, 1, 3]),
            "replicas": self.choice([-1, 1]),
        }
        indexes = self.choice([[0], [0, 1], [1, 0]])
        assigned = {
            "partitions": -1,
            "replicas": -1,
            "assignments": [{"index": index, "brokers": [NODE]} for index in indexes],
        }
        odd_indexes = self.choice([[1], [0, 0], [0, 2], [-1]])
        changes = [
            {"partitions": self.choice([0, -2])},
            {"replicas": self.choice([0, -2, 2, 3])},
            assigned,
            assigned | {self.choice(["partitions", "replicas"]): 1},
            assigned | {"assignments": [{"index": 0, "brokers": self.choice(ODD_REPLICAS)}]},
            assigned | {"assignments": [{"index": i, "brokers": [NODE]} for i in odd_indexes]},
            {"configs": [{"name": "retention.ms", "value": self.choice(["1000000", "x", None])}]},
            {"configs": [{"name": "no.such.setting", "value": "1"}]},
            {"configs": [{"name": "segment.ms", "value": value} for value in ("60000", "70000")]},
        ]
        return topic | self.mostly({}, *changes, odds=0.6)

    def remember_ids(self, reply):
        # Kafka would let the offsets topic be deleted, and no group would work afterwards.
        topics = [each for each in getattr(reply, "topics", ()) if self.prefix in (each.name or "")]
        ids = (getattr(topic, "id", None) for topic in topics)
        known = self.normalisers[0].ids
        self.ids += [each for each in ids if isinstance(each, Alias) and each in known]

    def create_topics(self):
        topics = [self.new_topic(name) for name in self.some_names()]
        reply = self.call("CreateTopics", topics=topics, validate_only=(dry := self.chance(0.2)))
        if not dry:
            self.remember_ids(reply)

    def create_partitions(self):
        def growth(name):
            replicas = [
                self.mostly([NODE], *ODD_REPLICAS, odds=0.3) for _ in range(self.randint(0, 2))
            ]
            assignments = self.mostly(None, [{"brokers": each} for each in replicas], odds=0.4)
            return {"name": name, "count": self.randint(-1, 5), "assignments": assignments}

        topics = [growth(name) for name in self.some_names()]
        self.call("CreatePartitions", topics=topics, validate_only=self.chance(0.2))

    def some_ids(self):
        return self.some([*sorted(set(self.ids), key=str), UNKNOWN_ID], 2)

    def delete_topics(self):
        names = self.some_names()
        by_id = [{"id": each} for each in self.some_ids()]
        odd = [[{}], [{"name": self.names[0], "id": UNKNOWN_ID}], by_id[:1] * 2]
        topics = self.choice(
            [[{"name": name} for name in names], self.mostly(by_id, *odd, odds=0.3)]
        )
        version = self.mostly(self.version("DeleteTopics"), 6, odds=0.3)
        self.call("DeleteTopics", version, names=names, topics=topics)

    def metadata(self):
        version = self.mostly(self.version("Metadata"), 12)
        topics = [{"name": name} for name in self.some_names()]
        if version < 4:
            # These versions create what they name.
            existing = self.sides[1].client.topic_names() | set(BAD_NAMES)
            topics = [topic for topic in topics if topic["name"] in existing]
        if version >= 1:
            topics = self.mostly(topics, None, [{"name": "__consumer_offsets"}], odds=0.2)
        case = ""
        if version >= 10 and self.chance(0.4):
            topics, case = [{"id": each} for each in self.some_ids()], "by id"
        reply = self.call(
            "Metadata",
            version,
            case,
            topics=topics,
            include_cluster_operations=self.chance(0.5),
            include_topic_operations=self.chance(0.5),
        )
        self.remember_ids(reply)

    def create_by_asking(self):
        name = f"{self.prefix}asked-{len(self.history)}"
        topics = [{"name": name}, {"name": self.choice(BAD_NAMES)}]
        self.call("Metadata", case="creates", topics=topics, allow_auto_creation=True)
        for side in self.sides:
            wait_until(lambda side=side: side.client.describe(name).error == Error.NONE, name)
            side.settle()
        self.call("Metadata", topics=topics[:1])

    def use(self):
        name = self.choice(self.names)
        self.call("ListOffsets", topics=each_partition(name, range(6), timestamp=LATEST))

    def list_reassignments(self):
        topics = [{"name": name, "partitions": [0, 9]} for name in self.some_names()]
        self.call("ListPartitionReassignments", topics=self.mostly(topics, None, odds=0.3))

    def distinct_names(self):
        return list(dict.fromkeys(self.some_names()))

    def reassign(self):
        def moves():
            indexes = self.choice([[0], [0, 1], [9], [-1]])
            replicas = [self.mostly([NODE], None, *ODD_REPLICAS, odds=0.6) for _ in indexes]
            return [{"index": i, "replicas": r} for i, r in zip(indexes, replicas, strict=True)]

        topics = [{"name": name, "partitions": moves()} for name in self.distinct_names()]
        self.call("AlterPartitionReassignments", topics=topics)

    def elect_leaders(self):
        topics = [{"name": name, "partitions": [0, 9]} for name in self.distinct_names()]
        self.call("ElectLeaders", unclean=self.randint(0, 1), topics=topics)


class Cluster(Episode):
    STEPS: ClassVar = {
        "api_versions": 1,
        "find_coordinator": 1,
        "init_producer_id": 1,
        "describe_cluster": 1,
        "unregister_broker": 0.3,
    }

    def begin(self):
        pass

    def api_versions(self):
        def word():
            return self.mostly("a-1.B", "7", "", "a b", "-a", "a.", "a_b", "é", odds=0.3)

        self.call("ApiVersions", software_name=word(), software_version=word())

    def find_coordinator(self):
        keys = [self.choice(["a", "b", "", "é /", "x" * 300]) for _ in range(self.randint(0, 3))]
        key_type = self.mostly(0, 2, 3, -1, odds=0.2)
        self.call("FindCoordinator", key=(keys or ["c"])[0], keys=keys, key_type=key_type)

    def init_producer_id(self):
        producer_id, epoch = self.mostly((-1, -1), (5, 0), (5, -1), (-1, 0), odds=0.4)
        self.call(
            "InitProducerId",
            transactional_id=self.mostly(None, ""),
            timeout_ms=self.mostly(60_000, -1, 0, 2**31 - 1, odds=0.3),
            producer_id=producer_id,
            epoch=epoch,
        )

    def unregister_broker(self):
        """Names only brokers that do not exist, since Kafka would unregister the real one."""
        self.call("UnregisterBroker", broker_id=self.choice([2, -1]))

    def describe_cluster(self):
        endpoint_type = self.mostly(1, 0, 2, 3, odds=0.5)
        self.call(
            "DescribeCluster", include_operations=self.chance(0.5), endpoint_type=endpoint_type
        )
