"""Johansson's quadruple tank, at its non-minimum-phase operating point.

Levels are in cm, flows in cm³/s and pump commands in volts. The tanks overflow if the pumps run at
mid-range. The baseline is a cross-paired matrix PI with set-point feedforward.
"""

from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 5.0
TANK_HEIGHT = 20.0
TWICE_GRAVITY = 1962.0
NOMINAL_LEVELS = (12.44, 13.17, 4.73, 4.99)
NOMINAL_VOLTAGE = 3.15
MAX_VOLTAGE = 10.0
INTEGRAL_LIMIT = 3.0


def reset_state():
    setpoint1 = 12.6 + np.random.uniform(-1, 1)
    setpoint2 = 13.0 + np.random.uniform(-1, 1)
    unmeasured_inflow = np.random.uniform(-0.3, 0.3)
    return (*NOMINAL_LEVELS, setpoint1, setpoint2, unmeasured_inflow)


def observe_state(state):
    level1 = state[0] + 0.03 * np.random.normal()
    level2 = state[1] + 0.03 * np.random.normal()
    return (level1, level2, state[4], state[5])


def step_state(state, action):
    level1, level2, level3, level4, setpoint1, setpoint2, unmeasured_inflow = state
    pump_flow1 = 3.14 * action[0]
    pump_flow2 = 3.29 * action[1]
    outflow1 = 0.071 * np.sqrt(TWICE_GRAVITY * level1)
    outflow2 = 0.057 * np.sqrt(TWICE_GRAVITY * level2)
    outflow3 = 0.071 * np.sqrt(TWICE_GRAVITY * level3)
    outflow4 = 0.057 * np.sqrt(TWICE_GRAVITY * level4)
    level1 += PERIOD * (outflow3 - outflow1 + 0.43 * pump_flow1 + unmeasured_inflow) / 28
    level2 += PERIOD * (outflow4 - outflow2 + 0.34 * pump_flow2) / 32
    level3 += PERIOD * (0.66 * pump_flow2 - outflow3) / 28
    level4 += PERIOD * (0.57 * pump_flow1 - outflow4) / 32
    level1 = min(max(level1, 0.0), TANK_HEIGHT)
    level2 = min(max(level2, 0.0), TANK_HEIGHT)
    level3 = min(max(level3, 0.0), TANK_HEIGHT)
    level4 = min(max(level4, 0.0), TANK_HEIGHT)
    if np.random.random() < 1 / 300:
        common_offset = np.random.uniform(-3, 3)
        setpoint1 = 12.6 + common_offset + np.random.uniform(-1, 1)
        setpoint2 = 13.0 + common_offset + np.random.uniform(-1, 1)
    cost = abs(level1 - setpoint1) + abs(level2 - setpoint2)
    return (level1, level2, level3, level4, setpoint1, setpoint2, unmeasured_inflow), -cost, False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["level1", "level2", "setpoint1", "setpoint2"],
    outputs={"pump1": (0.0, MAX_VOLTAGE), "pump2": (0.0, MAX_VOLTAGE)},
    horizon=720,
    period=PERIOD,
)


class Gains(NamedTuple):
    """The digits are the pump and the tank: `kp12` is from the error of tank 2 to pump 1."""

    kp12: float
    ki12: float
    kp21: float
    ki21: float
    kp11: float
    ki11: float
    kp22: float
    ki22: float
    feedforward12: float
    feedforward21: float
    feedforward11: float
    feedforward22: float


def step_controller(gains, state, observation):
    integral1, integral2 = state
    level1, level2, setpoint1, setpoint2 = observation
    error1 = setpoint1 - level1
    error2 = setpoint2 - level2
    integral1 += PERIOD * (gains.ki12 * error2 - gains.ki11 * error1)
    integral2 += PERIOD * (gains.ki21 * error1 - gains.ki22 * error2)
    integral1 = clip_value(integral1, -INTEGRAL_LIMIT, INTEGRAL_LIMIT)
    integral2 = clip_value(integral2, -INTEGRAL_LIMIT, INTEGRAL_LIMIT)
    offset1 = setpoint1 - NOMINAL_LEVELS[0]
    offset2 = setpoint2 - NOMINAL_LEVELS[1]
    pump1 = NOMINAL_VOLTAGE + gains.feedforward12 * offset2 - gains.feedforward11 * offset1
    pump2 = NOMINAL_VOLTAGE + gains.feedforward21 * offset1 - gains.feedforward22 * offset2
    pump1 += gains.kp12 * error2 + gains.kp11 * error1 + integral1
    pump2 += gains.kp21 * error1 + gains.kp22 * error2 + integral2
    return (integral1, integral2), (
        clip_value(pump1, 0.0, MAX_VOLTAGE),
        clip_value(pump2, 0.0, MAX_VOLTAGE),
    )


BASELINE = Baseline(
    "matrix PI with feedforward",
    step_controller,
    initial_state=(0.0, 0.0),
    initial_gains=Gains(0.5, 0.003, 0.5, 0.003, 0.2, 0.0005, 0.2, 0.0005, 0.3, 0.3, 0.15, 0.15),
    tuned_gains=Gains(
        0.3611, 0.0007631, 1.532, 0.005741, 0.8181, 0.001836, 0.07475, 3.742e-05,
        0.1571, 0.1251, 0.06346, 0.008261,
    ),
)  # fmt: skip
CASE = Case(plant, (BASELINE,))
