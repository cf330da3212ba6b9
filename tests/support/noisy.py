"""The loads of the benchmark's isolation row, and the program that sends them.

bench/compare runs it, and gives it a line of input whenever its healthy client is ready. It starts
a broker, and prints a line of JSON before and after each load.
"""

import argparse
import contextlib
import json
import os
import random
import select
import shlex
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .batches import batch
from .broker import MIB, process_status
from .client import one_partition
from .crowded import Crowded
from .errors import Error
from .flood import Flood
from .widest import MEMORY_BYTES, ROWS, Row, idle_fetch, produce

STEP_S = 0.05
PATIENCE_S = 15
IDLE_CONSUMERS = 200


class Handshakes(Flood):
    """Each connection sends the same ClientHello, and is replaced once the broker has answered.

    The broker does its key exchange and signs, and the sender does no cryptography at all.
    """

    def serve(self, sender, events):
        if not events & select.EPOLLIN:
            return super().serve(sender, events)
        # A record of type 22 is part of a handshake, where an alert would have 21.
        self.reply_count += sender.socket.recv(1) == b"\x16"
        raise ConnectionAbortedError


class HandshakeLoad:
    id = "tls-handshakes"

    def flood(self, broker):
        hello = ssl.MemoryBIO()
        tls = broker.authority.context().wrap_bio(ssl.MemoryBIO(), hello, False, "localhost")
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.do_handshake()
        return Handshakes(broker.address_of("SSL"), None, hello.read(), 200, 0)

    def was_served(self, flood):
        return flood.reply_count > 0


def dear_batches(name, make_batch):
    return Row("Produce", name, lambda b: produce(b, 1, make_batch()), senders=(20, 0))


def recompressed_batch(broker):
    settings = {"compression.type": "gzip", "compression.gzip.level": 9}
    with broker.connect() as client:
        topic = client.create("recompressed", configs=settings)
    text = bytes(random.Random(0).choices(b"abcd", k=500_000))
    return {"topics": one_partition(topic, records=batch(text))}


LOADS = [
    *ROWS,
    Row(
        "Fetch",
        "idle-consumers",
        lambda b: idle_fetch(b, max_wait_ms=500),
        300_000,
        senders=(IDLE_CONSUMERS, 0),
    ),
    # Each batch is as much as its codec can pack into the 1 MiB that a topic takes, up to 60 MiB.
    *(
        dear_batches(codec, lambda codec=codec, size=size: batch(bytes(size), codec=codec))
        for codec, size in {"gzip": 60 * MIB, "lz4": 60 * MIB, "snappy": 20 * MIB}.items()
    ),
    dear_batches("tiny-records", lambda: batch(*[b""] * 300_000, codec="gzip")),
    Row("Produce", "recompressed", recompressed_batch, senders=(20, 0)),
    HandshakeLoad(),
    # This one is last, since its topic stays.
    Row(
        "CreateTopics",
        "created",
        lambda _: {"topics": [{"name": "created", "partitions": 50_000}]},
        errors=(Error.TOPIC_ALREADY_EXISTS,),
    ),
]


def cpu_ticks(broker):
    return sum(map(int, process_status(broker.process.pid).rpartition(")")[2].split()[11:13]))


def send(broker, load, flood, seconds):
    """Returns whether it was served, once the broker has finished with what was sent."""
    # This thread gives up its CPU the moment that the healthy client wants it.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    deadline = time.monotonic() + PATIENCE_S
    with flood:
        flood.run_for(seconds)
        while not load.was_served(flood) and time.monotonic() < deadline:
            flood.run_for(STEP_S)
    ticks = -2
    while (now := cpu_ticks(broker)) > ticks + 1 and time.monotonic() < deadline + PATIENCE_S:
        ticks = now
        time.sleep(STEP_S)
    return load.was_served(flood)


def say(**fields):
    print(json.dumps(fields), flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--program", type=shlex.split, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--override", action="append", default=[])
    parser.add_argument("--load", action="append", default=[])
    options = parser.parse_args()
    names = {load.id: {load.id, load.id.partition("-")[0]} for load in LOADS}
    if unknown := set(options.load).difference(*names.values()):
        sys.exit(f"there is no load {', '.join(unknown)}; choose from {', '.join(names)}")
    chosen = [load for load in LOADS if not options.load or names[load.id] & set(options.load)]

    pairs = (each.split("=", 1) for each in options.override)
    overrides = {key.replace(".", "_"): value for key, value in pairs}
    settings = {"shard_count": None, "memory_bytes": MEMORY_BYTES} | overrides
    broker = Crowded(options.folder, **settings)
    broker.program = options.program
    broker.start()
    say(address=broker.address, loads=[load.id for load in chosen])
    for load in chosen:
        input()
        flood = load.flood(broker)
        say(ready=load.id)
        input()
        with ThreadPoolExecutor(1) as thread:
            was_served = thread.submit(send, broker, load, flood, options.seconds).result()
        broker.check()
        say(was_served=was_served, replies=flood.reply_count)
    # The healthy client has yet to read its records back.
    input()
    broker.kill()


if __name__ == "__main__":
    main()
