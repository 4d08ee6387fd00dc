import random

import numpy as np
import polars as pl
import pytest
from xxhash import xxh3_64_intdigest

from state.packed import Packed

TEXTS = ["a", None, "学生 7", "\0\n", "x" * 300, None, "é"]


def test_keys_are_those_of_the_xxhash_library_at_every_size():
    chance = random.Random(0)
    chunks = [chance.randbytes(size) for size in range(260) for _ in range(20)]
    chunks += [byte * size for size in range(260) for byte in (b"\0", b"\xff")]
    chance.shuffle(chunks)
    expected = [xxh3_64_intdigest(chunk) if chunk else 0 for chunk in chunks]
    assert Packed.of_bytes(chunks).keys().tolist() == expected


@pytest.mark.parametrize(
    "rows", [slice(None), slice(2, 5), slice(3, 3), slice(None, None, -2), [6, 0, 1, 0], []]
)
def test_selected_rows_are_those_of_the_column(rows):
    column = pl.Series(TEXTS)
    rows = rows if isinstance(rows, slice) else np.array(rows, np.int64)
    assert Packed.of_column(column)[rows].to_column().to_list() == column[rows].to_list()


@pytest.mark.parametrize("length", [0, 1, 7, 7000])
def test_columns_are_packed_together_and_joined_again(length):
    many = TEXTS * 1000
    lists = [many[:length], [None] * length, many[::-1][:length]]
    parts = Packed.of_columns([pl.Series(texts, dtype=pl.String) for texts in lists])
    assert [part.to_column().to_list() for part in parts] == lists
    assert Packed.joined(parts).to_column().to_list() == [text for own in lists for text in own]
