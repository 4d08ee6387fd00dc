"""The long form of the fault harness: `python -m tests.faults`."""

import argparse
import random
import shutil
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path

from tests.faults.deployment import Feed
from tests.faults.storm import FAULTS, weather
from tools import services


def main():
    parser = argparse.ArgumentParser(description="Strike real workers with seeded faults.")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--deployments", type=int, default=4, help="These run side by side.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="habitus-faults-"))
    print(f"Logs are in {folder}, which is kept if anything fails.", flush=True)
    feed = Feed.simulated(folder / "feed", students=150, days=42, seed=options.seed)
    kinds = list(islice(cycle(product(FAULTS, (1, 4))), options.deployments))
    count = -(-options.faults // len(kinds))
    with services.Kafka(folder / "kafka") as kafka, ThreadPoolExecutor(len(kinds)) as threads:
        runs = [
            threads.submit(
                weather,
                *(folder / str(seed), kafka, feed, setup, draw(FAULTS[setup], count, seed)),
                seed=seed,
                live_readers=live_readers,
                say=partial(print, flush=True),
            )
            for seed, (setup, live_readers) in enumerate(kinds, options.seed * len(kinds))
        ]
    for run, (setup, live_readers) in zip(runs, kinds, strict=True):
        outcome = repr(run.exception()) if run.exception() else f"{run.result()[1]:+.2f} points"
        print(f"{setup.__name__}, {live_readers} live: {outcome}")
    struck = sum((run.result()[0] for run in runs), Counter())
    for fault, times in sorted(struck.items()):
        print(f"{times:4} {fault}")
    print(f"{struck.total()} faults made no difference to day-level results.")
    shutil.rmtree(folder)


def draw(kinds, count, seed):
    """Take each kind once, then more at random. Kafka's restart strikes every deployment."""
    draws = random.Random(seed)
    again = [kind for kind in kinds if kind != "restart Kafka"]
    weights = [1 if kind.startswith("kill") else 3 for kind in again]
    return draws.sample([*kinds, *draws.choices(again, weights, k=count - len(kinds))], count)


if __name__ == "__main__":
    main()
