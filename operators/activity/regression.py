"""The sums behind a regression.

They are plain loops because BLAS would split them among threads, whose number would then change
the results, and whose idle spinning costs more than the work.
"""

import numpy as np
from numpy.typing import ArrayLike

from state.arrays import Array, kernel

MEMORY = 0.95
"""ρ: the weight that every online fit leaves to the past, from one day to the next."""


def as_terms(row_count: int, *columns: ArrayLike) -> Array:
    """Lay columns and constants side by side."""
    terms = np.empty((row_count, len(columns)), np.float32)
    for term, column in zip(terms.T, columns, strict=True):
        term[:] = column
    return terms


@kernel
def combine(terms: Array, coefficients: Array) -> Array:
    """Return `terms @ coefficients`."""
    sums = np.empty(len(terms))
    for row in range(len(terms)):
        total = 0.0
        for term in range(len(coefficients)):
            total += terms[row, term] * coefficients[term]
        sums[row] = total
    return sums


@kernel
def accumulate(terms: Array, weights: Array, targets: Array, gram: Array, moments: Array) -> None:
    """Add Σ weight·row·rowᵀ to the symmetric `gram`, and Σ target·row to `moments`."""
    for row in range(len(terms)):
        for one in range(len(moments)):
            moments[one] += targets[row] * terms[row, one]
            weighted = weights[row] * terms[row, one]
            if weighted:
                for other in range(one + 1):
                    gram[one, other] += weighted * terms[row, other]
    for one in range(len(moments)):
        for other in range(one):
            gram[other, one] = gram[one, other]
