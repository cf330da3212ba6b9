"""bulk, keyed, single, zipped, recompressed, tail and replicated: as fast as the broker will go."""

from statistics import median

from . import Metrics, floor
from .brokers import Broker
from .clusters import Cluster
from .contest import Contender, Contest, Runs, step_of
from .measure import Result
from .warm_up import Step
from .workloads import Shape


def run(contest: Contest, shape: Shape, kind: type[Broker] = Broker) -> Runs:
    produced: Result = {}

    def one_run(contender: Contender) -> Metrics:
        command = contest.produce(contender, shape, f"--duration={contest.run_seconds}")
        result, cost = contest.measure(command, contender.broker)
        produced.update(result["produce"])
        if missed := result.get("fetch", {}).get("expired_records"):
            contest.note(f"{contender.column} deleted {missed} records before a consumer came")
        return cost.metrics(produced["bytes"], result["cpu_seconds"])

    with contest.contenders(Cluster if shape.replicas > 1 else kind) as contenders:
        for contender in contenders:
            contest.warm_up(contender, shape)
        has_floor = shape.replicas == 1 and kind is Broker
        run_floor = (lambda: floor.receive(contest, shape, produced)) if has_floor else None
        runs = contest.take_turns(contenders, one_run, run_floor)
    if "kafka" in runs:
        steps = [step_of(each) for each in runs["kafka"]]
        typical = Step(median(s.rate for s in steps), median(s.cost for s in steps))
        contest.check_peer(contest.warm_ups["kafka"], typical)
    return runs
