"""HUBS: `python -m benchmarks.hubs [speed | memory | ablations | accuracy FOLDER [SET...]]`."""

import copy
import importlib
import multiprocessing
import re
import sys
import time
import tomllib
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import torch
from scipy import stats

import habitus
from habitus import scoring
from operators.hubs import training
from operators.hubs.baselines import baselines
from operators.hubs.network import Variant
from operators.hubs.record import Labelled
from operators.hubs.threads import one_thread
from operators.settings import Training
from state.connect import open_store
from state.store import Store
from stream.config import Config
from stream.files import runner
from stream.files.outputs import Frames
from stream.scoring.history import History
from stream.scoring.registry import Registry
from stream.scoring.samples import labelled_periods, read_samples
from stream.scoring.subject import Subject
from stream.scoring.trial import Trial, answers

_SEEDS = (0, 1, 2)


class _Discard(Frames):
    def write(self, name: str, rows: pl.DataFrame) -> None:
        pass


@contextmanager
def _state(events: Any, settings: Mapping[str, Any], **side: Any) -> Iterator[tuple[Store, str]]:
    config = Config({"operators": ["features", "friendship"], **settings})
    with TemporaryDirectory() as folder, closing(open_store(folder, "habitus")) as store:
        runner.run([events], side, config, _Discard(), store)
        yield store, folder


@contextmanager
def _campus_state(campus: habitus.Campus, **settings: Any) -> Iterator[tuple[Store, str]]:
    side = {name: getattr(campus, name) for name in ("profiles", "outcomes", "context", "friends")}
    with _state(campus.events(), tomllib.loads(campus.config) | settings, **side) as state:
        yield state


def _terms(store: Store, task: str) -> tuple[list[Labelled], int]:
    """Read the labelled terms. As in a trial, the last has no say in which behaviours there are."""
    subject = Subject(History(store, Config({})), task)
    periods, days = labelled_periods(subject)
    layout = read_samples(subject, periods[:-1] or periods).layout
    return [subject.labelled(period, layout.behaviors) for period in periods], days


def accuracy(folder: str, *names: str) -> None:
    """Learn from all terms but the last, with default settings, and predict the last."""
    for name in names or ("campus", "retail", "courses"):
        files = {path.stem: path for path in Path(folder, name).iterdir()}
        settings = tomllib.loads(files["habitus"].read_text())
        side = {key: files[key] for key in ("profiles", "outcomes") if key in files}
        with _state(files["events"], settings, **side) as (store, _):
            for task in settings["tasks"]:
                (*earlier, last), days = _terms(store, task)
                trial = Trial(last, days)
                for seed in _SEEDS:
                    model = training.fit(earlier, days, Training(seed=seed), Variant())
                    predictions = trial.predict(model)
                    figure = trial.figure(f"HUBS, seed {seed}", answers(predictions))
                    print(name, task, figure, "coverage", trial.coverage(predictions), flush=True)
                for rival in baselines(model, earlier, last, days, 0).items():
                    print(name, task, trial.figure(*rival), flush=True)


def ablations(campuses: str = "6") -> None:
    """Remove the social branch or the context, where they matter to grades and where not.

    Each campus has its own seed, and so has its training: either moves the error a little.
    """
    variants = {"no social branch": Variant(social=False), "no context": Variant(context=False)}
    for effect in (1, 0):
        errors = [_errors(effect, seed, *variants.values()) for seed in range(int(campuses))]
        whole, *others = np.transpose(errors)
        print(f"effects {effect}: MSE {whole.mean():.1f}")
        for name, other in zip(variants, others, strict=True):
            low, high = stats.ttest_rel(other, whole).confidence_interval()
            print(f"  {name}: {(other - whole).mean():+.2f} ({low:.2f} to {high:.2f})", flush=True)


def _errors(effect: float, seed: int, *variants: Variant) -> list[float]:
    """Return the MSE on a simulated campus of the whole model, and then of each variant."""
    campus = habitus.simulate(1000, 70, 3, seed=seed, social_effect=effect, context_effect=effect)
    with _campus_state(campus) as (store, _):
        (*earlier, last), days = _terms(store, "grade")
        trial = Trial(last, days)
        fits = (training.fit(earlier, days, Training(seed=seed), v) for v in (Variant(), *variants))
        return [trial.figure("", answers(trial.predict(model))).value for model in fits]


def speed() -> None:
    """Time an epoch of 63 days, fused and as the loops of the tests' twin."""
    twin = importlib.import_module("tests.hubs.twin")
    with _campus_state(habitus.simulate(1024, 126), operators=["features"]) as (store, _):
        terms, days = _terms(store, "grade")
    model = training.untrained(terms, days, 1, Variant())
    outcomes = torch.from_numpy(model.target.columns(terms[0].outcomes))
    stage = training.prepare(model, terms, outcomes)[model.outline.stages.index(days)]
    loops = twin.looped(copy.deepcopy(model.members[0]), model.outline.encoding.widths)
    seconds = {}
    for name, network, batch_size in (
        ("loops, batch 32", loops, 32),
        ("fused, batch 32", model.members[0], 32),
        (f"fused, batch {training.BATCH_SIZE}", model.members[0], training.BATCH_SIZE),
    ):
        learner = training.Learner(network, outcomes, batch_size)
        learner.epoch([stage], torch.arange(batch_size))
        began = time.process_time()
        learner.epoch([stage], torch.arange(len(outcomes)))
        seconds[name] = time.process_time() - began
        ratio = seconds["loops, batch 32"] / seconds[name]
        print(f"{name}: {seconds[name]:.2f} CPU s an epoch, {ratio:.1f} times as fast", flush=True)


def memory(*sizes: str) -> None:
    """Re-score 63 days of two behaviours in a fresh process, for more and more users."""
    campus = habitus.simulate(1000, 63)
    settings: dict[str, Any] = tomllib.loads(campus.config) | {"operators": ["features"]}
    settings["tasks"]["grade"]["training"] = {"max_epochs": 1}
    with _campus_state(campus, **settings) as (store, folder):
        report = scoring.train("grade", state=folder)
        version = Registry(store).lineage("grade").serving
        fits = (version.trial, version.final)
        weights = {fit.name: Registry(store).weights("grade", version, fit) for fit in fits}
    for users in map(int, sizes or ("10000", "100000")):
        campus = habitus.simulate(users, 63)
        events = pl.concat(
            day.filter(pl.col("type").is_in(["library_gate", "dorm"])) for day in campus.days()
        )
        side = {"profiles": campus.profiles, "friends": campus.true_friends.drop("closeness")}
        with (
            _state(events, settings, context=campus.context, **side) as (store, folder),
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            Registry(store).add(report, *fits, weights, None)
            print(process.submit(_timed_scoring, folder).result(), flush=True)


def _timed_scoring(folder: str) -> str:
    began = time.process_time()
    scores = scoring.score("grade", state=folder)
    assert np.isfinite(scores["value"].to_numpy()).all()
    # getrusage would count the memory of the parent process too.
    peak_kib = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return f"{len(scores):,} users: {time.process_time() - began:.1f} CPU s, {peak_kib >> 10} MiB"


def main(which: str = "speed", *arguments: str) -> None:
    parts: dict[str, Any] = {f.__name__: f for f in (speed, memory, ablations, accuracy)}
    with one_thread():
        parts[which](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
