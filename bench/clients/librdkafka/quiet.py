"""The `quiet` workload on librdkafka at its defaults, through confluent-kafka.

It has the shape, the checkpoints and the result of the franz-go driver in ../go, and fails unless
every record is acknowledged and read.

Usage: quiet.py BOOTSTRAP_SERVERS FILE_OF_LOG_LINES
"""

import json
import os
import random
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

from confluent_kafka import Consumer, Producer  # type: ignore[import-not-found]
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[import-not-found]

PRODUCERS, PARTITIONS, RECORDS_PER_SECOND, KEYS = 30, 6, 3000, 100_000
PATIENCE_SECONDS = 180
TOPIC = f"compare-librdkafka-{time.time_ns()}"


def fail(reason: object) -> NoReturn:
    """Ends the process from any thread."""
    print(f"quiet.py: {reason}", file=sys.stderr, flush=True)
    os._exit(1)


class Load:
    def __init__(self, servers: str, lines: list[bytes]) -> None:
        self.lines = lines
        self.random = random.Random(1)
        self.sent: list[tuple[bytes, bytes]] = []
        self.read: list[tuple[bytes, bytes]] = []
        self.latencies: list[float] = []

        # It would otherwise log every connection that a stopping broker closes.
        settings = {"bootstrap.servers": servers, "log.connection.close": False}
        admin = AdminClient(settings)
        admin.create_topics([NewTopic(TOPIC, PARTITIONS, 1)])[TOPIC].result()
        consumer = Consumer(settings | {"group.id": TOPIC, "auto.offset.reset": "earliest"})
        consumer.subscribe([TOPIC])
        threading.Thread(target=self.consume, args=[consumer]).start()
        self.producers = [Producer(settings) for _ in range(PRODUCERS)]
        for producer in self.producers:
            threading.Thread(target=self.take_acknowledgements, args=[producer]).start()
            self.send(producer, time.monotonic())
        self.await_read()

    def consume(self, consumer: Any) -> None:
        while True:
            message = consumer.poll()
            if message.error():
                fail(message.error())
            self.read.append((message.key(), message.value()))

    @staticmethod
    def take_acknowledgements(producer: Any) -> None:
        while True:
            producer.poll()

    def send(self, producer: Any, due: float) -> None:
        def acknowledged(error: object, _message: object) -> None:
            if error:
                fail(error)
            self.latencies.append(time.monotonic() - due)

        key, value = b"user-%d" % self.random.randrange(KEYS), self.random.choice(self.lines)
        self.sent.append((key, value))
        producer.produce(TOPIC, value, key, on_delivery=acknowledged)

    def await_read(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while min(len(self.latencies), len(self.read)) < len(self.sent):
            if time.monotonic() > deadline:
                fail("not every record was acknowledged and read")
            time.sleep(0.005)
        if Counter(self.read) != Counter(self.sent):
            fail("the records that were read differ from those that were acknowledged")

    def run(self, seconds: float) -> dict[str, object]:
        self.sent, self.read, self.latencies = [], [], []
        cpu_before = time.process_time()
        began = due = time.monotonic()
        while due < began + seconds:
            time.sleep(max(due - time.monotonic(), 0))
            self.send(self.random.choice(self.producers), due)
            due += self.random.expovariate(RECORDS_PER_SECOND)
        self.await_read()
        count, ordered = len(self.sent), sorted(self.latencies)
        return {
            "operations": count,
            "record_bytes": sum(len(key) + len(value) for key, value in self.sent),
            "offered_per_s": RECORDS_PER_SECOND,
            "seconds": time.monotonic() - began,
            "cpu_seconds": time.process_time() - cpu_before,
            "latency_ms": {f"p{n}": ordered[count * n // 100] * 1000 for n in (50, 99)},
        }


def main() -> None:
    threading.excepthook = lambda raised: fail(raised.exc_value)
    sys.excepthook = lambda _kind, error, _trace: fail(error)
    load = Load(sys.argv[1], Path(sys.argv[2]).read_bytes().splitlines())
    print("start", flush=True)
    while seconds := sys.stdin.readline():
        result = load.run(float(seconds))
        print("end", flush=True)
        sys.stdin.readline()
        print(json.dumps(result), "start", sep="\n", flush=True)
    # The threads wait inside the library, where nothing can interrupt them.
    os._exit(0)


if __name__ == "__main__":
    main()
