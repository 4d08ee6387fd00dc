"""Which event types make up which behaviour."""

from collections.abc import Iterable
from urllib.parse import quote

import numpy as np
import polars as pl

from operators.base import World
from operators.settings import Settings
from state.arrays import Array, spans
from state.tables import Names


def behavior_types(settings: Settings, types: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Return the configured behaviours. If there are none, each of `types` is one."""
    return settings.behavior_types() or {name: (name,) for name in types}


class Behaviors:
    """Codes for behaviours. They go by name, so the settings may change under stored state."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.names = world.scope.add(Names("rate.behaviors"))
        self.restore()

    def restore(self) -> None:
        self._types_known = -1

    def refresh(self) -> None:
        """Take in the types that have appeared since the last call."""
        types = self._world.types
        if self._types_known == len(types):
            return
        self._types_known = len(types)
        behaviors = behavior_types(self._world.settings, types.texts(np.flatnonzero(types.keys)))
        codes = self.names.intern(list(behaviors))
        links = {
            (kind, code)
            for code, members in zip(codes.tolist(), behaviors.values(), strict=True)
            for kind in types.find(members).tolist()
            if kind >= 0
        }
        kinds, self._of_type = np.array(sorted(links), np.int32).reshape(-1, 2).T
        self._first_link = np.searchsorted(kinds, np.arange(len(types) + 1))
        every = np.arange(len(self.names))
        self.in_use = np.isin(every, codes)
        self.id_parts = pl.Series(f"{quote(name, safe='')}/" for name in self.names.texts(every))
        """Each name as it stands in a record's id, with no slash but the one that ends it."""

    def of(self, types: Array) -> tuple[Array, Array]:
        """Return an event's index and a behaviour, for each behaviour that each event is in."""
        counts = np.diff(self._first_link)[types]
        links = spans(self._first_link[types], counts)
        return np.repeat(np.arange(len(types)), counts), self._of_type[links]
