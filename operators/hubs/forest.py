"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), kept as plain arrays."""

from typing import NamedTuple

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from state.arrays import Array, kernel

_USERS_PER_TREE, _COLUMNS_PER_SPLIT = 0.6, 0.3
_MOST_ROWS_PER_TREE = 3000  # Bounds a model's size and the time to fit it.
_FEWEST_ROWS_PER_LEAF = 5


class Forest(NamedTuple):
    """The nodes of all trees, end to end. Rows are float32."""

    roots: Array
    columns: Array
    """The column that each node tests. It is negative at a leaf."""
    thresholds: Array
    steps: Array
    """[node, whether the threshold is exceeded]: how many nodes further on the child is."""
    values: Array
    """[node, outcome column]: the mean outcome at a leaf, and else zero."""

    def predict(self, rows: Array) -> Array:
        """Return [row, outcome column]: a scaled outcome, or each class's probability."""
        return _means(self, rows)

    def credits(self, rows: Array, references: Array, weights: Array) -> Array:
        """Share out among the columns how far each row's prediction is from its reference's.

        `weights` are [row, outcome column], and turn a prediction into one number. Along a row's
        path, each test that the reference would answer otherwise gets what that answer changes.
        """
        return _credits(self, rows, references, weights)


def fit_forest(
    rows: Array, outcomes: Array, users: Array, trees: int, seed: int
) -> tuple[Forest, Array]:
    """Return a forest, and for each row the prediction of the trees that never saw its user.

    `users` number the rows' users from zero.
    """
    random, count = np.random.default_rng(seed), int(users.max()) + 1
    splits = np.random.RandomState(random.bit_generator)
    drawn = max(int(count * min(_USERS_PER_TREE, _MOST_ROWS_PER_TREE / len(rows))), 1)
    # The mean outcome has a small vote, in case every tree sees some user.
    votes = np.full((len(rows), 1), 1e-3)
    sums, grown = votes * outcomes.mean(0), []
    for _ in range(trees):
        seen = random.permutation(count)[users] < drawn
        tree = ExtraTreeRegressor(
            min_samples_leaf=_FEWEST_ROWS_PER_LEAF,
            max_features=_COLUMNS_PER_SPLIT,
            random_state=splits,
        ).fit(rows[seen], outcomes[seen], check_input=False)
        nodes = tree.tree_
        sums[~seen] += nodes.value[nodes.apply(rows)[~seen], :, 0]
        votes[~seen] += 1
        children = np.column_stack([nodes.children_left, nodes.children_right])
        is_leaf = children[:, :1] < 0
        steps = np.where(is_leaf, 0, children - np.arange(len(children))[:, None])
        grown.append((nodes.feature, nodes.threshold, steps, nodes.value[:, :, 0] * is_leaf))
    roots = np.cumsum([0, *(len(columns) for columns, *_ in grown[:-1])])
    parts = zip(zip(*grown, strict=True), (np.int32, np.float32) * 2, strict=True)
    return Forest(roots, *(np.concatenate(part, dtype=kind) for part, kind in parts)), sums / votes


@kernel
def _child(forest: Forest, node: int, row: Array) -> int:
    return node + int(forest.steps[node, int(row[forest.columns[node]] > forest.thresholds[node])])


@kernel
def _leaf(forest: Forest, node: int, row: Array) -> int:
    while forest.columns[node] >= 0:
        node = _child(forest, node, row)
    return node


@kernel
def _means(forest: Forest, rows: Array) -> Array:
    means = np.zeros((len(rows), forest.values.shape[1]), np.float32)
    for root in forest.roots:
        for at in range(len(rows)):
            leaf = _leaf(forest, root, rows[at])
            for outcome in range(means.shape[1]):
                means[at, outcome] += forest.values[leaf, outcome] / len(forest.roots)
    return means


@kernel
def _credits(forest: Forest, rows: Array, references: Array, weights: Array) -> Array:
    shares = np.zeros(rows.shape, np.float32)
    for root in forest.roots:
        for at in range(len(rows)):
            node, reference = root, references[at]
            before = _leaf(forest, root, reference)
            while forest.columns[node] >= 0:
                column = forest.columns[node]
                child = _child(forest, node, rows[at])
                if child != _child(forest, node, reference):
                    after = _leaf(forest, child, reference)
                    for outcome in range(weights.shape[1]):
                        change = forest.values[after, outcome] - forest.values[before, outcome]
                        shares[at, column] += weights[at, outcome] * change / len(forest.roots)
                    before = after
                node = child
    return shares
