"""isolation: a healthy client's latency beside each API's widest request, and other heavy loads.

The loads are those of the tests, so tests/support/noisy.py sends them and runs their broker.
"""

import json
import shlex
import shutil
from typing import Any

from . import MILLRACE, ROOT, Metrics, machine
from .contest import Contest, Runs
from .measure import Generator, Result, percentiles
from .report import figure
from .workloads import Shape

WRITES_PER_SECOND = 200
LOAD_SECONDS = 1
# A load that is chosen by name has time for more.
CHOSEN_LOAD_SECONDS = 5
GOALS_MS = {"p50_ms": 5, "max_ms": 100}


class Loads(Generator):
    """The process that sends the loads. It says each thing as a line of JSON."""

    def hear(self) -> dict[str, Any]:
        assert self.process.stdout is not None
        line = self.process.stdout.readline()
        if not line:
            raise self.failure()
        return dict(json.loads(line))

    def ask(self) -> dict[str, Any]:
        self.proceed()
        return self.hear()


def loads_command(contest: Contest) -> list[str]:
    broker = [*machine.pinned(contest.placement.broker), str(MILLRACE)]
    return [
        *machine.pinned(contest.placement.generator),
        *("env", f"PYTHONPATH={ROOT / 'tests'}", "/usr/bin/python3", "-m", "support.noisy"),
        f"--folder={contest.folder / 'isolation'}",
        f"--program={shlex.join(broker)}",
        f"--seconds={CHOSEN_LOAD_SECONDS if contest.loads else LOAD_SECONDS}",
        *(f"--override={each}" for each in contest.millrace_overrides),
        *(f"--load={each}" for each in contest.loads),
    ]


def latencies(result: Result) -> Metrics:
    measured = percentiles(result["produce"])
    return {name: measured[name] for name in GOALS_MS}


def misses_goal(metrics: Metrics) -> bool:
    return any(metrics[name] > bound for name, bound in GOALS_MS.items())


def metrics_of(alone: Metrics, beside: list[Metrics], unserved_count: int) -> Metrics:
    """The row has the worst that any load did to each figure."""
    return {
        **{name: max(each[name] for each in beside) for name in GOALS_MS},
        **{f"alone_{name}": alone[name] for name in GOALS_MS},
        "loads": len(beside),
        "missed_loads": sum(map(misses_goal, beside)),
        "unserved_loads": unserved_count,
    }


def run(contest: Contest, shape: Shape) -> Runs:
    beside: list[Metrics] = []
    unserved_count = 0
    with Loads(loads_command(contest)) as loads:
        plan = loads.hear()
        contest.note("one round, on a broker with the tests' settings and memory.bytes at 512 MiB")
        healthy = [
            *(*contest.generator(), *shape.arguments(), f"--bootstrap-server={plan['address']}"),
            *("--topic=healthy", "--append", "--retain=all", f"--rate={WRITES_PER_SECOND}"),
            *("--timeout=180", "--json", "--histogram", "--quiet", "--checkpoints"),
        ]
        alone, _ = contest.measure([*healthy, "--warm-up=1", "--duration=3"], None)
        for name in plan["loads"]:
            loads.ask()
            with Generator([*healthy, "--duration=1h"]) as client:
                client.reach("start")
                client.proceed()
                sent = loads.ask()
                client.end_load()
                client.reach("end")
                beside.append(latencies(client.finish()))
            figures = " ".join(f"{metric}={figure(value)}" for metric, value in beside[-1].items())
            tell = contest.note if misses_goal(beside[-1]) else contest.say
            tell(f"{name} {figures} replies={sent['replies']}")
            if not sent["was_served"]:
                unserved_count += 1
                contest.note(f"{name} was not served, so its figures prove nothing")
        loads.proceed()
        loads.process.wait()
    shutil.rmtree(contest.folder / "isolation")
    return {"millrace": [metrics_of(latencies(alone), beside, unserved_count)]}
