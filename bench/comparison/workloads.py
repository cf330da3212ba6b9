"""The shapes of the load, and of the topics that take it."""

from dataclasses import dataclass, replace

from . import GIB, KIB, MIB

# A topic's segments add up to this, so each run rolls and deletes them, and three topics fit in
# 30 GB. A partition keeps between half a segment and one and a half.
SEGMENTS_BYTES = 2 * GIB
SMALLEST_SEGMENT_BYTES = 2 * MIB


@dataclass(frozen=True)
class Shape:
    """What `millrace bench` sends."""

    record_bytes: int
    batch_bytes: int
    partitions: int
    producers: int
    batches_per_request: int = 1
    in_flight: int = 5
    consumers: int = 0
    codec: str = "none"
    payload: str = "random"
    stored_codec: str | None = None
    segment_bytes: int | None = None
    kept_bytes: int | None = None
    replicas: int = 1

    def arguments(self) -> list[str]:
        mode = ["end-to-end", f"--consumers={self.consumers}"] if self.consumers else ["produce"]
        rewriting = [f"--topic-config=compression.type={self.stored_codec}"]
        return [
            *mode,
            *(rewriting if self.stored_codec else []),
            f"--record-size={self.record_bytes}",
            f"--batch-size={self.batch_bytes}",
            f"--partitions={self.partitions}",
            f"--replication-factor={self.replicas}",
            f"--producers={self.producers}",
            f"--batches-per-request={self.batches_per_request}",
            f"--in-flight={self.in_flight}",
            f"--codec={self.codec}",
            f"--payload={self.payload}",
        ]

    def retention(self) -> list[str]:
        share = SEGMENTS_BYTES // (self.partitions * self.replicas)
        segment_bytes = self.segment_bytes or max(share, SMALLEST_SEGMENT_BYTES)
        kept_bytes = self.kept_bytes // self.partitions if self.kept_bytes else segment_bytes // 2
        return [
            f"--topic-config=segment.bytes={segment_bytes}",
            f"--topic-config=retention.bytes={kept_bytes}",
        ]


BULK = Shape(KIB, MIB, partitions=16, producers=4)
KEYED = Shape(200, 2 * KIB, partitions=1000, producers=100, batches_per_request=16)
SINGLE = Shape(200, 1, partitions=16, producers=500)
ZIPPED = Shape(200, 64 * KIB, partitions=16, producers=4, payload="log")

SHAPES = {
    "bulk": BULK,
    "kcat/bulk": replace(BULK, producers=1),
    "keyed": KEYED,
    "single": SINGLE,
    "zipped/gzip": replace(ZIPPED, codec="gzip"),
    "zipped/lz4": replace(ZIPPED, codec="lz4"),
    "zipped/zstd": replace(ZIPPED, codec="zstd"),
    "recompressed/gzip": replace(ZIPPED, stored_codec="gzip"),
    "recompressed/lz4": replace(ZIPPED, stored_codec="lz4"),
    "recompressed/zstd": replace(ZIPPED, stored_codec="zstd"),
    "tail": replace(BULK, consumers=3),
    "replicated/bulk": replace(BULK, replicas=3),
    "replicated/keyed": replace(KEYED, replicas=3),
    "replicated/waiting": Shape(200, 1, partitions=1, producers=1, in_flight=1, replicas=3),
    "device": Shape(200, 3 * KIB, partitions=16, producers=4),
    "failover": Shape(200, 1, partitions=1000, producers=1, batches_per_request=100, replicas=3),
    # The timed workloads use the Java producer's default batch size.
    "backlog": Shape(KIB, 16 * KIB, partitions=16, producers=4),
    "latency": Shape(KIB, 16 * KIB, partitions=16, producers=4, consumers=1),
    "groups": Shape(KIB, 16 * KIB, partitions=16, producers=4),
    "quota": Shape(KIB, 16 * KIB, partitions=16, producers=4),
    "isolation": Shape(100, 1, partitions=4, producers=1),
    "footprint": BULK,
    "scaling/partitions": KEYED,
    "scaling/connections": SINGLE,
    "scaling/stored": BULK,
    "scaling/shards": SINGLE,
}
SHAPES |= {f"dpdk/{name}": SHAPES[name] for name in ("single", "bulk", "tail")}
SHAPES |= {f"tls/{name}": SHAPES[name] for name in ("bulk", "tail")}
