"""The termination model: sparse logistic regression on quadratic features.

Terminations are rare in the data, and usually result from a limit on one or two inputs.
"""

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.numerics.logistic_regression import fit_logistic_regression

_MAX_PAIRWISE_INPUTS = 12
"""Products of two different inputs are used only if there are at most this many inputs."""
_MAX_ORIGIN_DISTANCE = 4
"""An input is centered on zero if its mean is within this many standard deviations of zero."""
_PRIOR_SCALE = 30.0
"""The prior standard deviation of the weight of a linear feature with unit variance."""
_QUADRATIC_PRIOR_FRACTION = 0.3
_CONSTANT_FEATURE_SCALE = 0.1
"""This stands in for the standard deviation of the constant feature."""
_DENSE_ITERATION_COUNT = 13
_SPARSE_ITERATION_COUNT = 17
_SPARSE_PRIOR_RATIO = 2
"""In a sparse iteration, a weight's prior standard deviation is this multiple of its magnitude."""
_SPARSE_PRIOR_BOUNDS = (1e-4, 1.0)


def fit_termination_model(next_inputs: Floats, terminated_mask: NDArray[np.bool_]) -> Floats:
    """Fit the log odds that a transition to a row of `next_inputs` terminates its episode.

    Return the lower triangle of a quadratic form in the inputs and a constant 1, or an empty matrix
    if no transition terminated.
    """
    if not terminated_mask.any():
        return np.zeros((0, 0))
    row_count, input_count = next_inputs.shape
    centers = next_inputs.mean(axis=0)
    stds = next_inputs.std(axis=0) + 1e-30
    # A quadratic limit is usually sparsest about the origin, so that is the center if it is near.
    centers[np.abs(centers) < _MAX_ORIGIN_DISTANCE * stds] = 0
    standardized = np.column_stack([(next_inputs - centers) / stds, np.ones(row_count)])

    j, k = np.tril_indices(input_count + 1)
    is_included = (j == input_count) | (j == k) | (input_count <= _MAX_PAIRWISE_INPUTS)
    j, k = j[is_included], k[is_included]
    features = standardized[:, j] * standardized[:, k]
    feature_stds = np.append(features[:, :-1].std(axis=0) + 1e-9, _CONSTANT_FEATURE_SCALE)
    feature_scales = _PRIOR_SCALE / feature_stds
    prior_stds = np.where(j == input_count, 1.0, _QUADRATIC_PRIOR_FRACTION)
    weights = _fit_sparse_logistic(features * feature_scales, terminated_mask, prior_stds)

    form = np.zeros((input_count + 1, input_count + 1))
    form[j, k] = weights * feature_scales
    standardization = np.diag(np.append(1 / stds, 1))
    standardization[:input_count, input_count] = -centers / stds
    form = standardization.T @ form @ standardization
    return np.asarray(np.tril(form) + np.triu(form, 1).T)


def _fit_sparse_logistic(features: Floats, labels: NDArray[np.bool_], prior_stds: Floats) -> Floats:
    """Return sparse weights of a logistic regression, by iterative reweighting of its L2 penalty.

    After a dense fit, each weight's Gaussian prior is rescaled to its magnitude before every Newton
    step, which drives irrelevant weights to zero. The last feature, the intercept, keeps its prior.
    """
    weights = fit_logistic_regression(features, labels, prior_stds, _DENSE_ITERATION_COUNT)
    prior_stds = prior_stds.copy()
    for _ in range(_SPARSE_ITERATION_COUNT):
        prior_stds[:-1] = (_SPARSE_PRIOR_RATIO * np.abs(weights[:-1])).clip(*_SPARSE_PRIOR_BOUNDS)
        weights = fit_logistic_regression(
            features, labels, prior_stds, max_iterations=1, initial_weights=weights
        )
    return weights
