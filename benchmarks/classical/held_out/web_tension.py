"""The tension of a web in two spans, between an unwinder, a master roller and a rewinder.

Tensions and drive forces are in N, and speeds in m/s. The master roller ramps between line speeds.
The upstream tension is carried into the second span, the unwinding roll is eccentric, and the
rolls' masses vary between episodes. For each roll, the baseline is a tension PI around a
proportional speed loop, with feedforward of the set point and of the line's acceleration.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 0.01
SUBSTEP_COUNT = 2
WEB_STIFFNESS = 20_000.0
"""Young's modulus times the cross-section, in N."""
SPAN_LENGTH = 2.0
ROLL_RADIUS = 0.3
ECCENTRICITY = 0.002
"""The amplitude of the unwinding roll's variation in radius, as a fraction of the radius."""
VISCOUS_FRICTION = 8.0
DRIVE_LAG = 0.03
MAX_FORCE = 500.0
MAX_ACCELERATION = 1.0

# Indices of the state vector. Each pair is the unwinder's, then the rewinder's.
TENSION, SPEED, FORCE, MASS, SETPOINT = range(0, 10, 2)
LINE_SPEED, LINE_SPEED_TARGET, ROLL_ANGLE = range(10, 13)


def reset_state():
    x = np.zeros(13)
    x[LINE_SPEED] = np.random.uniform(1, 4)
    x[LINE_SPEED_TARGET] = x[LINE_SPEED]
    x[ROLL_ANGLE] = np.random.uniform(0, 2 * np.pi)
    for roll in range(2):
        x[SETPOINT + roll] = np.random.uniform(120, 280)
        x[TENSION + roll] = x[SETPOINT + roll] + np.random.uniform(-30, 30)
        x[MASS + roll] = np.random.uniform(30, 60)
        x[SPEED + roll] = x[LINE_SPEED]
    x[FORCE] = -x[TENSION]
    x[FORCE + 1] = x[TENSION + 1]
    return x


def observe_state(x):
    return (
        x[TENSION] + 1.5 * np.random.normal(),
        x[TENSION + 1] + 1.5 * np.random.normal(),
        x[SPEED] + 0.002 * np.random.normal(),
        x[SPEED + 1] + 0.002 * np.random.normal(),
        x[LINE_SPEED] + 0.001 * np.random.normal(),
        x[SETPOINT],
        x[SETPOINT + 1],
    )


def step_state(x, action):
    substep = PERIOD / SUBSTEP_COUNT
    max_change = substep * MAX_ACCELERATION
    drive_cost = 2e-4 * ((action[0] - x[FORCE]) ** 2 + (action[1] - x[FORCE + 1]) ** 2)
    for _ in range(SUBSTEP_COUNT):
        x[LINE_SPEED] += min(max(x[LINE_SPEED_TARGET] - x[LINE_SPEED], -max_change), max_change)
        for roll in range(2):
            x[FORCE + roll] += substep * (action[roll] - x[FORCE + roll]) / DRIVE_LAG
            web_force = x[TENSION] if roll == 0 else -x[TENSION + 1]
            force = x[FORCE + roll] + web_force - VISCOUS_FRICTION * x[SPEED + roll]
            x[SPEED + roll] += substep * force / x[MASS + roll]
        x[ROLL_ANGLE] += substep * x[SPEED] / ROLL_RADIUS
        feed_speed = x[SPEED] * (1 + ECCENTRICITY * np.sin(x[ROLL_ANGLE]))
        transport = x[LINE_SPEED] * x[TENSION]
        unwind_rate = WEB_STIFFNESS * (x[LINE_SPEED] - feed_speed) - transport
        rewind_rate = WEB_STIFFNESS * (x[SPEED + 1] - x[LINE_SPEED]) + transport
        rewind_rate -= x[SPEED + 1] * x[TENSION + 1]
        # A slack web carries no compression.
        x[TENSION] = max(x[TENSION] + substep * unwind_rate / SPAN_LENGTH, 0.0)
        x[TENSION + 1] = max(x[TENSION + 1] + substep * rewind_rate / SPAN_LENGTH, 0.0)
    tension_cost = abs(x[TENSION] - x[SETPOINT]) + abs(x[TENSION + 1] - x[SETPOINT + 1])
    if np.random.random() < 0.004:
        x[LINE_SPEED_TARGET] = np.random.uniform(1, 4)
    for roll in range(2):
        if np.random.random() < 0.003:
            x[SETPOINT + roll] = np.random.uniform(120, 280)
    return x, -0.1 * tension_cost - drive_cost, False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=[
        "unwind_tension", "rewind_tension", "unwind_speed", "rewind_speed", "line_speed",
        "unwind_setpoint", "rewind_setpoint",
    ],
    outputs={"unwind_force": (-MAX_FORCE, MAX_FORCE), "rewind_force": (-MAX_FORCE, MAX_FORCE)},
    horizon=800,
    period=PERIOD,
)  # fmt: skip


class Gains(NamedTuple):
    """Times are in steps. Each loop has four gains, in the order of `step_roll`."""

    unwind_kp: float
    unwind_ki: float
    unwind_speed_kp: float
    unwind_feedforward: float
    rewind_kp: float
    rewind_ki: float
    rewind_speed_kp: float
    rewind_feedforward: float
    mass: float
    friction: float
    acceleration_filter_time: float
    setpoint_time: float


@register_jitable
def step_roll(loop_gains, integral, reference, tension, draw, line_force):
    """Return the integral and the force of one roll.

    `draw` is its speed relative to the line. Speeds and forces are positive away from the master.
    """
    kp, ki, speed_kp, feedforward = loop_gains
    error = reference - tension
    demand = line_force + feedforward * reference + speed_kp * (kp * error + integral - draw)
    force = clip_value(demand, -MAX_FORCE, MAX_FORCE)
    if force == demand:
        integral += ki * error
    return integral, force


def step_controller(gains, state, observation):
    integral1, integral2, reference1, reference2, acceleration, previous_line_speed = state
    tension1, tension2, speed1, speed2, line_speed, setpoint1, setpoint2 = observation
    if math.isnan(previous_line_speed):
        previous_line_speed = line_speed
        reference1 = tension1
        reference2 = tension2
    measured_acceleration = (line_speed - previous_line_speed) / PERIOD
    acceleration += (measured_acceleration - acceleration) / (1 + gains.acceleration_filter_time)
    line_force = gains.mass * acceleration + gains.friction * line_speed
    reference1 += (setpoint1 - reference1) / (1 + gains.setpoint_time)
    reference2 += (setpoint2 - reference2) / (1 + gains.setpoint_time)
    integral1, force1 = step_roll(
        gains[:4], integral1, reference1, tension1, line_speed - speed1, -line_force
    )
    integral2, force2 = step_roll(
        gains[4:8], integral2, reference2, tension2, speed2 - line_speed, line_force
    )
    next_state = (integral1, integral2, reference1, reference2, acceleration, line_speed)
    return next_state, (-force1, force2)


BASELINE = Baseline(
    "cascade PI with feedforward",
    step_controller,
    initial_state=(0.0, 0.0, 0.0, 0.0, 0.0, math.nan),
    initial_gains=Gains(3e-4, 2e-5, 900.0, 1.0, 3e-4, 2e-5, 900.0, 1.0, 45.0, 8.0, 3.0, 3.0),
    # Tuned with --generations 100.
    tuned_gains=Gains(
        0.001412, 0.0003, 2548.0, 1.072, 0.001341, 0.0002118, 2237.0, 1.043,
        18.88, 1.545, 0.107, 8.88,
    ),
)  # fmt: skip
CASE = Case(plant, (BASELINE,))
