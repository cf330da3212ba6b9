"""The broker behind DPDK, against Linux's TCP. `--dpdk` runs other tests this way too."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess

import pytest

from support.batches import batch, parse_batches
from support.broker import KIB, MIB, MILLRACE, Millrace, free_port
from support.client import Client, one_partition, only_partition
from support.cluster import Cluster, stored
from support.commands import run
from support.dpdk import OnDpdk, OnTap, bad_wire, forward_between_subnets, ip
from support.marks import millrace_only, needs_root
from support.network import SWITCH, Network, address_of
from support.security import ADMIN, SHA_256, Guarded, log_in
from support.waiting import wait_until

pytestmark = [millrace_only, needs_root("make network namespaces"), pytest.mark.dpdk]

FAR = 1  # a host that reaches the brokers through the switch
GB = 10**9
some_or_a_gigabyte = pytest.mark.parametrize(
    "size",
    [pytest.param(GB // 20, marks=pytest.mark.sanitize), pytest.param(GB, marks=pytest.mark.long)],
)


@pytest.fixture
def network(cleanup):
    return cleanup.enter_context(Network([FAR]))


@pytest.fixture
def on_tap(network, new_broker):
    return lambda **settings: new_broker(OnTap, **settings)


@pytest.fixture
def far(network):
    """Gives that host a route, and returns what starts a command there."""
    forward_between_subnets()
    network.ip(FAR, f"route add 10.96.0.0/12 via {address_of(SWITCH)}")
    # Or it would send packets that only the last hop cuts to size and fills in.
    run(*network.on(FAR), "ethtool", "-K", "eth0", "tx", "off")
    return network.on(FAR)


def bench_command(address, size, words=""):
    """It writes so many bytes, reads them back, and fails if any record differs."""
    arguments = f"produce --json --quiet --timeout 120 --records {size // 1000} --record-size 1000"
    return [MILLRACE, "bench", "-b", address, *f"{arguments} {words}".split()]


def round_trip(address, size, words="", prefix=()):
    result = json.loads(run(*prefix, *bench_command(address, size, words), timeout_s=550))
    assert result["check"]["result"] == "passed" and result["produce"]["bytes"] >= size
    return result


def await_no_mbufs_sending(broker):
    wait_until(lambda: broker.counters()["mbufs_sending"] == 0, "the mbufs to come back")


def fill(broker, topic, mebibytes):
    client = broker.connect()
    client.create(topic)
    for index in range(mebibytes):
        client.append(topic, bytes([index]) * (MIB - KIB))


def ask_for_all(client, topic):
    client.send("Fetch", topics=one_partition(topic, max_bytes=50 * MIB))


def reset(client):
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


@pytest.mark.sanitize
@pytest.mark.sanitize
def test_tls_sasl_and_the_limit_by_address_hold_here_too(on_tap, tmp_path):
    guarded = Guarded(tmp_path / "guarded")
    broker = on_tap(**guarded.secure_settings, max_connections_per_ip=1).start()
    client = broker.connect(tls=guarded.authority.context())
    assert log_in(client, ADMIN, mechanism=SHA_256).error == 0
    topic, values = client.create("logs"), [os.urandom(size) for size in (1, 20 * KIB, 900 * KIB)]
    for value in values:
        client.append(topic, value)
    assert client.values(topic) == values
    with pytest.raises(OSError):
        broker.connect(tls=guarded.authority.context())
    broker.wait_for_log("max.connections.per.ip")


def test_both_queues_serve_and_the_kernel_has_no_socket_for_them(on_tap):
    broker = on_tap()
    listeners = f"PLAINTEXT://{broker.host}:9092,LOCAL://127.0.0.1:{(port := free_port())}"
    protocols = "PLAINTEXT:PLAINTEXT,LOCAL:PLAINTEXT"
    broker.start(listeners=listeners, listener_security_protocol_map=protocols, metrics_listener="")
    clients = [broker.connect() for _ in range(40)]
    clients[0].create("events", partitions=4)
    for index, client in enumerate(clients):
        client.append("events", b"%d" % index, partition=index % 4)
    assert all(queue["connections"] > 0 for queue in broker.queues())

    sockets = run("ss", "--tcp", "--all", "--numeric", "--processes").decode().splitlines()
    assert [line.split()[3] for line in sockets if "millrace" in line] == [f"127.0.0.1:{port}"]
    with Client(port) as local:
        assert local.values("events", 1) == [b"%d" % index for index in range(1, 40, 4)]
    assert " 0% packet loss" in run("ping", "-c1", "-s1472", broker.host).decode()
    with pytest.raises(ConnectionRefusedError):
        Client(9093, host=broker.host)


def test_without_a_device_nothing_of_dpdk_is_loaded(launch):
    assert not re.search("librte_|millrace-dpdk", launch(kind=Millrace).proc("maps").read_text())


@pytest.mark.sanitize
def test_cached_and_stored_records_are_sent_by_reference(on_tap):
    broker = on_tap(log_segment_bytes=4 * MIB).start()
    fill(broker, "events", 20)
    for _ in ("from the cache", "from sealed segments"):
        assert broker.connect().values("events") == [bytes([i]) * (MIB - KIB) for i in range(20)]
        counters = broker.counters()
        assert counters["bytes_attached"] > 19 * MIB and counters["bytes_copied"] < MIB // 4
        broker.restart()


@pytest.mark.parametrize(
    ("device", "shards"),
    [
        pytest.param("net_af_packet0,iface=eth0,qpairs=2", 2, marks=pytest.mark.sanitize),
        # DPDK's driver does not free what xsk_umem__create gave it, which the sanitizer reports.
        ("net_af_xdp0,iface=eth0", 1),
    ],
)
def test_a_round_trip_over_a_veth(network, new_broker, device, shards):
    broker = new_broker(OnDpdk, shard_count=shards).place(device, address_of(100))
    broker.program = [*network.on(FAR), MILLRACE]
    run("ethtool", "-K", f"port{FAR}", "tx", "off")
    round_trip(broker.start().address, 20 * MIB)
    assert broker.counters()["dropped_checksum"] == 0


@pytest.mark.sanitize
def test_bench_uses_the_same_stack_over_shared_memory(network, new_broker, tmp_path):
    device = f"net_memif0,socket={tmp_path.name[-20:]}-{network.name},role="
    broker = new_broker(OnDpdk).place(f"{device}server", "10.8.0.1").start()
    words = f"--threads 2 --producers 8 --override dpdk.device={device}client"
    round_trip(broker.address, 50 * MIB, f"{words} --override dpdk.address=10.8.0.2/24")
    assert all(queue["packets_in"] > 0 for queue in broker.queues())


@some_or_a_gigabyte
def test_loss_reordering_duplication_and_delay_change_no_byte(network, on_tap, size):
    broker = on_tap().start()
    with bad_wire(network, FAR, chance=0.02, delay_s=0.0005):
        round_trip(broker.address, size, "--producers 16 --batch-size 256KiB", network.on(FAR))
    counters = broker.counters()
    assert counters["retransmissions"] > size / 1500 * 0.015
    assert counters["timeouts"] < counters["fast_recoveries"] / 10
    await_no_mbufs_sending(broker)


@some_or_a_gigabyte
def test_two_thousand_connections(on_tap, size):
    broker = on_tap().start()
    round_trip(broker.address, size, "--producers 2000 --partitions 4 --batch-size 16KiB")
    assert broker.counters()["connections"] >= 2000
    await_no_mbufs_sending(broker)


@some_or_a_gigabyte
def test_readers_that_stall_and_clients_that_reset_or_vanish_harm_nobody(
    network, on_tap, far, cleanup, size
):
    broker = on_tap().start()
    fill(broker, "events", 16)
    stalled = [broker.connect() for _ in range(3)]
    with network.visit(FAR):
        vanishing = [broker.connect() for _ in range(4)]
    for client in stalled + vanishing:
        ask_for_all(client, "events")
    for client in vanishing:
        client.read(MIB)
    cleanup.enter_context(network.deafened(FAR, "ip protocol tcp"))
    for client in vanishing:
        client.socket.recv(MIB)  # the window opens, and what is then sent is never acknowledged

    with subprocess.Popen(bench_command(broker.address, size), stdout=subprocess.PIPE) as load:
        cleanup.callback(load.kill)
        for _ in range(30):
            client = broker.connect()
            ask_for_all(client, "events")
            client.read(100 * KIB)
            client.socket.sendall(struct.pack(">i", MIB) + bytes(10 * KIB))
            reset(client)
        wait_until(lambda: broker.counters()["window_probes"] >= len(stalled), "probes")
        for client in stalled:
            batches = parse_batches(only_partition(client.receive()).records)
            values = [record.value for each in batches for record in each.records()]
            assert values == [bytes([index]) * (MIB - KIB) for index in range(16)]
        assert json.loads(load.communicate(timeout=500)[0])["check"]["result"] == "passed"
    assert broker.counters()["resets_in"] >= 30
    await_no_mbufs_sending(broker)


def test_a_client_that_vanishes_is_closed_in_time(network, on_tap, far):
    broker = on_tap(socket_transfer_timeout_ms=1000).start()
    fill(broker, "events", 16)
    with network.visit(FAR):
        client = broker.connect()
    with network.deafened(FAR, "ip protocol tcp"):
        ask_for_all(client, "events")
        broker.wait_for_log("it has read nothing")
    assert broker.counters()["timeouts"] > 0


@pytest.mark.sanitize
def test_a_router_with_a_narrow_link_is_heard(network, on_tap, far):
    broker = on_tap().start()
    ip(f"route add {address_of(FAR)} dev eth0 mtu lock 1000")
    round_trip(broker.address, 5 * MIB, prefix=far)
    assert broker.counters()["mtu_reductions"] > 0


@pytest.mark.parametrize("option", ["sack", "timestamps", "window_scaling"])
def test_a_peer_without_an_option(network, on_tap, option):
    broker = on_tap().start()
    run(*network.on(FAR), "sysctl", "-w", f"net.ipv4.tcp_{option}=0")
    with bad_wire(network, FAR, chance=0.005, delay_s=0.0002):
        round_trip(broker.address, 5 * MIB, prefix=network.on(FAR))


def test_clients_get_in_during_a_syn_flood(network, on_tap, far):
    broker = on_tap().start()
    with network.deafened(FAR, "ip protocol tcp"), network.visit(FAR):
        for port in range(10000, 15000):
            with socket.socket() as half_open:
                half_open.setblocking(False)
                half_open.bind(("", port))
                half_open.connect_ex((broker.host, broker.port))
            if port % 250 == 0:
                broker.counters()  # so that the tap's short queue loses none
    before = broker.counters()["cookies_sent"]
    round_trip(broker.address, 5 * MIB)
    assert 0 < before < broker.counters()["cookies_sent"]


def test_a_stop_closes_connections_and_a_restart_resets_those_of_a_crash(on_tap):
    broker = on_tap().start()
    with Client(broker.port, host=broker.host) as client:
        client.create("events")
        broker.stop()
        assert client.socket.recv(1) == b""
    with Client(broker.start().port, host=broker.host) as client:
        client.append("events", b"kept")
        assert broker.restart("kill").values("events") == [b"kept"]
        with pytest.raises(ConnectionResetError):
            client.produce("events", batch(b"lost"))


@pytest.mark.sanitize
def test_three_brokers_replicate_and_fail_over(network, etcd, tmp_path, cleanup):
    forward_between_subnets()
    cluster = Cluster(tmp_path, etcd.start())
    cleanup.callback(cluster.close)
    cluster.grow(3, kind=OnTap).create("events", partitions=3)
    cluster.await_whole("events")
    round_trip(cluster.address, 20 * MIB, "--topic events --append")
    # Each byte goes to two followers and a consumer. A leader that answers sooner is sent more.
    attached = [broker.counters()["bytes_attached"] for broker in cluster]
    assert min(attached) > 0
    assert sum(attached) > 45 * MIB
    sockets = run("ss", "--tcp", "--all", "--numeric", "--processes").decode().splitlines()
    assert not [line for line in sockets if "millrace" in line and "127.0.0.1" not in line]

    leader = cluster.leader("events")
    leader.kill()
    cluster.append("events", b"after the crash")
    leader.start()
    cluster.await_whole("events")
    for broker in cluster:
        broker.stop()
    for index in range(3):
        first, *others = (stored(broker, "events", index) for broker in cluster)
        assert first and others == [first, first]


def test_what_would_look_like_a_dead_broker_is_explained(network, on_tap, far):
    broker = on_tap(dpdk_gateway=None).start()
    with network.visit(FAR), pytest.raises(TimeoutError):
        socket.create_connection((broker.host, broker.port), 0.5)
    broker.wait_for_log("from outside the subnet of dpdk.address; set dpdk.gateway")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"listeners": "PLAINTEXT://127.0.0.1:0"}, "no listener is on dpdk.address; add one like"),
        ({"dpdk_device": "ffff:ee:00.0"}, "not on this host's PCI bus. To mend that: set dpdk."),
        ({"dpdk_device": "net_af_packet0,iface=nowhere"}, 'no interface "nowhere". To mend that'),
        ({"dpdk_device": "net_af_packet0,iface=eth0"}, "1 queue pair, and each of the 2 shards"),
        ({"dpdk_device": "net_imagined0"}, "cannot start DPDK; DPDK says .*net_imagined0"),
        ({"dpdk_mtu": 9000}, "its largest frame is 1522 bytes; lower dpdk.mtu"),
        ({"dpdk_eal_args": "--imagined"}, "cannot start DPDK; DPDK says .*Invalid 'command line'"),
        ({"dpdk_eal_args": "stray"}, "dpdk.eal.args has a word that belongs to no option"),
    ],
)
def test_a_failed_start_names_its_cause(on_tap, settings, cause):
    assert re.search(f"ERROR .*{cause}", on_tap().refusal(**settings))


def test_an_installation_without_dpdk_says_how_to_add_it(on_tap, tmp_path):
    broker = on_tap()
    broker.program = [shutil.copy(MILLRACE, tmp_path)]
    assert re.search("has no DPDK .*To mend that: tools/packages dpdk", broker.refusal())


def test_asking_a_kernel_broker_for_counters_does_not_stop_it(launch):
    broker = launch(kind=Millrace)
    broker.process.send_signal(signal.SIGUSR1)
    assert broker.connect().append(broker.connect().create("events"), b"alive") == 0
