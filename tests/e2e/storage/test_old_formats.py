"""
What a released Millrace stored opens whole. Each archive in tests/data holds the folders that
`fill` left, after a clean stop and after a kill, on the last release that wrote that format:

    MILLRACE=PROGRAM PYTHONPATH=tests python3 \\
        tests/e2e/storage/test_old_formats.py tests/data/format-N.tar.xz
"""

import re
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from support.admin import EVERY_BROKER, Admin
from support.archives import COMPACTED, FOR_EVER, KEPT, VALUES, archives
from support.batches import Record, batch
from support.broker import Millrace
from support.client import EARLIEST
from support.errors import Error
from support.groups import Group
from support.marks import either_ending, millrace_only
from support.waiting import wait_until

pytestmark = [millrace_only, pytest.mark.sanitize]

ARCHIVES = archives("format-?.tar.xz")
FORMAT = "2"
PRODUCER_ID = 7


def numbered(sequence):
    return batch(b"once", producer_id=PRODUCER_ID, epoch=0, sequence=sequence)


def fill(broker):
    client, admin = broker.connect(), Admin(broker)
    client.create("t", 3, KEPT)
    client.create("compacted", configs=COMPACTED)
    client.append(client.create("deleted"), b"gone")
    client.delete("deleted")
    for value in VALUES:
        client.append("t", value)
        client.append("compacted", Record(value, b"key"))
    wait_until(lambda: len(client.values("compacted")) < 10, "compaction")
    admin.delete_records("t", 8)
    admin.set(EVERY_BROKER, {"message.max.bytes": 12345})
    admin.set(admin.this_broker, {"log.retention.bytes": 10**9})
    Group(broker, "g").store("t", {0: 9})
    assert client.produce("t", numbered(0), 1).error == Error.NONE


def check(broker):
    client, admin = broker.connect(), Admin(broker)
    assert client.produce("t", numbered(0), 1).base_offset == 0
    assert client.topic_names() == {"t", "compacted", "__consumer_offsets"}
    assert (client.offset_at("t", EARLIEST), client.values("t", offset=8)) == (8, VALUES[8:])
    assert (client.values("t", 1), client.values("t", 2)) == ([b"once"], [])
    assert client.values("compacted")[-1] == VALUES[-1]
    assert admin.own_settings("t") == KEPT
    assert admin.setting("t", "max.message.bytes").value == "12345"
    assert admin.setting("t", "retention.bytes").value == str(10**9)
    assert Group(broker, "g").offsets() == {"t": {0: 9}}


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def unpack(request, tmp_path):
    def into(broker, ending):
        with tarfile.open(request.param) as archive:
            archive.extractall(tmp_path / "archive")
        (tmp_path / "archive" / ending).rename(broker.data)
        return broker

    return into


@either_ending
def test_an_old_folder_opens_whole(new_broker, unpack, ending):
    broker = unpack(new_broker(**FOR_EVER), ending).start()
    check(broker)
    client = broker.restart("kill")
    check(broker)
    assert client.append("t", b"new") == len(VALUES)
    assert client.produce("t", batch(b"new"), 2).error == Error.NONE


def conversions(broker):
    return re.findall(r"converted log folder (.*) from disk format (\d+) to (\d+)", broker.log)


def stored_format(broker):
    return re.match(r"version=(\d+)", (broker.data / "millrace/identity").read_text())[1]


@either_ending
def test_a_conversion_is_logged_once(new_broker, unpack, ending):
    broker = unpack(new_broker(**FOR_EVER), ending)
    old = stored_format(broker)
    broker.start()
    assert stored_format(broker) == FORMAT
    assert conversions(broker) == ([] if old == FORMAT else [(str(broker.data), old, FORMAT)])
    broker.restart()
    assert conversions(broker) == []


def test_a_new_folder_is_not_said_to_be_converted(new_broker):
    assert conversions(new_broker().start()) == []


@either_ending
def test_converting_the_metadata_is_logged_once(new_broker, unpack, ending, request):
    is_format_1 = request.node.callspec.params["unpack"].name == "format-1.tar.xz"
    broker = unpack(new_broker(**FOR_EVER), ending).start()
    assert broker.log.count("metadata.db from format 1 to format 2") == is_format_1
    assert broker.log.count("from format 1: it now names node 1") == is_format_1
    broker.restart("kill")
    assert "converted" not in broker.log


@either_ending
def test_an_old_folder_founds_a_cluster(form, unpack, ending):
    cluster = form(0, **FOR_EVER)
    check(unpack(cluster.add(), ending).start())
    assert "imported the metadata in " in cluster[1].log
    cluster.grow(2)
    cluster.await_whole("t")
    cluster.await_whole("compacted")
    cluster[1].kill()
    assert [record.value for record in cluster.records("t", offset=8)] == VALUES[8:]
    assert cluster.values("compacted")[-1] == VALUES[-1]


def record(path):
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(path, "w:xz") as archive:
        for ending in "stop", "kill":
            broker = Millrace(Path(scratch, ending), log_cleaner_backoff_ms=20).start()
            fill(broker)
            getattr(broker, ending)()
            archive.add(broker.data, ending)


if __name__ == "__main__":
    record(sys.argv[1])
