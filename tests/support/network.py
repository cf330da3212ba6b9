"""Hosts in network namespaces of the test's own, on a switch that leads nowhere else."""

import contextlib
import ctypes
import os
import uuid

from .commands import run

CLONE_NEWNET = 0x40000000
SWITCH = 254


def address_of(host):
    return f"10.0.0.{host}"


def enter(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def inside(path):
    """Moves the calling thread, and the sockets and children that it makes, to a namespace."""
    with open("/proc/thread-self/ns/net") as before, open(path) as namespace:
        enter(namespace)
        try:
            yield
        finally:
            enter(before)


def outside():
    """Where the tests were started, which is where packages can be downloaded."""
    path = f"/proc/{os.getppid()}/ns/net"
    is_there = os.geteuid() != 0 or os.path.samefile(path, "/proc/thread-self/ns/net")
    return contextlib.nullcontext() if is_there else inside(path)


class Network:
    """While it is entered, the calling thread and its new children are on the switch's host."""

    def __init__(self, hosts):
        self.hosts = hosts
        self.name = f"millrace-{uuid.uuid4().hex[:8]}"
        self.undo = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            for host in [SWITCH, *self.hosts]:
                run("ip", "netns", "add", self.namespace(host))
                undo.callback(run, "ip", "netns", "delete", self.namespace(host))
            self.ip(SWITCH, "link add eth0 type bridge")
            for host in self.hosts:
                self.ip(
                    SWITCH, f"link add port{host} type veth peer eth0 netns {self.namespace(host)}"
                )
                self.ip(SWITCH, f"link set port{host} master eth0 up")
            for host in [SWITCH, *self.hosts]:
                self.ip(host, f"address add {address_of(host)}/24 dev eth0")
                self.ip(host, "link set eth0 up")
                self.ip(host, "link set lo up")
            undo.enter_context(self.visit(SWITCH))
            self.undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self.undo.close()

    def namespace(self, host):
        return f"{self.name}-{host}"

    def visit(self, host):
        return inside(f"/run/netns/{self.namespace(host)}")

    def ip(self, host, words):
        run("ip", "-n", self.namespace(host), *words.split())

    def on(self, host):
        """The start of a command. Unlike `ip netns exec`, it keeps no copy of the mounts."""
        return ["nsenter", f"--net=/run/netns/{self.namespace(host)}"]

    @contextlib.contextmanager
    def deafened(self, host, *matches):
        """The host drops each arriving packet that one of these nftables expressions matches."""
        rules = "".join(f"{match} drop; " for match in matches)
        chain = f"chain in {{ type filter hook input priority 0; {rules}}}"
        run(*self.on(host), "nft", f"table ip faults {{ {chain}; }}")
        try:
            yield
        finally:
            run(*self.on(host), "nft", "delete table ip faults")
