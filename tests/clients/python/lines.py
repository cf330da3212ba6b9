"""The interface that tests/clients/README.md describes."""

import select
import sys

HEARTBEAT_MS = 200
POLL_MS = 100


def from_word(word):
    return None if word == "-" else bytes.fromhex(word)


def to_word(data):
    return "-" if data is None else data.hex()


def parse(line):
    """Returns keyword arguments, which happen to suit all three libraries."""
    partition, key, value, *words = line.split()
    headers = list(zip(words[::2], map(from_word, words[1::2]), strict=True))
    record = {"key": from_word(key), "value": from_word(value), "headers": headers}
    return record if partition == "-" else record | {"partition": int(partition)}


def format_line(partition, key, value, headers):
    words = ["-" if partition is None else str(partition), to_word(key), to_word(value)]
    return " ".join(words + [f"{name} {to_word(data)}" for name, data in headers or ()])


def say(*words):
    print(*words, flush=True)


def print_polled(polled):
    """Takes what kafka-python and aiokafka return: the records of each partition."""
    for records in polled.values():
        for each in records:
            say(format_line(each.partition, each.key, each.value, each.headers))


def member_settings(address, group, name):
    """As kafka-python and aiokafka spell them."""
    return {
        "bootstrap_servers": address,
        "group_id": group,
        "client_id": name,
        "auto_offset_reset": "earliest",
        "enable_auto_commit": False,
        "heartbeat_interval_ms": HEARTBEAT_MS,
    }


def turns():
    """Yields the words of an order, or none if none is waiting, until standard input ends."""
    while True:
        if not select.select([sys.stdin], [], [], 0)[0]:
            yield []
        elif line := sys.stdin.readline():
            yield line.split()
            say("done")
        else:
            return


def main(produce, consume, member):
    command, address, topic, *rest = sys.argv[1:]
    if command == "produce":
        codec = None if rest[0] == "none" else rest[0]
        for partition, offset in produce(address, topic, codec, map(parse, sys.stdin)):
            print(partition, offset)
    elif command == "consume":
        for record in consume(address, topic, *map(int, rest)):
            print(format_line(*record))
    else:
        member(address, topic, *rest)
