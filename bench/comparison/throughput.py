"""bulk, keyed, single, zipped, recompressed, tail and replicated: as fast as the broker will go."""

from . import Metrics, floor
from .brokers import Broker
from .clusters import Cluster
from .contest import Contender, Contest, Runs
from .measure import Result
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
        if shape.replicas > 1 or kind is not Broker:
            return contest.take_turns(contenders, one_run)
        return contest.take_turns(
            contenders, one_run, lambda: floor.receive(contest, shape, produced)
        )
