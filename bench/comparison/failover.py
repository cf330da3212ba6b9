"""Time from a broker's kill -9 until every partition has acknowledged a write again.

Both clusters keep their default settings. Each round kills another broker, and the first kills
Millrace's controller. Kafka's controller is a process of its own, and is never killed.
"""

import signal
import subprocess
import time
from collections import defaultdict

from . import BenchmarkError, Metrics
from .brokers import START_TIMEOUT_SECONDS, Broker
from .clusters import Cluster
from .contest import Contest, Runs
from .workloads import Shape


def write_everywhere(contest: Contest, cluster: Cluster, shape: Shape) -> None:
    """Runs the generator until it succeeds. Its own retries are off, as their pauses add time."""
    records = f"--records={shape.partitions * 2}"
    topic = ("--topic=failover", "--append", "--no-check", "--no-retry")
    command = contest.bench(cluster, *shape.arguments(), *topic, records)
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        attempt = subprocess.run(command, input=b"\n\n", capture_output=True, check=False)
        if attempt.returncode == 0:
            return
        time.sleep(0.05)
    raise BenchmarkError(f"{cluster.name} takes no writes: {attempt.stderr.decode()}")


def fail_over(contest: Contest, cluster: Cluster, victim: Broker, shape: Shape) -> Metrics:
    write_everywhere(contest, cluster, shape)
    contest.settle()
    started = time.monotonic()
    victim.stop(signal.SIGKILL)
    write_everywhere(contest, cluster, shape)
    elapsed_ms = (time.monotonic() - started) * 1000
    victim.start()
    cluster.await_whole()
    cluster.tool("--rebalance")
    return {"resume_ms": elapsed_ms}


def run(contest: Contest, shape: Shape) -> Runs:
    runs: Runs = defaultdict(list)
    for name in (column for column in contest.columns if column in ("millrace", "kafka")):
        cluster = contest.broker(name, Cluster)
        with cluster:
            cluster.start()
            for victim in cluster.members[: contest.rounds]:
                contest.record(runs, name, fail_over(contest, cluster, victim, shape))
    return runs
