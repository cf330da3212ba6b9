"""Real clients lose, duplicate and reorder nothing, whatever befalls the brokers."""

import os
import random
import shutil
import signal
import time
from collections import Counter

import pytest

from support.broker import MIB
from support.cluster import Cluster, stored, wipe
from support.etcd import Etcd
from support.filesystem import LoopFilesystem
from support.marks import millrace_only, needs_root
from support.network import SWITCH, Network, address_of
from support.streams import IMPATIENT, Streams

pytestmark = [millrace_only, pytest.mark.full]

ROUNDS = int(os.environ.get("MILLRACE_ROUNDS", "12"))
TOPIC, PARTITIONS = "t", 6
HOSTS = [1, 2, 3]


class Saboteur:
    def __init__(self, cluster, network, disks):
        self.cluster = cluster
        self.network = network
        self.disks = disks
        self.random = random.Random(ROUNDS)

    def leader(self):
        return self.cluster.leader(TOPIC, self.random.randrange(PARTITIONS))

    def linger(self):
        """Sometimes for less than a lease lasts, and sometimes for longer."""
        time.sleep(self.random.uniform(0.2, 4))

    def crash(self, broker):
        broker.kill()
        self.linger()
        broker.start()

    def kill_leader(self):
        self.crash(self.leader())

    def kill_controller(self):
        self.crash(self.cluster.controller())

    def pause(self):
        process = self.leader().process
        process.send_signal(signal.SIGSTOP)
        self.linger()
        process.send_signal(signal.SIGCONT)

    def partition(self):
        """The leader hears nothing from some of its peers, from etcd or from anyone."""
        victim = self.leader().id
        peers = [f"ip saddr {address_of(host)}" for host in HOSTS if host != victim]
        etcd = f"tcp sport {self.cluster.etcd.url.rpartition(':')[2]}"
        choices = [peers[:1], peers, [etcd], [etcd, *peers], ["meta l4proto tcp"]]
        with self.network.deafened(victim, *self.random.choice(choices)):
            self.linger()

    def wipe_follower(self):
        leader = self.leader()
        follower = self.random.choice([broker for broker in self.cluster if broker is not leader])
        follower.kill()
        wipe(follower)
        follower.start()

    def cut_power(self):
        """The processes are frozen first, so that none outlives its disk."""
        for broker in self.cluster:
            broker.pause()
        for broker, disk in zip(self.cluster, self.disks, strict=True):
            disk.shut_down()
            broker.kill()
            disk.remount()
        for broker in self.random.sample(list(self.cluster), len(HOSTS)):
            broker.start()

    def rounds(self):
        faults = [self.kill_leader, self.kill_controller, self.pause, self.partition]
        faults += [self.wipe_follower, self.cut_power]
        while True:
            yield from self.random.sample(faults, len(faults))


@pytest.fixture
def saboteur(tmp_path, cleanup):
    """The clients are built first, since nothing can be fetched from inside the network."""
    Streams.build()
    network = cleanup.enter_context(Network(HOSTS))
    disks = [
        cleanup.enter_context(LoopFilesystem(tmp_path / f"disk{h}", 2048 * MIB)) for h in HOSTS
    ]
    etcd = Etcd(tmp_path / "etcd", address_of(SWITCH))
    cleanup.callback(shutil.rmtree, etcd.data)
    cleanup.callback(etcd.kill)
    settings = {"replica_lag_time_max_ms": 1500, "leader_imbalance_check_interval_seconds": 3}
    cluster = Cluster(tmp_path, etcd.start(), **settings)
    cleanup.callback(cluster.close)
    for host, disk in zip(HOSTS, disks, strict=True):
        broker = cluster.add()
        broker.host, broker.data = address_of(host), disk.path / "data"
        broker.program[:0] = network.on(host)
        broker.start()
    cluster.await_brokers()
    return Saboteur(cluster, network, disks)


def assert_replicas_agree(cluster):
    cluster.await_whole(TOPIC)
    cluster.stop()
    for partition in range(PARTITIONS):
        first, *others = [stored(broker, TOPIC, partition) for broker in cluster]
        assert first
        assert all(other == first for other in others), (
            f"the copies of partition {partition} differ"
        )


@needs_root("make network namespaces and mount filesystems")
@pytest.mark.timeout(120 + 30 * ROUNDS)
def test_nothing_acknowledged_is_lost(saboteur):
    cluster, done = saboteur.cluster, Counter()
    cluster.create(TOPIC, PARTITIONS, {"segment.bytes": MIB})
    with Streams(cluster, TOPIC, PARTITIONS, IMPATIENT) as streams:
        streams.await_progress()
        for number, fault in zip(range(ROUNDS), saboteur.rounds(), strict=False):
            print(f"{time.strftime('%T')} round {number}: {fault.__name__}")
            fault()
            done[fault.__name__] += 1
            streams.await_progress()
            cluster.await_whole(TOPIC)
            for broker in cluster:
                broker.check()
        print(f"{streams.finish()} records were acknowledged across {dict(done)}")
    assert_replicas_agree(cluster)


def test_a_rolling_restart_fails_no_send_of_default_clients(cluster):
    cluster.create(TOPIC, PARTITIONS)
    with Streams(cluster, TOPIC, PARTITIONS) as streams:
        streams.await_progress()
        for broker in cluster:
            broker.stop()
            assert broker.id not in [each.leader for each in cluster.partitions(TOPIC)]
            streams.await_progress()
            broker.start()
            cluster.await_whole(TOPIC)
        streams.await_progress()
        streams.finish()
    assert_replicas_agree(cluster)
