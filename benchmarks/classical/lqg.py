"""An offset-free LQG controller for a plant with one measurement, one output and dead time.

A steady-state Kalman filter estimates the state and a constant load. The regulator drives the state
to the equilibrium that holds the set point under that load, which gives integral action (Muske and
Badgwell's disturbance model). The filter receives the saturated output, so it does not wind up.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_discrete_are

from benchmarks.classical.case import clip_value

type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class LinearModel:
    """The model x' = a x + b u + e d, where u is the output `delay` steps ago and d is the load.

    The measurement is x[0] + `offset`. The load is in the units of u.
    """

    a: ArrayLike
    b: ArrayLike
    e: ArrayLike
    delay: int
    mean_load: float
    offset: float = 0.0

    def build_matrices(self) -> tuple[Floats, Floats, Floats]:
        """Return a, b and e for the state followed by the delay line, oldest output first."""
        order = len(self.b)
        size = order + self.delay
        # The last column is the current output, which enters at the end of the delay line.
        transition = np.eye(size, size + 1, k=1)
        transition[:order, :order] = self.a
        transition[:order, order] = self.b
        return transition[:, :size], transition[:, size], np.pad(self.e, (0, self.delay))


class Weights(NamedTuple):
    """The LQR's weights relative to the error, and the filter's variances relative to the noise.

    `effort`, `load_variance` and `input_variance` are normalized by the model's gain.
    """

    effort: float
    rate: float
    load_variance: float
    input_variance: float
    state_variance: float


class Parameters(NamedTuple):
    """The estimate is the state, the delay line and the load."""

    transition: Floats
    input_vector: Floats
    filter_gain: Floats
    feedback_gain: Floats
    setpoint_gain: float
    mean_load: float
    offset: float
    low: float
    high: float


INITIAL_STATE = np.empty(0)
"""The first measurement initializes the estimate."""


def design_lqg(model: LinearModel, low: float, high: float, weights: Weights) -> Parameters:
    """Return the parameters of `step_lqg`, for an output between `low` and `high`."""
    a, b, e = model.build_matrices()
    size = len(a)
    c = np.eye(size)[0]
    # The measurement's response in two steps, since the output may not reach it in one.
    gain = (model.b + np.dot(model.a, model.b))[0]

    # The cost of a step is error² + rate (change of the measurement)² + effort (gain u)².
    change = np.append(a[0] - c, b[0])
    cost = weights.rate * np.outer(change, change)
    cost[0, 0] += 1
    cost[size, size] += weights.effort * gain**2
    q = cost[:size, :size]
    cross = cost[:size, size]
    r = cost[size, size]
    cost_to_go = solve_discrete_are(a, b[:, None], q, [[r]], s=cross[:, None])
    state_gain = (b @ cost_to_go @ a + cross) / (r + b @ cost_to_go @ b)

    # The columns are the equilibrium (x, u) for a unit set point, and for a unit load.
    balance = np.block([[np.eye(size) - a, -b[:, None]], [c, 0]])
    equilibria = np.linalg.solve(balance, np.column_stack([np.eye(size + 1)[-1], np.append(e, 0)]))
    setpoint_gain, load_gain = np.append(state_gain, 1) @ equilibria

    transition = np.block([[a, e[:, None]], [np.zeros(size), 1]])
    sensor = np.append(c, 0)
    input_noise = np.pad(model.b, (0, model.delay + 1)) / gain
    process_covariance = weights.input_variance * np.outer(input_noise, input_noise)
    process_covariance[0, 0] += weights.state_variance
    process_covariance[size, size] += weights.load_variance / gain**2
    covariance = solve_discrete_are(transition.T, sensor[:, None], process_covariance, [[1]])
    return Parameters(
        transition=np.ascontiguousarray(transition),
        input_vector=np.append(b, 0),
        filter_gain=covariance[0] / (covariance[0, 0] + 1),
        feedback_gain=np.append(state_gain, -load_gain),
        setpoint_gain=float(setpoint_gain),
        mean_load=model.mean_load,
        offset=model.offset,
        low=low,
        high=high,
    )


def step_lqg(parameters, estimate, observation):
    measurement = observation[0] - parameters.offset
    size = len(parameters.filter_gain)
    if len(estimate) == 0:
        estimate = np.zeros(size)
        estimate[0] = measurement
        estimate[-1] = parameters.mean_load
    innovation = measurement - estimate[0]
    demand = parameters.setpoint_gain * (observation[1] - parameters.offset)
    prediction = np.zeros(size)
    for column in range(size):
        corrected = estimate[column] + parameters.filter_gain[column] * innovation
        demand -= parameters.feedback_gain[column] * corrected
        for row in range(size):
            prediction[row] += parameters.transition[row, column] * corrected
    output = clip_value(demand, parameters.low, parameters.high)
    for row in range(size):
        prediction[row] += parameters.input_vector[row] * output
    return prediction, output
