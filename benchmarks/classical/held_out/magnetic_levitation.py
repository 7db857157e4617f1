"""A steel ball suspended below an electromagnet, with the coil's voltage as the output.

The gap is in mm. The force is proportional to (current / gap)², and the coil's inductance limits
how fast it can change. The ball's mass varies between episodes, and a vertical force changes at
random steps. The baseline is a cascade: a gap PID with a set-point filter and gravity feedforward
sets the reference of a proportional current loop.
"""

import math
from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 0.002
SUBSTEP_COUNT = 4
GRAVITY = 9810.0
AMPERES_PER_MILLIMETER = 0.14
"""The current that holds a ball of nominal mass, divided by the gap."""
INDUCTANCE = 0.25
RESISTANCE = 10.0
MAX_VOLTAGE = 24.0
MIN_GAP = 2.0
MAX_GAP = 16.0
CONTACT_COST = 3000.0


def reset_state():
    setpoint = np.random.uniform(6, 10)
    gap = setpoint + np.random.uniform(-0.5, 0.5)
    relative_mass = np.random.uniform(0.9, 1.1)
    return (gap, 0.0, AMPERES_PER_MILLIMETER * gap, relative_mass, 0.0, setpoint)


def observe_state(state):
    gap = state[0] + 0.01 * np.random.normal()
    current = state[2] + 0.004 * np.random.normal()
    return (gap, current, state[5])


def step_state(state, action):
    gap, velocity, current, relative_mass, disturbance, setpoint = state
    substep = PERIOD / SUBSTEP_COUNT
    for _ in range(SUBSTEP_COUNT):
        current += substep * (action[0] - RESISTANCE * current) / INDUCTANCE
        lift = (current / (AMPERES_PER_MILLIMETER * gap)) ** 2
        velocity += substep * GRAVITY * (1 + (disturbance - lift) / relative_mass)
        gap = min(max(gap + substep * velocity, MIN_GAP), MAX_GAP)
    has_contact = not MIN_GAP < gap < MAX_GAP
    cost = abs(gap - setpoint) + 0.002 * (action[0] - RESISTANCE * current) ** 2
    cost += CONTACT_COST if has_contact else 0.0
    if np.random.random() < 0.008:
        disturbance = np.random.uniform(-0.08, 0.08)
    if np.random.random() < 0.004:
        setpoint = np.random.uniform(6, 10)
    return (gap, velocity, current, relative_mass, disturbance, setpoint), -cost, has_contact


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["gap", "current", "gap_setpoint"],
    outputs={"voltage": (0.0, MAX_VOLTAGE)},
    horizon=750,
    period=PERIOD,
)


class Gains(NamedTuple):
    """Times are in steps."""

    kp: float
    ki: float
    kd: float
    filter_time: float
    tracking_time: float
    setpoint_time: float
    gravity_feedforward: float
    current_kp: float
    resistance: float


def step_controller(gains, state, observation):
    integral, derivative, reference, previous_gap = state
    gap, current, setpoint = observation
    if math.isnan(previous_gap):
        previous_gap = gap
        reference = gap
    reference += (setpoint - reference) / (1 + gains.setpoint_time)
    derivative += (gap - previous_gap - derivative) / (1 + gains.filter_time)
    error = gap - reference
    integral += gains.ki * error
    current_reference = gains.gravity_feedforward * gap
    current_reference += gains.kp * error + integral + gains.kd * derivative
    demand = gains.resistance * current + gains.current_kp * (current_reference - current)
    voltage = clip_value(demand, 0.0, MAX_VOLTAGE)
    integral += (voltage - demand) / gains.current_kp / (1 + gains.tracking_time)
    return (integral, derivative, reference, gap), voltage


BASELINE = Baseline(
    "cascade PID with feedforward",
    step_controller,
    initial_state=(0.0, 0.0, 0.0, math.nan),
    initial_gains=Gains(0.12, 0.002, 2.2, 0.5, 50.0, 30.0, 0.14, 70.0, 10.0),
    tuned_gains=Gains(0.4024, 0.02744, 3.385, 1.2, 156.5, 15.23, 0.1507, 71.32, 5.545),
)
CASE = Case(plant, (BASELINE,))
