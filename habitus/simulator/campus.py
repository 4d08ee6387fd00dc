"""`simulate`, and the campus that it returns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from numbers import Integral, Real
from pathlib import Path

import polars as pl

from habitus.simulator.calendar import Term, context_frame, plan_terms
from habitus.simulator.config import config_text
from habitus.simulator.draws import Stream
from habitus.simulator.files import EVENT_WRITERS
from habitus.simulator.habits import plans
from habitus.simulator.outcomes import assess
from habitus.simulator.routine import Routine
from habitus.simulator.students import Students, enrol

_DECLARED_SHARE = 0.1

LABEL = "SIMULATED DATA. Habitus made up every student, event and outcome in this folder."
_README = """\
{label}

Parameters:
{parameters}

events.{format}, profiles.csv, outcomes.csv, context.csv and friends.csv are inputs for the
engine, and habitus.toml describes them. truth/ holds what the simulator knows and the engine
must find out: use it to check results, never as an input.
"""


@dataclass(frozen=True, eq=False, repr=False)
class Campus:
    """A simulated campus: inputs for the engine, and the truth behind them.

    Events are not stored. They are generated on demand, the same each time.
    """

    parameters: Mapping[str, float]
    """The arguments that `simulate` was given."""
    config: str
    """The text of a `habitus.toml` for this campus."""
    profiles: pl.DataFrame
    """`user`, `gender`, `school`, `year`, `home`."""
    outcomes: pl.DataFrame
    """`user`, `term`, `grade` (0 to 100), `books` (the term's `borrow` events), `aid`."""
    context: pl.DataFrame
    """`day`, `weather`, `weekday`, for each day of term."""
    friends: pl.DataFrame
    """`user`, `friend`, `since`: the tenth of the friendships that are declared."""
    true_friends: pl.DataFrame
    """Truth: `user`, `friend`, `closeness` for every pair, the smaller id first."""
    traits: pl.DataFrame
    """Truth: each `user`'s classroom, friend group and latent traits."""
    dropouts: pl.DataFrame
    """Truth: `user`, and the `day` from which they have no more events."""
    grade_parts: pl.DataFrame
    """Truth: `user`, `term`, and the points that each cause added to the grade."""
    _students: Students
    _terms: tuple[Term, ...]
    _seed: int

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return f"<simulated Campus: {arguments}>"

    def days(self) -> Iterator[pl.DataFrame]:
        """Yield the events of each day of term in time order, holding one day at a time.

        Columns are `id`, `user`, `ts` (UTC, whole seconds), `type`, `object` and `value`; the
        last two may be null. Frame `n` is the local day in row `n` of `context`.
        """
        routine = Routine(self._students, self._seed)
        for plan in plans(self._students, self._terms, self._seed):
            yield routine.events(plan)

    def events(self) -> pl.DataFrame:
        """Return all of `days` as one frame."""
        return pl.concat(self.days(), rechunk=True)

    def write(self, folder: str | Path, format: str = "jsonl") -> Path:
        """Write inputs, settings and truth to `folder`, replacing files of the same names.

        Events are streamed as "jsonl", "csv" or "parquet". Returns the path of their file.
        """
        if format not in EVENT_WRITERS:
            raise ValueError(f"format must be one of {', '.join(EVENT_WRITERS)}, not {format!r}")
        folder = Path(folder)
        (folder / "truth").mkdir(parents=True, exist_ok=True)
        # The label goes first, so that even an interrupted write is marked as simulated.
        parameters = "\n".join(f"  {name} = {value}" for name, value in self.parameters.items())
        readme = _README.format(label=LABEL, parameters=parameters, format=format)
        (folder / "README.txt").write_text(readme, encoding="utf-8")
        (folder / "habitus.toml").write_text(self.config, encoding="utf-8")
        tables = {
            "profiles.csv": self.profiles,
            "outcomes.csv": self.outcomes,
            "context.csv": self.context,
            "friends.csv": self.friends,
            "truth/friends.csv": self.true_friends,
            "truth/traits.csv": self.traits,
            "truth/dropouts.csv": self.dropouts,
            "truth/grade_parts.csv": self.grade_parts,
        }
        for name, table in tables.items():
            table.write_csv(folder / name)
        events_path = folder / f"events.{format}"
        EVENT_WRITERS[format](self.days(), events_path)
        return events_path


def simulate(
    students: int = 1000,
    days: int = 126,
    terms: int = 1,
    seed: int = 0,
    *,
    social_effect: float = 1.0,
    context_effect: float = 1.0,
) -> Campus:
    """Simulate `terms` terms of `days` days each. The same arguments give the same campus.

    `social_effect` scales what friends add to a grade, and `context_effect` what studying on
    rainy rather than dry days adds; 0 switches either off. They change grades and nothing else.

    Raises `ValueError`, naming the argument, when one is out of range.

    >>> simulate(students=30, days=14).profiles["user"][7]
    'sim-00007'
    """
    _require("students", students, Integral, 1, 10_000_000)
    _require("days", days, Integral, 1, 366)
    _require("terms", terms, Integral, 1, 12)
    _require("seed", seed, Integral, 0, 2**64 - 1)
    _require("social_effect", social_effect, Real, 0, 10)
    _require("context_effect", context_effect, Real, 0, 10)

    calendar = plan_terms(terms, days, seed)
    context = context_frame(calendar)
    body = enrol(students, terms, days, seed)
    true_friends = body.friendships()
    effects = {"social_effect": social_effect, "context_effect": context_effect}
    outcomes, grade_parts = assess(body, calendar, plans(body, calendar, seed), seed, **effects)
    return Campus(
        parameters={"students": students, "days": days, "terms": terms, "seed": seed, **effects},
        config=config_text(calendar),
        profiles=body.profiles,
        outcomes=outcomes,
        context=context,
        friends=_declare(true_friends, calendar[0].days[0].date, seed),
        true_friends=true_friends,
        traits=body.traits(),
        dropouts=body.dropouts(context["day"]),
        grade_parts=grade_parts,
        _students=body,
        _terms=calendar,
        _seed=seed,
    )


def _require(name: str, value: float, kind: type, least: int, most: int) -> None:
    if not (isinstance(value, kind) and least <= value <= most):
        noun = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} must be {noun} from {least} to {most:,}, not {value!r}")


def _declare(true_friends: pl.DataFrame, since: date, seed: int) -> pl.DataFrame:
    """Return the share of the friendships that students tell the university about."""
    pairs = true_friends.height
    rng = Stream.DECLARED_FRIENDS.generator(seed)
    declared = rng.permutation(pairs) < math.ceil(_DECLARED_SHARE * pairs)
    return true_friends.filter(declared).select("user", "friend").with_columns(since=pl.lit(since))
