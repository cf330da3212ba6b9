"""The client libraries under test, and how each picks a partition for a key."""

import zlib
from dataclasses import dataclass

import pytest
from kafka.partitioner.default import murmur2

from .batches import CODECS
from .programs import Program, debian, go, java, npm, pypi

PARTITIONS = 5


def by_murmur2(key):
    return (murmur2(key) & 0x7FFFFFFF) % PARTITIONS


def by_crc32(key):
    return zlib.crc32(key) % PARTITIONS


def by_fnv1a(key):
    digest = 0x811C9DC5
    for byte in key:
        digest = (digest ^ byte) * 0x01000193 % 2**32
    return min(digest, 2**32 - digest) % PARTITIONS


@dataclass
class Library:
    build: object
    variant: str
    partition_of: object = by_murmur2
    codecs: tuple = CODECS

    @property
    def command(self):
        return self.build(self.variant)

    def on(self, broker):
        return Program(self.command, broker)

    def param(self):
        marks = pytest.mark.sanitize if self.build is debian else pytest.mark.full
        return pytest.param(self, marks=marks, id=f"{self.build.__name__}-{self.variant}")


LIBRARIES = [
    Library(debian, "kafka_python"),
    Library(java, "callback"),
    Library(go, "franz-go"),
    Library(go, "sarama", by_fnv1a),
    Library(go, "sarama-1.0", by_fnv1a, CODECS[:-1]),
    Library(go, "sarama-2.1", by_fnv1a),
    Library(go, "kafka-go"),
    Library(pypi, "confluent_kafka", by_crc32),
    Library(pypi, "kafka_python"),
    Library(pypi, "aiokafka"),
    Library(npm, "kafkajs", codecs=CODECS[:2]),
]
OTHER_JAVA_STYLES = [Library(java, "forget"), Library(java, "get")]
