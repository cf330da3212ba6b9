"""quota: a steady client's latency, alone and beside one that offers ten times its quota."""

import subprocess
from dataclasses import replace

from . import MILLRACE, Metrics
from .brokers import Broker
from .contest import Contender, Contest, Runs
from .measure import Generator
from .workloads import Shape

QUOTA_BYTES_PER_S = 20_000_000
STEADY_RECORDS_PER_S = 20_000
# The first seconds are left out, since a quiet client may begin with a burst.
WARM_UP = "--warm-up=2"


def run(contest: Contest, shape: Shape) -> Runs:
    duration = f"--duration={contest.run_seconds}"
    offered = f"--rate={10 * QUOTA_BYTES_PER_S // shape.record_bytes}"

    def steady_p99(contender: Contender) -> float:
        limits = (f"--rate={STEADY_RECORDS_PER_S}", WARM_UP, duration, "--no-check")
        result, _ = contest.measure(contest.produce(contender, shape, *limits), None, settle=False)
        return float(result["produce"]["latency_ms"]["p99"])

    def one_run(contender: Contender) -> Metrics:
        alone_ms = steady_p99(contender)
        noisy = replace(contender, column="noisy")
        arguments = (offered, WARM_UP, duration, "--no-check", "--command-property=client.id=noisy")
        with Generator(contest.produce(noisy, shape, *arguments)) as generator:
            generator.reach("start")
            generator.proceed()
            beside_ms = steady_p99(contender)
            generator.reach("end")
            held = generator.finish()["produce"]
        return {
            "share_of_quota": held["mb_per_s"] * 1e6 / QUOTA_BYTES_PER_S,
            "alone_p99_ms": alone_ms,
            "beside_p99_ms": beside_ms,
        }

    with contest.broker("millrace", Broker) as broker:
        contest.prepare(broker)
        with broker.turn():
            quota = ["--set", "--client=noisy", f"--producer-byte-rate={QUOTA_BYTES_PER_S}"]
            command = [str(MILLRACE), "quotas", "-b", broker.address, *quota]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return contest.take_turns([Contender("millrace", broker)], one_run)
