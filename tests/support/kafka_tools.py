"""Runs the main classes behind Kafka's own scripts, from the newest release and an old one."""

import os
import re
import subprocess

from .broker import KAFKA
from .commands import run
from .programs import BUILD_TIMEOUT_S, QUICK_JVM
from .waiting import PATIENCE_S

NEW, OLD = "4.1.1", "3.1.2"
TOOLS = "org.apache.kafka.tools"
OLD_FORMATTERS = "kafka.coordinator.group.GroupMetadataManager$"

# A script's name without "kafka-", or a formatter's, and its class in NEW and in OLD.
CLASSES = {
    "topics": (f"{TOOLS}.TopicCommand", "kafka.admin.TopicCommand"),
    "console-producer": (f"{TOOLS}.ConsoleProducer", "kafka.tools.ConsoleProducer"),
    "console-consumer": (f"{TOOLS}.consumer.ConsoleConsumer", "kafka.tools.ConsoleConsumer"),
    "consumer-groups": (
        f"{TOOLS}.consumer.group.ConsumerGroupCommand",
        "kafka.admin.ConsumerGroupCommand",
    ),
    "acls": (f"{TOOLS}.AclCommand", "kafka.admin.AclCommand"),
    "configs": ("kafka.admin.ConfigCommand",) * 2,
    "transactions": (f"{TOOLS}.TransactionsCommand",) * 2,
    "get-offsets": (f"{TOOLS}.GetOffsetShell", "kafka.tools.GetOffsetShell"),
    "log-dirs": (f"{TOOLS}.LogDirsCommand", "kafka.admin.LogDirsCommand"),
    "delete-records": (f"{TOOLS}.DeleteRecordsCommand", "kafka.admin.DeleteRecordsCommand"),
    "leader-election": (f"{TOOLS}.LeaderElectionCommand", "kafka.admin.LeaderElectionCommand"),
    "reassign-partitions": (
        f"{TOOLS}.reassign.ReassignPartitionsCommand",
        "kafka.admin.ReassignPartitionsCommand",
    ),
    "producer-perf-test": (f"{TOOLS}.ProducerPerformance",) * 2,
    "consumer-perf-test": (f"{TOOLS}.ConsumerPerformance", "kafka.tools.ConsumerPerformance"),
    "offsets-formatter": (
        f"{TOOLS}.consumer.OffsetsMessageFormatter",
        f"{OLD_FORMATTERS}OffsetsMessageFormatter",
    ),
    "groups-formatter": (
        f"{TOOLS}.consumer.GroupMetadataMessageFormatter",
        f"{OLD_FORMATTERS}GroupMetadataMessageFormatter",
    ),
}


class Tools:
    """Call it with a script's name, a string of plain words, and any further arguments."""

    def __init__(self, version, broker):
        self.is_old = version == OLD
        self.address = broker.address
        self.environment = os.environ | {
            "KAFKA_VERSION": version,
            # The tools format their numbers for the locale.
            "KAFKA_JAVA_OPTIONS": " ".join([*QUICK_JVM, "-Duser.language=en", "-Duser.country=US"]),
        }
        run(KAFKA, "classpath", env=self.environment, timeout_s=BUILD_TIMEOUT_S)

    def class_of(self, name):
        return CLASSES[name][self.is_old]

    def command(self, script, words, *arguments):
        where = ["--bootstrap-server", self.address]
        if script == "producer-perf-test":
            where = ["--producer-props", f"bootstrap.servers={self.address}"]
        return [KAFKA, "run", self.class_of(script), *where, *words.split(), *arguments]

    def __call__(self, *words, **options):
        return run(*self.command(*words), env=self.environment, **options).decode()

    def refusal(self, *words):
        """Returns all that a command printed, which must fail."""
        result = subprocess.run(
            self.command(*words),
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
            check=False,
        )
        assert result.returncode == 1, result
        return result.stdout + result.stderr


def table(output, *columns):
    """The sorted rows of an aligned table, cut down to these columns."""
    heading, *rows = filter(str.strip, output.splitlines())
    # One heading has a space in it: "COORDINATOR (ID)".
    found = list(re.finditer(r"\S+( \(ID\))?", heading))
    ends = [each.start() for each in found[1:]] + [None]
    spans = {each[0]: slice(each.start(), end) for each, end in zip(found, ends, strict=True)}
    return sorted(tuple(row[spans[column]].strip() for column in columns) for row in rows)
