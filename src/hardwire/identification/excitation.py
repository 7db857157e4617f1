"""Identifiability checks on a log: input excitation, and detection of exogenous columns.

If an action is a deterministic function of the modeled readings, as under pure feedback, its effect
cannot be separated from the plant's own dynamics.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.identification.surrogate.dataset import TransitionDataset, subsample_indices
from hardwire.identification.surrogate.features import (
    ModelStructure,
    compute_regressors,
    make_basis,
)
from hardwire.numerics.least_squares import RidgeRegression

_REMEDY = "Record a log in which {} is stepped manually or dithered, or the set point changes."
_MAX_ROWS = 20_000

# Detection of set points.
_MAX_SETPOINT_CHANGE_FRACTION = 0.05
_MIN_SETPOINT_JUMP = 0.7
"""The RMS size of a set point's jumps, relative to its standard deviation."""

# Detection of step tests.
_MIN_HOLD_ROWS = 3
_MIN_ACTION_JUMP = 0.1
"""Relative to the action's standard deviation. Quantized feedback makes smaller jumps."""
_MIN_SCHEDULED_FRACTION = 0.8
_MAX_SWEEP_REVERSALS = 2
"""A staircase is exempt from `_MIN_ACTION_JUMP`. It has at most this many reversals, or
`_MIN_SCHEDULED_FRACTION` of its holds have the same length."""
_MAX_ROUNDING_RESIDUAL = 0.002
"""The largest residual of a proportional law, relative to the median jump."""
_MIN_JUMPS_PER_COEFFICIENT = 4
_MIN_JUMP_VARIATION = 0.2
"""The coefficient of variation below which jumps count as having one size."""
_MAX_UNEXPLAINED_FRACTION = 0.4

# Detection of feedback. Residuals are relative to the action's standard deviation.
_FOLD_BLOCK_COUNT = 16
_RESIDUAL_QUANTILE = 0.95
"""This is below 1 because the start of a run may have readings that never recur."""
_MAX_FEEDBACK_RESIDUAL = 0.1
_MAX_MEAN_FEEDBACK_RESIDUAL = 0.02
_MIN_REGRESSION_ROWS = 200
_CONTROL_LAW_ORDER = 12
_PID_ORDER = 2
_MAX_RESIDUAL_RATIO = 0.5
"""An action depends on some regressors if they reduce its residual to this fraction."""


def is_exogenous(values: Floats, changes: Floats) -> bool:
    """Return whether `values` are constant apart from rare large `changes`, as a set point is."""
    jumps = changes[changes != 0]
    if len(jumps) >= _MAX_SETPOINT_CHANGE_FRACTION * len(changes):
        return False
    if not len(jumps):
        return True
    return bool(np.sqrt(np.mean(jumps**2)) > _MIN_SETPOINT_JUMP * values.std())


def require_excitation(dataset: TransitionDataset, log_name: str) -> None:
    """Raise InputError if an action is constant, or is determined by the modeled inputs."""
    for column, port in enumerate(dataset.outputs, len(dataset.inputs)):
        remedy = _REMEDY.format(f'"{port.name}"')
        if np.ptp(dataset.rows[:, column]) == 0:
            raise InputError(
                f'{log_name}: "{port.name}" never varies, so its effect cannot be identified. '
                f"{remedy}"
            )
        if _is_step_test(dataset, column):
            continue
        if _is_static_feedback(dataset, column) or _is_dynamic_feedback(dataset, column):
            raise InputError(
                f'{log_name}: "{port.name}" only ever follows the other readings, so its effect '
                f"on them cannot be identified. {remedy}"
            )


def _is_step_test(dataset: TransitionDataset, action_column: int) -> bool:
    """Return whether the action is piecewise constant, with jumps that no feedback law explains."""
    readings = dataset.rows[dataset.valid_mask][:, dataset.modeled_indices]
    actions = dataset.rows[dataset.valid_mask, action_column]
    jump_rows = np.flatnonzero(np.diff(actions)) + 1
    if not len(jump_rows):
        return False
    hold_lengths = np.diff(jump_rows, prepend=0, append=len(actions))
    median_hold = np.median(hold_lengths)
    if median_hold < _MIN_HOLD_ROWS:
        return False
    jumps = actions[jump_rows] - actions[jump_rows - 1]
    is_scheduled = np.mean(np.abs(hold_lengths - median_hold) <= 1) >= _MIN_SCHEDULED_FRACTION
    is_sweep = np.count_nonzero(np.diff(np.sign(jumps))) <= _MAX_SWEEP_REVERSALS
    if not (is_scheduled or is_sweep) and np.abs(jumps).max() < _MIN_ACTION_JUMP * actions.std():
        return False
    is_unsaturated = (actions.min() < actions) & (actions < actions.max())
    median_jump = float(np.median(np.abs(jumps)))
    return not (
        _is_relay(readings, actions)
        or _is_proportional(readings[is_unsaturated], actions[is_unsaturated], median_jump)
        or _is_sampled_feedback(readings[jump_rows], actions[jump_rows], is_unsaturated[jump_rows])
    )


def _is_relay(readings: Floats, actions: Floats) -> bool:
    """Return whether `actions` both rise and fall, as a monotonic step function of one reading."""
    if np.ptp(np.sign(np.diff(actions))) < 2:
        return False
    for column in readings.T:
        order = np.argsort(column, kind="stable")
        action_changes = np.diff(actions[order])
        reading_changes = np.diff(column[order])
        # If a plant settles within one row, even a step test has well-separated reading clusters.
        is_continuous = reading_changes[action_changes != 0].sum() < np.ptp(column) / 2
        is_function = not action_changes[reading_changes == 0].any()
        if is_continuous and is_function and np.ptp(np.sign(action_changes)) < 2:
            return True
    return False


def _is_proportional(readings: Floats, actions: Floats, median_jump: float) -> bool:
    """Return whether `actions` are an affine function of `readings`, up to rounding.

    With a coarsely quantized sensor, proportional control is piecewise constant too.
    """
    if len(np.unique(actions)) < 2:
        return False
    max_residual = np.abs(_compute_residuals(readings, actions)).max()
    return bool(max_residual < _MAX_ROUNDING_RESIDUAL * median_jump)


def _is_sampled_feedback(
    readings: Floats, actions: Floats, is_unsaturated: NDArray[np.bool_]
) -> bool:
    """Return whether a PI law of the `readings` at each jump explains the size of that jump.

    This detects a controller that runs less often than the logger. Jumps that all have one size
    are a staircase instead.
    """
    is_usable = is_unsaturated[1:] & is_unsaturated[:-1]
    jumps = np.diff(actions)[is_usable]
    regressors = np.hstack([readings[1:], readings[:-1]])[is_usable]
    if len(jumps) < _MIN_JUMPS_PER_COEFFICIENT * (regressors.shape[1] + 1):
        return False
    if np.abs(jumps).std() < _MIN_JUMP_VARIATION * np.abs(jumps).mean():
        return False
    residual_std = _compute_residuals(regressors, jumps).std()
    return bool(residual_std < _MAX_UNEXPLAINED_FRACTION * jumps.std())


def _compute_residuals(regressors: Floats, targets: Floats) -> Floats:
    """Return the residuals of a linear least-squares fit with an intercept."""
    design_matrix = np.column_stack([regressors, np.ones(len(regressors))])
    return np.asarray(targets - design_matrix @ np.linalg.lstsq(design_matrix, targets)[0])


def _is_static_feedback(dataset: TransitionDataset, action_column: int) -> bool:
    """Return whether the current readings determine the action.

    The test is nearest-neighbor regression, cross-validated on two folds of alternating blocks.
    """
    row_indices = subsample_indices(np.flatnonzero(dataset.valid_mask), _MAX_ROWS)
    row_count = len(row_indices)
    actions = dataset.rows[row_indices, action_column]
    readings = dataset.rows[row_indices][:, dataset.modeled_indices]
    readings = readings / (readings.std(axis=0) + 1e-30)
    is_odd_block = np.arange(row_count) * _FOLD_BLOCK_COUNT // row_count % 2 == 1
    residuals = []
    for test_mask in (is_odd_block, ~is_odd_block):
        _, neighbors = KDTree(readings[~test_mask]).query(readings[test_mask])
        residuals.append(actions[test_mask] - actions[~test_mask][neighbors])
    residual = np.quantile(np.abs(np.concatenate(residuals)), _RESIDUAL_QUANTILE)
    return bool(residual < _MAX_FEEDBACK_RESIDUAL * actions.std())


def _is_dynamic_feedback(dataset: TransitionDataset, action_column: int) -> bool:
    """Return whether a linear law of the readings and the history gives the unsaturated actions.

    A law that depends on an exogenous input does not count, because that input excites the plant.
    """
    actions = dataset.rows[:, action_column]
    is_unsaturated = (actions.min() < actions) & (actions < actions.max())
    is_usable = is_unsaturated & dataset.valid_mask & ~dataset.episode_start_mask
    has_usable_history = is_usable & np.roll(is_usable, 1) & np.roll(is_usable, 2)
    row_indices = subsample_indices(np.flatnonzero(has_usable_history), _MAX_ROWS)
    if len(row_indices) < _MIN_REGRESSION_ROWS:
        return False

    def compute_relative_residuals(order: int, excluded_inputs: Sequence[int]) -> Floats:
        structure = ModelStructure(order, excluded_inputs=tuple(excluded_inputs))
        basis = make_basis(dataset, structure, 0)
        regressors = compute_regressors(basis, dataset, row_indices)
        regressors[:, np.flatnonzero(basis.source_columns == action_column)] = 0
        targets = actions[row_indices]
        regression = RidgeRegression(regressors, targets[:, None], np.ones(regressors.shape[1]))
        return np.asarray(np.abs(regressors @ regression.weights[:, 0] - targets) / actions.std())

    exogenous_indices = dataset.exogenous_indices
    residuals = compute_relative_residuals(_CONTROL_LAW_ORDER, exogenous_indices)
    # The maximum detects even a single manual step, which barely changes the mean.
    if residuals.max() >= _MAX_FEEDBACK_RESIDUAL or residuals.mean() >= _MAX_MEAN_FEEDBACK_RESIDUAL:
        return False
    residual_with_exogenous = compute_relative_residuals(_CONTROL_LAW_ORDER, ()).mean()
    if residual_with_exogenous < _MAX_RESIDUAL_RATIO * (residuals.mean() - 1e-4):
        return False
    # A smooth test signal follows from its own history, but the readings add nothing to that
    # prediction: they do not Granger-cause it.
    residual_with_readings = compute_relative_residuals(_PID_ORDER, exogenous_indices).mean()
    own_residual = compute_relative_residuals(_PID_ORDER, range(len(dataset.inputs))).mean()
    median_change = np.median(np.abs(np.diff(actions)[row_indices - 1])) / actions.std()
    is_smooth = own_residual < _MAX_RESIDUAL_RATIO * median_change
    return bool(not is_smooth or residual_with_readings < _MAX_RESIDUAL_RATIO * own_residual)
