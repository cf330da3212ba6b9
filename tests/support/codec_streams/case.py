"""What the generators share. Most of their streams hold one record, whose value is what varies."""

from dataclasses import dataclass
from random import Random

from ..batches import wrap

TEXT = b"a record that says the same, and the same again, and the same"
WORDS = b"GET PUT /api/v2/orders status=200 host=web- INFO served in ms trace=".split()
PREFIX_BYTES = 12
SUFFIX = b"\0"  # the record has no headers


@dataclass
class Case:
    codec: str
    payload: bytes
    # What Debian's library for the codec makes of the payload, or None if it refuses it.
    body: bytes | None = None
    count: int = 1
    # The payload follows the format, as a real producer's does, so the broker must take it.
    sound: bool = False
    # The same stream with a checksum of `body`. If the broker takes one it must take both, which
    # shows that the bytes that it validated are `body`.
    checksummed: bytes | None = None

    def batch(self, timestamp: int, payload: bytes | None = None) -> bytes:
        times = {"base_timestamp": timestamp, "max_timestamp": timestamp}
        return wrap(self.payload if payload is None else payload, self.count, self.codec, **times)


def little(number: int, size: int) -> bytes:
    return number.to_bytes(size, "little")


def varint(number: int, size: int = 1) -> bytes:
    """An unsigned varint of at least `size` bytes."""
    size = max(size, -(-number.bit_length() // 7))
    return bytes(number >> 7 * i & 0x7F | (0x80 if i < size - 1 else 0) for i in range(size))


def prefix(value_bytes: int) -> bytes:
    """What precedes a record's value. It is PREFIX_BYTES long, whatever the value's size."""
    value_bytes = max(value_bytes, 0)
    return varint(2 * (value_bytes + 9), 4) + b"\0\0\0\1" + varint(2 * value_bytes, 4)


def record(value: bytes) -> bytes:
    return prefix(len(value)) + value + SUFFIX


def fit(build, decode, value_bytes: int) -> tuple[bytes, bytes | None]:
    """
    Returns a payload and its body. `build` takes the record's prefix, which is made to suit what
    `decode` gets, so that damage which changes the value's size still leaves a valid record.
    """
    body = decode(build(prefix(value_bytes)))
    if body is not None:
        value_bytes = len(body) - PREFIX_BYTES - len(SUFFIX)
    payload = build(prefix(value_bytes))
    return payload, decode(payload)


def random_value(random: Random, most_bytes: int = 300_000) -> bytes:
    """Text, noise, skewed bytes and runs, so that compressors use all their kinds of block."""
    size = min(int(2 ** random.uniform(2, 18.2 if random.random() < 0.1 else 12)), most_bytes)
    kinds = random.sample(range(5), random.randint(1, 3))
    value = bytearray()
    while len(value) < size:
        length = random.randint(1, max(size // 8, 8))
        match random.choice(kinds):
            case 0:
                words = random.choices(WORDS, k=length // 6 + 1)
                value += b"".join(word + b"%d" % random.getrandbits(5) for word in words)
            case 1:
                value += random.randbytes(length)
            case 2:
                value += bytes(random.choices(range(40), [0.8**i for i in range(40)], k=length))
            case 3:
                value += (random.randbytes(random.randint(1, 20)) * length)[:length]
            case 4:
                value += value[random.randint(0, len(value)) :][:length] + b"."
    return bytes(value[:size])


def random_matches(random: Random, shortest: int, longest: int) -> list[tuple[bytes, int, int]]:
    """Triples of literals, an offset and a length, as every codec's blocks have."""
    matches, size = [], 0
    for _ in range(random.choice([1, 2, 5, 40])):
        literals = random.randbytes(random.choice([0, 1, 3, 14, 15, 16, 70, 300]) or size == 0)
        size += len(literals)
        offset = random.randint(1, min(size, random.choice([4, 20, 30_000])))
        length = min(shortest + random.choice([0, 1, 7, 14, 15, 16, 254, 270]), longest)
        matches.append((literals, offset, length))
        size += length
    return matches


def expand(matches: list[tuple[bytes, int, int]]) -> bytes:
    value = bytearray()
    for literals, offset, length in matches:
        value += literals
        value += (value[-offset:] * (length // offset + 1))[:length]
    return bytes(value)


def mutate(random: Random, data: bytes) -> bytes:
    """Makes a few small changes, most often near the ends, where the headers are."""
    changed = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        if not changed:
            break
        near = random.randrange(min(len(changed), random.choice([6, 40])))
        at = random.choice([near, len(changed) - 1 - near, random.randrange(len(changed))])
        match random.randrange(8):
            case 0:
                changed[at] = random.choice([0, 1, 0x7F, 0x80, 0xFF, random.getrandbits(8)])
            case 1:
                changed[at : at + 1] = random.randbytes(random.choice([0, 2]))
            case _:
                changed[at] ^= 1 << random.randrange(8)
    return bytes(changed)


def sometimes_mutate(random: Random, data: bytes, chance: float) -> bytes:
    return mutate(random, data) if random.random() < chance else data
