"""The rate network beside its baselines, on the user's own events."""

import math
from itertools import product
from typing import Any, get_args

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

from operators.rate.behaviors import behavior_types
from operators.rate.cases import GAPS, MIN_EPISODES, monthly_cases
from operators.rate.model import (
    CLASS_NAMES,
    CLASSES,
    MIN_CASES,
    NODES,
    RateModel,
    columns_of,
    rate_class,
)
from operators.rate.options import Bins, Options, Structure
from state.arrays import Array
from stream.config import Config

ALL_EVENTS = "(all events)"
_MOST_BEHAVIORS = 8
_TESTED_SHARE = 0.3
_NETWORKS = [Options(*choice) for choice in product(get_args(Structure), get_args(Bins))]


def evaluate_rates(events: pl.DataFrame, config: Config) -> dict[str, Any]:
    """Predict each user's rate class from all five gaps, in the last 30% of the calendar months.

    `events` have `user`, `ts_us` and `type`, in time order. Each month is predicted from the
    months before it. The result is `{"missing": statement}` if nothing can be tested, or else:

        {"model": the configured network's name,
         "classes": [the seven rate classes, as text],
         "skipped": {behaviour: why},
         "behaviors": {behaviour: {      # ALL_EVENTS first, then the eight busiest
             "cases": int, "tested": int, "tested_months": ["YYYY-MM", ...],
             "models": {name: {          # four networks, then three baselines
                 "baseline": bool,
                 "accuracy": float,
                 "precision": float, "recall": float,   # means over the classes that occur
                 "confusion": 7 x 7 ints,               # [true class][predicted class]
                 "bic": float,                          # networks only; higher is better,
                                                        # and comparable for the same bins
                 "arcs": [[parent, child], ...]}}}}}    # networks only
    """
    end_us = events["ts_us"].to_numpy().max(initial=0)
    counts = dict(events["type"].value_counts().iter_rows())
    behaviors = behavior_types(config.settings, sorted(counts))
    ranked = sorted(behaviors, key=lambda b: -sum(counts.get(kind, 0) for kind in behaviors[b]))
    chosen = {ALL_EVENTS: tuple(counts)} | {b: behaviors[b] for b in ranked[:_MOST_BEHAVIORS]}
    results = {
        name: _evaluate(monthly_cases(events.filter(pl.col("type").is_in(types)), int(end_us)))
        for name, types in chosen.items()
    }
    if "missing" in results[ALL_EVENTS]:
        return results[ALL_EVENTS]
    return {
        "model": _network_name(config.settings.section("rate", Options)),
        "classes": list(CLASS_NAMES),
        "behaviors": {name: result for name, result in results.items() if "models" in result},
        "skipped": {name: r["missing"] for name, r in results.items() if "missing" in r}
        | dict.fromkeys(ranked[_MOST_BEHAVIORS:], f"Not among the {_MOST_BEHAVIORS} busiest."),
    }


def _evaluate(cases: pl.DataFrame) -> dict[str, Any]:
    month = pl.col("month")
    months = cases["month"].unique().sort()
    last = months.tail(math.ceil(_TESTED_SHARE * len(months)))
    # A month's length is known beforehand, and decides the class of many a count: 3 episodes are
    # 0.1 a day in June, and less in July. So every model learns rates for the length that is asked.
    folds = [
        (train.with_columns(rate=pl.col("n") / month_days), cases.filter(month == tested))
        for tested, month_days in zip(last, last.dt.days_in_month(), strict=True)
        if len(train := cases.filter(month < tested)) >= MIN_CASES
    ]
    if not folds:
        return {
            "missing": f"Rates need {MIN_CASES} user-months with {MIN_EPISODES} episodes or more "
            "to learn from, and then a whole calendar month to test on. "
            f"There are {len(cases):,} such user-months, in {len(months)} month(s)."
        }
    tested = pl.concat(test for _, test in folds)
    truth = _classes(tested)
    models = {}
    for options in _NETWORKS:
        fitted = [(RateModel(columns_of(train), options), test) for train, test in folds]
        guesses = [model.rate_p(columns_of(test)).argmax(axis=1) for model, test in fitted]
        scores = _scores(truth, np.concatenate(guesses))
        models[_network_name(options)] = scores | _structure(fitted[-1][0])
    baselines = {
        "most common class": np.concatenate(
            [np.full(len(test), np.bincount(_classes(train)).argmax()) for train, test in folds]
        ),
        "inverse of the mean gap": rate_class(1 / tested[GAPS].mean_horizontal().to_numpy()),
        "gradient boosting": np.concatenate([_boosted(*fold) for fold in folds]),
    }
    for name, guess in baselines.items():
        models[name] = _scores(truth, guess) | {"baseline": True}
    return {
        "cases": len(cases),
        "tested": len(tested),
        "tested_months": tested["month"].unique().sort().dt.to_string("%Y-%m").to_list(),
        "models": models,
    }


def _network_name(options: Options) -> str:
    return f"{options.structure} structure, {options.bins} bins"


def _classes(cases: pl.DataFrame) -> Array:
    return rate_class(cases["rate"].to_numpy())


def _boosted(train: pl.DataFrame, test: pl.DataFrame) -> Array:
    trees = HistGradientBoostingClassifier(
        max_iter=30, max_depth=4, l2_regularization=1, early_stopping=False, random_state=0
    )
    known, asked = (cases.select(GAPS).fill_null(-1).to_numpy() for cases in (train, test))
    guess: Array = trees.fit(known, _classes(train)).predict(asked)
    return guess


def _scores(truth: Array, guess: Array) -> dict[str, Any]:
    confusion = np.bincount(truth * CLASSES + guess, minlength=CLASSES**2).reshape(CLASSES, -1)
    hits, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    return {
        "accuracy": float(hits.sum() / len(truth)),
        "precision": float((hits / predicted.clip(1))[actual > 0].mean()),
        "recall": float((hits / actual.clip(1))[actual > 0].mean()),
        "confusion": confusion.tolist(),
    }


def _structure(model: RateModel) -> dict[str, Any]:
    structure, complete = model.network.structure, model.sample.complete()
    return {
        "baseline": False,
        "bic": complete.bic(structure),
        "arcs": [[NODES[p], NODES[child]] for child, ps in enumerate(structure) for p in ps],
    }
