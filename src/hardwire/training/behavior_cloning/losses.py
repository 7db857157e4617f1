"""Losses between an output's weighted sums and the teacher's actions, for Gauss-Newton steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats

_HUBER_DELTA = 0.1
"""Error at which the loss changes from quadratic to linear, relative to the output's half-range."""


class LossTerms(NamedTuple):
    """A loss and its derivatives with respect to sums that are indexed by row and channel."""

    total: float
    gradient: Floats
    whiten: Callable[[Floats], Floats]
    """Maps the Jacobian of the sums to a matrix whose Gram matrix is the Gauss-Newton Hessian."""


def compute_huber_loss(sums: Floats, targets: Floats, limits: tuple[float, float]) -> LossTerms:
    """Return the pseudo-Huber loss of the single channel of `sums`. NaN `targets` are ignored.

    If a target is at one of `limits`, a sum beyond it has no loss, because the output saturates.
    """
    low, high = limits
    errors = sums[:, 0] - targets
    saturated_mask = ((targets <= low) & (errors < 0)) | ((targets >= high) & (errors > 0))
    valid_mask = ~(saturated_mask | np.isnan(targets))
    errors = np.where(valid_mask, errors, 0.0)
    smoothed_errors = np.hypot(errors, _HUBER_DELTA)
    root_weights = np.sqrt(valid_mask / smoothed_errors)[:, None, None]
    return LossTerms(
        total=float((smoothed_errors - _HUBER_DELTA).sum()),
        gradient=(errors / smoothed_errors)[:, None],
        whiten=lambda jacobian: root_weights * jacobian,
    )


def compute_cross_entropy(sums: Floats, targets: Floats) -> LossTerms:
    """Return the softmax cross-entropy of the logits `sums`. NaN `targets` are ignored.

    A single channel is the logit of class 1 of a binary output, whose class 0 has logit 0.
    """
    is_binary = sums.shape[1] == 1
    logits = np.column_stack([np.zeros_like(sums), sums]) if is_binary else sums
    log_probabilities = logits - logits.max(axis=1, keepdims=True)
    log_probabilities -= np.log(np.exp(log_probabilities).sum(axis=1, keepdims=True))
    one_hot_targets = targets[:, None] == np.arange(logits.shape[1])
    valid_mask = ~np.isnan(targets)
    probabilities = np.exp(log_probabilities) * valid_mask[:, None]

    def whiten_jacobian(jacobian: Floats) -> Floats:
        if is_binary:
            return np.asarray(np.sqrt(probabilities.prod(axis=1))[:, None, None] * jacobian)
        centered_jacobian = jacobian - probabilities[:, None] @ jacobian
        return np.asarray(np.sqrt(probabilities)[:, :, None] * centered_jacobian)

    gradient = probabilities - one_hot_targets
    return LossTerms(
        total=-float(log_probabilities[one_hot_targets].sum()),
        gradient=gradient[:, 1:] if is_binary else gradient,
        whiten=whiten_jacobian,
    )
