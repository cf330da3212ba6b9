"""From the scheduled send time to a consumer, at a quarter of Kafka's top rate."""

from . import Metrics
from .contest import Contender, Contest, Runs
from .measure import percentiles
from .workloads import Shape


def run(contest: Contest, shape: Shape) -> Runs:
    with contest.contenders() as contenders:
        top_rates = {each.column: contest.warm_up(each, shape) for each in contenders}
        pacer = "kafka" if "kafka" in top_rates else contenders[0].column
        rate = round(top_rates[pacer] / 4)
        contest.note(f"{rate} records/s, a quarter of {pacer}'s top rate")

        def one_run(contender: Contender) -> Metrics:
            limits = (f"--rate={rate}", "--warm-up=2", f"--duration={contest.run_seconds}")
            result, cost = contest.measure(
                contest.produce(contender, shape, *limits), contender.broker
            )
            if result["produce"]["records_per_s"] < 0.98 * rate:
                contest.note(f"{contender.column} fell behind, so its latency grows with the run")
            return percentiles(result["fetch"]) | {
                "produce_p99_ms": percentiles(result["produce"])["p99_ms"],
                "mb_per_s": result["produce"]["mb_per_s"],
                # The meter also ran during the warm-up, which the result leaves out.
                **cost.device_metrics(result["produce"]["mb_per_s"] * 1e6 * cost.usage.wall),
            }

        return contest.take_turns(contenders, one_run)
