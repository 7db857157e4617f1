"""The Wood-Berry distillation column: two coupled loops with dead times of 1 to 7 minutes.

All variables are deviations from the operating point. The set points and the unmeasured feed change
at random steps. The baseline is a PI controller with full 2×2 gain matrices.
"""

from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

FLOW_LIMIT = 0.5

# Six first-order paths: reflux and steam to the top, both to the bottom, and the feed to each.
PATH_GAINS = np.array([12.8, -18.9, 6.6, -19.4, 3.8, 4.9])
PATH_POLES = np.exp(-1 / np.array([16.7, 21.0, 10.9, 14.4, 14.9, 13.2]))
PATH_DELAYS = np.array([1, 3, 7, 3, 8, 3])
PATH_INPUTS = np.array([0, 1, 0, 1, 2, 2])
HISTORY_LENGTH = 9

# The state is a vector and the input history. These entries follow the vector's six path outputs.
TOP_SETPOINT = 6
BOTTOM_SETPOINT = 7
FEED = 8


def reset_state():
    x = np.zeros(9)
    x[TOP_SETPOINT] = np.random.uniform(-1, 1)
    x[BOTTOM_SETPOINT] = np.random.uniform(-1, 1)
    return (x, np.zeros((HISTORY_LENGTH, 3)))


def observe_state(state):
    x = state[0]
    top = x[0] + x[1] + x[4] + 0.01 * np.random.normal()
    bottom = x[2] + x[3] + x[5] + 0.01 * np.random.normal()
    return (top, bottom, x[TOP_SETPOINT], x[BOTTOM_SETPOINT])


def step_state(state, action):
    x, history = state
    for row in range(HISTORY_LENGTH - 1, 0, -1):
        for column in range(3):
            history[row, column] = history[row - 1, column]
    history[0, 0] = action[0]
    history[0, 1] = action[1]
    history[0, 2] = x[FEED]
    for path in range(6):
        pole = PATH_POLES[path]
        delayed_input = history[PATH_DELAYS[path], PATH_INPUTS[path]]
        x[path] = pole * x[path] + (1 - pole) * PATH_GAINS[path] * delayed_input
    top_error = x[0] + x[1] + x[4] - x[TOP_SETPOINT]
    bottom_error = x[2] + x[3] + x[5] - x[BOTTOM_SETPOINT]
    for index in range(TOP_SETPOINT, FEED + 1):
        if np.random.random() < 1 / 150:
            x[index] = np.random.uniform(-1, 1) * (0.3 if index == FEED else 1.0)
    return (x, history), -(abs(top_error) + abs(bottom_error)), False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["top", "bottom", "top_setpoint", "bottom_setpoint"],
    outputs={"reflux": (-FLOW_LIMIT, FLOW_LIMIT), "steam": (-FLOW_LIMIT, FLOW_LIMIT)},
    horizon=400,
    period=60.0,
)


class Gains(NamedTuple):
    """Reflux is paired with the top, and steam with the bottom. Integral gains are per step."""

    reflux_kp: float
    reflux_ki: float
    steam_kp: float
    steam_ki: float
    reflux_cross_kp: float
    reflux_cross_ki: float
    steam_cross_kp: float
    steam_cross_ki: float


def step_controller(gains, state, observation):
    reflux_integral, steam_integral = state
    top, bottom, top_setpoint, bottom_setpoint = observation
    top_error = top_setpoint - top
    bottom_error = bottom_setpoint - bottom
    reflux_integral += gains.reflux_ki * top_error - gains.reflux_cross_ki * bottom_error
    reflux_integral = clip_value(reflux_integral, -FLOW_LIMIT, FLOW_LIMIT)
    steam_integral += gains.steam_cross_ki * top_error - gains.steam_ki * bottom_error
    steam_integral = clip_value(steam_integral, -FLOW_LIMIT, FLOW_LIMIT)
    reflux = reflux_integral + gains.reflux_kp * top_error - gains.reflux_cross_kp * bottom_error
    steam = steam_integral - gains.steam_kp * bottom_error + gains.steam_cross_kp * top_error
    action = (
        clip_value(reflux, -FLOW_LIMIT, FLOW_LIMIT),
        clip_value(steam, -FLOW_LIMIT, FLOW_LIMIT),
    )
    return (reflux_integral, steam_integral), action


BASELINE = Baseline(
    "matrix PI",
    step_controller,
    initial_state=(0.0, 0.0),
    initial_gains=Gains(0.375, 0.045, 0.075, 0.008, 0.03, 0.01, 0.01, 0.005),
    tuned_gains=Gains(0.2688, 0.06357, 0.1295, 0.02041, 0.09567, 0.02413, 1.43e-07, 0.0287),
)
CASE = Case(plant, (BASELINE,))
