"""Building the network, against BuildHON+ over plain dictionaries.

Both sides start from the same table of events and end with named rules and edges. The plain side
is also the twin that the tests compare with.
"""

import resource
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from math import log2

import numpy as np
import polars as pl
import typer

from habitus.network.graph import Network, Thresholds
from habitus.network.sequences import lay_out

Context = tuple[str, ...]
Counts = dict[Context, dict[str, int]]


def plain_counts(events: Iterable[tuple[str, str]], thresholds: Thresholds) -> Counts:
    recent: dict[str, Context] = defaultdict(tuple)
    counts: dict[Context, Counter[str]] = defaultdict(Counter)
    for user, symbol in events:
        context = recent[user]
        for start in range(len(context)):
            counts[context[start:]][symbol] += 1
        recent[user] = (*context, symbol)[-thresholds.max_order :]
    return {
        context: surviving
        for context, targets in counts.items()
        if (surviving := {y: c for y, c in targets.items() if c >= thresholds.min_support})
    }


def plain_contexts(counts: Counts, multiplier: float) -> set[Context]:
    children = defaultdict(list)
    for context in counts:
        children[context[1:]].append(context)
    totals = {context: sum(targets.values()) for context, targets in counts.items()}
    kept = set(children[()])

    def p(target: str, context: Context) -> float:
        return counts[context][target] / totals[context]

    def threshold(order: int, context: Context) -> float:
        return multiplier * order / log2(1 + totals[context])

    def visit(context: Context, base: Context) -> None:
        _, rarest = min((count, target) for target, count in counts[context].items())
        if not children[context] or -log2(p(rarest, base)) < threshold(len(context) + 1, context):
            kept.update(base[:end] for end in range(1, len(base) + 1))
            return
        for child in children[context]:
            divergence = sum(p(y, child) * log2(p(y, child) / p(y, base)) for y in counts[child])
            visit(child, child if divergence > threshold(len(child), child) else base)

    for context in children[()]:
        visit(context, context)
    return kept


def plain_network(
    events: Iterable[tuple[str, str]], thresholds: Thresholds
) -> tuple[set[tuple[str, str, int]], set[tuple[str, str, int]]]:
    """Return the rules and the edges of (user, symbol) events."""
    counts = plain_counts(events, thresholds)
    kept = plain_contexts(counts, thresholds.multiplier)

    def name(context: Context) -> str:
        return f"{context[-1]}|{'.'.join(reversed(context[:-1]))}"

    rules, edges = set(), set()
    for context in kept:
        for target, count in counts[context].items():
            reached = (*context, target)
            while len(reached) > 1 and reached not in kept:
                reached = reached[1:]
            rules.add((" ".join(context), target, count))
            edges.add((name(context), name(reached), count))
    return rules, edges


def draw_events(steps: int, symbols: int = 100, length: int = 100, seed: int = 0) -> pl.DataFrame:
    """Interleave users whose next symbol follows from their last three, two, one or none."""
    random, users = np.random.default_rng(seed), steps // length
    habits = random.zipf(1.3, (3, symbols**3)) % symbols
    drawn = random.integers(symbols, size=(length, users), dtype=np.int32)
    for now in range(3, length):
        order = random.choice(4, users, p=(0.1, 0.4, 0.3, 0.2))
        context = (drawn[now - 3] * symbols + drawn[now - 2]) * symbols + drawn[now - 1]
        drawn[now] = np.where(order, habits[order - 1, context % symbols**order], drawn[now])
    return pl.DataFrame(
        {
            "user": pl.Series([f"u{n}" for n in range(users)])[np.tile(np.arange(users), length)],
            "symbol": pl.Series([f"s{n}" for n in range(symbols)])[drawn.ravel()],
        }
    ).with_columns(session=None)


def build(events: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    network = Network.build(lay_out(events, merge_repeats=False).steps, Thresholds())
    return network.rules, network.edges


def main(steps: int = 5_000_000, symbols: int = 100, plain: bool = True) -> None:
    """Time both builds in CPU seconds. The peak memory is the whole process's, input included."""
    events = draw_events(steps, symbols)
    build(events.head(1000))  # Compiles the kernel, or loads it.
    started_s = time.process_time()
    rules, edges = build(events)
    fast_s = time.process_time() - started_s
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(events):,} steps, {len(edges):,} edges: {fast_s:.2f} s, peak {peak_mb:,.0f} MB")
    if plain:
        rows = events.select("user", "symbol").rows()
        started_s = time.process_time()
        expected = plain_network(rows, Thresholds())
        plain_s = time.process_time() - started_s
        assert (set(rules.rows()), set(edges.rows())) == expected
        print(f"plain dictionaries: {plain_s:.1f} s, {plain_s / fast_s:.0f} times as long")


if __name__ == "__main__":
    typer.run(main)
