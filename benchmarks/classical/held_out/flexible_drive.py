"""Speed control of a load on a flexible shaft, with backlash and a resonance near 32 Hz.

Speeds are in rad/s and torques in N·m. Only the motor's speed is measured, but the cost is on the
load's. The load's inertia varies between episodes, and its torque changes at random steps. The
baseline is a PID controller with a set-point weight, a notch filter and back-calculation.
"""

import math
from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 0.002
SUBSTEP_COUNT = 4
MOTOR_INERTIA = 0.002
STIFFNESS = 60.0
SHAFT_DAMPING = 0.01
HALF_BACKLASH = 0.002
VISCOUS_FRICTION = 0.004
TORQUE_LAG = 0.003
MAX_TORQUE = 6.0


def reset_state():
    load_inertia = np.random.uniform(0.004, 0.008)
    load_torque = np.random.uniform(-2, 2)
    setpoint = np.random.uniform(-20, 20)
    return (0.0, 0.0, 0.0, 0.0, 0.0, load_inertia, load_torque, setpoint)


def observe_state(state):
    return (state[0] + 0.15 * np.random.normal(), state[7])


def step_state(state, action):
    motor_speed, load_speed, twist, torque, command, load_inertia, load_torque, setpoint = state
    substep = PERIOD / SUBSTEP_COUNT
    for _ in range(SUBSTEP_COUNT):
        torque += substep * (command - torque) / TORQUE_LAG
        elastic_twist = twist - min(max(twist, -HALF_BACKLASH), HALF_BACKLASH)
        shaft_torque = STIFFNESS * elastic_twist + SHAFT_DAMPING * (motor_speed - load_speed)
        motor_speed += substep * (torque - shaft_torque) / MOTOR_INERTIA
        resistance = load_torque + VISCOUS_FRICTION * load_speed
        load_speed += substep * (shaft_torque - resistance) / load_inertia
        twist += substep * (motor_speed - load_speed)
    cost = abs(load_speed - setpoint) + 0.05 * (action[0] - command) ** 2
    if np.random.random() < 0.008:
        load_torque = np.random.uniform(-2, 2)
    if np.random.random() < 0.004:
        setpoint = np.random.uniform(-20, 20)
    speeds = (motor_speed, load_speed)
    return (*speeds, twist, torque, action[0], load_inertia, load_torque, setpoint), -cost, False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["motor_speed", "speed_setpoint"],
    outputs={"torque": (-MAX_TORQUE, MAX_TORQUE)},
    horizon=750,
    period=PERIOD,
)


class Gains(NamedTuple):
    """Times are in steps, and `notch_frequency` is in rad/s."""

    kp: float
    ki: float
    kd: float
    filter_time: float
    tracking_time: float
    setpoint_weight: float
    notch_frequency: float
    zero_damping: float
    pole_damping: float


def build_parameters(gains):
    """Return `gains` and the notch's biquad, from the bilinear transform with prewarping."""
    angle = min(gains.notch_frequency * PERIOD, 0.95 * math.pi)
    zero_term = gains.zero_damping * math.sin(angle)
    pole_term = gains.pole_damping * math.sin(angle)
    coefficients = (1 + zero_term, -2 * math.cos(angle), 1 - zero_term, 1 - pole_term)
    return gains, tuple(coefficient / (1 + pole_term) for coefficient in coefficients)


def step_controller(parameters, state, observation):
    gains, (b0, b1, b2, a2) = parameters
    integral, derivative, previous_speed, notch1, notch2 = state
    speed, setpoint = observation
    derivative += (speed - previous_speed - derivative) / (1 + gains.filter_time)
    integral += gains.ki * (setpoint - speed)
    demand = gains.kp * (gains.setpoint_weight * setpoint - speed) + integral
    demand -= gains.kd * derivative
    # Transposed direct form II. A notch has a1 = b1.
    filtered_demand = b0 * demand + notch1
    notch1 = b1 * (demand - filtered_demand) + notch2
    notch2 = b2 * demand - a2 * filtered_demand
    torque = clip_value(filtered_demand, -MAX_TORQUE, MAX_TORQUE)
    integral += (torque - filtered_demand) / (1 + gains.tracking_time)
    return (integral, derivative, speed, notch1, notch2), torque


BASELINE = Baseline(
    "PID with a notch",
    step_controller,
    initial_state=(0.0, 0.0, 0.0, 0.0, 0.0),
    initial_gains=Gains(0.25, 0.006, 0.1, 1.0, 5.0, 0.7, 200.0, 0.3, 0.5),
    tuned_gains=Gains(0.8305, 0.03408, 1.131, 0.0756, 15.1, 0.652, 409.5, 0.2522, 0.381),
    build_parameters=build_parameters,
)
CASE = Case(plant, (BASELINE,))
