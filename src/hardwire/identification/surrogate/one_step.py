"""Ridge regression of each modeled input's one-step change, and of the reward."""

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats, Ints
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.kernel import Basis
from hardwire.identification.surrogate.trust_region import find_saturation_limits
from hardwire.numerics.least_squares import RidgeRegression

_MAX_SATURATED_FRACTION = 0.3
"""Transitions to an input's limit are excluded, unless at least this fraction of rows is there."""


def find_usable_transitions(dataset: TransitionDataset, row_indices: Ints) -> NDArray[np.bool_]:
    """Return a mask of the `row_indices` that have a valid and unsaturated next row."""
    is_next_valid = np.append(dataset.valid_mask[1:], False)[row_indices]
    has_next_row = (dataset.remaining_steps[row_indices] > 0) & is_next_valid
    # The change of an input that reaches its limit is censored, and would bias the regression.
    next_rows = dataset.rows[np.minimum(row_indices + 1, len(dataset.rows) - 1)]
    is_at_limit = next_rows[:, dataset.modeled_indices, None] == find_saturation_limits(dataset)
    is_saturated = is_at_limit.any(axis=2)
    is_rarely_saturated = is_saturated.mean(axis=0) < _MAX_SATURATED_FRACTION
    return np.asarray(has_next_row & ~is_saturated[:, is_rarely_saturated].any(axis=1))


def fit_one_step(
    basis: Basis, dataset: TransitionDataset, source_rows: Ints, features: Floats
) -> RidgeRegression:
    """Fit the transitions from `source_rows` to their `features`. The last target is the reward."""
    changes = dataset.rows[source_rows + 1] - dataset.rows[source_rows]
    targets = np.column_stack([changes[:, dataset.modeled_indices], dataset.rewards[source_rows]])
    # In the prior, all Fourier features together weigh as one regressor.
    fourier_count = basis.fourier_weights.shape[1]
    prior_scales = np.ones(features.shape[1])
    prior_scales[:fourier_count] = (fourier_count or 1) ** -0.5
    return RidgeRegression(features, targets, prior_scales)
