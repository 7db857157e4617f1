"""Swing a pendulum up and balance it: `hardwire learn examples/pendulum.py:pendulum`.

This is the task of Gymnasium's Pendulum-v1. The torque limit is too low to lift the rod directly,
so a controller must add energy over several swings and then stabilize the rod. The angle is in
radians from upright.
"""

import math
from collections.abc import Sequence

import numpy as np

import hardwire

PERIOD = 0.05  # s
GRAVITY = 10.0  # m/s²
LENGTH = 1.0  # m
MASS = 1.0  # kg
INERTIA = MASS * LENGTH**2 / 3  # of a rod about its end
MAX_SPEED = 8.0  # rad/s

State = tuple[float, float]


def reset() -> State:
    return (np.random.uniform(-math.pi, math.pi), np.random.uniform(-1, 1))


def observe(state: State) -> tuple[float, float, float]:
    angle, speed = state
    return (math.cos(angle), math.sin(angle), speed)


def step(state: State, action: Sequence[float]) -> tuple[State, float, bool]:
    angle, speed = state
    torque = action[0]
    wrapped_angle = (angle + math.pi) % math.tau - math.pi
    cost = wrapped_angle**2 + 0.1 * speed**2 + 0.001 * torque**2

    gravity_torque = MASS * GRAVITY * LENGTH / 2 * math.sin(angle)
    speed += PERIOD * (gravity_torque + torque) / INERTIA
    speed = min(max(speed, -MAX_SPEED), MAX_SPEED)
    return (angle + PERIOD * speed, speed), -cost, False


pendulum = hardwire.Plant(
    reset,
    observe,
    step,
    inputs=["cos", "sin", "speed"],
    outputs={"torque": (-2.0, 2.0)},
    horizon=200,
    period=PERIOD,
)
