"""Snappy blocks, bare or in xerial's framing, from libsnappy and with every kind of element."""

import struct
from random import Random

import snappy

from ..batches import XERIAL_HEADER, decompress_snappy
from ..codec import frame
from .case import (
    SUFFIX,
    TEXT,
    Case,
    expand,
    fit,
    little,
    random_matches,
    random_value,
    record,
    sometimes_mutate,
    varint,
)

# A literal whose length, 2^32, is 0 to a decoder that counts in 32 bits.
WRAPPING_LITERAL = b"\xfc\xff\xff\xff\xff"


def literal(data: bytes, length_bytes: int = 0) -> bytes:
    if length_bytes == 0 and len(data) <= 60:
        return bytes([len(data) - 1 << 2]) + data
    length_bytes = max(length_bytes, 1 if len(data) <= 256 else 2)
    return bytes([59 + length_bytes << 2]) + little(len(data) - 1, length_bytes) + data


def copy(random: Random, offset: int, length: int) -> bytes:
    if 4 <= length < 12 and offset < 2048 and random.random() < 0.5:
        return bytes([offset >> 8 << 5 | length - 4 << 2 | 1, offset & 0xFF])
    kind = random.choice([2, 3])
    return bytes([length - 1 << 2 | kind]) + little(offset, 2 * kind - 2)


def by_hand(random: Random, is_odd: bool) -> tuple[bytes, int]:
    """Returns a block's elements, and the size of what they give."""
    matches, elements = random_matches(random, 1, 64), []
    for literals, offset, length in matches:
        elements += [literal(literals, random.randint(0, 4))] if literals else []
        elements.append(copy(random, offset, length))
    size = len(expand(matches))
    if is_odd:
        odd, length = random.choice([(WRAPPING_LITERAL, 0), (copy(random, 0, 8), 8)])
        elements.insert(random.randint(0, len(elements)), odd)
        size += length
    return b"".join(elements), size


def xerial(blocks: list[bytes], version: int = 1, oldest_version: int = 1) -> bytes:
    versions = struct.pack(">ii", version, oldest_version)
    return XERIAL_HEADER[:8] + versions + b"".join(map(frame, blocks))


def decode(payload: bytes) -> bytes | None:
    try:
        return decompress_snappy(payload)
    except Exception:  # The libraries raise several unrelated kinds.
        return None


def generate(random: Random) -> Case:
    is_odd = random.random() < 0.2
    if is_odd or random.random() < 0.5:
        intact, size = by_hand(random, is_odd)
    else:
        value = random_value(random)
        intact, size = snappy.compress(value)[len(varint(len(value))) :], len(value)
    elements = sometimes_mutate(random, intact, 0.4)
    is_bare, size_bytes = random.random() < 0.4, random.choice([1, 1, 5])
    versions = [random.choice([1] * 12 + [0, -1, 2, 1 << 24]) for _ in range(2)]
    spare = random.choice([[]] * 8 + [[b"\0"], [b""]])

    def build(start: bytes) -> bytes:
        if is_bare:
            total = varint(len(start) + size + len(SUFFIX), size_bytes)
            return total + literal(start) + elements + literal(SUFFIX)
        middle = varint(size, size_bytes) + elements
        blocks = [snappy.compress(start), *spare, middle, snappy.compress(SUFFIX), *spare]
        return xerial(blocks, *versions)

    built, _ = fit(build, decode, size)
    payload = sometimes_mutate(random, built, 0.1)
    is_usual = not is_odd and not spare and versions == [1, 1]
    sound = is_usual and elements == intact and payload == built
    return Case("snappy", payload, decode(payload), sound=sound)


FAULTS = {
    # Java reads the two as one stream, but librdkafka takes the second header for a block's size.
    "two xerial headers": (
        Case("snappy", b"".join(xerial([snappy.compress(each)]) for each in (record(TEXT), b""))),
        "cut short",
    ),
}
