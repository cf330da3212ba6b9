"""lz4 frames, with blocks from liblz4 and from a writer that can break the rules for a block."""

import ctypes
from random import Random

import lz4.block
import lz4.frame

from .case import (
    SUFFIX,
    TEXT,
    Case,
    expand,
    fit,
    little,
    mutate,
    prefix,
    random_matches,
    random_value,
    record,
    sometimes_mutate,
)

USUAL, BLOCK_CHECKSUMS, HAS_SIZE, HAS_CHECKSUM = 0x60, 0x10, 0x08, 0x04
BLOCK_BYTES = 65536
XXHASH = ctypes.CDLL("libxxhash.so.0")


def xxh32(data: bytes) -> bytes:
    return little(XXHASH.XXH32(data, ctypes.c_size_t(len(data)), 0) % 2**32, 4)


def frame(blocks: list[tuple[bytes, bool]], flags: int = USUAL, body: bytes = b"") -> bytes:
    """Takes each block with whether it is compressed. The size and checksum are those of `body`."""
    descriptor = bytes([flags, 0x40]) + (little(len(body), 8) if flags & HAS_SIZE else b"")
    data = b"\x04\x22\x4d\x18" + descriptor + xxh32(descriptor)[1:2]
    for block, is_compressed in blocks:
        data += little(len(block) | (not is_compressed) << 31, 4) + block
        data += xxh32(block) if flags & BLOCK_CHECKSUMS else b""
    return data + bytes(4) + (xxh32(body) if flags & HAS_CHECKSUM else b"")


def long_length(length: int) -> bytes:
    return b"" if length < 15 else b"\xff" * ((length - 15) // 255) + bytes([(length - 15) % 255])


def block_of(matches: list, last_literals: bytes) -> bytes:
    data = b""
    for literals, offset, length in matches:
        data += bytes([min(len(literals), 15) << 4 | min(length - 4, 15)])
        data += long_length(len(literals)) + literals + little(offset, 2) + long_length(length - 4)
    size = len(last_literals)
    return data + bytes([min(size, 15) << 4]) + long_length(size) + last_literals


def decode(payload: bytes) -> bytes | None:
    try:
        return lz4.frame.decompress(payload)
    except (RuntimeError, MemoryError, ValueError):
        return None


def from_library(random: Random) -> tuple[list[bytes], int]:
    value = random_value(random)
    mode = random.choice(["default", "fast", "high_compression"])
    options = {"mode": mode, "compression": random.randint(1, 12), "store_size": False}
    step = BLOCK_BYTES - 300  # so that even noise fits in a block
    parts = [value[start : start + step] for start in range(0, len(value), step)]
    return [lz4.block.compress(part, **options) for part in parts], len(value)


def by_hand(random: Random) -> tuple[list[bytes], int]:
    matches, last = random_matches(random, 4, 1000), random.randbytes(random.randint(0, 13))
    size = len(expand(matches)) + len(last)
    match random.randrange(4):
        case 0:
            index = random.randrange(len(matches))
            matches[index] = (matches[index][0], 0, matches[index][2])
        case 1:
            # The rules for a block's end matter most when it is nearly as large as it may be.
            filler = BLOCK_BYTES - size - 1 + random.randint(-14, 2)
            matches.insert(0, (b"x", 1, filler))
            size += filler + 1
    return [block_of(matches, last)], size


def generate(random: Random) -> Case:
    is_from_library = random.random() < 0.5
    intact, size = from_library(random) if is_from_library else by_hand(random)
    blocks = [(sometimes_mutate(random, block, 0.4), True) for block in intact]
    if random.random() < 0.1:
        blocks.insert(random.randint(0, len(blocks)), random.choice([(b"", False), (b"\0", True)]))
    flags = USUAL | random.choice([0, BLOCK_CHECKSUMS])
    sound = is_from_library and [block for block, _ in blocks] == intact

    def build(start: bytes, more_flags: int = 0, body: bytes = b"") -> bytes:
        return frame([(start, False), *blocks, (SUFFIX, False)], flags | more_flags, body)

    payload, body = fit(build, decode, size)
    if body is None:
        return Case("lz4", payload, sound=sound)
    start = body[: len(prefix(0))]
    if random.random() < 0.2:
        stated = random.choice([body, body, body + b"x", b""])
        payload = build(start, 1 << random.randrange(8), stated) + random.choice([b"", payload])
        payload = mutate(random, payload) if random.random() < 0.5 else payload
        return Case("lz4", payload, decode(payload))
    checksummed = build(start, HAS_CHECKSUM | HAS_SIZE, body)
    return Case("lz4", payload, body, sound=sound, checksummed=checksummed)


def around(block: bytes, size: int, is_compressed: bool = True) -> Case:
    return Case("lz4", frame([(prefix(size), False), (block, is_compressed), (SUFFIX, False)]))


FAULTS = {
    "empty stored block": (around(b"", 0, is_compressed=False), "empty block"),
    "empty compressed block": (around(b"\0", 0), "empty block"),
    "offset of 0": (around(block_of([(TEXT, 0, 8)], TEXT), 2 * len(TEXT) + 8), "offset of 0"),
    "match at the end of a block": (around(block_of([(TEXT[:14], 9, 8)], b""), 22), "its end"),
    "wrong size": (
        Case("lz4", frame([(record(TEXT), False)], USUAL | HAS_SIZE, TEXT)),
        "stated size",
    ),
    "wrong checksum": (
        Case("lz4", frame([(record(TEXT), False)], USUAL | HAS_CHECKSUM, TEXT)),
        "checksum",
    ),
}
