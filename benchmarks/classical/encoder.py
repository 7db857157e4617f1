"""A positioning axis whose moves of up to 200 counts lie anywhere in 1,000,000 counts of travel.

The baseline is a saturated deadbeat controller.
"""

from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

COUNTS_PER_STEP = 20


def reset_state():
    target = float(np.random.randint(0, 1_000_000))
    return (target + np.random.randint(-200, 201), target)


def observe_state(state):
    position, target = state
    return (np.floor(position), target)


def step_state(state, action):
    position, target = state
    position += COUNTS_PER_STEP * action[0]
    return (position, target), -abs(target - position), False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["position", "target"],
    outputs={"speed": (-1.0, 1.0)},
    horizon=60,
    period=0.01,
)


class Gains(NamedTuple):
    kp: float


def step_controller(gains, state, observation):
    position, target = observation
    return state, clip_value(gains.kp * (target - position), -1.0, 1.0)


DEADBEAT_GAINS = Gains(1 / COUNTS_PER_STEP)
BASELINE = Baseline("proportional", step_controller, (), DEADBEAT_GAINS, DEADBEAT_GAINS)
CASE = Case(plant, (BASELINE,))
