"""Brokers that listen through DPDK, and a bad wire to put before them. All need a Network."""

import contextlib
import fcntl
import heapq
import itertools
import multiprocessing
import os
import random
import re
import select
import signal
import struct
import time
from collections import Counter

from .broker import Millrace
from .commands import run
from .network import SWITCH
from .waiting import wait_until

subnets = itertools.count()
POOLS_BYTES = 80 << 20  # the mbufs of two queues


def ip(words):
    return run("ip", *words.split()).decode()


class OnDpdk(Millrace):
    """A broker whose device the test has set, and which must give every mbuf back when it stops."""

    def place(self, device, address, gateway=None):
        self.host = address
        self.settings = {
            "dpdk_device": device,
            "dpdk_address": f"{address}/24",
            "dpdk_gateway": gateway,
        } | self.settings
        return self

    def reports(self):
        lines = re.findall(r"DPDK queue \d+:(.*)\n", self.log)
        return [
            {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)} for line in lines
        ]

    def queues(self):
        """Has the broker log its counters, and returns them for each queue pair."""
        count = int(re.search(r"with (\d+) queue pair", self.log)[1])
        wanted = len(self.reports()) + count
        self.process.send_signal(signal.SIGUSR1)
        wait_until(lambda: len(self.reports()) >= wanted, "the counters")
        return self.reports()[-count:]

    def counters(self):
        return sum(map(Counter, self.queues()), Counter())

    def assert_peak_memory_below(self, limit_bytes):
        super().assert_peak_memory_below(limit_bytes + POOLS_BYTES)

    def stop(self, signal_number=signal.SIGTERM):
        super().stop(signal_number)
        # DPDK's AF_XDP driver keeps the mbufs that it has lent to the kernel.
        mbufs = r"\d+" if "af_xdp" in self.settings["dpdk_device"] else "0"
        assert re.search(f"closed, with {mbufs} mbufs and 0 bytes", self.log), self.log


class OnTap(OnDpdk):
    """It has a subnet to itself. The kernel has the other address, and routes between subnets."""

    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        number = next(subnets)
        subnet = f"10.{100 + number // 256}.{number % 256}"
        self.interface = f"mr{number}"
        self.client_host = f"{subnet}.1"
        ip(f"tuntap add {self.interface} mode tap multi_queue")
        ip(f"address add {self.client_host}/24 dev {self.interface}")
        # Thousands of connections send more at once than the default 1,000 packets.
        ip(f"link set {self.interface} txqueuelen 30000 up")
        self.place(f"net_tap0,iface={self.interface}", f"{subnet}.2", self.client_host)


def forward_between_subnets():
    run("sysctl", "-w", "net.ipv4.ip_forward=1")


def open_tunnel(name):
    tunnel = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    set_interface, ip_only_without_prefix = 0x400454CA, 0x1001
    fcntl.ioctl(
        tunnel, set_interface, struct.pack("16sH22x", name.encode(), ip_only_without_prefix)
    )
    return tunnel


def carry(ends, seed, chance, delay_s):
    """
    Forwards packets between two file descriptors, `delay_s` late. A packet is lost, duplicated or
    delayed further, each with probability `chance`.
    """
    generator, waiting, numbers = random.Random(seed), [], itertools.count()
    while True:
        timeout_s = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for end in select.select(ends, [], [], timeout_s)[0]:
            other, due_s = ends[end == ends[0]], time.monotonic() + delay_s
            with contextlib.suppress(BlockingIOError):
                for _ in range(256):
                    packet, fate = os.read(end, 2048), generator.random() / chance
                    late_s = generator.uniform(0, 5 * delay_s) if 2 <= fate < 3 else 0
                    for _ in range(min(int(fate), 1) + (1 <= fate < 2)):
                        heapq.heappush(waiting, (due_s + late_s, next(numbers), other, packet))
        now_s = time.monotonic()
        while waiting and waiting[0][0] <= now_s:
            os.write(*heapq.heappop(waiting)[2:])


@contextlib.contextmanager
def bad_wire(network, host, chance, delay_s, seed=1):
    """Joins a host to the brokers' subnets by a wire that misbehaves in both directions."""
    with contextlib.ExitStack() as undo:
        ends = []
        for side, address in ((SWITCH, "10.9.9.1"), (host, "10.9.9.2")):
            with network.visit(side):
                ends.append(open_tunnel("wire"))
                undo.callback(os.close, ends[-1])
            network.ip(side, f"address add {address}/24 dev wire")
            network.ip(side, "link set wire txqueuelen 10000 up")
        network.ip(host, "route add 10.96.0.0/12 via 10.9.9.1")
        forward_between_subnets()
        carrier = multiprocessing.Process(target=carry, args=(ends, seed, chance, delay_s))
        carrier.start()
        undo.callback(carrier.join)
        undo.callback(carrier.kill)
        yield
        assert carrier.is_alive()
