"""Builds and drives the programs in tests/clients, whose README gives their interface."""

import functools
import sys

from .batches import Record
from .broker import KAFKA, ROOT
from .commands import run

SOURCES = ROOT / "tests/clients"
BUILT = ROOT / "build/clients"
BUILD_TIMEOUT_S = 500


@functools.cache
def build_java():
    classpath = run(KAFKA, "classpath", timeout_s=BUILD_TIMEOUT_S).decode().strip()
    run("javac", "-proc:none", "-cp", classpath, "-d", BUILT / "java", SOURCES / "java/Driver.java")
    return f"{BUILT / 'java'}:{classpath}"


@functools.cache
def build_go():
    run("go", "build", "-o", BUILT / "go", cwd=SOURCES / "go", timeout_s=BUILD_TIMEOUT_S)
    return BUILT / "go"


@functools.cache
def build_python():
    run(sys.executable, "-m", "venv", BUILT / "python")
    python, requirements = BUILT / "python/bin/python", SOURCES / "python/requirements.txt"
    run(python, "-m", "pip", "install", "-r", requirements, timeout_s=BUILD_TIMEOUT_S)
    return python


def java(style):
    # A short run starts sooner without the optimising compiler.
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Dstyle={style}"]
    return ["java", *options, "-cp", build_java(), "Driver"]


def go(library):
    return [build_go(), library]


def pypi(library):
    return [build_python(), SOURCES / f"python/with_{library}.py"]


def debian(library):
    return [sys.executable, SOURCES / f"python/with_{library}.py"]


def to_word(data):
    return "-" if data is None else data.hex()


def from_word(word):
    return None if word == "-" else bytes.fromhex(word)


class Program:
    def __init__(self, command, broker):
        self.command = command
        self.address = broker.address

    def call(self, action, topic, *arguments, **options):
        """Returns the words of each line printed."""
        output = run(*self.command, action, self.address, topic, *arguments, **options)
        return [line.split() for line in output.decode().splitlines()]

    def produce(self, topic, records, codec="none"):
        """Takes (partition or None, record) pairs, and returns (partition, offset) pairs."""
        lines = []
        for partition, record in records:
            words = [
                "-" if partition is None else partition,
                to_word(record.key),
                to_word(record.value),
            ]
            words += [f"{name} {to_word(value)}" for name, value in record.headers]
            lines.append(" ".join(map(str, words)) + "\n")
        printed = self.call("produce", topic, codec, input="".join(lines).encode())
        return [(int(partition), int(offset)) for partition, offset in printed]

    def consume(self, topic, partitions, count):
        """Returns the records of each partition."""
        records = [[] for _ in range(partitions)]
        for partition, key, value, *words in self.call("consume", topic, partitions, count):
            headers = tuple(zip(words[::2], map(from_word, words[1::2]), strict=True))
            records[int(partition)].append(Record(from_word(value), from_word(key), headers))
        return records
