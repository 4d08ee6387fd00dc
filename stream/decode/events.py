"""From a source's own layout to events."""

import msgspec
import numpy as np
import polars as pl

from state.arrays import Array
from stream.block import TEXT_FIELDS
from stream.decode.attributes import of_objects
from stream.decode.checks import Checks, Frames
from stream.decode.options import Fixed, Layout, Patterns, Rule, listed
from stream.decode.parsed import Fields, repeated
from stream.decode.presets import PRESETS
from stream.decode.texts import tidied
from stream.decode.times import joined

EVENT_FIELDS = ("id", "user", "ts", "type", "object", "value", "session")
STAND_INS = ("-", "anonymous", "Anonymous", "null", "NULL", "undefined")
"""What other systems write for a user whom they do not know."""


class EventMapping:
    """Applies a layout to one source. `owners` gives the user of each card, if there are cards."""

    def __init__(
        self,
        layout: Layout,
        source: str,
        owners: pl.DataFrame | None = None,
        group: str | None = None,
    ) -> None:
        self._layout, self._owners = layout, owners
        self._preset = preset = PRESETS[layout.preset] if layout.preset else None
        chosen = {n: given for n in EVENT_FIELDS if (given := getattr(layout, n)) is not None}
        self._fixed = {n: f.text(source) for n, f in chosen.items() if isinstance(f, Fixed)}
        is_foreign = preset is not None or isinstance(layout.user, str)
        self._stand_ins = STAND_INS * is_foreign if layout.anonymous is None else layout.anonymous
        self._rules = _rule_columns(layout.rules)

        columns = {
            name: given for name, given in chosen.items() if given and isinstance(given, str)
        }
        if isinstance(layout.ts, tuple):
            columns |= zip(("ts", "time of day"), layout.ts, strict=False)
        columns |= {"group": group} if group else {}
        self._texts = (*TEXT_FIELDS, "group") if group else TEXT_FIELDS
        required = [*columns]
        self._derived = {
            n: e for n, e in (preset.fields if preset else {}).items() if n not in chosen
        }
        self._derived |= preset.refusals if preset else {}
        self._paths = sorted({p for e in self._derived.values() for p in e.meta.root_names()})
        if preset is None:
            columns = {name: name for name in EVENT_FIELDS if name not in chosen} | columns
            required += [n for n in ("user", "ts", "type") if n in columns.keys() - chosen]
            required = [n for n in required if n != "type" or n in chosen or not layout.rules]
        self.fields = Fields(
            columns | {_slot(path): path for path in self._paths},
            tuple(required),
            numbers=("value",),
            times=("ts", "time of day"),
            loose=tuple(map(_slot, self._paths)),
            envelope=preset.envelope if preset else None,
        )

    def read(self, checks: Checks) -> Frames:
        self._derive(checks)
        texts = checks.texts(*self._texts)
        if self._preset:
            checks.reject(texts["user"].is_null(), "anonymous: nothing says who acted")
        checks.require("user", texts["user"])
        texts["user"] = self._people(checks, texts["user"])
        ts_us, value = pl.Series(checks.past_instant("ts")), checks.number("value")
        events = {**texts, "ts_us": ts_us, "value": value}
        if self._rules:
            events |= pl.DataFrame(events).select(self._rules).to_dict()
            checks.reject(events["type"].is_null(), "no rule: none fits the object {}", "object")
        checks.require("type", events["type"])
        if "identifying" not in checks.columns or not checks.columns["identifying"].any():
            return {"events": checks.frame(events)}
        identifying = checks.columns["identifying"].to_numpy()
        identities = self._identities(checks, texts["user"], ts_us, identifying)
        return {"events": checks.frame(events, ~identifying), "identities": identities}

    def _derive(self, checks: Checks) -> None:
        """Put the fields that no single column holds among those that are given."""
        if self._preset:
            given = {path: checks.given(_slot(path)) for path in self._paths}
            amounts = self._preset.fields["value"].meta.root_names()
            given |= tidied({path: c for path, c in given.items() if path not in amounts})[0]
            for path in given.keys() & self._preset.users:
                if given[path].null_count() < checks.rows:
                    given[path] = given[path].set(given[path].is_in(self._stand_ins), None)
            checks.columns |= pl.DataFrame(given).select(**self._derived).to_dict()
            for reason in self._preset.refusals:
                checks.reject(checks.columns[reason], reason)
        if "time of day" in self.fields.columns:
            checks.columns["ts"] = joined(checks.given("ts"), checks.given("time of day"))
        for name, text in self._fixed.items():
            checks.columns[name] = repeated(text, checks.rows)

    def _people(self, checks: Checks, users: pl.Series) -> pl.Series:
        if self._stand_ins:
            checks.reject(users.is_in(self._stand_ins), "anonymous: {} is nobody's id", "user")
        if self._owners is None or self._layout.cards is None:
            return users
        cards = self._owners["card"]  # Sorted, so that a small batch does not pay for every card.
        nearest = np.minimum(cards.search_sorted(users).to_numpy(), len(cards) - 1)
        known = cards.gather(nearest).eq_missing(users)
        if self._layout.cards.unknown == "reject":
            checks.reject(~known, f"unknown card: {{}} is not in {self._layout.cards.file}", "user")
        return self._owners["user"].gather(nearest).zip_with(known, users)

    def _identities(
        self, checks: Checks, users: pl.Series, ts_us: pl.Series, identifying: Array
    ) -> pl.DataFrame:
        columns = {
            "user": users,
            "previous": checks.texts("previous")["previous"].fill_null(users),
            "ts_us": ts_us,
            # Traits that are told in the course of a day were not known at its start.
            "as_of": checks.days(ts_us.to_numpy()) + 1,
            "attributes": checks.given("traits"),
        }
        rows = checks.frame(columns, identifying)
        traits = [_object(text) for text in rows["attributes"]]
        return rows.with_columns(attributes=of_objects(traits, lambda name: name))


def _slot(path: str) -> str:
    return f"at {path}"


def _object(text: str | None) -> dict[str, object]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, object])
    except msgspec.DecodeError:
        return {}


def _rule_columns(rules: tuple[Rule, ...]) -> list[pl.Expr]:
    """The first rule that fits an event decides its type, and whether its value keeps its sign."""
    if not rules:
        return []
    value = pl.col("value")
    signs = {None: pl.lit(True), "positive": value > 0, "negative": value < 0, "zero": value == 0}
    fits = [
        _matches("type", rule.if_type) & _matches("object", rule.if_object) & signs[rule.if_value]
        for rule in rules
    ]
    first = pl.coalesce(pl.when(fit).then(index) for index, fit in enumerate(fits))
    types, absolute = pl.Series([r.type for r in rules]), pl.Series([r.absolute for r in rules])
    columns = [pl.lit(types).gather(first).fill_null(pl.col("type")).alias("type")]
    if absolute.any():
        unsigned = pl.when(pl.lit(absolute).gather(first)).then(value.abs()).otherwise(value)
        columns.append(unsigned.alias("value"))
    return columns


def _matches(name: str, patterns: Patterns | None) -> pl.Expr:
    if patterns is None:
        return pl.col("ts_us").is_not_null()
    choices = (".*".join(map(pl.escape_regex, text.split("*"))) for text in listed(patterns))
    return pl.col(name).str.contains(f"(?s)^(?:{'|'.join(choices)})$")
