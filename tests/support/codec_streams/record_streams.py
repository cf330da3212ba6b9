"""The records inside a batch, with odd attributes, varints, sizes and headers."""

from random import Random

from ..batches import COMPRESS, LOG_APPEND_TIME, Batch, sized, wrap
from ..codec import zigzag
from .case import Case, sometimes_mutate, varint


def has_odd_names(body: bytes, count: int) -> bool:
    """Producers may put any bytes in a header's name, but consumers hand names over as text."""
    try:
        records = Batch(wrap(body, count), 0).records()
    except UnicodeDecodeError:
        return True
    except (AssertionError, AttributeError, IndexError, TypeError):
        return False  # the records are malformed
    return any("\0" in name for record in records for name, _ in record.headers)


def generate(random: Random) -> Case:
    is_odd = random.random() < 0.8

    def number(value: int, most_bytes: int = 5) -> bytes:
        """Sometimes padded, too long, or with bits that do not fit in the field's type."""
        bits = value << 1 ^ value >> 63
        if not is_odd or random.random() < 0.9:
            return varint(bits)
        excess = random.choice([0, 0, 0, 1 << (32 if most_bytes == 5 else 64)])
        return varint(bits | excess, random.choice([2, most_bytes, most_bytes, most_bytes + 1]))

    def field(data: bytes | None) -> bytes:
        if data is None:
            return number(random.choice([-1] * 20 + [-2]) if is_odd else -1)
        return number(len(data)) + data

    def data() -> bytes | None:
        return random.choice([None, b"", random.randbytes(random.randint(1, 200))])

    body, count = b"", random.randint(1, 3)
    for index in range(count):
        names = random.choices([b"", b"name"] * 9 + [None] * is_odd, k=random.randint(0, 2))
        content = bytes([random.choice([0, random.getrandbits(8)]) if is_odd else 0])
        content += number(random.choice([0, 7, -7, -(2**40), -(2**62)]), 10) + number(index)
        content += field(data()) + field(data()) + number(len(names))
        content += b"".join(field(name) + field(data()) for name in names)
        body += number(len(content)) + content
    mutated = sometimes_mutate(random, body, 0.3 * is_odd)
    body = body if has_odd_names(mutated, count) else mutated
    codec = random.choice(list(COMPRESS))
    return Case(codec, COMPRESS[codec](body), body, count, sound=not is_odd)


def with_headers(count: int) -> Case:
    return Case("none", sized(b"\0\0\0\1\1" + zigzag(count) + b"\0\1" * count))


FAULTS = {
    "a record's own LogAppendTime": (
        Case("none", sized(bytes([LOG_APPEND_TIME]) + b"\0\0\1\1\0")),
        "LogAppendTime",
    ),
    "too many headers": (with_headers(100_001), "100,000 headers"),
}
