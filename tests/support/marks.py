"""Marks and parameters that several test files use."""

import ctypes
import errno
import os

import pytest

from .schema import APIS

# Kafka 4 dropped the versions below these.
KAFKA_OLDEST = {
    "Produce": 3,
    "Fetch": 4,
    "ListOffsets": 1,
    "OffsetCommit": 2,
    "OffsetFetch": 1,
    "CreateTopics": 2,
    "DeleteTopics": 1,
    "OffsetForLeaderEpoch": 2,
    "DescribeConfigs": 1,
    "DescribeLogDirs": 1,
    "WriteTxnMarkers": 1,
    "CreateAcls": 1,
    "DescribeAcls": 1,
    "DeleteAcls": 1,
}

full = pytest.mark.full
millrace_only = pytest.mark.millrace_only
either_ending = pytest.mark.parametrize("ending", ["stop", "kill"])


def allows_io_uring():
    """A call of io_uring_setup with no parameters gives EFAULT, unless it is blocked."""
    ctypes.CDLL(None, use_errno=True).syscall(425, 1, None)
    return ctypes.get_errno() == errno.EFAULT


needs_io_uring = pytest.mark.skipif(not allows_io_uring(), reason="io_uring is blocked")


def needs_root(purpose):
    return pytest.mark.skipif(os.geteuid() != 0, reason=f"needs root to {purpose}")


def every_version(api, oldest=0):
    versions = [
        pytest.param(version, marks=[millrace_only] if version < KAFKA_OLDEST.get(api, 0) else [])
        for version in range(oldest, APIS[api].newest + 1)
    ]
    return pytest.mark.parametrize("version", versions)
