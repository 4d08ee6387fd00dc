"""What a row measured, and whether its targets hold."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class BenchmarkError(Exception):
    """A measurement failed, or its results were wrong."""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_gb: float


@dataclass(frozen=True)
class Check:
    name: str
    value: float
    bound: Literal["at least", "at most"]
    must: float
    aim: float | None
    must_holds: bool
    aim_holds: bool | None

    def __str__(self) -> str:
        targets = [("must", self.must, self.must_holds), ("aim", self.aim, self.aim_holds)]
        verdicts = (
            f"{kind} {self.bound} {target:g}: {'holds' if holds else 'MISSED'}"
            for kind, target, holds in targets
            if target is not None
        )
        return f"{self.name}: {_number(self.value)}  [{'; '.join(verdicts)}]"


@dataclass
class Report:
    notes: list[str] = field(default_factory=list)
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By measure, then by who or what was measured."""
    checks: list[Check] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    took_s: float = 0.0

    def add(self, measure: str, who: str, value: float) -> None:
        self.samples.setdefault(measure, {}).setdefault(who, []).append(value)

    def add_rates(self, who: str, events: int, cost: Cost) -> None:
        self.add(PER_CPU_S, who, events / cost.cpu_s)
        self.add(PER_WALL_S, who, events / cost.wall_s)

    def median(self, measure: str, who: str) -> float:
        return statistics.median(self.samples[measure][who])

    def at_least(self, name: str, value: float, must: float, aim: float) -> None:
        self.checks.append(Check(name, value, "at least", must, aim, value >= must, value >= aim))

    def at_most(self, name: str, value: float, must: float, aim: float | None = None) -> None:
        aim_holds = None if aim is None else value <= aim
        self.checks.append(Check(name, value, "at most", must, aim, value <= must, aim_holds))

    def outpaces(self, ours: str, peers: list[str], must: float, aim: float) -> None:
        """Check both rates against whichever peer has the higher median of each."""
        for measure in (PER_CPU_S, PER_WALL_S) if peers else ():
            best, peer = max((self.median(measure, peer), peer) for peer in peers)
            ratio = self.median(measure, ours) / best
            self.at_least(f"{ours} over {peer}, {measure}", ratio, must, aim)

    def lines(self) -> Iterator[str]:
        yield from self.notes
        for measure, found in self.samples.items():
            yield f"{measure}:"
            for who, values in found.items():
                spread = f"  ({_number(min(values))} to {_number(max(values))})"
                median = _number(statistics.median(values))
                yield f"  {who:<44}{median:>10}{spread if values[1:] else ''}"
        yield from map(str, self.checks)
        yield from (f"FAILED: {failure}" for failure in self.failures)


PER_CPU_S = "events per CPU second"
PER_WALL_S = "events per wall second"
FLAT = 1.1
"""A ratio up to this counts as no change, since repeats differ by about as much."""


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
