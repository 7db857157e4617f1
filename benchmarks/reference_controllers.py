"""Conventional controllers in closed loop with a plant, and the logs that they produce.

A log is rounded as a data logger would round it. The controller receives unrounded observations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import hardwire
from benchmarks.plants import barrel

Controller = Callable[[Sequence[float]], float]

# The PID's coefficients, for one step of the barrel.
KP = 2.2
KI = 0.07
KD = 7.0
DERIVATIVE_FILTER_GAIN = 0.4
BACK_CALCULATION_GAIN = 0.2


def create_pid(anti_windup: str) -> Controller:
    """Return a PID for the barrel, with a filtered derivative on the measurement.

    `anti_windup` is "back-calculation", "clamping" or "conditional".
    """
    integral = 0.0
    derivative = 0.0
    previous_temperature = None

    def compute_output(observation: Sequence[float]) -> float:
        nonlocal integral, derivative, previous_temperature
        temperature, setpoint = observation
        change = 0.0 if previous_temperature is None else temperature - previous_temperature
        derivative += DERIVATIVE_FILTER_GAIN * (change - derivative)
        previous_temperature = temperature
        previous_integral = integral
        integral += KI * (setpoint - temperature)
        if anti_windup == "clamping":
            integral = min(max(integral, 0.0), 100.0)
        unsaturated_output = KP * (setpoint - temperature) + integral - KD * derivative
        output = min(max(unsaturated_output, 0.0), 100.0)
        if anti_windup == "back-calculation":
            integral += BACK_CALCULATION_GAIN * (output - unsaturated_output)
        elif anti_windup == "conditional" and output != unsaturated_output:
            integral = previous_integral
        return output

    return compute_output


def create_thermostat() -> Controller:
    """Return a relay that switches on 2 degrees below the set point, and off 1 degree above it."""
    heater = 0.0

    def compute_output(observation: Sequence[float]) -> float:
        nonlocal heater
        temperature, setpoint = observation
        if temperature < setpoint - 2.0:
            heater = 100.0
        elif temperature > setpoint + 1.0:
            heater = 0.0
        return heater

    return compute_output


@dataclass(frozen=True)
class ControlLoop:
    """A plant with one output, and a factory for its reference controller."""

    plant: hardwire.Plant
    create_controller: Callable[[], Controller]

    def run_episode(
        self, controller: Controller, seed: int, step_count: int
    ) -> tuple[NDArray[np.float64], float]:
        """Return one row of observations and output per step, and the episode's cost."""
        np.random.seed(seed)
        state = self.plant.reset()
        cost = 0.0
        rows = np.empty((step_count, len(self.plant.inputs) + 1))
        for row in rows:
            observation = self.plant.observe(state)
            row[:] = (*observation, controller(observation))
            state, reward, _ = self.plant.step(state, (float(row[-1]),))
            cost -= reward
        return rows, cost

    def record_log(self, seed: int, step_count: int) -> dict[str, NDArray[np.float64]]:
        """Return the columns of one episode of the reference controller, to three decimals."""
        rows, _ = self.run_episode(self.create_controller(), seed, step_count)
        return dict(zip([*self.plant.inputs, *self.plant.outputs], rows.round(3).T, strict=True))


CONTROL_LOOPS = {
    "PID, back-calculation": ControlLoop(barrel, lambda: create_pid("back-calculation")),
    "PID, clamping": ControlLoop(barrel, lambda: create_pid("clamping")),
    "PID, conditional": ControlLoop(barrel, lambda: create_pid("conditional")),
    "thermostat": ControlLoop(barrel, create_thermostat),
}
