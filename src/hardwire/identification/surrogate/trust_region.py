"""The range of each modeled input in which a surrogate model is trusted, or where it saturates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.identification.surrogate.dataset import TransitionDataset

EXTRAPOLATION_MARGIN = 0.15
"""The model is trusted up to this fraction of an input's observed range outside that range."""
_MARGIN_STANDARD_DEVIATIONS = 4
"""The margin also includes this multiple of the one-step prediction error."""
_MIN_SATURATED_FRACTION = 0.02
_MIN_SATURATION_ENTRIES = 2
_MIN_ENTRY_QUANTA = 1.5
"""The smallest step into saturation, relative to the input's smallest change."""


class TrustRegion(NamedTuple):
    """The fields of `OutputHeads` with the same names."""

    lower_bounds: Floats
    upper_bounds: Floats
    is_hard_limit: NDArray[np.bool_]


def find_saturation_limits(dataset: TransitionDataset) -> Floats:
    """Return the (low, high) of each modeled input: its port's, unless it saturates before that."""
    limits = np.array([(port.low, port.high) for port in dataset.inputs], float)
    for i in dataset.modeled_indices:
        values = dataset.rows[:, i]
        for side, extreme in enumerate((values.min(), values.max())):
            if not dataset.inputs[i].discrete_values and _saturates_at(dataset, i, extreme):
                limits[i, side] = extreme
    return limits[dataset.modeled_indices]


def _saturates_at(dataset: TransitionDataset, column: int, extreme: float) -> bool:
    """Return whether `column` often equals `extreme`, and repeatedly arrives there abruptly.

    A quantized reading that merely settles at its extreme arrives by a single quantum.
    """
    is_at_extreme = dataset.rows[~dataset.episode_start_mask, column] == extreme
    step_sizes = np.abs(dataset.changes[:, column])
    if is_at_extreme.mean() < _MIN_SATURATED_FRACTION or not step_sizes.any():
        return False
    is_abrupt = step_sizes > _MIN_ENTRY_QUANTA * step_sizes[step_sizes > 0].min()
    return bool(np.count_nonzero(is_at_extreme & is_abrupt) >= _MIN_SATURATION_ENTRIES)


def compute_trust_region(dataset: TransitionDataset, input_errors: Floats | float) -> TrustRegion:
    """Return the observed range of each modeled input, plus a margin.

    A bound is a hard limit if the input is discrete, or if a saturation limit lies within the
    margin and so replaces it.
    """
    is_discrete = dataset.is_discrete
    values = dataset.rows[:, dataset.modeled_indices]
    low, high = values.min(axis=0), values.max(axis=0)
    margins = EXTRAPOLATION_MARGIN * (high - low) + _MARGIN_STANDARD_DEVIATIONS * input_errors
    margins = ~is_discrete * margins
    bounds = np.column_stack([low - margins, high + margins])
    limits = find_saturation_limits(dataset)
    excess = (bounds - limits) * (-1, 1)
    is_limit_in_margin = (excess >= 0) & (excess <= 1.01 * margins[:, None])
    is_hard_limit = is_discrete[:, None] | is_limit_in_margin
    bounds = np.where(is_limit_in_margin & ~is_discrete[:, None], limits, bounds)
    return TrustRegion(bounds[:, 0].copy(), bounds[:, 1].copy(), is_hard_limit)
