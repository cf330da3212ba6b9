"""The real-client workloads: unmodified client libraries, driven by the programs in bench/clients.

The brokers take turns, and each turn is a warm-up and then one run on the same connections. One
Kafka process serves all the workloads, so that its JVM compiles the common code only once.
"""

import json
import os
import signal
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from . import BUILD, KAFKA, MIB, ROOT, Metrics, machine
from .brokers import Broker
from .clusters import Cluster
from .contest import WARM_UP_STEP_SECONDS, Contest, Runs
from .measure import Cost, Generator, Meter, Result, run_through
from .warm_up import Step, has_relapsed, is_flat
from .workloads import BULK

SOURCES = ROOT / "bench/clients"
GO_DRIVER = BUILD / "franz-go-driver"
COST, RATE = "cpu_us_per_op", "ops_per_s"
# The run of a paced workload lasts this many times as long as other runs.
PACED_LENGTH = 3
# While its compilers take more than this share of its CPU time, a JVM may yet become faster.
COMPILING_SHARE = 0.1
# This is twice what a shard's cache can hold.
AGEING_BYTES_PER_CPU = 512 * MIB
# These workloads delete nothing, so both brokers check retention as seldom as they do by default.
SETTINGS = ["log.retention.check.interval.ms=300000"]


@dataclass(frozen=True)
class Workload:
    """The driver defines its shape."""

    name: str
    is_paced: bool = False
    writes: bool = True
    library: str = "franz-go"
    replicas: int = 1
    # This is for Millrace and for the driver. Kafka takes as long as it needs.
    warm_up_seconds: int = WARM_UP_STEP_SECONDS


WORKLOADS = {
    "quiet": Workload("quiet", is_paced=True),
    "java/quiet": Workload("quiet", is_paced=True, library="java", warm_up_seconds=16),
    "librdkafka/quiet": Workload("quiet", is_paced=True, library="librdkafka"),
    "hosts": Workload("hosts", is_paced=True),
    "services": Workload("services", is_paced=True),
    "aggregators": Workload("aggregators", is_paced=True),
    "replay": Workload("replay", writes=False),
    "seek": Workload("seek", writes=False),
    "metadata": Workload("metadata", writes=False),
    "waiting": Workload("waiting"),
    "commits": Workload("commits"),
    "transactions": Workload("transactions"),
    "topics": Workload("topics"),
    "replicated/hosts": Workload("hosts", is_paced=True, replicas=3),
}


def build() -> None:
    root = subprocess.check_output([ROOT / "tools/go-root"], text=True).strip()
    environment = os.environ | {"GOROOT": root, "CGO_ENABLED": "0"}
    command = [f"{root}/bin/go", "build", "-buildvcs=false", "-o", str(GO_DRIVER)]
    subprocess.run(command, cwd=SOURCES / "go", env=environment, check=True)


class Driver(Generator):
    """It makes one run after another, for as long as its standard input stays open."""

    def result(self) -> Result:
        """Goes on from the end of a run, through its checks."""
        assert self.process.stdout is not None
        self.proceed()
        line = self.process.stdout.readline()
        if not line:
            raise self.failure()
        return dict(json.loads(line))


def metrics_of(result: Result, cost: Cost, compiler_seconds: float) -> Metrics:
    """A JVM that has run for days compiles nothing, so its compilers' time is not charged."""
    operations, seconds = result["operations"], result["seconds"]
    broker_seconds = cost.usage.busy - result["cpu_seconds"] - compiler_seconds
    process_seconds = (cost.process_seconds or 0) - compiler_seconds
    return {
        # The kernel counts a little of each wake-up as idleness. At low rates that can leave the
        # machine's figure below the process's own.
        COST: max(broker_seconds, process_seconds) / operations * 1e6,
        f"process_{COST}": process_seconds / operations * 1e6,
        RATE: operations / seconds,
        "p50_ms": result["latency_ms"]["p50"],
        "p99_ms": result["latency_ms"]["p99"],
        **cost.device_metrics(result["record_bytes"]),
        "generator_cpus": result["cpu_seconds"] / seconds,
        "compiler_cpus": compiler_seconds / seconds,
        "stolen_cpus": cost.usage.stolen / seconds,
    }


def step_of(metrics: Metrics) -> Step:
    return Step(rate=metrics[RATE], cost=metrics[COST])


def is_compiling(metrics: Metrics) -> bool:
    working_cpus = metrics[f"process_{COST}"] * metrics[RATE] / 1e6
    return metrics["compiler_cpus"] > COMPILING_SHARE * (working_cpus + metrics["compiler_cpus"])


class Session:
    """The brokers that the workloads share. Each starts when it is first needed."""

    def __init__(self, contest: Contest, baseline: Path | None) -> None:
        self.contest = contest
        self.baseline = baseline
        self.brokers: dict[str, Broker] = {}
        self.previous: dict[str, Workload] = {}
        self.replicas = 1
        self.undo = ExitStack()

    def close(self, error: Exception | None = None) -> None:
        """Ends the brokers, which add the ends of their logs to the error."""
        self.undo.__exit__(type(error) if error else None, error, None)
        self.brokers, self.previous = {}, {}

    def go(self, broker: Broker, *arguments: str) -> list[str]:
        command = [str(GO_DRIVER), f"--bootstrap-server={broker.address}", *arguments]
        return machine.pinned(self.contest.placement.generator) + command

    def command(self, broker: Broker, workload: Workload) -> list[str]:
        if workload.library == "franz-go":
            replicas = f"--replication-factor={workload.replicas}"
            return self.go(broker, "--checkpoints", replicas, workload.name)
        lines = self.contest.folder / "lines"
        lines.write_bytes(subprocess.check_output([GO_DRIVER, "lines"]))
        program = ["/usr/bin/python3", str(SOURCES / "librdkafka/quiet.py")]
        if workload.library == "java":
            program = [str(KAFKA), "run", str(SOURCES / "java/Quiet.java")]
        pinned = machine.pinned(self.contest.placement.generator)
        return [*pinned, *program, broker.address, str(lines)]

    def broker(self, name: str, replicas: int) -> Broker:
        if replicas != self.replicas:
            self.close()
            self.replicas = replicas
        if name not in self.brokers:
            broker = self.contest.broker(name, Cluster if replicas > 1 else Broker)
            broker.overrides = SETTINGS + broker.overrides
            if name == "baseline" and self.baseline:
                broker.program = self.baseline
            self.brokers[name] = self.undo.enter_context(broker)
            self.contest.prepare(broker)
            if name == "kafka" and replicas == 1:
                self.compile_common_code(broker)
        return self.brokers[name]

    def compile_common_code(self, kafka: Broker) -> None:
        """A JVM compiles what has run often, which a quiet workload would take minutes to do."""
        duration = f"--duration={self.contest.warm_up_limit_seconds // 4}s"
        with self.contest.warming(kafka):
            subprocess.run(self.go(kafka, duration, "hosts"), check=True, stdout=subprocess.DEVNULL)

    def prepare_topics(self, broker: Broker, workload: Workload) -> None:
        """The workloads that only read share their topics. The others start with none."""
        previous = self.previous.get(broker.name)
        self.previous[broker.name] = workload
        if workload.writes or previous is None or previous.writes:
            subprocess.run(self.go(broker, "clean"), check=True)
        if workload.is_paced and broker.name != "kafka":
            # At these rates Millrace's cache would take minutes to fill and begin to turn over.
            records = AGEING_BYTES_PER_CPU * len(broker.cpus) // BULK.record_bytes
            load = (f"--replication-factor={workload.replicas}", f"--records={records}")
            topic = ("--topic=compare-ageing", "--retain=all", "--no-check")
            run_through(self.contest.bench(broker, *BULK.arguments(), *topic, *load))

    def restart(self, driver: Driver, broker: Broker) -> Cost:
        """Returns the cost of a clean stop, which writes the journal's records to segments."""
        driver.process.send_signal(signal.SIGSTOP)
        meter = Meter(self.contest.folder, [])
        broker.stop(signal.SIGTERM)
        cost = meter.stop()
        broker.start()
        driver.process.send_signal(signal.SIGCONT)
        return cost

    def measure(self, driver: Driver, broker: Broker, seconds: int, *, restart: bool) -> Metrics:
        compiled_before = broker.compiler_seconds()
        meter = Meter(self.contest.folder, broker.pids)
        driver.proceed(str(seconds))
        driver.reach("end")
        cost = meter.stop()
        compiler_seconds = broker.compiler_seconds() - compiled_before
        if restart:
            cost = cost.with_deferred(self.restart(driver, broker))
        result = driver.result()
        driver.reach("start")
        metrics = metrics_of(result, cost, compiler_seconds)
        return metrics | {key: result[key] for key in ["offered_per_s"] if key in result}

    def warm_up_kafka(self, driver: Driver, broker: Broker) -> list[Step]:
        steps: list[Step] = []
        is_warm = False
        most_steps = self.contest.warm_up_limit_seconds // WARM_UP_STEP_SECONDS
        broker.move_compilers(self.contest.placement.generator + broker.cpus)
        while not is_warm and len(steps) < most_steps:
            metrics = self.measure(driver, broker, WARM_UP_STEP_SECONDS, restart=False)
            steps.append(step_of(metrics))
            # The compilers find rare code to work on for minutes, so the wait for them is limited.
            may_improve = is_compiling(metrics) and len(steps) < most_steps // 3
            is_warm = is_flat(steps) and not may_improve
        broker.move_compilers(broker.cpus)
        shown = ", ".join(f"{step.cost:.3g}" for step in steps)
        self.contest.say(f"kafka warmed up at {shown} µs for each operation")
        if not is_warm:
            self.contest.invalidate(f"kafka had not finished warming up ({shown} µs)")
        return steps

    def take_turn(self, name: str, workload: Workload) -> Metrics:
        broker = self.broker(name, workload.replicas)
        seconds = self.contest.run_seconds * (PACED_LENGTH if workload.is_paced else 1)
        # A cluster's stop would also move its leaders, which is no part of the workload.
        restart = name != "kafka" and workload.writes and workload.replicas == 1
        with broker.turn():
            self.prepare_topics(broker, workload)
            with Driver(self.command(broker, workload)) as driver:
                driver.reach("start")
                steps: list[Step] = []
                # A cold Java client sends fewer requests, which would flatter Kafka's first steps.
                if name != "kafka" or workload.library == "java":
                    self.measure(driver, broker, workload.warm_up_seconds, restart=False)
                if name == "kafka":
                    steps = self.warm_up_kafka(driver, broker)
                self.contest.settle()
                metrics = self.measure(driver, broker, seconds, restart=restart)
                if steps and has_relapsed(steps, step_of(metrics)):
                    self.contest.say("kafka's run was disturbed, so it gets a second one")
                    self.contest.settle()
                    metrics = self.measure(driver, broker, seconds, restart=False)
                # This lets it leave its groups.
                driver.process.communicate()
        self.contest.check_peer(steps, step_of(metrics))
        if metrics[RATE] < 0.97 * metrics.pop("offered_per_s", 0):
            self.contest.note(f"{name} fell behind, so its latency grows with the run")
        return metrics

    def run(self, workload: Workload, rounds: int) -> Runs:
        names = [name for name in self.contest.columns if name in ("millrace", "kafka")]
        if self.baseline and workload.name == "waiting":
            names.insert(0, "baseline")
        runs: Runs = defaultdict(list)
        for _ in range(rounds):
            for name in names:
                self.contest.record(runs, name, self.take_turn(name, workload))
        return runs
