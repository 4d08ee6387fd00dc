"""Structural deep network embedding (Wang, Cui and Zhu, 2016): S in equation 15.

A neighbour is known by a bucket of its id's hash. The encoder therefore names no user, has the
same size for any graph, and means the same for the graph of a later term.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from state.arrays import Array

BUCKETS, SIZE = 1024, 16
_HIDDEN, _STEPS, _EDGES_PER_STEP = 32, 100, 128
_ALPHA = 1.0  # The weight of the first-order proximity.
_BETA = 5.0  # How much worse it is to miss a neighbour than to add one.


def neighbours(adjacency: sparse.csr_array, keys: Array) -> sparse.csr_array:
    """Fold the columns of an adjacency matrix into buckets."""
    users, friends = adjacency.nonzero()
    cells = (users, (keys[friends] % BUCKETS).astype(np.int64))
    return sparse.csr_array((np.ones(len(users), np.float32), cells), (len(keys), BUCKETS)).sign()


class Sdne(nn.Module):
    """The encoder. It takes rows of `neighbours`, which may be empty."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.EmbeddingBag(BUCKETS, _HIDDEN, mode="sum", include_last_offset=True)
        nn.init.normal_(self.first.weight, std=0.2)
        self.second = nn.Linear(_HIDDEN, SIZE)

    def forward(self, rows: sparse.csr_array) -> Tensor:
        indices, offsets = (torch.from_numpy(part).long() for part in (rows.indices, rows.indptr))
        return torch.tanh(self.second(torch.tanh(self.first(indices, offsets))))

    def fit(self, adjacency: sparse.csr_array, keys: Array) -> None:
        """Learn to rebuild each user's neighbours, and to put friends close together."""
        edges = np.stack(adjacency.nonzero())
        if not edges.size:  # Friends that appear later must not move the score at random.
            nn.init.zeros_(self.first.weight)
            return
        edges = edges[:, np.lexsort(keys[edges])]
        rows = neighbours(adjacency, keys)
        decoder = nn.Sequential(nn.Linear(SIZE, _HIDDEN), nn.Tanh(), nn.Linear(_HIDDEN, BUCKETS))
        optimizer = torch.optim.AdamW([*self.parameters(), *decoder.parameters()], 1e-2, fused=True)
        for drawn in torch.randint(edges.shape[1], (_STEPS, _EDGES_PER_STEP)).numpy():
            batch = rows[edges[:, drawn].ravel()]
            wanted, embedded = torch.from_numpy(batch.toarray()), self(batch)
            second_order = ((decoder(embedded) - wanted) * (1 + (_BETA - 1) * wanted)).square()
            first_order = torch.sub(*embedded.chunk(2)).square()
            optimizer.zero_grad()
            torch.autograd.backward(second_order.sum() + _ALPHA * first_order.sum())
            optimizer.step()
