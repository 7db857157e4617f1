"""Nonnegative least squares by cyclic coordinate descent (Franc, Hlaváč and Navara, 2005).

SciPy's solver is not used because importing `scipy.optimize` takes longer than a short search.
"""

import numpy as np

from hardwire._jit import kernel
from hardwire._typing import Floats

_MAX_SWEEPS = 500
_TOLERANCE = 1e-6
"""The largest change of a weight in one sweep at which the iteration has converged."""


def solve_nonnegative(gram: Floats, correlations: Floats) -> Floats:
    """Return the `w >= 0` that minimizes `|Xw - y|`, from `gram = X'X` and `correlations = X'y`.

    The columns of X and y must have a norm of at most 1.
    """
    weights = np.zeros(len(correlations))
    _descend_coordinates(np.ascontiguousarray(gram), correlations.copy(), weights)
    return weights


@kernel
def _descend_coordinates(gram: Floats, residual_correlations: Floats, weights: Floats) -> None:
    for _ in range(_MAX_SWEEPS):
        max_change = 0.0
        for i in range(len(weights)):
            if gram[i, i] <= 0:
                continue
            change = max(residual_correlations[i] / gram[i, i], -weights[i])
            if change:
                weights[i] += change
                max_change = max(max_change, abs(change))
                for j in range(len(weights)):
                    residual_correlations[j] -= change * gram[i, j]
        if max_change < _TOLERANCE:
            break
