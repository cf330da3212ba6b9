"""Three brokers and what keeps their metadata: etcd, or a KRaft controller."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from . import MILLRACE, BenchmarkError
from .brokers import START_TIMEOUT_SECONDS, Broker, free_port

KAFKA_CLUSTER_ID = "TWlsbHJhY2UgY29tcGFyZQ"
KAFKA_CONTROLLER_ID = 9

# Being paused during the others' turns must cost a broker neither its lease nor its place in an
# ISR. Kafka's followers get Millrace's fetch size, and buffers that the kernel sizes.
LOADED_CLUSTER_SETTINGS = {
    "broker.session.timeout.ms": "3600000",
    "replica.lag.time.max.ms": "3600000",
    "min.insync.replicas": "2",
    "replica.fetch.max.bytes": "4194304",
}
LOADED_KAFKA_CLUSTER_SETTINGS = {"replica.socket.receive.buffer.bytes": "-1"}


class Etcd(Broker):
    def command(self) -> list[str]:
        peer = f"http://127.0.0.1:{free_port()}"
        return [
            *("etcd", f"--data-dir={self.folder}/data", f"--initial-cluster=default={peer}"),
            *(f"--{use}-client-urls=http://{self.address}" for use in ("listen", "advertise")),
            *(f"--{use}-peer-urls={peer}" for use in ("listen", "initial-advertise")),
        ]

    def answers(self) -> bool:
        return b"ready to serve client requests" in (self.folder / "log").read_bytes()


class KafkaNode(Broker):
    def command(self) -> list[str]:
        return [*super().command(), "--cluster-id", KAFKA_CLUSTER_ID]

    def take_role(self, role: str, node_id: int, listener: str, controller: Broker) -> None:
        self.overrides = [
            f"process.roles={role}",
            f"node.id={node_id}",
            f"listeners={listener}://{self.address}",
            f"advertised.listeners={listener}://{self.address}",
            f"controller.quorum.voters={KAFKA_CONTROLLER_ID}@{controller.address}",
        ]


class Cluster(Broker):
    """It stands in for one broker. Every process shares that one's CPUs, and counts in its cost."""

    def __init__(self, name: str, folder: Path, cpus: list[int], overrides: list[str]) -> None:
        super().__init__(name, folder, cpus, overrides)
        self.keeper = Etcd("etcd", self.folder, cpus, []) if name == "millrace" else self.kraft()
        self.members = [self.member(node_id) for node_id in (1, 2, 3)]
        self.address = ",".join(member.address for member in self.members)
        self.undo = ExitStack()

    def kraft(self) -> Broker:
        controller = KafkaNode(self.name, self.folder, self.cpus, [])
        controller.take_role("controller", KAFKA_CONTROLLER_ID, "CONTROLLER", controller)
        return controller

    def member(self, node_id: int) -> Broker:
        folder = self.folder / str(node_id)
        if self.name == "millrace":
            joining = [f"node.id={node_id}", f"etcd.endpoints=http://{self.keeper.address}"]
            return Broker(self.name, folder, self.cpus, joining + self.overrides)
        node = KafkaNode(self.name, folder, self.cpus, [])
        node.take_role("broker", node_id, "PLAINTEXT", self.keeper)
        return node

    def __enter__(self) -> "Cluster":
        super().__enter__()
        for each in [self.keeper, *self.members]:
            self.undo.enter_context(each)
        return self

    def __exit__(self, _type: object, error: BaseException | None, trace: object) -> None:
        self.undo.__exit__(type(error) if error else None, error, None)
        super().__exit__(_type, error, trace)

    @property
    def pids(self) -> list[int]:
        return [pid for each in [self.keeper, *self.members] for pid in each.pids]

    def tune_for_load(self) -> None:
        of_kafka = LOADED_KAFKA_CLUSTER_SETTINGS if self.name == "kafka" else {}
        settings = [f"{key}={value}" for key, value in (LOADED_CLUSTER_SETTINGS | of_kafka).items()]
        for member in self.members:
            member.overrides = settings + member.overrides
            member.tune_for_load()
        self.keeper.overrides += settings
        self.keeper.java_options += " -XX:-UseDynamicNumberOfCompilerThreads"

    def start(self) -> None:
        self.keeper.start()
        for member in self.members:
            member.spawn()
        for member in self.members:
            member.await_answer()
        self.await_whole()

    def stop(self, how: signal.Signals) -> None:
        for each in [*self.members, self.keeper]:
            each.stop(how)

    def tool(self, *arguments: str) -> bytes:
        """`millrace cluster` speaks Kafka's protocol, so it serves for both."""
        command = [str(MILLRACE), "cluster", "-b", self.address, "--json", *arguments]
        return subprocess.run(command, capture_output=True, check=False).stdout

    def await_whole(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            shown = json.loads(self.tool() or '{"brokers": []}')
            states = [broker["state"] for broker in shown["brokers"]]
            if states == ["up"] * len(self.members) and not shown["partitions"]:
                return
            time.sleep(0.2)
        raise BenchmarkError(f"{self.name}'s brokers did not all come into sync")
