"""Guessing the `[input]` table from the names and values of a sample's columns."""

import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

import polars as pl

from operators.days import DAY_US
from operators.settings import parse
from state.errors import InputError
from stream.decode.attributes import as_columns, of_objects
from stream.decode.checks import EARLIEST_US
from stream.decode.events import EVENT_FIELDS
from stream.decode.numbers import numbers
from stream.decode.options import DateOrder, Input
from stream.decode.parsed import Fields, Parsed, fold
from stream.decode.presets import PRESETS
from stream.decode.texts import tidy
from stream.decode.times import instants_us
from stream.files.sources import Piped, Source, read_chunks, source_name

_NAMES = {
    "ts": "timestamp datetime time date datum fecha zeit at$ 时间 日期",
    "user": "^(user|student|customer|member|person|patron|account|uid|sid|stu|学号) card user"
    " student customer 卡号 用户 姓名",
    "type": "eventname eventtype ^event$ ^action type activity behaviou?r verb categor describe"
    " 类型 事件 摘要",
    "object": "place location ^address terminal device door gate ^pos venue store shop merchant"
    " item product context object page url 地点 位置 终端 商户 设备",
    "value": "amount value price money cost revenue betrag score 金额",
    "session": "session",
    "id": "^(event|message|transaction|record|log)(id|no)$ uuid 流水号",
}
"""What columns tend to be called, the likelier names first."""
_MOST_TYPES = 200
_ROWS = 5000


class Guess:
    """`table` is the `[input]` table, and `reasons` says how each key that was not `given` came."""

    def __init__(self, source: Source | Piped, given: Mapping[str, str], now_us: int) -> None:
        self._source, self._now_us = source, now_us
        self.table: dict[str, Any] = dict(given)
        self.reasons: dict[str, str] = {}
        self._columns = self._read_columns()
        if preset := self._preset():
            self.note("preset", preset, "the records have this standard's keys")
            return
        if any(re.fullmatch(r"[\d/.: TZ+-]{8,}", name) for name in self._columns):
            names = [f"column{number + 1}" for number in range(len(self._columns))]
            self.note("columns", names, "the first row looks like data, not like a header")
            self._columns = self._read_columns()
        self._free = [name for name in self._columns if fold(name) not in EVENT_FIELDS]
        self._guess_time()
        self._guess_others()

    def note(self, key: str, value: Any, reason: str) -> None:
        self.table[key], self.reasons[key] = value, reason

    def _first_chunk(self, fields: Fields) -> Parsed:
        spelling = parse(self.table, Input, "input")
        for parsed, _ in read_chunks(self._source, fields, spelling):
            for problem in parsed.problems.values():
                if parsed.tabular and problem.startswith("bad encoding"):
                    raise InputError(f"{source_name(self._source)} has a {problem}")
            if len(parsed.places):
                return parsed
        raise InputError(f"{source_name(self._source)} has no rows")

    def _read_columns(self) -> dict[str, pl.Series]:
        free = self._first_chunk(Fields({}, (), attributes=True)).free
        if not isinstance(free, Mapping):
            free = {c.name: c for c in as_columns(of_objects(free[:_ROWS], lambda name: name))}
        texts = {name: tidy(column.head(_ROWS)).drop_nulls() for name, column in free.items()}
        return {name: text.alias("text") for name, text in texts.items()}

    def _preset(self) -> str | None:
        for name, preset in PRESETS.items():
            keys = preset.signature
            fields = Fields({key: key for key in keys}, (), loose=keys, envelope=preset.envelope)
            if self._first_chunk(fields).columns:
                return name
        return None

    def _named(self, field: str, among: list[str]) -> str | None:
        """Find the column with the likeliest name."""
        patterns = _NAMES[field].split()
        return next((n for pattern in patterns for n in among if re.search(pattern, fold(n))), None)

    def _has(self, field: str) -> bool:
        return field in map(fold, self._columns)

    def _take(self, field: str, column: str, reason: str) -> None:
        self._free.remove(column)
        self.note(field, column, f"{reason}, such as {self._columns[column][0][:40]}")

    def _guess_time(self) -> None:
        column = next((name for name in self._columns if fold(name) == "ts"), None)
        if column is None:
            dated = [name for name in self._free if self._holds_dates(name)]
            spelled = [name for name in dated if not self._is_numeric(name)]
            if not (column := self._named("ts", dated) or next(iter(spelled), None)):
                raise InputError(f"found no column of times; {self._advice()}")
            self._take("ts", column, "it holds dates")
            clock = r"^(?:1899\S+ )?\d?\d:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?$"
            clocks = [n for n in self._free if _mostly(self._columns[n].str.contains(clock))]
            if clocks and not self._columns[column].str.contains(r"[1-9]0?:|:0?[1-9]").any():
                self._free.remove(clocks[0])
                self.note("ts", [column, clocks[0]], "one holds dates, and one times of day")

    def _holds_dates(self, column: str) -> bool:
        readings = (instants_us(self._columns[column], "UTC", order=o) for o in get_args(DateOrder))
        latest_us = self._now_us + DAY_US
        return any(_mostly(pl.Series((us >= EARLIEST_US) & (us < latest_us))) for us in readings)

    def _guess_others(self) -> None:
        def distinct(name: str) -> int:
            return self._columns[name].n_unique()

        fits: dict[str, Callable[[str], bool]] = {
            "user": lambda name: True,
            "value": self._is_numeric,
            "type": lambda name: distinct(name) <= _MOST_TYPES,
            "object": lambda name: True,
            "session": lambda name: True,
            "id": lambda name: distinct(name) == len(self._columns[name]),
        }
        for field, fit in fits.items():
            among = [name for name in self._free if len(self._columns[name]) and fit(name)]
            if not self._has(field) and (column := self._named(field, among)):
                self._take(field, column, "by its name")
        if not self._has("user") and "user" not in self.table:
            repeating = [n for n in self._free if 1 < distinct(n) < len(self._columns[n])]
            if repeating:
                self._take("user", max(repeating, key=distinct), "CHECK THIS: its values recur")
            else:
                self.note("user", {"file_name": True}, "CHECK THIS: no column looks like a user")
        if not self._has("type") and "type" not in self.table:
            self.note("type", {"constant": "event"}, "no column looks like a kind of event")

    def _is_numeric(self, column: str) -> bool:
        return _mostly(numbers(self._columns[column], ".").is_not_null())

    def _advice(self) -> str:
        return Fields({}, ()).advice([*self._columns])


def _mostly(flags: pl.Series) -> bool:
    return len(flags) > 0 and flags.sum() >= 0.8 * len(flags)
