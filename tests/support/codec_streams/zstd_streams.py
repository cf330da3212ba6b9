"""zstd frames, with blocks from libzstd, damaged or not, and small ones written by hand."""

import ctypes
from itertools import pairwise
from random import Random

import zstandard

from .case import (
    PREFIX_BYTES,
    SUFFIX,
    TEXT,
    Case,
    fit,
    little,
    prefix,
    random_value,
    record,
    sometimes_mutate,
)

MAGIC = b"\x28\xb5\x2f\xfd"
RAW, RLE, COMPRESSED = range(3)
HAS_CHECKSUM, SINGLE_SEGMENT, HAS_SIZE = 0x04, 0x20, 0x80
ALL_RLE_TABLES = 0x54
SKIPPABLE = b"\x53\x2a\x4d\x18" + little(3, 4) + b"abc"
XXHASH = ctypes.CDLL("libxxhash.so.0")

Block = tuple[int, int, bytes]  # the type, the size in the header, and the content


def block(kind: int, content: bytes) -> Block:
    return kind, len(content), content


def frame(blocks: list[Block], window_bits: int = 21, flags: int = 0, body: bytes = b"") -> bytes:
    """The size and checksum are those of `body`."""
    data = MAGIC + bytes([flags] if flags & SINGLE_SEGMENT else [flags, window_bits - 10 << 3])
    data += little(len(body), 4) if flags & HAS_SIZE else b""
    for number, (kind, size, content) in enumerate(blocks, 1):
        data += little(size << 3 | kind << 1 | (number == len(blocks)), 3) + content
    checksum = XXHASH.XXH64(body, ctypes.c_size_t(len(body)), ctypes.c_uint64(0)) % 2**32
    return data + (little(checksum, 4) if flags & HAS_CHECKSUM else b"")


def blocks_of(data: bytes) -> list[Block]:
    blocks, at = [], zstandard.frame_header_size(data)
    while at < len(data):
        header = int.from_bytes(data[at : at + 3], "little")
        kind, size = header >> 1 & 3, header >> 3
        end = at + 3 + (1 if kind == RLE else size)
        blocks.append((kind, size, data[at + 3 : end]))
        at = end
    return blocks


def decode(payload: bytes) -> bytes | None:
    try:
        reader = zstandard.ZstdDecompressor().stream_reader(payload, read_across_frames=True)
        return reader.read(1 << 22)
    except zstandard.ZstdError:
        return None


def raw_literals(data: bytes) -> bytes:
    return little(len(data) << 4 | 0b0100, 2) + data


def backward(bits: str) -> bytes:
    """A stream from which a decoder reads these bits in order."""
    return little(int("1" + bits, 2), len(bits) // 8 + 1)


def one_match(
    literals: bytes, value: int, bits_over: int = 0, modes: int = ALL_RLE_TABLES
) -> Block:
    """Up to 15 literals, then 8 bytes from an offset of `value` - 3, or from a recent one."""
    bits = f"{value:b}"[1:]
    codes = bytes([len(literals), len(bits), 8 - 3])
    bits = bits + "0" * bits_over if bits_over >= 0 else bits[:bits_over]
    return block(COMPRESSED, raw_literals(literals) + bytes([1, modes]) + codes + backward(bits))


def huffman_literals(quarters: list[str], count: int) -> Block:
    """Four streams of the bytes 0 to 15, each of which has a word of four bits."""
    streams = [backward(bits) for bits in quarters]
    tree = bytes([127 + 15]) + b"\x11" * 7 + b"\x10"
    content = tree + b"".join(little(len(each), 2) for each in streams[:3]) + b"".join(streams)
    return block(COMPRESSED, little(len(content) << 14 | count << 4 | 0b0110, 3) + content + b"\0")


def from_library(random: Random, window_bits: int) -> tuple[list[Block], int]:
    value = random_value(random)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        random.randint(-5, 22), source_size=len(value), window_log=min(window_bits, 18)
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    cuts = [0, *sorted(random.choices(range(len(value)), k=random.choice([0, 0, 3]))), len(value)]
    data = b""
    for start, end in pairwise(cuts):
        data += compressor.compress(value[start:end])
        data += compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    return blocks_of(data + compressor.flush()), len(value)


def by_hand(random: Random) -> tuple[list[Block], int]:
    runs = [(RLE, 1000, random.randbytes(1)) for _ in range(random.choice([0, 1, 2, 4, 150]))]
    size = 1000 * len(runs)
    if random.random() < 0.3:
        lengths = [400 + random.choice([0, 0, 0, 0, -4, -1, 4, -64]) for _ in range(4)]
        quarters = [f"{random.getrandbits(length):0{length}b}" for length in lengths]
        return [*runs, huffman_literals(quarters, 400)], size + 400
    literals = random.randbytes(random.choice([0, 1, 15]))
    value = random.choice([1, 2, 3, 4, random.randint(4, size + 20)])
    sequence = one_match(literals, value, random.choice([0, 0, 0, -1, 1]))
    return [*runs, sequence], size + len(literals) + 8


def generate(random: Random) -> Case:
    window_bits = random.choice([10, 11, 14, 17, 21, 27])
    is_from_library = random.random() < 0.8
    intact, size = from_library(random, window_bits) if is_from_library else by_hand(random)
    blocks = list(intact)
    index = random.randrange(len(blocks))
    if blocks[index][0] == COMPRESSED:
        blocks[index] = block(COMPRESSED, sometimes_mutate(random, blocks[index][2], 0.7))
    if random.random() < 0.1:
        contents = [b"", b"\0\0", b"\0\x80\0", b"\0\x80\0" + bytes([ALL_RLE_TABLES, 0, 0, 0])]
        empty = [block(RAW, b""), (RLE, 0, b"x"), *(block(COMPRESSED, each) for each in contents)]
        blocks.insert(random.randint(0, len(blocks)), random.choice(empty))
    sound = is_from_library and blocks == intact

    def build(start: bytes, flags: int = 0, body: bytes = b"", bits: int = window_bits) -> bytes:
        return frame([block(RAW, start), *blocks, block(RAW, SUFFIX)], bits, flags, body)

    payload, body = fit(build, decode, size)
    if body is None:
        return Case("zstd", payload, sound=sound)
    start = body[:PREFIX_BYTES]
    if random.random() < 0.75:
        checksummed = build(start, HAS_CHECKSUM, body)
        return Case("zstd", payload, body, sound=sound, checksummed=checksummed)
    flags = random.choice([0, HAS_SIZE, HAS_SIZE | SINGLE_SEGMENT, 1 << random.randrange(8)])
    stated = random.choice([body, body, body, body[1:], body + b"x"])
    frames = [build(start, flags, stated, random.choice([10, 17, 27, 28, 31]))]
    if random.random() < 0.3:
        cut = random.randint(0, len(body))
        frames = [zstandard.compress(body[:cut]), zstandard.compress(body[cut:])]
    for _ in range(random.choice([0, 0, 1, 2])):
        spare = random.choice([SKIPPABLE, zstandard.compress(b"")])
        frames.insert(random.randint(0, len(frames)), spare)
    payload = sometimes_mutate(random, b"".join(frames), 0.3)
    return Case("zstd", payload, decode(payload))


def around(blocks: list[Block], size: int, window_bits: int = 21) -> Case:
    return Case("zstd", frame([block(RAW, prefix(size)), *blocks, block(RAW, SUFFIX)], window_bits))


def faults() -> dict[str, tuple[Case, str]]:
    body, quarter = record(TEXT), "0110" * 100
    # In format 0.7, a block's header is big-endian with the type on top, and type 3 ends the frame.
    legacy = b"\x27\xb5\x2f\xfd\0\x58" + (1 << 22 | len(body)).to_bytes(3) + body + b"\xc0\0\0"
    run = (RLE, 1000, b"x")
    return {
        "sequences that run out of bits": (
            around([run, one_match(b"abc", 16, bits_over=-1)], 1011),
            "sequences do not end",
        ),
        "literals that run out of bits": (
            around([huffman_literals([quarter[:-8], quarter, quarter, quarter], 400)], 400),
            "literals do not end",
        ),
        "reserved bits": (
            around([one_match(b"abc", 4, modes=ALL_RLE_TABLES | 1)], 11),
            "reserved bits",
        ),
        "offset of 0": (around([one_match(b"", 3)], 8), "offset of 0"),
        "offset beyond the window": (
            around([run] * 5 + [one_match(b"", 4500)], 5008, window_bits=10),
            "beyond its window",
        ),
        "tables for no sequences": (
            around([block(COMPRESSED, b"\0\x80\0" + bytes([ALL_RLE_TABLES, 0, 0, 0]))], 0),
            "sequences section",
        ),
        "compressed block of no bytes": (around([block(COMPRESSED, b"")], 0), "literals section"),
        "legacy format": (Case("zstd", legacy), "standard format"),
        "large window with a stated size": (
            Case("zstd", frame([block(RAW, body)], 28, HAS_SIZE, body)),
            "window",
        ),
        "block larger than the window": (
            Case("zstd", frame([block(RAW, record(bytes(2000)))], 10, HAS_SIZE, bytes(2013))),
            "larger than its frame",
        ),
        "wrong size before an empty last block": (
            Case("zstd", frame([block(RAW, body), block(RAW, b"")], 21, HAS_SIZE, bytes(1 << 20))),
            "stated size",
        ),
    }


FAULTS = faults()
