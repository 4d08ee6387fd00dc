"""Where a task's periods and outcomes come from: outcome records, or the events themselves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date

import msgspec
import numpy as np
import polars as pl

from operators.attributes.terms import term_named, terms_between
from operators.days import day_number, day_text
from operators.hubs.encoding import PAST_TERMS, numbers
from operators.settings import Risk, Task, Term
from state.arrays import Array
from state.errors import InputError, SettingsError
from stream.decode.parsed import fold
from stream.scoring.history import History

ACTIVE, INACTIVE = "active", "inactive"
_WINDOW_DAYS = 28
_LATE_START_DAYS = 7  # A term's total is taken as whole if the events begin within this of it.
_FAR_PAST_DAY = day_number(date(1900, 1, 1))


@dataclass(frozen=True)
class Period:
    """A term, or a rolling window. Its outcome is known once `known_day` has closed."""

    name: str
    days: range
    known_day: int

    @classmethod
    def of(cls, term: Term) -> "Period":
        end = day_number(term.end)
        return cls(term.name, range(day_number(term.start), end + 1), end)


class Labels(ABC):
    """A task's outcomes by period. Unless a subclass says otherwise, the periods are terms."""

    source: str
    """Says what is predicted. A model fits only the source that it was trained on."""

    def __init__(self, history: History, kind: str) -> None:
        self.history, self.kind = history, kind
        self.notes: list[str] = []
        """What a user should know of the outcomes."""
        self._outcomes: dict[Period, pl.DataFrame] = {}

    def outcomes(self, period: Period) -> pl.DataFrame:
        """Return `user` and `value`, in the order of the users' keys."""
        if period not in self._outcomes:
            found = self._find(period).with_columns(pl.col("user").cast(pl.Int64))
            order = np.argsort(self.history.users.keys[found["user"].to_numpy()])
            self._outcomes[period] = found[order]
        return self._outcomes[period]

    def past(self, period: Period) -> pl.DataFrame:
        """Return `user`, `day` and `value` for the periods that began before this one."""
        kind = pl.Float64 if self.kind == "regression" else pl.String
        none = pl.DataFrame(schema={"user": pl.Int64, "value": kind, "day": pl.Int64})
        earlier = [
            self.outcomes(each).with_columns(day=pl.lit(each.known_day, pl.Int64))
            for each in self._before(period)
        ]
        return pl.concat([none, *earlier]).sort("day", maintain_order=True)

    def periods(self) -> list[Period]:
        """List those of which a day is kept and has closed, oldest first."""
        return self._terms(self.history.first_day, self.history.last_day)

    def labelled(self, before: Period | None = None) -> list[Period]:
        """List the periods that have outcomes: all, or those known when `before` began."""
        known = (p for p in self.periods() if not before or p.known_day < before.days.start)
        return [period for period in known if len(self.outcomes(period))]

    def named(self, name: str) -> Period:
        settings = self.history.settings
        if term := term_named(settings, name):
            return Period.of(term)
        known = ", ".join(term.name for term in settings.terms) or "quarters, such as 2026Q3"
        raise InputError(f"there is no term {name!r}; the terms are {known}")

    def current(self) -> Period:
        """Return the last period to have begun."""
        if begun := self._terms(_FAR_PAST_DAY, self.history.last_day):
            return begun[-1]
        raise InputError(f"no term has begun by {day_text(self.history.last_day)}")

    def worth_contacting(self, period: Period, seen: range) -> Array:
        """Tell for each user whether they may appear among those most at risk.

        One from an earlier term who has had no event in the days seen has probably left. Such
        people look the worst of all, and would fill the list.
        """
        start, before = period.days.start, self._before(period)
        since = before[-1].days.start if before else start
        from_earlier = self.history.totals(range(since, start)) > 0
        from_earlier[self.past(period).filter(pl.col("day") < start)["user"].to_numpy()] = True
        return ~from_earlier | (self.history.totals(seen) > 0)

    @abstractmethod
    def _find(self, period: Period) -> pl.DataFrame: ...

    def _before(self, period: Period) -> list[Period]:
        terms = self._terms(self.history.first_day, period.days.start)
        return [term for term in terms if term.days.start < period.days.start][-PAST_TERMS:]

    def _terms(self, first_day: int, last_day: int) -> list[Period]:
        return list(map(Period.of, terms_between(self.history.settings, first_day, last_day)))


class Given(Labels):
    """Outcomes that were sent, in the field that has the task's name."""

    source = "outcome records"

    def __init__(self, history: History, name: str, kind: str | None) -> None:
        rows = history.attributes.outcomes.frame()
        # A field that came before the settings had its task has kept its own spelling.
        spellings = [field for field in rows["name"].unique() if fold(field) == fold(name)]
        rows = rows.filter(pl.col("name").is_in(spellings))
        parsed = numbers(rows["value"])
        if kind is None:
            kind = "regression" if 2 * parsed.count() > len(rows) else "classification"
        super().__init__(history, kind)
        terms = {text: term_named(history.settings, text) for text in rows["term"].unique().sort()}
        if unknown := [text for text, term in terms.items() if term is None]:
            self.notes.append(
                f"{rows['term'].is_in(unknown).sum():,} outcomes were left out, as the settings "
                f"have no term {', '.join(map(repr, unknown[:5]))}"
            )
        if kind == "regression":
            if parsed.null_count():
                self.notes.append(
                    f"{parsed.null_count():,} outcomes were left out, as they are not numbers"
                )
            rows = rows.with_columns(value=parsed).drop_nulls("value")
        names = {text: term.name for text, term in terms.items() if term}
        self._rows = rows.filter(pl.col("term").is_in(list(names))).with_columns(
            pl.col("term").replace(names)
        )

    def _find(self, period: Period) -> pl.DataFrame:
        return (
            self._rows.filter(term=period.name).select("user", "value").unique("user", keep="last")
        )

    def _before(self, period: Period) -> list[Period]:
        # Outcomes may go back further than the events do.
        terms = map(self.named, self._rows["term"].unique().sort())
        return [term for term in terms if term.days.start < period.days.start]


class Totals(Labels):
    """A term's sum or count, for those who had an event in it or in the term before."""

    def __init__(self, history: History, column: str, of: str) -> None:
        super().__init__(history, "regression")
        self._column, self._types = column, history.settings.behavior_types().get(of, (of,))
        self.source = f"the {column} of {', '.join(sorted(self._types))}"
        if not set(self._types) & set(history.types_by(history.last_day)):
            raise InputError(f"outcome.{column}: no event of {of!r} has been seen")

    def _find(self, period: Period) -> pl.DataFrame:
        history = self.history
        cut_short = history.first_day > period.days.start + _LATE_START_DAYS
        if cut_short or period.known_day > history.last_day:
            return pl.DataFrame(schema={"user": pl.Int64, "value": pl.Float64})
        seen = sum(history.totals(term.days) for term in (*self._before(period)[-1:], period))
        totals = history.totals(period.days, self._column, self._types)
        users = np.flatnonzero(seen * history.in_use(period.known_day) * (np.abs(totals) <= 1e15))
        return pl.DataFrame({"user": users, "value": totals[users]})


class Inactivity(Labels):
    """Whether a user has no event in the days that follow a window. Its last day names a window.

    Windows lie `silent_days` apart, so each one's outcome is known when the next one ends.
    """

    def __init__(self, history: History, silent_days: int, window_days: int) -> None:
        super().__init__(history, "classification")
        self._silent_days, self._window_days = silent_days, window_days
        self.source = f"inactivity for {silent_days} days after a window of {window_days}"

    def periods(self) -> list[Period]:
        """List the windows whose outcome is known: the whole ones, if there are any."""
        return self._before(self.current(), self._window_days) or self._before(self.current())

    def named(self, name: str) -> Period:
        try:
            return self._ending(day_number(date.fromisoformat(name)))
        except ValueError:
            raise InputError(
                f"there is no term {name!r}; name a window by its last day, as YYYY-MM-DD"
            ) from None

    def current(self) -> Period:
        return self._ending(self.history.last_day)

    def worth_contacting(self, period: Period, seen: range) -> Array:
        return self.history.totals(seen) > 0

    def _find(self, period: Period) -> pl.DataFrame:
        following = range(period.days.stop, period.known_day + 1)
        # An anonymous id falls silent when its owner logs in, which is no churn.
        users = np.flatnonzero(
            self.worth_contacting(period, period.days) & self.history.in_use(period.known_day)
        )
        # A holiday or an outage is missing data, and not everybody leaving.
        if 2 * np.count_nonzero(self.history.day_counts(following)) <= len(following):
            users = users[:0]
        came = self.history.totals(following)[users] > 0
        return pl.DataFrame(
            {"user": users, "value": pl.Series([INACTIVE, ACTIVE]).gather(came * 1)}
        )

    def _before(self, period: Period, fewest_days: int = 1) -> list[Period]:
        first_end = self.history.first_day + fewest_days - 1
        ends = range(period.days[-1] - self._silent_days, first_end - 1, -self._silent_days)
        return [self._ending(end) for end in ends[:PAST_TERMS][::-1]]

    def _ending(self, day: int) -> Period:
        days = range(day + 1 - self._window_days, day + 1)
        return Period(day_text(day), days, day + self._silent_days)


def task_named(history: History, name: str) -> Task:
    """A field of the outcomes is a task with default settings, even if the settings lack it."""
    tasks, fields = history.settings.tasks, history.attributes.outcomes.frame()["name"].unique()
    if name not in tasks and name not in fields:
        known = ", ".join(sorted({*tasks, *fields})[:20]) or "none so far"
        raise SettingsError(f"there is no task {name!r}; the settings and outcomes have {known}")
    task = tasks.get(name, Task())
    if task.outcome and task.outcome.inactive_for and not task.risk:
        return msgspec.structs.replace(task, risk=Risk(label=INACTIVE))
    return task


def labels_of(history: History, name: str, task: Task, kind: str | None = None) -> Labels:
    """`kind` is that of a trained model, and counts where the settings state none."""
    rule = task.outcome
    if rule is None:
        return Given(history, name, task.stated_kind or kind)
    if rule.inactive_for:
        return Inactivity(history, rule.inactive_for.days, task.observe_days or _WINDOW_DAYS)
    return Totals(history, "count" if rule.sum is None else "sum", rule.sum or rule.count or "")
