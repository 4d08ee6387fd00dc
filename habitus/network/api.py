"""Networks, paths and the friendship graph in Python. Slow libraries load on first use."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from habitus.api import Settings, Table, as_source, as_sources, existing_store
from habitus.network import walks
from habitus.network.graph import MAX_ORDER, MIN_SUPPORT, MULTIPLIER, Network, Thresholds
from habitus.network.reading import Reading, read_events, stored_steps
from habitus.network.sequences import lay_out
from state.errors import InputError, SettingsError
from state.store import Store
from stream.config import Config, load_config
from stream.decode.texts import spelled_id
from stream.files.intake import Progress
from stream.lookup import describe_user

if TYPE_CHECKING:
    import networkx as nx

    from habitus.network.analysis import Analysis

MOST_GROUPS, MOST_STEPS, MOST_TOP, MOST_WALKS = 200, 100, 100, 100_000
Events = Table | Sequence[Table] | None


class Origin:
    """Events or stored state, and the network that they give."""

    def __init__(
        self,
        events: Events,
        state: str | Path | None,
        config: Config,
        thresholds: Thresholds,
        by: str | None = None,
        progress: Progress = lambda stage, share: None,
    ) -> None:
        self._state, self._config, self._thresholds = state, config, thresholds
        self.reading: Reading | None = None
        if (events is None) == (state is None):
            raise InputError("give either events or a state to build the network from")
        if events is None:
            if by:
                raise InputError("groups need the events: the state counts everyone together")
            with self._store() as store:
                steps = stored_steps(store, thresholds.max_order)
        else:
            self.reading = read_events(as_sources(events), config, by, progress)
            steps = lay_out(
                self.reading.events.drop("group", strict=False),
                merge_repeats=self.reading.merge_repeats,
            ).steps
        self._group_names = self._list_groups() if by else []
        self.network = Network.build(steps, thresholds)
        if not self.network.size:
            raise InputError(
                f"no action follows another {thresholds.min_support} times (the min support) in "
                f"the {int(steps.weights.sum()):,} steps{' of the closed days' if state else ''}"
            )

    def analyse(self, methods: Sequence[str] | None) -> "Analysis":
        from habitus.network.analysis import analyse

        groups = {name: analyse(n, methods) if n.size else None for name, n in self._groups()}
        return replace(analyse(self.network, methods), groups=groups)

    def recent(self, user: str) -> list[str]:
        """Return the end of a user's present sequence, oldest first."""
        if self.reading is None:
            with self._store() as store:
                recent: list[str] = (describe_user(user, store) or {}).get("walk", [])
        else:
            events = self.reading.events.filter(pl.col("user") == user)
            steps = lay_out(events, merge_repeats=self.reading.merge_repeats).steps
            recent = steps.last_sequence()[-self._thresholds.max_order :]
        if not recent:
            raise InputError(f"no action of the user {user!r} is known")
        return recent

    def _store(self) -> AbstractContextManager[Store]:
        return existing_store(str(self._state), self._config)

    def _list_groups(self) -> list[str]:
        assert self.reading
        names = self.reading.events["group"].drop_nulls().unique().cast(pl.String).sort()
        if len(names) > MOST_GROUPS:
            raise InputError(f"expected at most {MOST_GROUPS} groups, got {len(names):,}")
        return names.to_list()

    def _groups(self) -> list[tuple[str, Network]]:
        if not (self.reading and self._group_names):
            return []
        sequences = lay_out(self.reading.events, merge_repeats=self.reading.merge_repeats)
        group = self.reading.events["group"].gather(sequences.rows)
        chosen = ((name, group.eq_missing(name).to_numpy()) for name in self._group_names)
        return [(n, Network.build(sequences.steps.only(c), self._thresholds)) for n, c in chosen]


def build_network(
    events: Events = None,
    *,
    state: str | Path | None = None,
    config: Settings = None,
    max_order: int = MAX_ORDER,
    min_support: int = MIN_SUPPORT,
    multiplier: float = MULTIPLIER,
    by: str | None = None,
    communities: Sequence[str] | None = None,
) -> "Analysis":
    """Build and analyse the higher-order network of `events`, or of the closed days of `state`.

    `by` names a column: each of its values gets a network too, in the result's `groups`.
    `communities` are any of infomap, louvain and greedy; by default, those quick at this size.
    """
    thresholds = Thresholds(max_order, min_support, multiplier)
    return Origin(events, state, load_config(config), thresholds, by).analyse(communities)


def next_steps(
    events: Events = None,
    *,
    state: str | Path | None = None,
    config: Settings = None,
    user: str | int | None = None,
    after: Sequence[str] = (),
    steps: int = 3,
    top: int = 5,
    sample: int | None = None,
    seed: int = 0,
    max_order: int = MAX_ORDER,
    min_support: int = MIN_SUPPORT,
) -> pl.DataFrame:
    """Return the `top` likeliest paths on the network, or else `sample` random walks.

    They start where `user` now stands, or `after` the given symbols, oldest first. The columns are
    `after`, `actions` and `p`.
    """
    if (user is None) == (not after):
        raise InputError("give either a user or the actions to go on after")
    limits = [("steps", steps, MOST_STEPS), ("top", top, MOST_TOP), ("sample", sample, MOST_WALKS)]
    for name, value, most in limits:
        if value is not None and not 1 <= value <= most:
            raise SettingsError(f"{name}: expected 1 to {most:,}, got {value}")
    if seed < 0:
        raise SettingsError(f"seed: expected 0 or more, got {seed}")
    origin = Origin(events, state, load_config(config), Thresholds(max_order, min_support))
    if user is not None:
        recent = origin.recent(spelled_id(str(user)))
    else:
        recent = [after] if isinstance(after, str) else list(after)
    start = walks.start_of(origin.network, recent)
    if sample is None:
        paths = walks.likeliest(origin.network, start, steps, top)
    else:
        paths = walks.sampled(origin.network, start, steps, sample, seed)
    return paths.select(pl.lit(recent).alias("after"), pl.all())


def friendship_graph(
    records: Table | None = None, *, state: str | Path | None = None, config: Settings = None
) -> "nx.Graph":
    """Return the inferred friendships that now stand, from `friendships` records or from `state`.

    Edges have `since` and `count`. From records, that is the count when the friendship began.
    """
    from habitus.network import friends

    if (records is None) == (state is None):
        raise InputError("give either `friendships` records or a state")
    if state is None:
        return friends.from_records(as_source(records))
    with existing_store(state, load_config(config)) as store:
        return friends.from_store(store)


def network_view(store: Store, min_support: int = MIN_SUPPORT) -> dict[str, Any]:
    """Return the stored network for drawing, as JSON values, reading only its own tables.

    `first_order` and `higher_order` each have `layout.ring`'s `nodes` and `edges`, and
    `statistics`. `ranks` are those of the top actions. With no rule yet, the result is empty.
    """
    from habitus.network.analysis import analyse
    from habitus.network.layout import MOST_NODES, ring

    network = Network.build(stored_steps(store, MAX_ORDER), Thresholds(min_support=min_support))
    if not network.size:
        return {}
    analysis = analyse(network, ["infomap"])
    summary = analysis.summary()
    sides = {n: ring(s, "infomap") | {"statistics": summary[n]} for n, s in analysis.sides.items()}
    return sides | {"ranks": analysis.ranks.head(MOST_NODES).to_dicts()}
