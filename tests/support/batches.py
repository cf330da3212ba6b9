"""Builds record batches, valid or not, and parses those that a broker hands back."""

import gzip
import struct
import time
import zlib
from collections import namedtuple
from dataclasses import dataclass, field

import lz4.frame
import snappy
import zstandard
from crc32c import crc32c

from .codec import Reader, frame, zigzag

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
XERIAL_HEADER = b"\x82SNAPPY\0" + struct.pack(">ii", 1, 1)

HEADER = struct.Struct(">qiibIhiqqqhii")
LENGTH_END, CRC_START, CRC_END = 12, 17, 21
Header = namedtuple(
    "Header",
    "base_offset length leader_epoch magic crc attributes last_offset_delta base_timestamp "
    "max_timestamp producer_id epoch sequence count",
)


@dataclass
class Record:
    value: bytes | None
    key: bytes | None = None
    headers: tuple = ()
    timestamp: int | None = field(default=None, compare=False)
    offset: int | None = field(default=None, compare=False)


def now_ms():
    return time.time_ns() // 1_000_000


def compress_xerial(data, block_bytes=32768):
    blocks = (data[start : start + block_bytes] for start in range(0, len(data), block_bytes))
    return XERIAL_HEADER + b"".join(frame(snappy.compress(block)) for block in blocks)


def decompress_snappy(data):
    if not data.startswith(XERIAL_HEADER[:8]):
        return snappy.decompress(data)
    reader, blocks = Reader(data[len(XERIAL_HEADER) :]), []
    while reader.left:
        blocks.append(snappy.decompress(reader.take(reader.number("int32"))))
    return b"".join(blocks)


COMPRESS = {
    "none": bytes,
    "gzip": gzip.compress,
    "snappy": snappy.compress,
    "xerial": compress_xerial,
    "lz4": lambda data: lz4.frame.compress(data, block_linked=False),
    "zstd": zstandard.compress,
}
DECOMPRESS = {
    "none": bytes,
    "gzip": gzip.decompress,
    "snappy": decompress_snappy,
    "lz4": lz4.frame.decompress,
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}


def sized(data):
    return zigzag(-1) if data is None else zigzag(len(data)) + data


def take_sized(reader):
    size = reader.zigzag()
    return None if size == -1 else reader.take(size)


def encode_record(record, offset_delta, timestamp_delta=0):
    headers = b"".join(sized(name.encode()) + sized(value) for name, value in record.headers)
    deltas = zigzag(timestamp_delta) + zigzag(offset_delta)
    content = sized(record.key) + sized(record.value) + zigzag(len(record.headers)) + headers
    return sized(b"\0" + deltas + content)


def wrap(payload, records=1, codec="none", flags=0, **header):
    """Puts a header with a good CRC before `payload`, which is compressed already."""
    timestamp = now_ms()
    attributes = flags | CODECS.index("snappy" if codec == "xerial" else codec)
    length = HEADER.size - LENGTH_END + len(payload)
    usual = Header(
        0, length, -1, 2, 0, attributes, records - 1, timestamp, timestamp, -1, -1, -1, records
    )
    data = HEADER.pack(*usual._replace(**header)) + payload
    return data[:CRC_START] + struct.pack(">I", crc32c(data[CRC_END:])) + data[CRC_END:]


def batch(*records, codec="none", **header):
    """A batch of Records or bare values. `header` replaces any field of the header."""
    records = [each if isinstance(each, Record) else Record(each) for each in records]
    now = now_ms()
    times = [now if record.timestamp is None else record.timestamp for record in records]
    body = b"".join(
        encode_record(record, delta, times[delta] - times[0])
        for delta, record in enumerate(records)
    )
    header = {"base_timestamp": times[0], "max_timestamp": max(times)} | header
    return wrap(COMPRESS[codec](body), len(records), codec, **header)


def old_message(value, magic, key=None, attributes=0, timestamp=None):
    """A message set of one message, in format 0 or 1."""
    stamp = struct.pack(">q", now_ms() if timestamp is None else timestamp) if magic else b""
    fields = (struct.pack(">i", -1) if each is None else frame(each) for each in (key, value))
    body = bytes([magic, attributes]) + stamp + b"".join(fields)
    return bytes(8) + frame(struct.pack(">I", zlib.crc32(body)) + body)


def flip(data, position):
    changed = bytearray(data)
    changed[position] ^= 0xFF
    return bytes(changed)


class Batch:
    def __init__(self, data, position):
        self.data = data
        self.position = position
        self.header = Header(*HEADER.unpack_from(data))
        assert self.header.magic == 2, self.header
        assert self.header.crc == crc32c(data[CRC_END:]), f"a bad CRC in {self.header}"
        self.codec = CODECS[self.header.attributes & 7]
        self.last_offset = self.header.base_offset + self.header.last_offset_delta

    def records(self):
        reader = Reader(DECOMPRESS[self.codec](self.data[HEADER.size :]))
        records = [self.parse_record(Reader(take_sized(reader))) for _ in range(self.header.count)]
        assert reader.left == 0
        return records

    def parse_record(self, reader):
        reader.take(1)
        timestamp = self.header.base_timestamp + reader.zigzag()
        if self.header.attributes & LOG_APPEND_TIME:
            timestamp = self.header.max_timestamp
        offset = self.header.base_offset + reader.zigzag()
        key, value = take_sized(reader), take_sized(reader)
        headers = [
            (take_sized(reader).decode(), take_sized(reader)) for _ in range(reader.zigzag())
        ]
        return Record(value, key, tuple(headers), timestamp, offset)


def parse_batches(data):
    """The whole batches in `data`. A fetch may end in part of one, and an active log in zeroes."""
    batches, position = [], 0
    while position + HEADER.size <= len(data):
        length = Header(*HEADER.unpack_from(data, position)).length
        end = position + LENGTH_END + length
        if length == 0 or end > len(data):
            break
        batches.append(Batch(data[position:end], position))
        position = end
    return batches


def parse_records(data):
    return [record for each in parse_batches(data) for record in each.records()]


def values_of(data):
    return [record.value for record in parse_records(data)]
