"""A multivariable ARX model around the operating point, fitted by weighted least squares.

It predicts the change of each input from the operands of a controller and the current action. The
direct prediction-error method is consistent in closed loop (Ljung, System Identification, 13.4), so
a recording may mix any controllers. Dead time appears as action lags with zero coefficients.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.operands import Operand, OperandKind, OperandSpace, Order
from hardwire.identification.recording import Recording
from hardwire.identification.structure import Role, Structure, compute_changes

MIN_ORDER = Order(change_count=0, action_count=1)
"""The order of a plant whose readings are its whole state."""
_CHANGE_COUNTS = (0, 1, 2, 3, 5, 7, 11, 15, 23)
_ACTION_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
_MAX_LAGGED_OPERANDS = 56
"""Limits the size of the machine, and the time to solve a Riccati equation."""
_MIN_ROWS_PER_OPERAND = 8
_RIDGE_PENALTY = 1e-9
_NOISE_FLOOR = 1e-3
"""A residual variance below this fraction of a change's variance earns no additional lags."""
_MAX_EFFECTIVE_ROWS = 20_000
"""A cap on the sample size in the information criterion. No plant is exactly linear, so without it
the order would grow with the recording."""
_SCHEDULING_RATIO = 0.8
"""An input is a scheduling variable if products with it reduce a residual variance to this."""


@dataclass(frozen=True)
class LinearModel:
    """`next state = a @ state + b @ action`, where the state is the values of `operands`.

    The action is measured from the operating point. All values are in the user's units.
    """

    operands: tuple[Operand, ...]
    order: Order
    a: Floats
    b: Floats
    scales: Floats
    """The RMS value of each operand near the operating point."""


def compute_row_weights(
    recording: Recording, structure: Structure, is_local: bool = False
) -> Floats:
    """Return weights that sum to 1, and are largest where the errors are small.

    With `is_local`, the weights are concentrated on about a quarter of the rows. That suits a
    strongly nonlinear plant, but not one with noise or a deadband.
    """
    errors = np.array([e.compute_errors(recording.observations) for e in structure.errors])
    scales = np.median(abs(errors), axis=1) + 1e-3 * errors.std(axis=1) + 1e-300
    distances = ((errors / scales[:, None]) ** 2).mean(axis=0)
    distances /= np.median(distances) + 1e-300
    weights = recording.is_regular / (1 + ((2 * distances) ** 4 if is_local else distances**2))
    return np.asarray(weights / weights.sum())


def _compute_norms(rows: Floats) -> Floats:
    """Return the Euclidean norm of each of `rows`, or 1 where that is zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.where(norms > 0, norms, 1.0)


class ArxRegression:
    """The normal equations of the largest order that `recording` supports.

    Without `has_history`, that is MIN_ORDER.
    """

    def __init__(
        self, recording: Recording, space: OperandSpace, weights: Floats, has_history: bool = True
    ) -> None:
        self._space = space
        self._inputs = space.list_dynamic_inputs()
        self._output_count = len(space.action_center)
        self._row_count = 1 / float(weights @ weights)
        max_count = min(_MAX_LAGGED_OPERANDS, self._row_count / _MIN_ROWS_PER_OPERAND)
        max_count = max_count if has_history else 0
        episode_length = len(recording) / len(recording.episode_starts)
        self._orders = [MIN_ORDER] + [
            order
            for order in itertools.starmap(Order, itertools.product(_CHANGE_COUNTS, _ACTION_COUNTS))
            if self._count_lagged_operands(order) <= max_count and max(order) <= episode_length / 3
        ]
        max_order = Order(*map(max, zip(*self._orders, strict=True)))
        self._actions = [Operand(OperandKind.ACTION, i) for i in range(self._output_count)]
        operands = space.list_state_operands(max_order) + self._actions
        self._operands = operands
        self._indices = {operand: i for i, operand in enumerate(operands)}

        # Before the first step, the history is unknown.
        root_weights = np.sqrt(weights * (recording.steps >= min(*max_order, episode_length // 8)))
        self._regressors = space.compute_values(operands, recording)
        self._regressors *= root_weights
        self._operand_scales = _compute_norms(self._regressors)
        # The plant responds to a measurement, which is its set point minus its error.
        for error_index, level_index in self._list_pair_indices():
            self._regressors[error_index] -= self._regressors[level_index]
        self._targets = compute_changes(recording, space.ports)[:, self._inputs].T * root_weights
        gram = self._regressors @ self._regressors.T
        self._scales = _compute_norms(self._regressors)
        self._gram = gram / np.outer(self._scales, self._scales)
        self._correlations = self._regressors @ self._targets.T / self._scales[:, None]
        self._target_variances = (self._targets**2).sum(axis=1)
        self._recording = recording

    def select_order(self) -> Order:
        """Return the order with the lowest Bayesian information criterion."""
        row_count = min(self._row_count, _MAX_EFFECTIVE_ROWS)
        is_measured = np.isin(self._inputs, self._space.structure.list_inputs(Role.MEASUREMENT))

        def compute_criterion(order: Order) -> float:
            columns = self._list_plant_columns(order)
            explained = (self._solve_equations(columns) * self._correlations[columns]).sum(axis=0)
            variances = (1 + _NOISE_FLOOR) * self._target_variances - explained + 1e-300
            penalty = len(columns) * np.log(row_count) / row_count
            return float(np.log(variances[is_measured]).mean() + penalty)

        return min(self._orders, key=compute_criterion)

    def fit_model(self, order: Order) -> LinearModel:
        """Return the model of `order`, which must not exceed the result of `select_order`."""
        operands = self._space.list_state_operands(order)
        state_count = len(operands)
        columns = [self._indices[operand] for operand in (*operands, *self._actions)]
        # Each row of `dynamics` gives a next value from the state followed by the action.
        identity = np.eye(len(columns))
        changes = {i: row[columns] for i, row in self._fit_changes(order).items()}
        no_change = np.zeros(len(columns))
        dynamics = identity[:state_count].copy()
        indices = {operand: i for i, operand in enumerate(operands)}
        for row, (kind, port, delay) in zip(dynamics, operands, strict=True):
            if kind is OperandKind.ERROR:
                row += changes.get(self._space.get_error(port).setpoint, no_change) - changes[port]
            elif kind is OperandKind.LEVEL:
                row += changes.get(port, no_change)
            elif kind is OperandKind.CHANGE and delay == 0:
                row[:] = changes[port]
            elif kind is OperandKind.ACTION and delay == 1:
                row[:] = identity[state_count + port]
            elif kind is not OperandKind.CONSTANT:
                row[:] = identity[indices[Operand(kind, port, delay - 1)]]
        a, b = np.hsplit(dynamics, [state_count])
        return LinearModel(
            tuple(operands), order, a, b, self._operand_scales[columns[:state_count]]
        )

    def estimate_initial_action(self, order: Order) -> Floats:
        """Return the constant action before an episode that best explains its first steps.

        After a dead time, a plant that starts with its actuator off responds very differently from
        one that starts at the operating point.
        """
        space = self._space
        recording = self._recording.truncate_episodes(order.action_count)
        values = space.compute_values(self._operands, recording)
        changes = compute_changes(recording, space.ports)
        # Where an action's history is unknown, its operand is the offset that is to be estimated.
        is_unknown = np.zeros((self._output_count, *values.shape))
        for index, (kind, port, delay) in enumerate(self._operands):
            if kind is OperandKind.ACTION:
                is_unknown[port, index] = recording.steps < delay
        action_variances = self._operand_scales[[self._indices[a] for a in self._actions]] ** 2
        gram = np.diag(1 / action_variances)  # A prior at the operating point.
        correlations = np.zeros(self._output_count)
        coefficients = self._fit_changes(order)
        for i in space.structure.list_inputs(Role.MEASUREMENT):
            residuals = (changes[:, i] - coefficients[i] @ values) * recording.is_regular
            sensitivities = coefficients[i] @ is_unknown * recording.is_regular
            variance = np.mean(residuals**2) + 1e-300
            gram += sensitivities @ sensitivities.T / variance
            correlations += sensitivities @ residuals / variance
        return np.asarray(space.action_center + np.linalg.lstsq(gram, correlations)[0])

    def find_scheduling_inputs(self, order: Order) -> list[int]:
        """Return the feedforward inputs whose products with the actions improve the prediction."""
        columns = self._list_plant_columns(order)
        regressors = self._regressors[columns] / self._scales[columns, None]
        actions = regressors[[self._operands[i].kind is OperandKind.ACTION for i in columns]]

        def compute_residuals(rows: Floats) -> Floats:
            correlations = rows @ self._targets.T
            explained = (np.linalg.lstsq(rows @ rows.T, correlations)[0] * correlations).sum(axis=0)
            return np.asarray((1 + _NOISE_FLOOR) * self._target_variances - explained)

        def is_scheduling(index: int) -> bool:
            readings = self._recording.observations[:, index]
            products = actions * (readings - readings.mean()) / readings.std()
            residuals = compute_residuals(np.concatenate([regressors, products]))
            return bool((residuals < _SCHEDULING_RATIO * compute_residuals(regressors)).any())

        return list(filter(is_scheduling, self._space.structure.list_inputs(Role.FEEDFORWARD)))

    def _fit_changes(self, order: Order) -> dict[int | None, Floats]:
        """Return, by input index, the coefficients of its change on all operands."""
        roles = self._space.structure.roles
        plant_columns = self._list_plant_columns(order)
        # An exogenous input depends on exogenous inputs alone, or the design would try to steer it.
        exogenous_columns = [
            self._indices[operand]
            for operand in self._space.list_state_operands(order)
            if operand.kind is OperandKind.CONSTANT
            or (
                operand.kind is not OperandKind.ACTION
                and roles[operand.port] is not Role.MEASUREMENT
            )
        ]
        is_measured = np.array([roles[i] is Role.MEASUREMENT for i in self._inputs])
        coefficients = np.zeros(self._correlations.shape)
        coefficients[plant_columns] += is_measured * self._solve_equations(plant_columns)
        coefficients[exogenous_columns] += ~is_measured * self._solve_equations(exogenous_columns)
        coefficients /= self._scales[:, None]
        for error_index, level_index in self._list_pair_indices():
            coefficients[level_index] -= coefficients[error_index]
        return dict(zip(self._inputs, coefficients.T, strict=True))

    def _list_pair_indices(self) -> list[tuple[int, int]]:
        """Return the regressors of each error and of its set point's level, if it has both."""
        pairs = (
            (
                Operand(OperandKind.ERROR, error.measurement),
                Operand(OperandKind.LEVEL, error.setpoint),
            )
            for error in self._space.structure.errors
            if error.setpoint is not None
        )
        return [
            (self._indices[e], self._indices[level]) for e, level in pairs if level in self._indices
        ]

    def _list_plant_columns(self, order: Order) -> list[int]:
        """Return the regressors of a measurement, which does not depend on any set point."""
        space = self._space
        setpoints = space.structure.list_inputs(Role.SETPOINT)
        unread_errors = {
            Operand(OperandKind.ERROR, error.measurement)
            for error in space.structure.errors
            if error.setpoint in space.unread_levels
        }
        return [
            self._indices[operand]
            for operand in (*space.list_state_operands(order), *self._actions)
            if operand not in unread_errors
            and not (
                operand.kind in (OperandKind.LEVEL, OperandKind.CHANGE)
                and operand.port in setpoints
            )
        ]

    def _solve_equations(self, columns: list[int]) -> Floats:
        gram = self._gram[np.ix_(columns, columns)] + _RIDGE_PENALTY * np.eye(len(columns))
        return np.asarray(np.linalg.solve(gram, self._correlations[columns]))

    def _count_lagged_operands(self, order: Order) -> int:
        return len(self._inputs) * order.change_count + self._output_count * order.action_count
