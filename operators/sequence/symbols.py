"""The alphabet: which symbol an event is, and how that symbol is spelled."""

from itertools import count

import numpy as np

from operators.base import Batch, Events, World
from operators.sequence.options import Options
from state.arrays import Array, first_places, mix
from state.index import ABSENT, build_index, extend_index, find_rows
from state.tables import Names, Rows

MAX_SYMBOLS = 250_000
"""Past this many, an event with a new symbol is known by its type. The engine bounds the types."""

_ENTRY = np.dtype([("key", np.uint64), ("code", np.int64)])


class Symbols:
    """Gives symbols their codes, in order of arrival. A code is never taken back.

    Events are looked up by a hash of their type and object, so only a new symbol is ever spelled.
    """

    def __init__(self, world: World, owner: str, options: Options) -> None:
        self.names = world.scope.add(Names(f"{owner}.symbols"))
        self._entries = world.scope.add(Rows(f"{owner}.symbol_keys", {"entry": _ENTRY}))
        self._types = world.types
        # The ways to know an event, in order of preference: whether its object is included.
        self._ways = (True, False) if options.symbol == "type+object" else (False,)

    def restore(self) -> None:
        self._slots = build_index(self._entries["entry"], len(self._entries))

    def learn(self, batch: Batch) -> Array:
        """Return each event's symbol, giving codes to new ones for as long as there is room."""
        codes = np.full(len(batch), ABSENT, np.int64)
        for with_object in self._ways:
            keys = self._keys(batch, with_object)
            unknown = self._fill(codes, keys)
            room = MAX_SYMBOLS - len(self._entries) if with_object else len(unknown)
            if len(unknown) and room > 0:
                new = unknown[first_places(keys[unknown])[:room]]
                self._add(keys[new], self._spell(batch, new, with_object))
                unknown = self._fill(codes, keys)
            if not len(unknown):
                break
        return codes

    def find(self, events: Events) -> Array:
        """Return the symbols of events that `learn` has been given, and `ABSENT` for others."""
        codes = np.full(len(events), ABSENT, np.int64)
        for with_object in self._ways:
            if not len(self._fill(codes, self._keys(events, with_object))):
                break
        return codes

    def erase(self, object_key: int) -> None:
        """Rename an object's symbols, as in `message+(erased 1)`, and drop their hashes.

        The codes stay, so the steps on either side do not become neighbours. Waiting events lose
        their object on erasure, so their types become symbols too.
        """
        self.restore()
        keys = mix(self._types.keys, np.uint64(object_key))
        for kind in np.flatnonzero(np.isin(keys, self._entries["entry"]["key"])).tolist():
            entries, text = self._entries["entry"], self._types.texts(np.array([kind])).item()
            row = entries["key"] == keys[kind]
            names = (f"{text}+(erased {number})" for number in count(1))
            name = next(name for name in names if self.names.find([name])[0] == ABSENT)
            self.names.release(entries["code"][row])
            code = self.names.intern([name])  # It takes the one code that is free.
            entries["key"][row] = self.names.keys[code]
            if self._types.keys[kind] not in entries["key"]:
                self._add(self._types.keys[[kind]], [text])
        self.restore()

    def _keys(self, events: Events, with_object: bool) -> Array:
        keys: Array = self._types.keys[events.type]
        if not with_object:
            return keys
        return np.where(events.object_key == 0, keys, mix(keys, events.object_key))

    def _spell(self, batch: Batch, events: Array, with_object: bool) -> list[str]:
        texts = self._types.texts(batch.type[events])
        if with_object:
            texts = (texts + "+" + batch[events].object).fill_null(texts)
        return texts.to_list()

    def _add(self, keys: Array, texts: list[str]) -> None:
        entries = np.zeros(len(keys), _ENTRY)
        entries["key"], entries["code"] = keys, self.names.intern(texts)
        added = len(self._entries) + np.arange(len(entries))
        self._entries.append(entry=entries)
        self._slots = extend_index(self._slots, self._entries["entry"], added)

    def _fill(self, codes: Array, keys: Array) -> Array:
        """Fill in the absent codes that `keys` can give, and return where some still are."""
        entries = self._entries["entry"]
        rows = find_rows(self._slots, entries, keys)
        found = (codes == ABSENT) & (rows != ABSENT)
        codes[found] = entries["code"][rows[found]]
        return np.flatnonzero(codes == ABSENT)
