"""The interface that tests/clients/README.md describes."""

import sys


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


def main(produce, consume):
    command, address, topic, *rest = sys.argv[1:]
    if command == "produce":
        codec = None if rest[0] == "none" else rest[0]
        for partition, offset in produce(address, topic, codec, map(parse, sys.stdin)):
            print(partition, offset)
    else:
        for record in consume(address, topic, *map(int, rest)):
            print(format_line(*record))
