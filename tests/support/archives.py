"""What the archives of earlier releases in tests/data have in common."""

from .broker import KIB, ROOT

VALUES = [b"%d " % number * 50 for number in range(30)]
KEPT = {"retention.ms": "-1", "segment.bytes": str(KIB)}
COMPACTED = {"cleanup.policy": "compact", "segment.bytes": KIB, "min.cleanable.dirty.ratio": 0}
FOR_EVER = {"offsets_retention_minutes": 2**31 - 1, "producer_id_expiration_ms": 2**31 - 1}


def archives(pattern):
    found = sorted((ROOT / "tests/data").glob(pattern))
    assert found, f"tests/data has no {pattern}"
    return found
