"""Time-domain metrics of a trajectory: switch count, overshoot and settling time."""

import math
from dataclasses import dataclass

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.machine import Linear, Scaled
from hardwire.ports.port import make_output
from hardwire.rollout.random_policy import get_exploration_range
from hardwire.rollout.simulator import Simulator

_SWITCH_DEADBAND = 0.01
"""A change of a continuous output by at most this fraction of its range is ignored."""
_SETTLING_BAND = 0.05
"""A response has settled when its error stays within this fraction of the initial error."""


def count_switches(simulator: Simulator, trajectory: Floats) -> int:
    """Count the changes of discrete outputs and the direction reversals of continuous outputs."""
    switch_count = 0
    output_columns = trajectory[:, len(simulator.inputs) : -1].T
    for port, values in zip(simulator.outputs, output_columns, strict=True):
        changes = np.diff(values)
        decoder = make_output(port).decoder
        if isinstance(decoder, Scaled):
            low, high = get_exploration_range(port, decoder)
            directions = np.sign(changes[np.abs(changes) > _SWITCH_DEADBAND * (high - low)])
            changes = np.diff(directions)
        switch_count += int(np.count_nonzero(changes))
    return switch_count


@dataclass(frozen=True)
class SetpointChannel:
    """The input indices of a measurement and of the set point that it should track.

    If `setpoint_index` is None, the set point is `constant_setpoint`.
    """

    measurement_index: int
    setpoint_index: int | None
    constant_setpoint: float = 0.0

    @classmethod
    def from_statistics(cls, statistics: TaskStatistics) -> SetpointChannel | None:
        """Return the channel of `statistics.tracking_error`, or None if there is none."""
        tracking_error = statistics.tracking_error
        if not tracking_error:
            return None
        names = [input_spec.name for input_spec in statistics.inputs]
        measurement_index = names.index(tracking_error.measurement)
        if tracking_error.setpoint:
            return cls(measurement_index, names.index(tracking_error.setpoint))
        coder = statistics.inputs[measurement_index].coder
        assert isinstance(coder, Linear)
        return cls(measurement_index, None, (tracking_error.offset + coder.zero) * coder.scale)

    def measure_step_response(self, trajectory: Floats) -> tuple[float, float]:
        """Return the overshoot and the settling time of `trajectory`, up to a set-point change.

        The overshoot is a fraction of the initial error. The settling time is in steps, and is
        infinite if the response does not settle. Both are NaN if the initial error is zero.
        """
        if self.setpoint_index is None:
            setpoints = np.full(len(trajectory), self.constant_setpoint)
        else:
            setpoints = trajectory[:, self.setpoint_index]
        first_change = np.append(setpoints != setpoints[0], True).argmax()
        errors = (setpoints - trajectory[:, self.measurement_index])[:first_change]
        if not errors[0]:
            return math.nan, math.nan
        relative_errors = errors / errors[0]
        overshoot = max(0.0, -float(relative_errors.min()))
        settling_steps = np.flatnonzero(np.abs(relative_errors) > _SETTLING_BAND)[-1] + 1
        return overshoot, float(settling_steps) if settling_steps < len(errors) else math.inf
