"""Texts and the small integer codes that stand for them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from state.arrays import Array, digests, first_places, grown
from state.index import ABSENT, build_index, extend_index, find_rows
from state.store import Changes, Entries, Wanted
from state.tables.base import Reach, Read, Table

_SMALL = 2048
_KEYED = np.dtype([("key", np.uint64)])


class Names(Table):
    """Gives each text the least free code. Texts are told apart by their 64-bit hashes.

    Codes follow the order of arrival, so no day-level result may depend on their order. For an
    order that the texts alone decide, use `keys`. With `indexed`, the store also holds each text's
    code, for `stored_code`. In a lookup, a large table reads only the texts that are asked for.
    """

    def __init__(self, name: str, *, indexed: bool = False) -> None:
        super().__init__(name)
        self._indexed, self._index = indexed, f"{name}:codes"
        self._released: list[str] = []
        self._length = 0
        self._texts: Array = np.zeros(0, object)
        self._keys: Array = np.zeros(0, np.uint64)
        self._slots: Array | None = None  # An index of the keys, made when it is first needed.
        self._free: list[int] = []  # Largest first.
        self._changed: set[int] = set()

    def __len__(self) -> int:
        """Return a bound on the codes: all are below it."""
        return self._length

    @property
    def keys(self) -> Array:
        """The 64-bit hash of each code's text; 0 for a free code."""
        return self._keys[: len(self)]

    def find(self, texts: Sequence[str]) -> Array:
        """Return the code of each text, or -1 where it has none."""
        return self.find_keys(_keys_of(texts))

    def find_keys(self, keys: Array) -> Array:
        if self._slots is None:
            self._slots = build_index(self.keys.view(_KEYED), len(self))
        return find_rows(self._slots, self.keys.view(_KEYED), keys)

    def intern(self, texts: Sequence[str]) -> Array:
        """Return the code of each text, giving codes to new ones in the order that they come."""
        return self.intern_keys(_keys_of(texts), lambda places: [texts[p] for p in places])

    def intern_keys(
        self, keys: Array, spell: Callable[[Array], list[str]], room: int | None = None
    ) -> Array:
        """Intern texts by their hashes. `spell` gives the texts at some places among `keys`.

        With `room`, at most that many new texts get codes, and the others get -1.
        """
        codes = self.find_keys(keys)
        unknown = np.flatnonzero(codes == ABSENT)
        if len(unknown) and room != 0:
            new = unknown[first_places(keys[unknown])[:room]]
            reused = [self._free.pop() for _ in range(min(len(new), len(self._free)))]
            self._assign(
                spell(new), [*reused, *range(len(self), len(self) + len(new) - len(reused))]
            )
            codes[unknown] = self.find_keys(keys[unknown])
        return codes

    def texts(self, codes: Array) -> pl.Series:
        if self.partial and len(self) > _SMALL:
            keys = [b"%d" % code for code in np.asarray(codes).tolist()]
            found = self.partial({self.name: keys})[self.name]
            return pl.Series([found.get(key) for key in keys], dtype=pl.Binary).cast(pl.String)
        if len(codes) <= len(self):  # Convert whichever is shorter.
            return pl.Series(self._texts[codes].tolist(), dtype=pl.String)
        return pl.Series(self._texts[: len(self)].tolist(), dtype=pl.String)[codes]

    def release(self, codes: Array) -> None:
        """Forget these texts, and free their codes."""
        self._released += self._texts[codes].tolist() if self._indexed else []
        self._keys[codes], self._slots = 0, None
        self._changed.update(codes.tolist())
        self._find_free()

    def wanted(self, outline: int, reach: Reach) -> Wanted:
        return {self.name: None} if reach.user is None or outline <= _SMALL else {}

    def load(self, outline: int, found: Mapping[str, Entries]) -> None:
        self._length = outline
        self._keys = grown(self._keys, outline, sparse=bool(self.partial))
        if (entries := found.get(self.name)) is None:
            return
        self._assign([text.decode() for text in entries.values()], list(map(int, entries)))
        self._changed.clear()
        self._find_free()

    def stored_code(self, read: Read, text: str) -> int | None:
        """Look a text up in the store, without loading this table."""
        codes = read({self._index: [text.encode(errors="backslashreplace")]})[self._index]
        return next(map(int, codes.values()), None)

    def save(self, changes: Changes) -> int:
        while self._released:
            changes.delete(self._index, self._released.pop().encode())
        for code in self._changed:
            if (text := self._texts[code]) is None:
                changes.delete(self.name, b"%d" % code)
            else:
                changes.put(self.name, b"%d" % code, text.encode())
                if self._indexed:
                    changes.put(self._index, text.encode(), b"%d" % code)
        self._changed.clear()
        return len(self)

    def _assign(self, texts: list[str], codes: list[int]) -> None:
        self._length = max(self._length, max(codes, default=-1) + 1)
        self._texts, self._keys = grown(self._texts, len(self)), grown(self._keys, len(self))
        self._texts[codes], self._keys[codes] = texts, _keys_of(texts)
        if self._slots is not None:
            added = np.array(codes, np.int64)
            self._slots = extend_index(self._slots, self.keys.view(_KEYED), added)
        self._changed.update(codes)

    def _find_free(self) -> None:
        self._free = np.flatnonzero(self.keys == 0)[::-1].tolist()
        self._texts[self._free] = None


def _keys_of(texts: Sequence[str]) -> Array:
    return digests([text.encode(errors="surrogatepass") for text in texts])
