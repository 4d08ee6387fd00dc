"""Trying a guessed layout on the sample, and writing down what it finds."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from habitus.api import Table, as_source
from habitus.starter.guessing import Guess
from operators.days import DAY_US, day_text, local_us
from state.errors import InputError
from stream.config import Config
from stream.decode.decoder import Decoder, events_decoder
from stream.files.conventions import Conventions
from stream.files.sources import Piped, Source, files_in, read_chunks, rereadable, source_name
from stream.rejections import count_reasons

_SAMPLE_ROWS = 1_000_000
_MOST_LISTED = 12
_VACATION_DAYS = 14
_SHORTEST_TERM_DAYS = 28


@dataclass(frozen=True)
class Starter:
    toml: str
    """The text of a settings file."""
    guesses: dict[str, tuple[str, str]]
    """Each guessed setting's value, and why."""
    events: int
    """How many rows of the sample these settings read."""
    users: int
    rejected: dict[str, int]


def starter_config(sample: Table, *, timezone: str | None = None, **spelling: str) -> Starter:
    """Guess settings from a sample of events: a file, a folder's first file or a data frame.

    `spelling` takes the `[input]` settings that the sample may leave in doubt, such as `encoding`,
    `date_order`, `decimal` and `sheet`.
    """
    now_us = time.time_ns() // 1000
    first, *others = files_in(as_source(sample))
    with rereadable(first) as source:
        guess = Guess(source, spelling, now_us)
        config = Config({"timezone": timezone or "UTC", "input": guess.table})
        decoder = events_decoder(config, source_name(source))
        conventions = Conventions(source, decoder, now_us)
        events, rejected, whole = _read(source, decoder, conventions, now_us)
    for key, value in conventions.settled.items():  # A later file may have no such value.
        guess.note(key, value, "some of the sample's values have no other reading")
    whole &= not others
    reasons = {f"input.{key}": reason for key, reason in guess.reasons.items()}
    if not timezone:
        reasons["timezone"] = "CHECK THIS: days, and times without an offset, are in this zone"

    def settings(table: dict[str, Any], prefix: str) -> Iterator[str]:
        for key, value in table.items():
            reason = reasons.get(prefix + key)
            yield f"{key} = {_toml(value)}" + (f"  {_comment(reason)}" if reason else "")

    sections = [
        [_comment(f"Guessed from {len(events):,} events of {source_name(source)}.")],
        [*settings({"timezone": config.settings.timezone}, "")],
        ["[input]", *settings(guess.table, "input.")] if guess.table else [],
        [*_terms(events, config.settings.timezone, whole)],
        [*_behaviors(events, whole)],
        [] if config.engine.input.from_apps else [*_places(events, whole)],
    ]
    toml = "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"
    values = {"timezone": "UTC"} | {f"input.{key}": value for key, value in guess.table.items()}
    guesses = {key: (_toml(values[key]), reason) for key, reason in reasons.items()}
    return Starter(toml, guesses, len(events), events["user"].n_unique(), dict(rejected))


def _read(
    source: Source | Piped, decoder: Decoder, conventions: Conventions, now_us: int
) -> tuple[pl.DataFrame, Counter[str], bool]:
    """Return the sample's events, its rejections, and whether that was all of it."""
    parts, rejected, rows, example = [], Counter[str](), 0, ""
    for parsed, _ in read_chunks(source, decoder.fields, decoder.spelling):
        frames = conventions.decoder(parsed).check(parsed, now_us)
        if "events" in frames:
            parts.append(frames["events"].select("user", "ts_us", "type", "object", "value"))
        if "rejected" in frames:
            rejected += count_reasons(frames["rejected"])
            example = frames["rejected"]["reason"][0]
        if (rows := rows + len(parsed.places)) > _SAMPLE_ROWS:
            break
    if not parts:
        raise InputError(
            f"found no layout that reads {source_name(source)}: {example or 'no events'}"
        )
    return pl.concat(parts), rejected, rows <= _SAMPLE_ROWS


def _terms(events: pl.DataFrame, timezone: str, whole: bool) -> Iterator[str]:
    """A term is a busy stretch between vacations, in which a day has under a fifth of the usual."""
    days, counts = np.unique(
        local_us(events["ts_us"].to_numpy(), timezone) // DAY_US, return_counts=True
    )
    busy = days[counts >= np.quantile(counts, 0.75) / 5]
    stretches = np.split(busy, np.flatnonzero(np.diff(busy) > _VACATION_DAYS) + 1)
    spans = [(s[0], s[-1]) for s in stretches if s[-1] - s[0] >= _SHORTEST_TERM_DAYS]
    if len(spans) > 1 and spans[-1][1] >= days[-1] - _VACATION_DAYS:
        # This term may be under way. Were it to end with the sample, so would its scores.
        start, end = spans[-1]
        spans[-1] = (start, max(end, start + max(last - first for first, last in spans)))
    lines = [
        line
        for first, last in (spans or [(days[0], days[-1])])[-_MOST_LISTED:]
        for line in (
            "[[terms]]",
            f'name = "{day_text(first)[:7]}"',
            f"start = {day_text(first)}",
            f"end = {day_text(last)}",
        )
    ]
    if len(spans) > 1 and whole:
        yield "# Terms: the busy stretches. Check their dates, and name them as your outcomes do."
        yield from lines
    else:
        yield "# Terms are calendar quarters, unless you list yours:"
        yield from map(_comment, lines)


def _behaviors(events: pl.DataFrame, whole: bool) -> Iterator[str]:
    kinds = events.group_by("type").agg(pl.len(), valued=(pl.col("value") != 0).any())
    listed = kinds.sort("len", "type", descending=[True, False]).head(_MOST_LISTED)
    # Once any behaviour is listed, the types that are not listed get no features.
    complete = whole and len(listed) == len(kinds)
    if complete:
        yield "# Behaviours: the types found. Others get no features until you add them."
    else:
        yield "# Each type is a behaviour, unless you list some. These are the commonest:"
    for kind, count, valued in listed.iter_rows():
        key = kind if re.fullmatch(r"[\w-]+", kind, re.ASCII) else _toml(kind)
        features = ["count", "sum"] if valued else ["count"]
        lines = [f"[behaviors.{key}]  # {count:,} events", f"features = {_toml(features)}"]
        yield from lines if complete else map(_comment, lines)


def _places(events: pl.DataFrame, whole: bool) -> Iterator[str]:
    placed = events.drop_nulls("object")
    if placed.is_empty():
        yield "# No event has a place. To infer friendships, list types under [friendship]."
        return
    counts = placed["object"].value_counts().sort("count", "object", descending=[True, False])
    busiest = ", ".join(name[:30] for name in counts["object"].head(5))
    yield _comment(f"{len(counts):,} places, such as {busiest}.")
    yield "# Keep only the types at which two people with one object are in one place."
    types = placed["type"].unique().sort()
    lines = ["[friendship]", f"types = {_toml(types.head(_MOST_LISTED).to_list())}"]
    yield from lines if whole and len(types) <= _MOST_LISTED else map(_comment, lines)


def _toml(value: Any) -> str:
    """JSON's texts, lists and truth values are also TOML's."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(inner)}" for key, inner in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _comment(text: str) -> str:
    return "# " + "".join(letter if letter.isprintable() else " " for letter in text)
