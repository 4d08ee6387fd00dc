"""Texts and the small integer codes that stand for them."""

from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np
import polars as pl

from state.arrays import Array, digests, grown
from state.store import Changes, Entries, Wanted
from state.tables.base import Reach, Read, Table

_SMALL = 2048


class Names(Table):
    """Gives each text the least free code.

    Codes follow the order of arrival, so no day-level result may depend on their order. For an
    order that the texts alone decide, use `keys`. With `indexed`, the store also holds each text's
    code, for `stored_code`. In a lookup, a large table reads only the texts that are asked for.
    """

    def __init__(self, name: str, *, indexed: bool = False) -> None:
        super().__init__(name)
        self._indexed, self._index = indexed, f"{name}:codes"
        self._released: list[str] = []
        self._length = 0
        self._codes: dict[str, int] = {}
        self._texts: list[str | None] = []
        self._keys: Array = np.zeros(0, np.uint64)
        self._series = pl.Series(dtype=pl.String)  # A prefix of `_texts`, to gather from.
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
        return np.fromiter(map(self._codes.get, texts, repeat(-1)), np.int32, len(texts))

    def intern(self, texts: Sequence[str]) -> Array:
        """Return the code of each text, giving codes to new ones in the order that they come."""
        codes = self.find(texts)
        unknown = np.flatnonzero(codes < 0)
        if len(unknown):
            repeated = [texts[index] for index in unknown.tolist()]
            new = list(dict.fromkeys(repeated))
            reused = [self._free.pop() for _ in range(min(len(new), len(self._free)))]
            self._assign(new, [*reused, *range(len(self), len(self) + len(new) - len(reused))])
            codes[unknown] = self.find(repeated)
        return codes

    def texts(self, codes: Array) -> pl.Series:
        if self.partial and len(self) > _SMALL:
            keys = [b"%d" % code for code in np.asarray(codes).tolist()]
            found = self.partial({self.name: keys})[self.name]
            return pl.Series([found.get(key) for key in keys], dtype=pl.Binary).cast(pl.String)
        if len(self._series) < len(self):
            self._series = self._series.extend(
                pl.Series(self._texts[len(self._series) :], dtype=pl.String)
            )
        return self._series.gather(codes)

    def release(self, codes: Array) -> None:
        """Forget these texts, and free their codes."""
        for code in codes.tolist():
            text = self._texts[code]
            del self._codes[text]
            self._released += [text] if self._indexed else []
            self._texts[code] = None
            self._changed.add(code)
        self._keys[codes] = 0
        self._series = self._series.clear()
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
        self._texts += [None] * (self._length - len(self._texts))
        for code, text in zip(codes, texts, strict=True):
            self._texts[code] = text
        self._codes.update(zip(texts, codes, strict=True))
        self._keys = grown(self._keys, len(self))
        self._keys[codes] = digests([text.encode() for text in texts])
        self._series = self._series.head(min(codes, default=0))
        self._changed.update(codes)

    def _find_free(self) -> None:
        self._free = np.flatnonzero(self.keys == 0)[::-1].tolist()
