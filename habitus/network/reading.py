"""Where steps come from: files and frames, or the counts in a store."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from habitus.admission import admitting
from habitus.network.sequences import Steps, from_runs
from operators.sequence import Transitions
from operators.sequence.options import Options
from operators.sequence.transitions import MAX_ORDER
from state.errors import InputError, SettingsError
from state.store import Store
from stream.config import Config
from stream.engine.stored import stored_tables
from stream.files.intake import Progress
from stream.files.sources import Source


@dataclass(frozen=True)
class Reading:
    events: pl.DataFrame
    """In time order: `user`, `symbol`, `session` and, if asked for, `group`."""
    merge_repeats: bool
    duplicates: int
    rejected: int


def read_events(
    sources: Sequence[Source], config: Config, by: str | None, progress: Progress
) -> Reading:
    """Read the events that a run would apply. `by` names the column of their groups."""
    options = config.settings.section("sequence", Options)
    symbol = pl.col("type")
    if options.symbol == "type+object":
        symbol = pl.concat_str("type", "object", separator="+", ignore_nulls=True)
    texts = {"user": pl.col("user"), "symbol": symbol} | ({"group": pl.col("group")} if by else {})
    columns = [
        *(text.cast(pl.Categorical).alias(name) for name, text in texts.items()),
        pl.when(pl.col("session").is_not_null()).then(pl.col("session").hash()).alias("session"),
    ]
    with admitting(sources, config, progress, group=by) as admission:
        windows = [window.select(columns) for window in admission.events("Ordering")]
    if not windows:
        raise InputError("there are no events to build a network from")
    events = pl.concat(windows)
    if by and events["group"].null_count() == len(events):
        raise InputError(f"no event has a value for {by!r} to be grouped by")
    tally = admission.tally
    return Reading(events, options.merge_repeats, tally.duplicates, sum(tally.rejected.values()))


def stored_steps(store: Store, max_order: int) -> Steps:
    """Return the steps of the days that have closed."""
    if max_order > MAX_ORDER:
        raise SettingsError(
            f"max order: the state has counts up to order {MAX_ORDER}; use files for {max_order}"
        )
    return from_runs(*stored_tables(store, Transitions, needs="sequence").runs())
