"""A score's `why`, as its record has it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from operators.days import day_text
from operators.hubs.encoding import Inputs
from operators.hubs.explanation import BRANCHES, explain
from operators.hubs.model import Model
from state.arrays import Array

_DAYS_SHOWN = 3
_DECIMALS = 4


def reasons(
    model: Model, inputs: Inputs, labels: pl.Series | None, behaviors: Sequence[str], seen: range
) -> pl.Series:
    """Explain each user's value or, given a label for each, the odds of that label."""
    why, classes = {}, None
    if labels is not None:
        why["label"] = labels
        classes = np.array(labels.cast(pl.Enum(model.target.classes)).to_physical(), np.int64)
    effects = explain(model, inputs, classes)
    branches, by_behavior, by_day = (
        part.astype(float).round(_DECIMALS) + 0.0  # Adding zero turns -0 into 0.
        for part in (effects.branches, effects.behaviors, effects.days)
    )
    strongest = np.argsort(-np.abs(by_day), axis=1, kind="stable")[:, :_DAYS_SHOWN]
    names = pl.Series(map(day_text, seen)).gather(strongest.ravel())
    why["branches"] = maps(list(BRANCHES), branches)
    why["behaviors"] = maps(behaviors, by_behavior)
    why["days"] = maps(names, np.take_along_axis(by_day, strongest, 1))
    return pl.DataFrame(why).to_struct()


def maps(keys: Sequence[str] | pl.Series, values: Array) -> pl.Series:
    """Turn each row into a map. The keys name the columns, or else every cell."""
    keys = pl.Series(keys).gather(np.arange(values.size) % len(keys))
    pairs = pl.DataFrame({"key": keys, "value": values.ravel()}).to_struct()
    return pairs.reshape(values.shape).arr.to_list().list.to_map()
