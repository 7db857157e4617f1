"""Logistic regression with an L2 penalty, by Newton's method with a line search."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats

_MAX_LOGIT = 30.0
"""Logits are clipped to this magnitude, which prevents overflow in `exp`."""
_MIN_RELATIVE_VARIANCE = 4e-6
"""For speed, the Hessian omits rows whose variance is at most this fraction of the largest."""
_STEP_FRACTIONS = 0.4 ** np.arange(8)


def fit_logistic_regression(
    features: Floats,
    labels: NDArray[Any],
    prior_stds: Floats,
    max_iterations: int,
    *,
    tolerance: float = 0.0,
    initial_weights: Floats | None = None,
) -> Floats:
    """Return the MAP weights under a zero-mean Gaussian prior with the deviations `prior_stds`.

    `features` has one row for each of `labels`, which are 0 or 1. An intercept must be one of its
    columns. Iteration stops when every component of the Newton step is below `tolerance`.
    """
    precisions = prior_stds**-2.0
    loss_signs = 1 - 2.0 * labels

    def compute_loss(weights: Floats) -> float:
        cross_entropy = np.logaddexp(0, features @ weights * loss_signs).sum()
        return float(cross_entropy + precisions @ weights**2 / 2)

    weights = np.zeros(features.shape[1]) if initial_weights is None else initial_weights
    for _ in range(max_iterations):
        probabilities = 1 / (1 + np.exp(-(features @ weights).clip(-_MAX_LOGIT, _MAX_LOGIT)))
        variances = probabilities * (1 - probabilities)
        active_mask = variances > _MIN_RELATIVE_VARIANCE * variances.max(initial=0)
        active_features = features[active_mask]
        hessian = active_features.T * variances[active_mask] @ active_features
        gradient = features.T @ (probabilities - labels) + precisions * weights
        step = np.linalg.solve(hessian + np.diag(precisions), -gradient)
        best_loss = math.inf
        for candidate in weights + _STEP_FRACTIONS[:, None] * step:
            loss = compute_loss(candidate)
            if loss >= best_loss:  # The loss is convex, so no shorter step is better.
                break
            best_loss = loss
            weights = candidate
        if np.abs(step).max() < tolerance:
            break
    return weights
