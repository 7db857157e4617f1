"""Gaines's third-order plant, whose damping the automatic curriculum adjusts:

    hardwire learn examples/third_order.py:plant --method competition --levels 4 --tolerance 0.25

Three integrators in cascade, each limited to ±1, are driven by a bang-bang input and a slow
square-wave disturbance. The first two are heavily damped at difficulty 0, and undamped at
difficulty 1. The reward is the negative absolute error. The gains are not from the paper, which
gives none.
"""

from collections.abc import Sequence

import numpy as np

import hardwire

GAIN = 0.05
MAX_DAMPING = 0.5
DISTURBANCE = 0.2
HALF_PERIOD = 100  # steps

State = tuple[float, float, float, float, int]


def reset(difficulty: float) -> State:
    error = np.random.uniform(-0.3, 0.3)
    phase = np.random.randint(2 * HALF_PERIOD)
    return (error, 0.0, 0.0, MAX_DAMPING * (1 - difficulty), phase)


def observe(state: State) -> tuple[float, float, float]:
    error, speed, acceleration, _damping, _phase = state
    return (error, speed, acceleration)


def clip_value(value: float) -> float:
    return min(max(value, -1.0), 1.0)


def step(state: State, action: Sequence[int]) -> tuple[State, float, bool]:
    error, speed, acceleration, damping, phase = state
    push = 1.0 if action[0] == 1 else -1.0
    push += DISTURBANCE if phase // HALF_PERIOD % 2 else -DISTURBANCE
    # The gain rises with the damping, so that a damped plant is easier and not only slower.
    gain = GAIN + damping / 2
    acceleration = clip_value((1 - damping) * acceleration + gain * push)
    speed = clip_value((1 - damping) * speed + gain * acceleration)
    error = clip_value(error + GAIN * speed)
    return (error, speed, acceleration, damping, phase + 1), -abs(error), False


plant = hardwire.Plant(
    reset,
    observe,
    step,
    inputs={"error": (-1, 1), "speed": (-1, 1), "acceleration": (-1, 1)},
    outputs={"push": ["left", "right"]},
    safe={"push": "left"},
    horizon=200,
)


def expert(observation: Sequence[float]) -> str:
    """Return the action of a linear switching controller, for use with --teacher."""
    error, speed, acceleration = observation
    return "left" if error + 2 * speed + 2 * acceleration > 0 else "right"
