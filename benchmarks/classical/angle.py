"""A turn to a target heading. Both angles are in degrees, so their difference wraps at 360.

The baseline is a saturated deadbeat controller, which is optimal.
"""

from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

DEGREES_PER_STEP = 10


def reset_state():
    return (np.random.uniform(0, 360), np.random.uniform(0, 360))


def observe_state(state):
    return state


def step_state(state, action):
    heading, target = state
    heading = (heading + DEGREES_PER_STEP * action[0]) % 360
    return (heading, target), -abs((target - heading + 180) % 360 - 180), False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs={"heading": (0, 360), "target": (0, 360)},
    outputs={"turn": (-1.0, 1.0)},
    horizon=60,
    period=0.1,
)


class Gains(NamedTuple):
    kp: float


def step_controller(gains, state, observation):
    heading, target = observation
    error = (target - heading + 180) % 360 - 180
    return state, clip_value(gains.kp * error, -1.0, 1.0)


DEADBEAT_GAINS = Gains(1 / DEGREES_PER_STEP)
BASELINE = Baseline("proportional", step_controller, (), DEADBEAT_GAINS, DEADBEAT_GAINS)
CASE = Case(plant, (BASELINE,), options={"wrap": {"heading": 360}})
