"""Output-error estimation: the weights that minimize the error of free runs.

A one-step regression is biased by noise in its regressors, and hardly penalizes an error in the
slow dynamics. Both errors accumulate in a free run.
"""

import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.features import compute_features, compute_regressors
from hardwire.identification.surrogate.kernel import Basis
from hardwire.identification.surrogate.one_step import find_usable_transitions, fit_one_step
from hardwire.identification.surrogate.segments import Segments
from hardwire.identification.surrogate.sensitivity_kernel import simulate_segments
from hardwire.identification.surrogate.trust_region import compute_trust_region
from hardwire.numerics.levenberg_marquardt import LevenbergMarquardt

_MINIMIZER = LevenbergMarquardt(
    initial_damping=1e-4,
    max_damping=1e4,
    damping_increase=10,
    damping_decrease=10,
    tolerance=1e-2,
    is_scale_invariant=True,
)
_MAX_ITERATIONS = 15
# The precisions of the Gaussian prior, for weights in units of the input's RMS change. They are
# large because successive errors of a free run are far from independent.
_LINEAR_PRECISION = 0.1
_FOURIER_PRECISION = 20.0
"""For all Fourier features together."""
_MIN_MEAN_SQUARED_ERROR = 1e-10
_MAX_LOG_PENALTY = 100.0
"""This prevents an overflow in the loss of a rejected step."""


class SimulationErrorEstimator:
    """Fits and tests the dynamics with `basis` on `segments` of `dataset`.

    Weights have a row for each modeled input. A free run starts from the recorded history.
    """

    def __init__(self, dataset: TransitionDataset, basis: Basis, segments: Segments) -> None:
        self._dataset = dataset
        self._basis = basis
        self._region = compute_trust_region(dataset, 0.0)
        self._columns = np.array(dataset.modeled_indices, np.int64)
        stds = dataset.rows[:, self._columns].std(axis=0)
        self._input_scales = np.where(stds > 0, stds, 1)
        rms_changes = np.sqrt(np.mean(dataset.changes[:, self._columns] ** 2, axis=0))
        self._change_scales = np.where(rms_changes > 0, rms_changes, 1)[:, None]
        self._segments = segments
        self._source_rows = segments.list_source_rows()
        self._regressors = compute_regressors(basis, dataset, self._source_rows)
        self._is_usable = find_usable_transitions(dataset, self._source_rows)

    def select_segments(self, mask: NDArray[np.bool_]) -> Self:
        """Return the estimator for the segments in `mask`."""
        is_selected = mask.repeat(self._segments.step_counts)
        subset = copy.copy(self)
        subset._segments = self._segments[mask]
        subset._source_rows = self._source_rows[is_selected]
        subset._regressors = self._regressors[is_selected]
        subset._is_usable = self._is_usable[is_selected]
        return subset

    def fit_one_step_weights(self) -> Floats:
        """Return the weights that minimize the one-step error."""
        source_rows = self._source_rows[self._is_usable]
        features = compute_features(self._basis, self._regressors[self._is_usable])
        regression = fit_one_step(self._basis, self._dataset, source_rows, features)
        return np.ascontiguousarray(regression.weights[:, :-1].T)

    def fit_weights(self) -> Floats:
        """Return the weights that minimize the simulation error.

        A linear model starts from the one-step fit, and a nonlinear one from the linear model.
        """
        fourier_weights = self._basis.fourier_weights
        fourier_count = fourier_weights.shape[1]
        if not fourier_count:
            return self._minimize_error(self.fit_one_step_weights())
        linear = copy.copy(self)
        linear._basis = self._basis._replace(fourier_weights=fourier_weights[:, :0].copy())
        return self._minimize_error(np.pad(linear.fit_weights(), ((0, 0), (fourier_count, 0))))

    def compute_errors(self, weights: Floats) -> Floats:
        """Return the errors by segment, step and input. They are NaN where there is no reading."""
        step_counts = self._segments.step_counts
        errors = np.full((len(step_counts), step_counts.max(), len(weights)), np.nan)
        residuals, _ = self._simulate_residuals(weights, parameter_count=0)
        residuals[~self._dataset.valid_mask[self._source_rows + 1]] = np.nan
        errors[np.arange(errors.shape[1]) < step_counts[:, None]] = residuals * self._input_scales
        return errors

    def compute_relative_error(self, weights: Floats) -> float:
        """Return the RMS error of all inputs, each relative to its standard deviation."""
        residuals, _ = self._simulate_residuals(weights, parameter_count=0)
        return float(np.sqrt(np.mean(residuals**2) + _MIN_MEAN_SQUARED_ERROR))

    def _minimize_error(self, initial_weights: Floats) -> Floats:
        """Return the maximum a posteriori weights, with the noise variance profiled out.

        They minimize `log(mean squared error) + penalty`, so a better fit has a weaker prior.
        """
        fourier_count = self._basis.fourier_weights.shape[1]
        precisions = np.full(initial_weights.shape, _LINEAR_PRECISION)
        precisions[:, :fourier_count] = _FOURIER_PRECISION * fourier_count
        residual_count = len(self._source_rows) * len(initial_weights)
        penalties = (precisions / self._change_scales**2).ravel() / residual_count

        def compute_loss(weights: Floats) -> float:
            penalty = min(penalties @ weights.ravel() ** 2, _MAX_LOG_PENALTY)
            return float(self.compute_relative_error(weights) ** 2 * np.exp(penalty))

        # Steps are in units of `_change_scales`, so that the damping does not depend on units.
        units = np.broadcast_to(self._change_scales, initial_weights.shape).ravel()

        def compute_derivatives(weights: Floats) -> tuple[Floats, Floats]:
            residuals, jacobian = self._simulate_residuals(weights, weights.size)
            jacobian = jacobian.reshape(residual_count, -1)
            squared_error = np.sum(residuals**2) + residual_count * _MIN_MEAN_SQUARED_ERROR
            gradient = residuals.ravel() @ jacobian / squared_error + penalties * weights.ravel()
            hessian = jacobian.T @ jacobian / squared_error + np.diag(penalties)
            return gradient * units, hessian * np.outer(units, units)

        def apply_step(weights: Floats, step: Floats) -> Floats:
            return np.asarray(weights + (step * units).reshape(weights.shape))

        weights, _ = _MINIMIZER.minimize_loss(
            initial_weights, compute_loss, compute_derivatives, apply_step, _MAX_ITERATIONS
        )
        return weights

    def _simulate_residuals(self, weights: Floats, parameter_count: int) -> tuple[Floats, Floats]:
        """Return the relative errors by transition and input, and their Jacobian.

        Both are 0 where the next row is invalid. `parameter_count` is `weights.size`, or 0 to omit
        the Jacobian.
        """
        rows = self._dataset.rows
        step_counts = self._segments.step_counts
        next_rows = self._source_rows + 1
        predictions = np.empty((len(next_rows), len(weights)))
        jacobian = np.zeros((*predictions.shape, parameter_count))
        simulate_segments(
            self._basis,
            weights,
            self._columns,
            self._region.lower_bounds,
            self._region.upper_bounds,
            rows,
            self._segments.start_rows,
            step_counts,
            self._regressors[step_counts.cumsum() - step_counts],
            predictions,
            jacobian,
        )
        factors = self._dataset.valid_mask[next_rows, None] / self._input_scales
        jacobian *= factors[:, :, None]
        return (predictions - rows[next_rows[:, None], self._columns]) * factors, jacobian
