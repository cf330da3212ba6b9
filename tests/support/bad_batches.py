"""Batches that no broker should store."""

from .batches import CONTROL, Record, batch, encode_record, flip, old_message, sized, wrap
from .codec import zigzag
from .errors import Error

MALFORMED = {Error.CORRUPT_MESSAGE, Error.INVALID_RECORD}


def numbered(*offset_deltas):
    return b"".join(encode_record(Record(b"value"), delta) for delta in offset_deltas)


def record_of(*fields):
    """One record with these bytes after its attributes and deltas."""
    return sized(bytes(3) + b"".join(fields))


NULL, NO_HEADERS = zigzag(-1), zigzag(0)

# The records of a batch, and how many its header claims.
BAD_RECORDS = {
    "fewer than claimed": (numbered(0, 1), 3),
    "more than claimed": (numbered(0, 1, 2), 2),
    "last one cut short": (numbered(0, 1)[:-3], 2),
    "bytes after the last": (numbered(0) + b"\0", 1),
    "negative length": (zigzag(-5) + bytes(10), 1),
    "value overruns": (record_of(NULL, zigzag(100), b"short", NO_HEADERS), 1),
    "key overruns": (record_of(zigzag(100), b"short", NULL, NO_HEADERS), 1),
    "spare bytes inside": (record_of(NULL, NULL, NO_HEADERS, b"spare"), 1),
    "negative header count": (record_of(NULL, NULL, zigzag(-1)), 1),
    "missing headers": (record_of(NULL, NULL, zigzag(1000)), 1),
    "null header name": (record_of(NULL, NULL, zigzag(1), NULL, NULL), 1),
    "endless varint": (record_of(b"\xff" * 20), 1),
}

# The offset deltas of a batch's records. Kafka renumbers or accepts these, but refusing them is
# just as safe.
BAD_OFFSETS = {
    "gap": (0, 2, 2),
    "repeat": (0, 0, 2),
    "backwards": (2, 1, 0),
    "negative": (-1, 1, 2),
}

BAD_BATCHES = {
    "bad CRC": (flip(batch(b"value"), -2), {Error.CORRUPT_MESSAGE}),
    "bad CRC, compressed": (flip(batch(b"value", codec="zstd"), 17), {Error.CORRUPT_MESSAGE}),
    "control batch": (batch(Record(bytes(6), bytes(4)), flags=CONTROL), {Error.INVALID_RECORD}),
    "two batches": (batch(b"a") + batch(b"b"), {Error.INVALID_RECORD}),
    "message format 1": (old_message(bytes(100), magic=1), {Error.INVALID_RECORD}),
    "no records": (wrap(b"", records=0), {Error.INVALID_RECORD}),
    "count and last offset differ": (
        batch(b"a", b"b", last_offset_delta=5),
        {Error.INVALID_RECORD},
    ),
    "negative count": (batch(b"a", count=-1, last_offset_delta=-2), {Error.INVALID_RECORD}),
    "producer without a sequence": (batch(b"a", producer_id=1, epoch=0), {Error.INVALID_RECORD}),
    "empty": (b"", MALFORMED),
    "cut short": (batch(b"value")[:-1], MALFORMED),
    "half a header": (batch(b"value")[:30], MALFORMED),
}

# Kafka closes the connection on some of these, and answers others with UNKNOWN_SERVER_ERROR.
UNREADABLE_BATCHES = {
    "null": None,
    "format from the future": batch(b"a", magic=3),
    "unknown codec": batch(b"a", attributes=7),
    "negative length": batch(b"a", length=-1),
    "length within the header": batch(b"a", length=10),
    "length beyond the request": batch(b"a", length=100_000),
}
