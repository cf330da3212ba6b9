"""Takes snapshots of a cluster's etcd, puts them back, and restores the cluster."""

import itertools
import shutil

from .waiting import wait_until

FLAG = {"etcd_restored": "true"}
ADVICE = "etcd.restored=true"
EAGER = {"log_retention_check_interval_ms": 20}
SHORT, FOR_EVER = {"retention.ms": "1"}, {"retention.ms": "-1"}

numbers = itertools.count()


def copy_of(broker):
    return broker.data / "millrace/metadata"


def snapshot(cluster):
    path = cluster.folder / f"snapshot-{next(numbers)}"
    cluster.etcd.control("snapshot", "save", path)
    return path


def replace_etcd(cluster, saved, later_revisions=0):
    """
    Replaces etcd's data with the snapshot `saved`, or with nothing if that is None. It then writes
    an unrelated key until etcd's revision exceeds `later_revisions`, as another user of the same
    etcd might.
    """
    etcd = cluster.etcd
    etcd.kill()
    shutil.rmtree(etcd.data)
    if saved:
        etcd.control("snapshot", "restore", saved, *etcd.identity())
    url = etcd.url
    if later_revisions:
        etcd.url = url.replace("127.0.0.1", "127.0.0.2")  # where no broker looks
        etcd.start()
        while etcd.revision() <= later_revisions:
            etcd.control("put", "/elsewhere", "x")
        etcd.kill()
        etcd.url = url
    etcd.start()


def await_ready(cluster):
    for broker in cluster.running():
        wait_until(lambda b=broker: b.check() or b.is_ready(), f"broker {broker.id}")
    cluster.await_brokers()


def restore(cluster):
    for broker in cluster:
        if not broker.process:
            broker.spawn(**FLAG)
    await_ready(cluster)
