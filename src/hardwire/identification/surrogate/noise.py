"""Estimation of the random part of a surrogate model."""

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.surrogate.kernel import NoiseModel

_DRIFT_LAG = 8
"""The lag, in steps, of the autocovariance from which the drift's pole is estimated."""
_MAX_DRIFT_POLE = 0.995


def create_process_noise(stds: Floats) -> NoiseModel:
    zeros = np.zeros_like(stds)
    return NoiseModel(stds, measurement_stds=zeros, drift_stds=zeros, drift_poles=zeros)


def estimate_reading_noise(errors: Floats) -> NoiseModel:
    """Model free-run `errors` as white noise plus a first-order autoregressive drift.

    `errors` is indexed by segment, step and input, and is NaN where there is no reading. This is
    the method of moments for the noise of a Box-Jenkins model.
    """
    variances = _compute_autocovariances(errors, 0)
    # The increments of white noise have a lag-1 autocovariance of minus its variance, and those of
    # a slow drift have almost none.
    white_variances = (-_compute_autocovariances(np.diff(errors, axis=1), 1)).clip(0, variances)
    drift_variances = variances - white_variances
    lag = max(min(_DRIFT_LAG, errors.shape[1] // 2), 1)
    correlations = _compute_autocovariances(errors, lag) / (drift_variances + 1e-300)
    poles = (correlations.clip(0, 1) ** (1 / lag)).clip(0, _MAX_DRIFT_POLE)
    return NoiseModel(
        process_stds=np.zeros_like(variances),
        measurement_stds=np.sqrt(white_variances),
        drift_stds=np.sqrt(drift_variances * (1 - poles**2)),
        drift_poles=poles,
    )


def _compute_autocovariances(values: Floats, lag: int) -> Floats:
    """Return each input's mean product of `values` that are `lag` steps apart in one segment."""
    products = values[:, lag:] * values[:, : max(values.shape[1] - lag, 0)]
    counts = np.isfinite(products).sum(axis=(0, 1))
    return np.asarray(np.nansum(products, axis=(0, 1)) / counts.clip(1))
