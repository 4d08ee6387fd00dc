"""Finding the best few symbols exactly, without a pass over all of them.

A symbol's score is its probability above the floor. The user's own symbols and the leaders of
each shared context are nominated with the score known so far. Any other symbol can score no more
than the next in line of every context together, so the rankings are read further only while that
bound could still win a place. This is Fagin's threshold algorithm.
"""

from typing import NamedTuple

import numpy as np

from operators.sequence.kneser_ney import credit
from operators.sequence.shared import Tree, find_pair, ranked_pair, symbol_of_pair
from state.arrays import Array, inlined
from state.index import ABSENT

LEADERS = 12
"""How many of a context's pairs are read outright. It affects speed, and the order of ties."""


class Ballot(NamedTuple):
    """The symbols in the running. It is empty between events."""

    scores: Array
    """By symbol."""
    listed: Array
    """By symbol: whether it is among the nominees."""
    nominees: Array
    size: Array

    @staticmethod
    def sized(symbols: int) -> "Ballot":
        return Ballot(
            scores=np.zeros(symbols),
            listed=np.zeros(symbols, np.bool_),
            nominees=np.zeros(symbols + 1, np.uint32),
            size=np.zeros(1, np.uint32),
        )


@inlined
def award(ballot: Ballot, symbol: int, score: float) -> None:
    """Add to the score of a nominee."""
    ballot.scores[symbol] += score


@inlined
def nominate(ballot: Ballot, symbol: int, score: float) -> None:
    """Add to the score of a symbol, which may already be a nominee."""
    ballot.nominees[ballot.size[0]] = symbol
    ballot.size[0] += not ballot.listed[symbol]
    ballot.listed[symbol] = True
    award(ballot, symbol, score)


@inlined
def nominate_leaders(ballot: Ballot, tree: Tree, path: Array, levels: Array) -> None:
    """Nominate the leaders of each context in `path`. Likely winners come first."""
    for order in range(len(path) - 1, -1, -1):
        for rank in range(min(tree.contexts[path[order]]["kinds"], LEADERS)):
            pair = tree.pairs[ranked_pair(tree, path[order], rank)]
            nominate(ballot, symbol_of_pair(pair), credit(levels[order], pair["count"]))


@inlined
def best_of(
    ballot: Ballot, tree: Tree, path: Array, levels: Array, barred: int, best: Array, scores: Array
) -> None:
    """Fill `best` and their `scores`, which start below zero, and empty the ballot.

    Among equals, the one nominated first wins.
    """
    judged, rank = 0, LEADERS
    bound = _bound(tree, path, levels, rank)
    while True:
        for symbol in ballot.nominees[judged : ballot.size[0]]:
            score = ballot.scores[symbol]
            if symbol != barred and score + bound > scores[-1]:
                if bound > 0:
                    score += _score_past_leaders(tree, path, levels, symbol)
                _place(best, scores, symbol, score)
        judged = ballot.size[0]
        bound = _bound(tree, path, levels, rank)
        if bound <= max(scores[-1], 0.0):
            break
        for context in path:
            if rank < tree.contexts[context]["kinds"]:
                nominate(ballot, symbol_of_pair(tree.pairs[ranked_pair(tree, context, rank)]), 0.0)
        rank += 1
    for symbol in ballot.nominees[:judged]:
        ballot.scores[symbol], ballot.listed[symbol] = 0.0, False
    ballot.size[0] = 0


@inlined
def _bound(tree: Tree, path: Array, levels: Array, rank: int) -> float:
    """Return the most that a symbol can get from pairs at or after `rank`."""
    bound = 0.0
    for order in range(len(path)):
        if rank < tree.contexts[path[order]]["kinds"]:
            bound += credit(
                levels[order], tree.pairs[ranked_pair(tree, path[order], rank)]["count"]
            )
    return bound


@inlined
def _score_past_leaders(tree: Tree, path: Array, levels: Array, symbol: int) -> float:
    """Return what a symbol gets from the contexts of which it is not a leader."""
    score = 0.0
    for order in range(len(path)):
        # A longer context has no symbol that a shorter one lacks.
        if tree.contexts[path[order]]["kinds"] <= LEADERS:
            break
        row = find_pair(tree, path[order], symbol)
        if row == ABSENT:
            break
        if tree.pairs[row]["rank"] >= LEADERS:
            score += credit(levels[order], tree.pairs[row]["count"])
    return score


@inlined
def _place(best: Array, scores: Array, symbol: int, score: float) -> None:
    """Insert a symbol among the best, if it beats the last of them."""
    place = len(best) - 1
    if score > scores[place]:
        while place > 0 and score > scores[place - 1]:
            best[place], scores[place] = best[place - 1], scores[place - 1]
            place -= 1
        best[place], scores[place] = symbol, score
