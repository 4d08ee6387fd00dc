"""Which number of which behaviour's vector an event adds to."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import polars as pl

from operators.settings import Behavior
from state.arrays import Array, kernel
from state.tables import Names

DAY_MINUTES = 24 * 60
_VECTOR = pl.List(pl.Float64)
VECTORS = pl.Map(pl.String, _VECTOR)


def _measures(behavior: Behavior) -> Iterator[tuple[bool, int, int]]:
    """Yield, for each number of the vector, whether it is a sum, and its range of minutes."""
    if "count" in behavior.features:
        yield False, 0, DAY_MINUTES
    if "sum" in behavior.features:
        yield True, 0, DAY_MINUTES
    if "count_by_hour" in behavior.features:
        for hour in behavior.hours:
            yield False, hour * 60, hour * 60 + 60
    if "sum_by_slot" in behavior.features:
        for start, end in pairwise([*behavior.slot_minutes, DAY_MINUTES]):
            yield True, start, end


class Layout:
    """The behaviours' vectors side by side, as the columns of one matrix with a row per user."""

    def __init__(self, behaviors: Mapping[str, Behavior], types: Names) -> None:
        self.columns: dict[str, range] = {}
        self.width = 0
        self.sums: list[bool] = []
        """For each column, whether it adds up values rather than counts events."""
        rules = []
        for name, behavior in behaviors.items():
            measures = list(_measures(behavior))
            self.columns[name] = range(self.width, self.width + len(measures))
            self.width += len(measures)
            self.sums += (is_sum for is_sum, _, _ in measures)
            codes = types.find((name,) if behavior.types is None else behavior.types)
            rules += [
                (code, column, *measure)
                for code in set(codes.tolist()) - {-1}
                for column, measure in zip(self.columns[name], measures, strict=True)
            ]
        self._rules = np.array(sorted(rules), np.int64).reshape(-1, 5)
        self._first_rule = np.searchsorted(self._rules[:, 0], np.arange(len(types) + 1))

    def matrix(self, row: Array, rows: int, cells: Mapping[str, Array]) -> Array:
        """Add each cell to its `row` of a new matrix."""
        matrix = np.zeros((rows, self.width))
        given = (cells[column] for column in ("type", "minute", "count", "sum"))
        _add_cells(matrix, row, self._rules, self._first_rule, *given)
        # Rounding hides the order of the additions: 0.1 + 0.2 is published as 0.3.
        return np.where(np.abs(matrix) < 1e6, matrix.round(9), matrix)

    def vectors(self, matrix: Array) -> pl.Series:
        """Turn each row of a matrix into a map from behaviour to vector."""
        rows, spans = len(matrix), list(self.columns.values())
        lists: list[pl.Series] = []
        place = np.empty((rows, len(spans)), np.int64)
        for width in {len(span) for span in spans}:  # Lists of one length are made in one step.
            alike = [index for index, span in enumerate(spans) if len(span) == width]
            block = matrix.take([column for index in alike for column in spans[index]], axis=1)
            place[:, alike] = sum(map(len, lists)) + np.arange(rows * len(alike)).reshape(rows, -1)
            lists.append(pl.Series(block.reshape(-1, width)).cast(_VECTOR))
        entries = {
            "key": pl.Series(list(self.columns))[np.tile(np.arange(len(spans)), rows)],
            "value": lists[0] if len(lists) == 1 else pl.concat(lists, rechunk=True)[place.ravel()],
        }
        maps = pl.DataFrame(entries).to_struct()
        return maps.reshape(place.shape).cast(pl.List(maps.dtype)).cast(VECTORS)


@kernel
def _add_cells(
    matrix: Array,
    row: Array,
    rules: Array,
    first_rule: Array,
    types: Array,
    minutes: Array,
    counts: Array,
    sums: Array,
) -> None:
    for cell in range(len(row)):
        for rule in range(first_rule[types[cell]], first_rule[types[cell] + 1]):
            column, is_sum = rules[rule, 1], rules[rule, 2]
            if rules[rule, 3] <= minutes[cell] < rules[rule, 4]:
                matrix[row[cell], column] += sums[cell] if is_sum else counts[cell]
