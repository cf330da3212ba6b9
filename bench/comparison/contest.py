"""What the workloads share: who takes part, their turns, and warming up."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from . import MILLRACE, Metrics, machine
from .brokers import Broker
from .machine import Placement
from .measure import Cost, Generator, Meter, Result
from .warm_up import Step, has_relapsed, is_flat
from .workloads import Shape

COLUMNS = ("millrace", "kafka", "kafka_fsync", "floor")
WARM_UP_STEP_SECONDS = 4

# Each run's metrics, by column.
Runs = dict[str, list[Metrics]]
Kind = TypeVar("Kind", bound=Broker)


@dataclass(frozen=True)
class Contender:
    """A topic on a broker. One Kafka process serves both of its columns."""

    column: str
    broker: Broker

    def topic_arguments(self, shape: Shape) -> list[str]:
        fsync = ["--topic-config=flush.messages=1"] if self.column == "kafka_fsync" else []
        topic = f"--topic={self.column}"
        return [topic, "--append", "--retain=all", *shape.retention(), *fsync]


def step_of(metrics: Metrics) -> Step:
    return Step(rate=metrics["mb_per_s"], cost=metrics["cpu_s_per_gb"])


@dataclass
class Contest:
    """One invocation of bench/compare."""

    folder: Path
    placement: Placement
    columns: list[str]
    millrace_overrides: list[str]
    rounds: int
    run_seconds: int
    warm_up_limit_seconds: int
    generator_threads: int
    loads: list[str] = field(default_factory=list)
    workload: str = ""
    progress: str = ""
    began: float = field(default_factory=time.monotonic)
    notes: list[str] = field(default_factory=list)
    invalid_workloads: set[str] = field(default_factory=set)
    # The steps of the latest warm-up of each column.
    warm_ups: dict[str, list[Step]] = field(default_factory=dict)

    def say(self, text: str) -> None:
        minutes, seconds = divmod(round(time.monotonic() - self.began), 60)
        print(
            f"[{self.progress} {minutes}:{seconds:02}] {self.workload}: {text}",
            file=sys.stderr,
            flush=True,
        )

    def note(self, text: str) -> None:
        """Says something that the reader of the figures must know too."""
        self.say(text)
        self.notes.append(f"{self.workload}: {text}")

    def invalidate(self, reason: str) -> None:
        """The workload's figures are still reported, but give no ratio and meet no goal."""
        self.invalid_workloads.add(self.workload)
        self.note(f"not valid: {reason}")

    def check_peer(self, warm_up: list[Step], run: Step) -> None:
        if warm_up and has_relapsed(warm_up, run):
            self.invalidate("kafka did much worse in its run than it had done while warming up")

    def broker(self, name: str, kind: type[Kind]) -> Kind:
        overrides = self.millrace_overrides if name != "kafka" else []
        return kind(name, self.folder, self.placement.broker, overrides)

    def prepare(self, broker: Broker) -> None:
        self.say(f"starting {broker.name}")
        broker.tune_for_load()
        broker.start()
        broker.pause()

    @contextmanager
    def contenders(self, kind: type[Broker] = Broker) -> Iterator[list[Contender]]:
        """Starts the brokers and pauses them."""
        names = {column: column.partition("_")[0] for column in self.columns if column != "floor"}
        with ExitStack() as stack:
            brokers = {name: self.broker(name, kind) for name in names.values()}
            for broker in brokers.values():
                self.prepare(stack.enter_context(broker))
            yield [Contender(column, brokers[name]) for column, name in names.items()]

    def generator(self) -> list[str]:
        return [*machine.pinned(self.placement.generator), str(MILLRACE), "bench"]

    def bench(self, broker: Broker, *arguments: str) -> list[str]:
        return [
            *(*self.generator(), *arguments, f"--bootstrap-server={broker.address}"),
            *(f"--threads={self.generator_threads}", "--timeout=180"),
            *("--json", "--histogram", "--quiet", "--checkpoints"),
            *broker.client_arguments(),
        ]

    def produce(self, contender: Contender, shape: Shape, *arguments: str) -> list[str]:
        topic = contender.topic_arguments(shape)
        return self.bench(contender.broker, *shape.arguments(), *topic, *arguments)

    def settle(self) -> None:
        """Keeps what came before out of the next run's account."""
        machine.flush(self.folder)
        busy_cpus = machine.await_quiet(patience_seconds=4)
        if busy_cpus >= machine.QUIET_CPUS:
            self.note(f"{busy_cpus:.2f} CPUs were busy before a run, which adds to its cost")

    def measure(
        self, command: list[str], broker: Broker | None, *, settle: bool = True
    ) -> tuple[Result, Cost]:
        with Generator(command) as generator:
            generator.reach("start")
            if settle:
                self.settle()
            meter = Meter(self.folder, broker.pids if broker else [])
            generator.proceed()
            generator.reach("end")
            cost = meter.stop()
            return generator.finish(), cost

    def is_first_on_kafka(self, contender: Contender) -> bool:
        """That one has the JVM to warm. The others need only to fill their topics."""
        return [contender.column] == [column for column in self.columns if "kafka" in column][:1]

    @contextmanager
    def warming(self, broker: Broker) -> Iterator[None]:
        """Sharing a CPU with a dozen busy threads, a JVM's compilers would take minutes."""
        with broker.turn():
            broker.move_compilers(self.placement.generator)
            yield
            broker.move_compilers(self.placement.broker)

    def warm_up(self, contender: Contender, shape: Shape) -> float:
        """Returns the best rate that it saw, in records a second."""
        command = self.produce(contender, shape, f"--duration={WARM_UP_STEP_SECONDS}", "--no-check")
        steps: list[Step] = []
        rates: list[float] = []
        compiles = self.is_first_on_kafka(contender)
        with self.warming(contender.broker):
            for _ in range(self.warm_up_limit_seconds // WARM_UP_STEP_SECONDS if compiles else 1):
                result, cost = self.measure(command, contender.broker, settle=False)
                metrics = cost.metrics(result["produce"]["bytes"], result["cpu_seconds"])
                steps.append(step_of(metrics))
                rates.append(result["produce"]["records_per_s"])
                if is_flat(steps):
                    break
        self.warm_ups[contender.column] = steps
        shown = ", ".join(f"{step.rate:.4g}" for step in steps)
        self.say(f"{contender.column} warmed up at {shown} MB/s")
        if compiles and not is_flat(steps):
            self.invalidate(f"{contender.column} had not finished warming up ({shown} MB/s)")
        return max(rates)

    def take_turns(
        self,
        contenders: list[Contender],
        run: Callable[[Contender], Metrics],
        run_floor: Callable[[], Metrics] | None = None,
    ) -> Runs:
        runs: Runs = defaultdict(list)
        for round_index in range(self.rounds):
            for contender in contenders:
                # No goal rests on this column, so one round of it will do.
                if contender.column == "kafka_fsync" and round_index > 0:
                    continue
                with contender.broker.turn():
                    self.record(runs, contender.column, run(contender))
            if run_floor is not None and "floor" in self.columns:
                self.record(runs, "floor", run_floor())
        return runs

    def record(self, runs: Runs, column: str, metrics: Metrics) -> None:
        runs[column].append(metrics)
        self.say(f"{column} " + " ".join(f"{name}={value:.4g}" for name, value in metrics.items()))
