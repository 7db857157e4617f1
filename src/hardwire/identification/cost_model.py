"""A regression of the cost of a step on absolute and squared errors, which pairs set points.

The model is `cost = constant + sum(a |e| + b e²)` with `a, b >= 0`. Each `e` is the distance of a
measurement from a set point or a constant, of an action from a constant, or the change of an
action. An asymmetric or saturating cost is approximated.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.recording import Recording, wrap_values
from hardwire.numerics.nonnegative_least_squares import solve_nonnegative

_MAX_ROWS = 2000
_TYPICAL_COST_QUANTILE = 0.3
"""Rows are weighted down above this quantile of the cost, where penalties tend to dominate."""
_MIN_PAIR_GAIN = 0.03
"""A pair is accepted if it explains this fraction of the variance that is still unexplained."""
_MIN_SHARED_GAIN = 0.3
"""The same for a pair whose set point another measurement already follows."""
_MIN_UNEXPLAINED = 1e-3
"""Added to the unexplained fraction, so that no pair is accepted for rounding errors."""
_DOUBT_RATIO = 0.5
"""Another measurement is an alternative if it explains this fraction of what the best does."""
_GRID_SIZE = 17
_GRID_PASSES = 4
"""The number of successively finer grids on which a constant set point is searched."""
_TIE_TOLERANCE = 1e-9
_MIN_SHARE = 0.02
"""The fraction of the cost's standard deviation that a term must have to count as penalized."""
_ZERO_TOLERANCE = 0.7
"""A constant is rounded to zero if it is below this fraction of its RMS error."""
_TINY = 1e-300


class ErrorTerm(NamedTuple):
    """The error `setpoint - measurement`. The fields are input indices.

    If `setpoint` is None, the set point is `constant`.
    """

    measurement: int
    setpoint: int | None
    constant: float = 0.0
    period: float | None = None
    is_declared: bool = False
    """Whether the user gave the set point."""

    @property
    def input_indices(self) -> list[int]:
        return [self.measurement] if self.setpoint is None else [self.measurement, self.setpoint]

    def compute_errors(self, observations: Floats, references: Floats | None = None) -> Floats:
        """Return the error in each row. The set point is read from `references`, if given."""
        rows = observations if references is None else references
        target = self.constant if self.setpoint is None else rows[:, self.setpoint]
        return wrap_values(target - observations[:, self.measurement], self.period)


@dataclass(frozen=True)
class CostModel:
    errors: tuple[ErrorTerm, ...]
    """One for each measurement."""
    error_weights: Floats
    """For each error, the weight of the square that has the same mean cost on the recorded rows."""
    error_shares: Floats
    """The standard deviation of each error's term, over that of the cost."""
    alternatives: tuple[ErrorTerm, ...]
    """Pairs that explain the cost almost as well as those in `errors`."""

    @property
    def penalized_errors(self) -> list[ErrorTerm]:
        """The errors that the cost depends on: pairs first, and then by decreasing share."""
        shares = dict(zip(self.errors, self.error_shares, strict=True))
        errors = (
            error
            for error, share in shares.items()
            if error.is_declared or error.setpoint is not None or share >= _MIN_SHARE
        )
        return sorted(errors, key=lambda e: (not e.is_declared, e.setpoint is None, -shares[e]))


def fit_cost_model(
    recording: Recording,
    declared_errors: Sequence[ErrorTerm],
    measurements: Sequence[int],
    pairs: Sequence[tuple[int, int]],
    periods: Sequence[float | None],
) -> CostModel:
    """Fit the cost to `declared_errors` and to an error of each of the inputs `measurements`.

    Forward selection chooses among `pairs`, which are each a measurement and a set point. Any other
    measurement gets the constant that explains the cost best or, if the cost does not depend on it,
    its mean in the rows of low cost. `periods` has the period of each input that wraps.
    """
    regression = _CostRegression(recording)
    errors = {error.measurement: error for error in declared_errors}
    errors |= {i: regression.create_centered_error(i, periods[i]) for i in measurements}
    candidates = [ErrorTerm(i, j, 0.0, periods[i]) for i, j in pairs]
    errors = regression.fit_constants(errors, candidates)
    alternatives: list[ErrorTerm] = []
    while gains := regression.compute_gains(list(errors.values()), candidates):
        used_setpoints = {error.setpoint for error in errors.values()}
        accepted = [
            pair
            for pair, gain in gains.items()
            if gain >= (_MIN_SHARED_GAIN if pair.setpoint in used_setpoints else _MIN_PAIR_GAIN)
        ]
        if not accepted:
            break
        best = max(accepted, key=gains.__getitem__)
        errors = {i: error for i, error in errors.items() if i != best.setpoint}
        errors[best.measurement] = best
        alternatives += (
            pair
            for pair, gain in gains.items()
            if pair != best and pair.setpoint == best.setpoint and gain > _DOUBT_RATIO * gains[best]
        )
        candidates = [
            pair
            for pair in candidates
            if pair.measurement not in best.input_indices and pair.setpoint != best.measurement
        ]
    terms = tuple(regression.fit_constants(errors, []).values())
    fit = regression.fit_terms(terms)
    alternatives = [
        pair
        for pair in alternatives
        if pair.measurement in errors and errors[pair.measurement].setpoint != pair.setpoint
    ]
    return CostModel(terms, fit.weights, fit.shares, tuple(alternatives))


class _Fit(NamedTuple):
    unexplained: float
    weights: Floats
    shares: Floats
    contributions: Floats
    """The fitted part of the standardized cost, for each error and row."""
    residuals: Floats


class _CostRegression:
    """Weighted regressions on a sample of rows. Columns are centered and have unit norm."""

    def __init__(self, recording: Recording) -> None:
        rows = recording.sample_regular_rows(_MAX_ROWS)
        self._observations = recording.next_observations[rows]
        self._references = recording.observations[rows]
        excess_costs = recording.rewards[rows].max() - recording.rewards[rows]
        typical_cost = np.quantile(excess_costs, _TYPICAL_COST_QUANTILE) or excess_costs.mean()
        weights = 1 / (1 + (excess_costs / (typical_cost + _TINY)) ** 2)
        self._weights = weights / weights.sum()
        (self._target,), (self._cost_std,) = self._standardize_columns(excess_costs[None])
        actions = recording.actions[rows].T
        changes = actions - recording.actions[rows - (recording.steps[rows] > 0)].T
        action_terms = [actions, -actions, actions**2, abs(actions), changes**2, abs(changes)]
        self._action_columns = self._standardize_columns(np.concatenate(action_terms))[0]
        self._error_columns: dict[ErrorTerm, tuple[Floats, Floats, Floats]] = {}

    def create_centered_error(self, measurement: int, period: float | None) -> ErrorTerm:
        readings = self._observations[:, measurement]
        mean = float(self._weights @ readings)
        if period is not None:
            phasor = self._weights @ np.exp(2j * np.pi * readings / period)
            mean = float(np.angle(phasor)) * period / (2 * np.pi)
        return self._round_constant(ErrorTerm(measurement, None, mean, period))

    def fit_terms(self, errors: Sequence[ErrorTerm]) -> _Fit:
        blocks = [self._get_error_columns(error) for error in errors]
        columns = np.concatenate([*(block[0] for block in blocks), self._action_columns])
        coefficients = solve_nonnegative(columns @ columns.T, columns @ self._target)
        residuals = self._target - coefficients @ columns
        count = len(errors)
        pairs = coefficients[: 2 * count].reshape(count, 2)
        contributions = np.einsum("ij,ijk->ik", pairs, columns[: 2 * count].reshape(count, 2, -1))
        mean_costs = [
            pair / (stds + _TINY) @ means
            for pair, (_, stds, means) in zip(pairs, blocks, strict=True)
        ]
        mean_squares = np.array([means[1] for _, _, means in blocks])
        return _Fit(
            unexplained=float(residuals @ residuals) if self._cost_std else 1.0,
            weights=self._cost_std * np.array(mean_costs) / (mean_squares + _TINY),
            shares=np.linalg.norm(contributions, axis=1),
            contributions=contributions,
            residuals=residuals,
        )

    def compute_gains(
        self, errors: list[ErrorTerm], candidates: list[ErrorTerm]
    ) -> dict[ErrorTerm, float]:
        """Return the fraction of what `errors` leave unexplained that each candidate explains.

        A candidate that a fit of all of them does not use is omitted.
        """
        unexplained = self.fit_terms(errors).unexplained + _MIN_UNEXPLAINED
        shares = self.fit_terms(errors + candidates).shares[len(errors) :]
        return {
            pair: 1 - (self.fit_terms([*errors, pair]).unexplained + _MIN_UNEXPLAINED) / unexplained
            for pair in itertools.compress(candidates, shares)
        }

    def fit_constants(
        self, errors: Mapping[int, ErrorTerm], other_terms: Sequence[ErrorTerm]
    ) -> dict[int, ErrorTerm]:
        """Return `errors` with each constant set point refitted to the partial residuals."""
        fit = self.fit_terms([*errors.values(), *other_terms])
        residuals = fit.residuals
        refitted = dict(errors)
        for error, contribution in zip(errors.values(), fit.contributions, strict=False):
            if error.setpoint is None and not error.is_declared:
                partial_residuals = residuals + contribution
                best, new_contribution = self._search_constant(error, partial_residuals)
                if np.linalg.norm(new_contribution) >= _MIN_SHARE:
                    refitted[error.measurement] = self._round_constant(best)
                    residuals = partial_residuals - new_contribution
        return refitted

    def _search_constant(self, error: ErrorTerm, target: Floats) -> tuple[ErrorTerm, Floats]:
        """Return `error` with the constant that fits `target` best, and the fitted values."""
        readings = self._observations[:, error.measurement]
        # The set point may lie beyond the readings. The magnitude of the error cannot tell how
        # far, so the farthest of equal fits is taken, and a closed loop then explores toward it.
        margin = np.ptp(readings) if error.period is None else 0.0
        low, high = readings.min() - margin, readings.max() + margin
        for _ in range(_GRID_PASSES):
            grid = np.linspace(low, high, _GRID_SIZE)
            distances = abs(wrap_values(grid[:, None] - readings, error.period))
            columns = self._standardize_columns(np.concatenate([distances, distances**2]))[0]
            correlations = columns @ target
            is_best = correlations >= correlations.max() - _TIE_TOLERANCE
            best = int(np.argmax(is_best * np.tile(distances.mean(axis=1), 2)))
            index = best % _GRID_SIZE
            low, high = grid[max(index - 1, 0)], grid[min(index + 1, _GRID_SIZE - 1)]
        fitted = max(correlations[best], 0.0) * columns[best]
        return error._replace(constant=float(grid[index])), fitted

    def _round_constant(self, error: ErrorTerm) -> ErrorTerm:
        spread = np.sqrt(self._weights @ error.compute_errors(self._observations) ** 2)
        is_zero = abs(error.constant) < _ZERO_TOLERANCE * spread
        return error._replace(constant=0.0) if is_zero else error

    def _get_error_columns(self, error: ErrorTerm) -> tuple[Floats, Floats, Floats]:
        """Return the standardized `|e|` and `e²`, their standard deviations and their means."""
        if error not in self._error_columns:
            distances = abs(error.compute_errors(self._observations, self._references))
            values = np.array([distances, distances**2])
            self._error_columns[error] = *self._standardize_columns(values), values @ self._weights
        return self._error_columns[error]

    def _standardize_columns(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the regression column of each row of `values`, and its standard deviation."""
        centered = (values - (values @ self._weights)[:, None]) * np.sqrt(self._weights)
        stds = np.linalg.norm(centered, axis=1)
        # Rounding errors of a constant row must not be scaled up to a column.
        stds[np.ptp(values, axis=1) == 0] = 0.0
        return centered / np.where(stds > 0, stds, np.inf)[:, None], stds
