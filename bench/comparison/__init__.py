"""The parts of bench/compare."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build-bench"
MILLRACE = BUILD / "src/cli/millrace"
FLOOR = BUILD / "bench/floor/floor"
KAFKA = ROOT / "tools/kafka"
# The tests keep to the release that tools/kafka runs by default.
KAFKA_VERSION = "4.4.0"

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

Metrics = dict[str, float]


class BenchmarkError(Exception):
    """A run that cannot give an honest figure."""
