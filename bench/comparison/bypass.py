"""dpdk: Millrace and its generator on our TCP over shared memory, beside io_uring on loopback."""

import os
from contextlib import ExitStack

from . import Metrics
from .brokers import Broker
from .contest import Contender, Contest, Runs
from .workloads import Shape

# The link is memory that the two processes share, so these addresses are on no network.
BROKER_HOST, GENERATOR_HOST = "192.0.2.1", "192.0.2.2"
RING_SLOTS_LOG2 = 11


class BypassingBroker(Broker):
    def device(self, role: str) -> str:
        link = f"socket=millrace-{os.getpid()},rsize={RING_SLOTS_LOG2}"
        return f"dpdk.device=net_memif0,role={role},{link}"

    def command(self) -> list[str]:
        self.address = f"{BROKER_HOST}:{self.port}"
        own = [self.device("server"), f"dpdk.address={BROKER_HOST}/24"]
        return super().command() + [f"--override={setting}" for setting in own]

    def client_arguments(self) -> list[str]:
        own = [self.device("client"), f"dpdk.address={GENERATOR_HOST}/24"]
        # The link pairs the two sides' queues, so each must have as many.
        return [f"--threads={len(self.cpus)}", *(f"--override={setting}" for setting in own)]

    def answers(self) -> bool:
        return " ready in " in (self.folder / "log").read_text(errors="replace")


def run(contest: Contest, shape: Shape) -> Runs:
    """A polling core is always busy, so these are rates for each of the broker's cores."""
    cores = len(contest.placement.broker)

    def one_run(contender: Contender) -> Metrics:
        command = contest.produce(contender, shape, f"--duration={contest.run_seconds}")
        result, cost = contest.measure(command, contender.broker)
        metrics = cost.metrics(result["produce"]["bytes"], result["cpu_seconds"])
        return {
            "mb_per_s": metrics["mb_per_s"] / cores,
            "requests_per_s": result["produce"]["requests"] / cost.usage.wall / cores,
            "p99_ms": result["produce"]["latency_ms"]["p99"],
            **cost.device_metrics(result["produce"]["bytes"]),
            "generator_cpus": metrics["generator_cpus"],
        }

    with ExitStack() as stack:
        contenders = [
            Contender("millrace", contest.broker("millrace", BypassingBroker)),
            Contender("io_uring", contest.broker("io_uring", Broker)),
        ]
        for contender in contenders:
            contest.prepare(stack.enter_context(contender.broker))
            contest.warm_up(contender, shape)
        return contest.take_turns(contenders, one_run)
