"""Output-error estimation of a Plant's parameters, with a confidence interval for each."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult, least_squares

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.identification.free_run import FreeRunSimulator

# Multistart optimization: sample the initial points, and refine those with the lowest cost.
_SAMPLED_START_COUNT = 64
_REFINED_START_COUNT = 4
_START_BOUNDS = (0.02, 0.98)
_MAX_FIT_EVALUATIONS = 60
_MAX_STATE_EVALUATIONS = 30
_FINITE_DIFFERENCE_STEP = 1e-4
_MAX_RESIDUAL = 1e6
"""Residuals are clipped to this magnitude. It also replaces NaN, so it indicates divergence."""
_OFFSET_PENALTY = 0.1
"""The weight of the residuals that regularize each initial state toward the result of `reset`."""
_PRIOR_VARIANCE = 100
"""The variance of a weak prior on each variable, which keeps the information matrix invertible."""
_MAX_INTERVAL_FRACTION = 0.5
"""A parameter is unidentifiable if its interval exceeds this fraction of its declared range."""
_MIN_RELATIVE_HALF_WIDTH = 0.02
_BOUND_TOLERANCE = 1e-3
"""An estimate is at a bound if it is within this fraction of its declared range from it."""
_WARM_UP_FRACTION = 0.1
"""The leading fraction of a held-out run from which its initial state is estimated."""


@dataclass(frozen=True)
class ParameterEstimate:
    """A parameter's estimate, and the range from `low` to `high` to randomize it over in training.

    `doubt` is a warning about the estimate, if any. `value` is NaN if it is unidentifiable.
    """

    value: float
    low: float
    high: float
    doubt: str | None = None


@dataclass(frozen=True)
class LoggedRun:
    """The actions of one run, and its readings of `OutputErrorEstimator.measured_indices`."""

    actions: Floats
    measurements: Floats


class OutputErrorEstimator:
    """Minimizes the squared error of free-run simulation over the parameters and initial states.

    The optimizer's `point` has each parameter as a fraction of its range in `parameter_ranges`,
    followed by the scaled offsets of each run's initial state.
    """

    def __init__(
        self,
        simulator: FreeRunSimulator,
        parameter_ranges: Floats,
        measured_indices: list[int],
        runs: list[LoggedRun],
    ) -> None:
        self._simulator = simulator
        self.measured_indices = measured_indices
        self._runs = runs
        self._lower_bounds = parameter_ranges[:, 0]
        self._range_widths = parameter_ranges[:, 1] - parameter_ranges[:, 0]
        self._parameters = parameter_ranges.mean(axis=1)
        measurements = np.concatenate([run.measurements for run in runs])
        self._residual_weights = 1 / (np.nanstd(measurements, axis=0) + 1e-12)
        self._offset_scales = np.maximum(
            simulator.state_magnitudes, 1 / self._residual_weights.min()
        )
        self._parameter_count = len(parameter_ranges)
        self._offset_count = len(runs) * len(self._offset_scales)

    def fit(self, seed: int) -> list[ParameterEstimate]:
        """Estimate the parameters. `seed` determines the optimizer's initial points."""
        midpoint = np.append(np.full(self._parameter_count, 0.5), np.zeros(self._offset_count))
        self._verify_runs(midpoint)
        solution = self._minimize_cost(seed)
        if not self._verify_runs(solution.x):
            solution = self._minimize_cost(seed)
        errors = solution.fun[: len(solution.fun) - self._offset_count]
        if np.abs(errors).max() >= _MAX_RESIDUAL:
            message = "The plant's readings diverge for all the parameter values that were tried."
            raise InputError(f"{message} {self._simulator.last_error}".rstrip())
        # Autocorrelation reduces the effective sample size.
        variance = max(float(np.mean(errors**2)), 1e-8) * _estimate_autocorrelation_time(errors)
        prior_information = np.eye(len(solution.x)) / _PRIOR_VARIANCE
        information = solution.jac.T @ solution.jac / variance + prior_information
        covariance = np.linalg.pinv(information, 1e-15, hermitian=True)
        half_widths = 2 * np.sqrt(np.diag(covariance))
        self._parameters, _ = self._unpack_point(solution.x)
        return [
            self._create_estimate(i, float(solution.x[i]), float(half_widths[i]))
            for i in range(self._parameter_count)
        ]

    def predict(self, run: LoggedRun, warm_up_rows: int) -> Floats:
        """Predict all of `run`, with an initial state estimated from its first `warm_up_rows`.

        If `warm_up_rows` is 0, `_WARM_UP_FRACTION` of the run is used.
        """
        parameters = self._parameters
        warm_up_rows = warm_up_rows or max(int(_WARM_UP_FRACTION * len(run.actions)), 2)
        warm_up_run = LoggedRun(run.actions[:warm_up_rows], run.measurements[:warm_up_rows])

        def compute_state_residuals(offsets: Floats) -> Floats:
            errors = self._compute_errors(parameters, offsets, warm_up_run)
            return np.append(errors, _OFFSET_PENALTY * offsets)

        offsets = np.zeros(len(self._offset_scales))
        self._simulator.verify_run(parameters, offsets, run.actions)
        if len(offsets):
            offsets = least_squares(
                compute_state_residuals, offsets, max_nfev=_MAX_STATE_EVALUATIONS
            ).x
        return self._predict_measurements(parameters, offsets, run)

    def _minimize_cost(self, seed: int) -> OptimizeResult:
        zero_offsets = np.zeros(self._offset_count)
        samples = np.random.default_rng(seed).uniform(
            *_START_BOUNDS, (_SAMPLED_START_COUNT, self._parameter_count)
        )
        initial_points = sorted(
            (np.append(sample, zero_offsets) for sample in samples),
            key=lambda point: np.square(self._compute_residuals(point)).sum(),
        )
        bounds = (
            np.append(np.zeros(self._parameter_count), zero_offsets - np.inf),
            np.append(np.ones(self._parameter_count), zero_offsets + np.inf),
        )
        solutions = (
            least_squares(
                self._compute_residuals,
                point,
                self._compute_jacobian,
                bounds,
                max_nfev=_MAX_FIT_EVALUATIONS,
            )
            for point in initial_points[:_REFINED_START_COUNT]
        )
        return min(solutions, key=lambda solution: solution.cost)

    def _verify_runs(self, point: Floats) -> bool:
        """Return whether compiled and Python execution of the plant agree at `point`."""
        parameters, run_offsets = self._unpack_point(point)
        return all(
            self._simulator.verify_run(parameters, offsets * self._offset_scales, run.actions)
            for offsets, run in zip(run_offsets, self._runs, strict=True)
        )

    def _create_estimate(
        self, index: int, normalized_value: float, normalized_half_width: float
    ) -> ParameterEstimate:
        """Convert the estimate of parameter `index` from fractions of its range to its unit."""
        lower_bound = float(self._lower_bounds[index])
        range_width = float(self._range_widths[index])
        upper_bound = lower_bound + range_width
        if range_width and 2 * normalized_half_width > _MAX_INTERVAL_FRACTION:
            return ParameterEstimate(
                math.nan, lower_bound, upper_bound, "the log cannot pin it down"
            )
        value = lower_bound + normalized_value * range_width
        min_half_width = _MIN_RELATIVE_HALF_WIDTH * min(abs(value), range_width)
        half_width = max(normalized_half_width * range_width, min_half_width)
        is_interior = _BOUND_TOLERANCE < normalized_value < 1 - _BOUND_TOLERANCE
        is_at_bound = range_width and not is_interior
        return ParameterEstimate(
            value,
            low=max(value - half_width, lower_bound),
            high=min(value + half_width, upper_bound),
            doubt="it lies at an end of its declared range" if is_at_bound else None,
        )

    def _predict_measurements(self, parameters: Floats, offsets: Floats, run: LoggedRun) -> Floats:
        state_offsets = offsets * self._offset_scales
        readings = self._simulator.predict_readings(parameters, state_offsets, run.actions)
        return readings[:, self.measured_indices]

    def _compute_errors(self, parameters: Floats, offsets: Floats, run: LoggedRun) -> Floats:
        """Return the standardized prediction error of each measurement that `run` has."""
        predicted = self._predict_measurements(parameters, offsets, run)
        weighted_errors = (predicted - run.measurements) * self._residual_weights
        errors = weighted_errors.T[~np.isnan(run.measurements.T)]
        errors = np.nan_to_num(errors, nan=_MAX_RESIDUAL)
        return np.asarray(errors.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL))

    def _unpack_point(self, point: Floats) -> tuple[Floats, Floats]:
        """Return the parameters in their own units, and a row of scaled offsets for each run."""
        parameters = self._lower_bounds + point[: self._parameter_count] * self._range_widths
        return parameters, point[self._parameter_count :].reshape(len(self._runs), -1)

    def _compute_residuals(self, point: Floats) -> Floats:
        """Return the prediction errors of all runs, followed by the penalties on their offsets."""
        parameters, run_offsets = self._unpack_point(point)
        errors = (
            self._compute_errors(parameters, offsets, run)
            for offsets, run in zip(run_offsets, self._runs, strict=True)
        )
        return np.concatenate([*errors, _OFFSET_PENALTY * run_offsets.ravel()])

    def _compute_jacobian(self, point: Floats) -> Floats:
        """Return the finite-difference Jacobian of the residuals at `point`.

        An offset affects only its own run, so one evaluation perturbs it in all runs at once.
        """
        state_size = len(self._offset_scales)
        run_count = len(self._runs)
        residuals = self._compute_residuals(point)
        error_counts = [int(np.count_nonzero(~np.isnan(run.measurements))) for run in self._runs]
        penalty_counts = [state_size] * run_count
        run_indices = np.repeat(np.tile(np.arange(run_count), 2), error_counts + penalty_counts)
        jacobian = np.zeros((len(residuals), len(point)))
        rows = np.arange(len(residuals))
        for i in range(self._parameter_count + state_size):
            step = _FINITE_DIFFERENCE_STEP
            perturbed_point = point.copy()
            columns: int | np.ndarray
            if i < self._parameter_count:
                if point[i] > 0.5:  # Step away from the nearer bound.
                    step = -step
                perturbed_point[i] += step
                columns = i
            else:
                perturbed_point[i::state_size] += step
                columns = i + run_indices * state_size
            jacobian[rows, columns] = (self._compute_residuals(perturbed_point) - residuals) / step
        return jacobian


def _estimate_autocorrelation_time(errors: Floats) -> float:
    """Return the integrated autocorrelation time, truncated at the first non-positive lag."""
    power_spectrum = np.abs(np.fft.rfft(errors, 2 * len(errors))) ** 2
    autocovariances = np.fft.irfft(power_spectrum)[: len(errors)]
    if not autocovariances[0] > 0:
        return 1.0
    cutoff_lag = np.append(autocovariances <= 0, True).argmax()
    return float(2 * autocovariances[:cutoff_lag].sum() / autocovariances[0] - 1)
