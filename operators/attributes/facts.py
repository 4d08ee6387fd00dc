"""A table of named values, held as text."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from state.arrays import Array
from state.scope import Scope
from state.tables import Names, Rows

_TEXTS = ("term", "name", "value")
_NOBODY = -1


class Facts(Rows):
    """Rows of `user`, `day`, `dated`, `term`, `name` and `value`. `key` columns tell them apart.

    Texts are held as codes. A text goes with the last row that uses it, so that forgetting a user
    leaves none of their values behind.
    """

    def __init__(self, scope: Scope, name: str, key: Sequence[str]) -> None:
        columns = dict.fromkeys(("user", "day", *_TEXTS), np.int32) | {"dated": np.bool_}
        super().__init__(name, columns, user_columns=("user",), lookup=True)
        self._key = list(key)
        self._texts = scope.add(Names(f"{name}.texts"))
        scope.add(self)

    def put(self, records: pl.DataFrame) -> None:
        """Take records with a map of `attributes`. A later value replaces one with the same key."""
        defaults = {"user": _NOBODY, "term": "", "dated": True}
        new = (
            records.with_columns(
                pl.col("attributes").map.entries(),
                **{name: pl.lit(v) for name, v in defaults.items() if name not in records.columns},
            )
            .explode("attributes")
            .drop_nulls("attributes")
            .unnest("attributes")
            .rename({"key": "name"})
            .unique(self._key, keep="last", maintain_order=True)
        )
        new = new.with_columns(
            *(self._codes(new[column]) for column in _TEXTS), pl.col("user", "day").cast(pl.Int32)
        )
        touched = np.flatnonzero(np.isin(self["user"], new["user"].to_numpy()))
        held = pl.DataFrame({"row": touched, **{c: self[c][touched] for c in self._key}})
        new = new.join(held, on=self._key, how="left", maintain_order="left")
        replacing, added = new.drop_nulls("row"), new.filter(pl.col("row").is_null())
        for column, values in self.columns().items():
            values[replacing["row"].to_numpy()] = replacing[column].to_numpy()
        self.append(**{column: added[column].to_numpy() for column in self.columns()})

    def frame(self, rows: Array | slice = slice(None)) -> pl.DataFrame:
        """Return rows with their texts, in the order of their days."""
        codes = {column: values[rows] for column, values in self.columns().items()}
        texts = {column: self._texts.texts(codes[column]) for column in _TEXTS}
        return pl.DataFrame(codes | texts).sort("day", "dated", maintain_order=True)

    def drop(self, rows: Array) -> None:
        """Remove the rows of a mask, and the texts that no row uses any more."""
        if rows.any():
            self.keep(~rows)
        unused = self._texts.keys != 0
        for column in _TEXTS:
            unused[self[column]] = False
        if unused.any():
            self._texts.release(np.flatnonzero(unused))

    def forget(self, users: Array) -> None:
        self.drop(np.isin(self["user"], users))

    def _codes(self, texts: pl.Series) -> pl.Series:
        distinct = texts.unique(maintain_order=True)
        codes = pl.Series(self._texts.intern(distinct.to_list()))
        return texts.replace_strict(distinct, codes, return_dtype=pl.Int32).cast(pl.Int32)
