"""The Python API: data frames or files in, data frames out."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from state.connect import open_store
from state.errors import InputError
from state.scope import read_manifest
from state.store import Store
from stream.config import Config, load_config
from stream.decode.texts import spelled_id
from stream.engine.stored import stored_config
from stream.files import runner
from stream.files.outputs import Frames
from stream.files.runner import Summary
from stream.files.sources import Source
from stream.lookup import describe_user
from stream.scoring.latest import user_scores


class ArrowTable(Protocol):
    """A data frame of polars, pandas, pyarrow, DuckDB or the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Table = str | PathLike[str] | ArrowTable
"""A data frame, or the path of a JSON Lines, CSV or Parquet file."""
Settings = str | Path | Mapping[str, Any] | None
"""The path of a TOML file, or the same settings as a dict."""


@dataclass(frozen=True)
class Results:
    """The records of a run. The frame of an operator that is off is empty."""

    next_action: pl.DataFrame
    features: pl.DataFrame
    friendships: pl.DataFrame
    activity: pl.DataFrame
    rates: pl.DataFrame
    rejected: pl.DataFrame
    summary: Summary
    own: dict[str, pl.DataFrame]
    """The outputs of your own operators, by name."""


def run(
    events: Table | Sequence[Table],
    *,
    config: Settings = None,
    friends: Table | None = None,
    profiles: Table | None = None,
    outcomes: Table | None = None,
    context: Table | None = None,
    state: str | Path | None = None,
    final: bool = False,
) -> Results:
    """Run events through the engine in time order, and return everything that it publishes.

    `events` need the columns `user`, `ts` and `type`. The side tables are optional.
    With `state`, a folder or a Redis URL, the run carries on from the last one, by default with
    its settings, and its last day stays open unless it is `final`. Bad rows come back in
    `rejected`; anything else that is wrong raises a `HabitusError`.
    """
    settings = writer_config(config, state)
    sources = as_sources(events)
    given = {"friends": friends, "profiles": profiles, "outcomes": outcomes, "context": context}
    side = {name: as_source(table) for name, table in given.items() if table is not None}
    sink = Frames()
    namespace = settings.engine.namespace
    with nullcontext() if state is None else closing(open_store(state, namespace)) as store:
        summary = runner.run(sources, side, settings, sink, store, final=final or state is None)
    names = ("next-action", "features", "friendships", "activity", "rates", "rejected")
    frames = {n.replace("-", "_"): sink.parts.get(n, [pl.DataFrame()])[0] for n in names}
    return Results(
        **frames, summary=summary, own={n: sink.parts[n][0] for n in settings.own_outputs}
    )


def user(id: str | int, *, state: str | Path, config: Settings = None) -> dict[str, Any] | None:
    """Return all that `state` knows of a user, or None. Of `config`, only `namespace` matters."""
    with existing_store(state, load_config(config)) as store:
        return describe_user(str(id), store)


def knows(store: Store, user: str) -> bool:
    """Say whether the last commits hold the user, or scores that an erasure left behind."""
    return bool(describe_user(user, store) or user_scores(store, spelled_id(user)))


def writer_config(given: Settings, state: str | Path | None) -> Config:
    """Return the settings to write to `state` with: those given, or else those of its last run.

    The defaults would replace the stored ones, and so drop its tasks, terms and mapping.
    """
    config = load_config(given)
    if given is not None or state is None:
        return config
    namespace = config.engine.namespace  # A restored state remembers another.
    with closing(open_store(state, namespace)) as store:
        if not any(read_manifest(store, reader)[1] for reader in ("daily", "live")):
            return config
        return load_config(stored_config(store).table | {"namespace": namespace})


def existing_store(state: str | Path, config: Config) -> AbstractContextManager[Store]:
    """Open state that must be there already."""
    return closing(open_store(state, config.engine.namespace, create=False))


def as_sources(tables: Table | Sequence[Table]) -> list[Source]:
    return list(map(as_source, tables if isinstance(tables, list | tuple) else [tables]))


def as_source(table: Any) -> Source:
    if isinstance(table, str | PathLike):
        return Path(table)
    if not hasattr(table, "__arrow_c_stream__"):
        raise InputError(f"expected a data frame or a path, got {type(table).__name__}")
    try:
        return pl.DataFrame(table)
    except (ValueError, TypeError) as error:
        raise InputError(f"cannot read the data frame: {error}") from error
