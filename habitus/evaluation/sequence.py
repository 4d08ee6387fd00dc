"""The next-action mixture beside the paper's walks on first-order and higher-order networks."""

from typing import Any

import numpy as np
import polars as pl

from habitus.network.counting import NONE
from habitus.network.graph import Network, Thresholds
from habitus.network.sequences import Sequences, Steps, lay_out
from operators.days import ts_text
from operators.sequence.options import Options
from state.arrays import Array
from stream.config import Config

LEAST_TRANSITIONS = 100
BLOCKS, WARM_UP_BLOCKS = 20, 6
"""Equal runs of transitions, in time order. Those of the warm-up are scored only over time."""
MOST_BUILDS, STEPS_IN_ALL_BUILDS = 2000, 60_000_000
"""A stale network is an unfair baseline, so it is built anew as often as this effort allows."""
PATH_STEPS = (1, 2, 3)
CALIBRATION_BINS = 10
MODELS = ("mixture", "HON argmax", "first-order argmax", "HON walk", "first-order walk")


def evaluate_sequence(
    events: pl.DataFrame, next_actions: pl.DataFrame, config: Config
) -> dict[str, Any]:
    """Score predictions made before learning, on the last 70% of transitions.

    `events` are in time order, and `next_actions` are their records, row for row. The result is
    `{"missing": statement}`, or else this, with accuracies from 0 to 1 and `MODELS` in that order:

        {"symbols": 69, "transitions": 42000, "scored": 29400,
         "steps": [1, 2, 3],
         "accuracy": {"mixture": [0.77, 0.61, 0.5], ...},     # by steps; None if no such path
         "top_5": 0.95,                                       # of the mixture, at one step
         "over_time": {"ts": ["2026-09-14T04:03:11Z", ...],   # the end of each block
                       "top_1": {"mixture": [0.7, ...], ...}},
         "calibration": [{"predicted": 0.14, "observed": 0.15, "count": 310}, ...]}

    A path of several steps is right only if all of them are. A walk's accuracy is its exact chance
    of being right. `calibration` bins the mixture's best guesses by probability.
    """
    options = config.settings.section("sequence", Options)
    symbols = events.select("user", "session", symbol=next_actions["after"])
    sequences = lay_out(symbols, merge_repeats=options.merge_repeats)
    steps, total = sequences.steps, len(sequences.rows)
    if len(steps.alphabet) < 2:
        return {
            "missing": "Next actions need a second kind of action: use more types, or "
            'symbol = "type+object".'
        }
    if total < LEAST_TRANSITIONS:
        return {
            "missing": f"Next actions need {LEAST_TRANSITIONS} events that follow another of the "
            f"same user and session, and there are {total}."
        }

    in_time = np.argsort(sequences.rows)
    turn = np.empty(total, np.int64)
    turn[in_time] = np.arange(total)
    block = turn * BLOCKS // total
    scored, sizes = block >= WARM_UP_BLOCKS, np.bincount(block)
    guesses = _guesses(sequences, next_actions)
    hits = {"mixture": guesses["hit"].to_numpy().astype(np.float64), **_network_hits(steps, turn)}
    last_rows = sequences.rows[in_time[np.cumsum(sizes) - 1]]
    return {
        "symbols": len(steps.alphabet),
        "transitions": total,
        "scored": int(scored.sum()),
        "steps": list(PATH_STEPS),
        "accuracy": {
            model: [_path_accuracy(hits[model], steps, scored, length) for length in PATH_STEPS]
            for model in MODELS
        },
        "top_5": guesses["listed"].filter(scored).mean(),
        "over_time": {  # In the first block, the networks may have had nothing to learn from.
            "ts": ts_text(events["ts_us"].to_numpy()[last_rows[1:]]).to_list(),
            "top_1": {m: (np.bincount(block, hits[m]) / sizes)[1:].tolist() for m in MODELS},
        },
        "calibration": _calibration(guesses.filter(scored)),
    }


def _guesses(sequences: Sequences, next_actions: pl.DataFrame) -> pl.DataFrame:
    """Set each step against the record that came before it."""
    truth, actions = pl.col("truth"), pl.col("actions")
    return (
        next_actions.select("actions", "p")[sequences.rows_before]
        .with_columns(truth=next_actions["after"].gather(sequences.rows))
        .select(
            hit=actions.list.first().eq_missing(truth),
            listed=actions.list.contains(truth),
            p=pl.col("p").list.first(),
        )
    )


def _network_hits(steps: Steps, turn: Array) -> dict[str, Array]:
    """Return each baseline's chance of getting each step right, from steps of earlier turns."""
    hits = {model: np.zeros(len(turn)) for model in MODELS[1:]}
    builds = min(max(STEPS_IN_ALL_BUILDS // len(turn), BLOCKS), MOST_BUILDS, len(turn))
    period = turn * builds // len(turn)
    for number in range(1, builds):
        higher, now = Network.build(steps.only(period < number), Thresholds()), period == number
        places = steps.places[now]
        for name, network in (("HON", higher), ("first-order", higher.first_order())):
            edges = network.edge_of(network.locate(steps.tape, places - 1), steps.tape[places])
            by_weight = np.lexsort((-network.weight, network.source))
            likeliest = by_weight[np.diff(network.source, prepend=NONE) > 0]
            hits[f"{name} walk"][now] = np.append(network.p, 0.0)[edges]
            hits[f"{name} argmax"][now] = np.isin(edges, likeliest)
    return hits


def _path_accuracy(hits: Array, steps: Steps, scored: Array, length: int) -> float | None:
    """Average, over the paths that begin at a scored step, the chance that all steps are right."""
    paths = len(hits) - length + 1
    unbroken = steps.places[length - 1 :] - steps.places[:paths] == length - 1
    chances = np.lib.stride_tricks.sliding_window_view(hits, length).prod(axis=1)
    chances = chances[unbroken & scored[:paths]]
    return float(chances.mean()) if len(chances) else None


def _calibration(guesses: pl.DataFrame) -> list[dict[str, Any]]:
    number = (pl.col("p") * CALIBRATION_BINS).floor().clip(upper_bound=CALIBRATION_BINS - 1)
    return (
        guesses.drop_nulls("p")
        .group_by(bin=number)
        .agg(predicted=pl.mean("p"), observed=pl.mean("hit"), count=pl.len())
        .sort("bin")
        .drop("bin")
        .to_dicts()
    )
