"""The simple models that HUBS is judged against. They see the same samples, as summaries."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from sklearn import ensemble, linear_model, pipeline, preprocessing

from operators.hubs.calibration import class_lifts
from operators.hubs.encoding import Inputs
from operators.hubs.model import Model
from operators.hubs.record import Labelled
from operators.hubs.summary import last_outcome, mean_outcome
from operators.hubs.training import samples
from state.arrays import Array


def baselines(
    model: Model, terms: Sequence[Labelled], held_out: Labelled, days: int, seed: int
) -> dict[str, pl.Series]:
    """Predict the held-out users' outcomes by each baseline, with `model`'s encoding."""
    target = model.target
    known, asked = samples(model, terms, days), samples(model, [held_out], days)
    outcomes = np.vstack([target.columns(term.outcomes) for term in terms])
    is_new = asked.past_count.numpy()[:, None] == 0
    predicted = {
        "mean of past terms": np.where(is_new, outcomes.mean(0), mean_outcome(asked)),
        "last term": np.where(is_new, outcomes.mean(0), last_outcome(asked)),
    }
    rows, asked_rows = _rows(model, known), _rows(model, asked)
    forest = {"n_estimators": 60, "min_samples_leaf": 5, "max_features": 0.3, "random_state": seed}
    forest["max_samples"] = min(len(rows), 5000)
    boosting = {"learning_rate": 0.06, "max_depth": 4, "early_stopping": False}
    if target.classes:
        rivals = (
            linear_model.LogisticRegression(C=0.1, max_iter=1000),
            ensemble.RandomForestClassifier(**forest),
            ensemble.HistGradientBoostingClassifier(max_bins=63, random_state=seed, **boosting),
        )
    else:
        rivals = (
            linear_model.RidgeCV(np.logspace(-1, 5, 13)),
            ensemble.RandomForestRegressor(**forest),
            ensemble.HistGradientBoostingRegressor(max_bins=63, random_state=seed, **boosting),
        )
    for name, rival in zip(("linear", "random forest", "gradient boosting"), rivals, strict=True):
        widen = preprocessing.FunctionTransformer(_by_past if name == "linear" else None)
        steps = pipeline.make_pipeline(widen, preprocessing.StandardScaler(), rival)
        if target.classes:
            chances = steps.fit(rows, outcomes.argmax(1)).predict_proba(asked_rows)
            predicted[name] = chances * class_lifts(chances)
        else:
            predicted[name] = steps.fit(rows, outcomes[:, 0]).predict(asked_rows)[:, None]
    return {
        name: pl.Series(target.classes).gather(columns.argmax(1))
        if target.classes
        else pl.Series(target.values(columns[:, 0]))
        for name, columns in predicted.items()
    }


def _rows(model: Model, inputs: Inputs) -> Array:
    return np.column_stack([model.summary(inputs), inputs.past_count > 0]).astype(float)


def _by_past(rows: Array) -> Array:
    """Give those with a past outcome slopes of their own, as trees can do unaided."""
    return np.hstack([rows, rows[:, :-1] * rows[:, -1:]])
