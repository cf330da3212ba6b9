"""Writes seeded, well-formed messages for every API and version, as C, for tests and fuzzers.

It shares only the schema with the codec, so each checks the other. Every message is in the
canonical form that an encoder writes, so decoding and encoding it must give the same bytes.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from random import Random

from c_text import block
from schema import FIXED_TYPES, Api, Field, Struct, Versions, read_api

SAMPLES_PER_VERSION = 8


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


class Sampler:
    """Makes random messages of one version."""

    def __init__(self, message: Struct, version: int, random: Random) -> None:
        self.version = Versions(version, version)
        self.compact = bool(message.flexible & self.version)
        self.random = random

    def length(self, value: int, classic_bytes: int) -> bytes:
        if self.compact:
            return varint(value + 1)
        return value.to_bytes(classic_bytes, "big", signed=True)

    def item(self, member: Field) -> bytes:
        if member.struct:
            return self.struct(member.struct)
        if member.type == "bool":
            return bytes([self.random.randrange(2)])
        if member.type in FIXED_TYPES:
            return self.random.randbytes(FIXED_TYPES[member.type][1])
        size = self.random.choice([0, 1, 2, 5, 9, 126, 127])
        letters = bytes(self.random.choices(b"abcdefgh", k=size))
        return self.length(size, 2 if member.type == "string" else 4) + letters

    def value(self, member: Field) -> bytes:
        nullable = bool(member.nullable & self.version) and member.type != "records"
        null = nullable and self.random.randrange(4) == 0
        if member.is_array:
            count = -1 if null else self.random.randrange(4)
            return self.length(count, 4) + b"".join(self.item(member) for _ in range(count))
        if member.struct and nullable:
            return b"\xff" if null else b"\x01" + self.item(member)
        return self.length(-1, 2 if member.type == "string" else 4) if null else self.item(member)

    def tags(self, struct: Struct) -> bytes:
        chosen = []
        for member in struct.tagged:
            if not member.versions & self.version or self.random.randrange(2):
                continue
            value = self.value(member)
            if member.type == "bool":
                value = b"\x00" if member.default == "true" else b"\x01"
            elif len(value) == 1:
                continue  # null, empty or one byte: it may be the default, which is left out
            chosen.append(varint(member.tag or 0) + varint(len(value)) + value)
        return varint(len(chosen)) + b"".join(chosen)

    def struct(self, struct: Struct) -> bytes:
        body = b"".join(self.value(f) for f in struct.untagged if f.versions & self.version)
        return body + self.tags(struct) if self.compact else body


def rows(api: Api) -> Iterator[str]:
    random = Random(api.key)
    for is_response, message in enumerate([api.request, api.response]):
        for version in range(message.versions.first, message.versions.last + 1):
            for _ in range(SAMPLES_PER_VERSION):
                body = Sampler(message, version, random).struct(message)
                text = "".join(f"\\x{byte:02x}" for byte in body)
                yield f'{{{api.key}, {version}, {is_response}, "{text}", {len(body)}}},'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schema_folder", type=Path)
    parser.add_argument("header", type=Path)
    arguments = parser.parse_args()
    apis = [read_api(path) for path in sorted(arguments.schema_folder.glob("*.schema"))]
    fields = ["int16_t key, version;", "bool is_response;", "const char *body;", "size_t size;"]
    samples = [row for api in apis for row in rows(api)]
    lines = [
        *block("struct message_sample", fields, "};"),
        *block("static const struct message_sample message_samples[] =", samples, "};\n"),
    ]
    arguments.header.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
