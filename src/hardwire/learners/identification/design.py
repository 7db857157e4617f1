"""LQR design for a fitted model, as a function of a few logarithmic weights."""

import math
from collections.abc import Hashable, Mapping

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.arx import LinearModel
from hardwire.identification.operands import Operand, OperandKind
from hardwire.numerics.riccati import solve_lqr
from hardwire.policies.state_feedback import FeedbackFormat, LinearLaw

_MIN_RELATIVE_WEIGHT = 0.01
"""The initial weight of a normalized error that the cost ignores, relative to the largest."""
_INTEGRAL_TIME_FRACTION = 0.25
"""The initial integral time, as a fraction of the horizon."""
_ACTION_WEIGHT = 0.1
"""The initial weight of an action's offset from the operating point, relative to its change."""
_MAX_LOG_WEIGHT = 25.0


class LqrDesigner:
    """Designs state feedback with an integrator on each of the most costly errors.

    `keys` names the weights, so that values that were tuned for one model can initialize the
    next. The weight of an action's change, over half its range, is 1.
    """

    def __init__(self, model: LinearModel, number_format: FeedbackFormat, horizon: int) -> None:
        space = number_format.space
        action_scales = number_format.action_scales
        self.model = model
        self._action_scales = action_scales
        self._horizon = horizon
        self._cost = space.structure.cost
        errors = space.structure.errors
        integrated = self._cost.penalized_errors[: len(action_scales)]
        self.operands = (
            *model.operands,
            *(Operand(OperandKind.INTEGRAL, error.measurement) for error in integrated),
        )
        self.keys: list[Hashable] = [
            *(("error", error.measurement, error.setpoint) for error in errors),
            *(("integral", error.measurement, error.setpoint) for error in integrated),
            "change",
            "action",
            "tracking",
        ]
        indices = {operand: i for i, operand in enumerate(self.operands)}
        self._error_states = [indices[Operand(OperandKind.ERROR, e.measurement)] for e in errors]
        self._integrated_errors = [errors.index(error) for error in integrated]
        self._integrated_states = [self._error_states[i] for i in self._integrated_errors]
        self._previous_actions = [
            indices[Operand(OperandKind.ACTION, i, 1)] for i in range(len(action_scales))
        ]
        changes = (Operand(OperandKind.CHANGE, error.measurement) for error in errors)
        self._change_states = [indices[operand] for operand in changes if operand in indices]

        state_count = len(model.operands)
        a = np.eye(len(self.operands))
        a[:state_count, :state_count] = model.a
        a[state_count:, :state_count] = model.a[self._integrated_states]
        b = np.concatenate([model.b, model.b[self._integrated_states]])
        # Normalized states and actions keep the Riccati equation well conditioned.
        self._scales = np.append(model.scales, model.scales[self._integrated_states] * horizon)
        discount = 1 - 0.5 / horizon
        self._a = discount * a * self._scales / self._scales[:, None]
        self._b = discount * b * action_scales / self._scales[:, None]

    def get_initial_weights(self, tuned_weights: Mapping[Hashable, float]) -> Floats:
        """Return the logarithmic weights in `tuned_weights`, and the cost model's for the rest."""
        variances = self._scales[self._error_states] ** 2
        relative_weights = self._cost.error_weights * variances
        if relative_weights.any():
            relative_weights /= relative_weights.max()
        else:
            relative_weights[:] = 1.0
        weights = [
            *(np.maximum(relative_weights, _MIN_RELATIVE_WEIGHT) / variances),
            *[(_INTEGRAL_TIME_FRACTION * self._horizon) ** -2] * len(self._integrated_errors),
            1.0,
            _ACTION_WEIGHT,
            1.0,
        ]
        pairs = zip(self.keys, np.log(weights), strict=True)
        return np.array([tuned_weights.get(key, weight) for key, weight in pairs])

    def scale_error_weights(self, log_weights: Floats, factor: float) -> Floats:
        """Return `log_weights` with every error's weight multiplied by `factor`."""
        is_error = np.arange(len(log_weights)) < len(self._error_states)
        return log_weights + math.log(factor) * is_error

    def design_law(self, log_weights: Floats) -> LinearLaw:
        """Return the LQR for `log_weights`, which has one item for each of `keys`.

        The weights of an error's integral and change are relative to that of the error.
        """
        error_count = len(self._error_states)
        log_variances = np.zeros(len(log_weights))
        log_variances[:error_count] = 2 * np.log(self._scales[self._error_states])
        bounded = (log_weights + log_variances).clip(-_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT)
        weights = np.exp(bounded - log_variances)
        error_weights = weights[:error_count]
        change_weight, action_weight, tracking_factor = weights[-3:]
        state_count = len(self.model.operands)
        state_weights = np.zeros(len(self.operands))
        state_weights[self._error_states] = error_weights
        state_weights[state_count:] = (
            weights[error_count:-3] * error_weights[self._integrated_errors]
        )
        if self._change_states:
            state_weights[self._change_states] = change_weight * error_weights
        # The cost of an action's change has a term in the previous action and a cross term.
        state_weights[self._previous_actions] = self._action_scales**-2
        output_count = len(self._action_scales)
        cross_weights = np.zeros((len(self.operands), output_count))
        cross_weights[self._previous_actions] = -np.diag(
            self._scales[self._previous_actions] / self._action_scales
        )
        gains = solve_lqr(
            self._a,
            self._b,
            np.diag(state_weights * self._scales**2),
            (1 + action_weight) * np.eye(output_count),
            cross_weights,
            2 * self._horizon,
        )
        gains *= self._action_scales[:, None] / self._scales
        return LinearLaw(self.operands, gains, self._get_tracking_rates(gains, tracking_factor))

    def _get_tracking_rates(self, gains: Floats, factor: float) -> Floats:
        """Return `factor` over each output's integral time, the usual rule for back-calculation."""
        scales = self._scales[self._integrated_states]
        integral_gains = np.linalg.norm(gains[:, len(self.model.operands) :] * scales, axis=1)
        proportional_gains = np.linalg.norm(gains[:, self._integrated_states] * scales, axis=1)
        return np.minimum(factor * integral_gains / (proportional_gains + 1e-300), 1.0)
