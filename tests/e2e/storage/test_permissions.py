"""Files that the broker may not use are found at the start, and nothing in them is lost."""

import contextlib
import os
import re

import pytest

from support.batches import batch
from support.broker import KIB
from support.cli import Tool
from support.commands import run
from support.errors import Error
from support.marks import millrace_only, needs_root
from support.metrics import await_metric, page
from support.storage import Partition, append_values
from support.unprivileged import unprivileged  # noqa: F401
from support.waiting import wait_until

pytestmark = [millrace_only, needs_root("change user, set flags and mount")]


@contextlib.contextmanager
def owned_by_root(path, mode=0o755):
    before = path.stat()
    os.chown(path, 0, 0)
    path.chmod(mode)
    try:
        yield "chown"
    finally:
        os.chown(path, before.st_uid, before.st_gid)
        path.chmod(before.st_mode)


def unreadable(path):
    return owned_by_root(path, 0o700)


@contextlib.contextmanager
def immutable(path, flag="i"):
    run("chattr", f"+{flag}", path)
    try:
        yield "chattr"
    finally:
        run("chattr", f"-{flag}", path)


def append_only(path):
    return immutable(path, "a")


@contextlib.contextmanager
def mounted_read_only(path):
    run("mount", "--bind", "-o", "ro", path, path)
    try:
        yield "read-write"
    finally:
        run("umount", "--lazy", path)


@pytest.fixture
def stored(unprivileged):  # noqa: F811
    """A running broker, and the values in the two segments of `t`."""
    client = unprivileged.start(log_segment_bytes=8 * KIB, shard_count=1).connect()
    client.create("other")
    return unprivileged, append_values(client, client.create("t"), 3, 3000)


def assert_whole(broker, values):
    client = broker.start().connect()
    assert client.append("t", b"next") == len(values)
    assert client.values("t") == [*values, b"next"]


def test_only_the_partition_goes_offline_until_access_is_restored(stored):
    broker, values = stored
    broker.stop()
    partition = Partition(broker.data, "t")
    sealed, active = partition.files()
    for fault, path in [
        (owned_by_root, partition.folder),
        (unreadable, partition.folder),
        (mounted_read_only, partition.folder),
        (owned_by_root, active),
        (append_only, active),
        (owned_by_root, active.with_suffix(".index")),
        (unreadable, sealed),
        (immutable, sealed),
        (unreadable, partition.folder / "partition.metadata"),
    ]:
        with fault(path) as cure:
            client = broker.start().connect()
            assert re.search(f"t-0 is OFFLINE.*{re.escape(str(path))}: .*{cure}", broker.log)
            assert client.produce("t", batch(b"a")).error == Error.KAFKA_STORAGE_ERROR
            client.append("other", b"unharmed")
            broker.stop()
    assert_whole(broker, values)


def test_an_offline_partition_is_a_problem_that_leaves_the_broker_ready(stored):
    broker, _ = stored
    broker.stop()
    with unreadable(Partition(broker.data, "t").folder):
        broker.start(metrics_listener="127.0.0.1:0")
        await_metric(broker, "millrace_offline_replicas", 1)
        problem = "1 partition is offline; the log says why"
        assert page(broker, "/readyz") == (200, f"{problem}\n")
        assert Tool("cluster", broker=broker).json()["brokers"][0]["problems"] == [problem]
        assert broker.connect().delete("t").error == Error.NONE
        await_metric(broker, "millrace_offline_replicas", 0)
        assert page(broker, "/readyz") == (200, "ok\n")


@pytest.mark.parametrize("fault", [unreadable, owned_by_root])
def test_each_start_tries_again_to_remove_a_deleted_topics_folder(stored, fault):
    broker, _ = stored
    broker.stop()
    folder = Partition(broker.data, "t").folder
    with fault(folder):
        assert broker.start().connect().delete("t").error == Error.NONE
        for _ in range(2):
            broker.restart().append("other", b"unharmed")
            assert re.search("ERROR.*t-0 belongs to a deleted topic.*chown", broker.log)
        broker.stop()
    client = broker.start().connect()
    assert not folder.exists()
    assert client.append(client.create("t"), b"anew") == 0


def test_a_new_topic_stays_out_of_the_folder_that_its_namesake_left(form):
    cluster = form(2)
    cluster.await_whole(cluster.create("t", replicas=[1, 2]), 2)
    cluster.append("t", b"old")
    cluster[1].stop()
    partition = Partition(cluster[1].data, "t")
    with immutable(partition.files()[0]):
        assert cluster[2].connect().delete("t").error == Error.NONE
        cluster.create("t", replicas=[2, 1])
        cluster[1].start().wait_for_log("t-0 is OFFLINE until a start has removed")
        cluster[1].stop()
    cluster[1].start()
    cluster.await_whole("t", 2)
    cluster.append("t", b"new")
    assert cluster.values("t") == [b"new"]


def test_a_sealed_segment_need_only_be_readable(stored):
    broker, values = stored
    broker.stop()
    sealed = Partition(broker.data, "t").files()[0]
    with owned_by_root(sealed):
        assert_whole(broker, values)
        assert re.search(f"WARN.*{sealed.name}.*chown", broker.log)


def test_the_start_is_refused_while_the_journal_has_records_for_it(stored):
    broker, values = stored
    broker.connect().append("t", b"journalled")
    broker.kill()
    with owned_by_root(Partition(broker.data, "t").folder):
        assert re.search("journal holds acknowledged records for .*t-0", broker.refusal())
    assert_whole(broker, [*values, b"journalled"])


def test_the_start_is_refused_without_the_files_that_all_partitions_need(stored):
    broker, values = stored
    broker.stop()
    (checkpoint,) = broker.data.glob("millrace/checkpoint-*")
    for fault, path in [
        (owned_by_root, broker.data),
        (mounted_read_only, broker.data),
        (immutable, broker.data / "millrace"),
        (owned_by_root, broker.data / "millrace/journal-0-1"),
        (unreadable, checkpoint),
        (immutable, checkpoint),
        (owned_by_root, broker.data / "metadata.db"),
        (immutable, broker.data / "metadata.db-journal"),
    ]:
        with fault(path) as cure:
            assert re.search(f"ERROR.*{re.escape(str(path))}: .*{cure}", broker.refusal())
    assert_whole(broker, values)


def test_in_a_cluster_the_other_replica_serves_and_the_copy_is_kept(form):
    cluster = form(2)
    cluster.await_whole(cluster.create("t", replicas=[1, 2]), 2)
    cluster.append("t", b"before")
    cluster[1].stop()
    partition = Partition(cluster[1].data, "t")
    with immutable(partition.files()[0]):
        cluster[1].start().wait_for_log("t-0 is OFFLINE")
        wait_until(lambda: cluster.partitions("t")[0].in_sync == [2], "an ISR of broker 2")
        assert cluster.produce("t", b"during", acks=1).error == Error.NONE
        cluster.await_whole(cluster.create("other", replicas=[1, 2]), 2)
        cluster.append("other", b"unharmed")
        cluster[1].stop()
    cluster[1].start()
    cluster.await_whole("t", 2)
    assert cluster.values("t") == [b"before", b"during"]
    assert "copied anew" not in cluster[1].log
