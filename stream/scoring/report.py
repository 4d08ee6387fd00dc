"""What training found. Every figure is from users or a term that the model did not learn from."""

import msgspec


class Figure(msgspec.Struct):
    """A model's metric, with its 95% bootstrap interval."""

    name: str
    value: float
    low: float
    high: float


class GroupError(msgspec.Struct):
    """The root mean squared error or, for classes, the share that was wrong."""

    attribute: str
    group: str
    users: int
    error: float


class Catch(msgspec.Struct):
    """How many of those at risk were in the top tenth by `p_risk` after some days.

    Newcomers have no past outcome, and are ranked among themselves.
    """

    week: int
    day: int
    at_risk: int
    caught: int
    newcomers_at_risk: int
    newcomers_caught: int


class Matches(msgspec.Struct):
    """How many users each input has, and how many of those with outcomes the others have."""

    events: int
    profiles: int
    outcomes: int
    outcomes_and_events: int
    outcomes_and_profiles: int
    all_three: int


class Report(msgspec.Struct, kw_only=True):
    task: str
    kind: str
    terms: list[str]
    """The labelled terms. After the trial, the model that serves learns from them all."""
    samples: int
    observe_days: int
    held_out: str
    held_out_samples: int
    matches: Matches
    metric: str
    higher_is_better: bool
    hubs: Figure
    baselines: list[Figure]
    best_baseline: str
    baseline_was_better: bool
    gain: Figure
    """By how much HUBS beat the best baseline, on the same users."""
    ablations: list[Figure]
    interval_coverage: float | None
    """The share of outcomes within their 80% intervals."""
    by_group: list[GroupError]
    by_outcome: list[GroupError]
    catches: list[Catch]
    possible_leaks: list[str]
    """The profile attributes that came without a date."""
    notes: list[str]
    version: int = 0
    promoted: bool = False
    verdict: str = ""
