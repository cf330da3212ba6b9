"""Builds and drives the programs in tests/clients, whose README gives their interface."""

import fcntl
import functools
import os
import shutil
import sys
import uuid
from pathlib import Path

from .batches import Record
from .broker import KAFKA, ROOT
from .commands import run
from .network import outside

SOURCES = ROOT / "tests/clients"
BUILT = ROOT / "build/clients"
BUILD_TIMEOUT_S = 500
RUN_ID = os.environ.get("PYTEST_XDIST_TESTRUNUID", uuid.uuid4().hex)
# A short run starts sooner without the optimising compiler.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def once(build):
    """One of pytest's workers builds, and the others wait for the path that it returns."""

    @functools.cache
    def built():
        BUILT.mkdir(parents=True, exist_ok=True)
        with (BUILT / f"{build.__name__}.lock").open("a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.seek(0)
            run_id, _, path = lock.read().partition(" ")
            if run_id != RUN_ID:
                with outside():
                    path = build()
                lock.truncate(0)
                lock.write(f"{RUN_ID} {path}")
        return Path(path)

    return built


@once
def build_java():
    classpath = run(KAFKA, "classpath", timeout_s=BUILD_TIMEOUT_S).decode().strip()
    sources = SOURCES.glob("java/*.java")
    run("javac", "-proc:none", "-cp", classpath, "-d", BUILT / "java", *sources)
    return f"{BUILT / 'java'}:{classpath}"


@once
def go_root():
    return run(ROOT / "tools/go-root", timeout_s=BUILD_TIMEOUT_S).decode().strip()


def run_go(*arguments):
    environment = os.environ | {"GOROOT": str(go_root()), "CGO_ENABLED": "0"}
    options = {"cwd": SOURCES / "go", "env": environment, "timeout_s": BUILD_TIMEOUT_S}
    return run(go_root() / "bin/go", *arguments, **options)


@once
def build_go():
    run_go("build", "-o", BUILT / "go")
    return BUILT / "go"


@once
def build_python():
    run(sys.executable, "-m", "venv", BUILT / "python")
    python, requirements = BUILT / "python/bin/python", SOURCES / "python/requirements.txt"
    run(python, "-m", "pip", "install", "-r", requirements, timeout_s=BUILD_TIMEOUT_S)
    return python


@once
def build_node():
    folder = shutil.copytree(SOURCES / "node", BUILT / "node", dirs_exist_ok=True)
    run("npm", "ci", "--ignore-scripts", "--no-audit", cwd=folder, timeout_s=BUILD_TIMEOUT_S)
    return folder


def java(style="callback"):
    return ["java", *QUICK_JVM, f"-Dstyle={style}", "-cp", build_java(), "Driver"]


def go(library):
    return [build_go(), library]


def pypi(library):
    return [build_python(), SOURCES / f"python/with_{library}.py"]


def npm(library):
    return ["node", build_node() / f"with_{library}.js"]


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
