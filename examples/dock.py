"""A sparse-reward task, which the automatic curriculum of `--tolerance` makes learnable:

    hardwire learn examples/dock.py:dock --tolerance 0.6 --target -50

A craft with two thrusters must stop in a berth and stay there. Each step outside the berth costs 1,
regardless of the distance. The berth's diameter is 2 m at difficulty 0, and 4 cm at difficulty 1.
"""

import math
from collections.abc import Sequence

import numpy as np

import hardwire

PERIOD = 0.1  # s
MAX_RADIUS = 1.0  # m
MIN_RADIUS = 0.02  # m

State = tuple[float, float, float, float, float]


def reset(difficulty: float) -> State:
    radius = MAX_RADIUS * (MIN_RADIUS / MAX_RADIUS) ** difficulty
    return (np.random.uniform(-1, 1), np.random.uniform(-1, 1), 0.0, 0.0, radius)


def observe(state: State) -> tuple[float, float, float, float]:
    x, y, x_speed, y_speed, _radius = state
    return (x, y, x_speed, y_speed)


def step(state: State, action: Sequence[float]) -> tuple[State, float, bool]:
    x, y, x_speed, y_speed, radius = state
    x_speed += PERIOD * action[0]
    y_speed += PERIOD * action[1]
    x += PERIOD * x_speed
    y += PERIOD * y_speed
    return (x, y, x_speed, y_speed, radius), -float(math.hypot(x, y) > radius), False


dock = hardwire.Plant(
    reset,
    observe,
    step,
    inputs={"x": (-2, 2), "y": (-2, 2), "x_speed": (-2, 2), "y_speed": (-2, 2)},
    outputs={"x_thrust": (-1, 1), "y_thrust": (-1, 1)},
    horizon=100,
    period=PERIOD,
)
