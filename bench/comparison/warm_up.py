"""Decides whether Kafka has warmed up. Until it has, a ratio against it would flatter Millrace."""

from dataclasses import dataclass

FLAT_WITHIN = 0.03
# A run that is this many times worse than the best step of its warm-up was disturbed by something.
RELAPSE_FACTOR = 1.5


@dataclass(frozen=True)
class Step:
    """A few seconds of load, in any units."""

    rate: float
    cost: float


def best_of(steps: list[Step]) -> Step:
    return Step(rate=max(step.rate for step in steps), cost=min(step.cost for step in steps))


def is_flat(steps: list[Step]) -> bool:
    """Whether the last two steps bettered neither the rate nor the cost of those before."""
    if len(steps) < 4:
        return False
    earlier, latest = best_of(steps[:-2]), best_of(steps[-2:])
    is_faster = latest.rate > earlier.rate * (1 + FLAT_WITHIN)
    is_cheaper = latest.cost < earlier.cost * (1 - FLAT_WITHIN)
    return not is_faster and not is_cheaper


def has_relapsed(steps: list[Step], run: Step) -> bool:
    best = best_of(steps)
    return run.rate * RELAPSE_FACTOR < best.rate or run.cost > best.cost * RELAPSE_FACTOR
