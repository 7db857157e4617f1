"""A two-wheeled balancing robot, with encoder counts, a biased gyro and a motor deadband.

The accelerometer's tilt reading includes the base's acceleration. The baseline is state feedback on
a complementary filter, with deadband compensation.
"""

import math
from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 0.01
SUBSTEP_COUNT = 4
GRAVITY = 9.81
BODY_MASS = 0.8
BASE_MASS = 0.3
BODY_INERTIA = 0.004
CENTER_HEIGHT = 0.08
WHEEL_RADIUS = 0.04
STALL_FORCE = 12.0
BACK_EMF_DAMPING = 8.0
DEADBAND = 0.08
COUNTS_PER_METER = 1500.0
FALL_ANGLE = 0.7
FALL_COST = 1000.0

# The diagonal of the mass matrix.
TOTAL_MASS = BODY_MASS + BASE_MASS
AXLE_INERTIA = BODY_INERTIA + BODY_MASS * CENTER_HEIGHT**2


def reset_state():
    tilt = np.random.uniform(-0.1, 0.1)
    gyro_bias = np.random.uniform(-0.05, 0.05)
    return (0.0, 0.0, tilt, 0.0, 0.0, gyro_bias, 0.0)


def observe_state(state):
    position, _, tilt, tilt_rate, acceleration, gyro_bias, setpoint = state
    accelerometer_tilt = tilt - np.arctan(acceleration / GRAVITY) + 0.02 * np.random.normal()
    gyro = tilt_rate + gyro_bias + 0.01 * np.random.normal()
    encoder = np.floor((position - WHEEL_RADIUS * tilt) * COUNTS_PER_METER)
    return (accelerometer_tilt, gyro, encoder, np.floor(setpoint * COUNTS_PER_METER))


def step_state(state, action):
    position, velocity, tilt, tilt_rate, _, gyro_bias, setpoint = state
    pwm = min(max(action[0], -1.0), 1.0)
    drive = np.sign(pwm) * max(abs(pwm) - DEADBAND, 0.0)
    previous_velocity = velocity
    substep = PERIOD / SUBSTEP_COUNT
    for _ in range(SUBSTEP_COUNT):
        motor_force = STALL_FORCE * drive - BACK_EMF_DAMPING * (velocity - WHEEL_RADIUS * tilt_rate)
        coupling = BODY_MASS * CENTER_HEIGHT * np.cos(tilt)
        force = motor_force + BODY_MASS * CENTER_HEIGHT * np.sin(tilt) * tilt_rate**2
        torque = BODY_MASS * GRAVITY * CENTER_HEIGHT * np.sin(tilt) - motor_force * WHEEL_RADIUS
        determinant = TOTAL_MASS * AXLE_INERTIA - coupling * coupling
        velocity += substep * (AXLE_INERTIA * force - coupling * torque) / determinant
        tilt_rate += substep * (TOTAL_MASS * torque - coupling * force) / determinant
        position += substep * velocity
        tilt += substep * tilt_rate
    acceleration = (velocity - previous_velocity) / PERIOD
    if np.random.random() < 0.002:
        setpoint = np.random.uniform(-0.5, 0.5)
    if np.random.random() < 0.003:
        tilt_rate += np.random.uniform(-1.0, 1.0)
    has_fallen = abs(tilt) > FALL_ANGLE
    cost = 10 * tilt**2 + (position - setpoint) ** 2 + 0.1 * pwm**2
    cost += FALL_COST if has_fallen else 0.0
    next_state = (position, velocity, tilt, tilt_rate, acceleration, gyro_bias, setpoint)
    return next_state, -cost, has_fallen


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["accelerometer_tilt", "gyro", "encoder", "encoder_setpoint"],
    outputs={"pwm": (-1.0, 1.0)},
    horizon=1000,
    period=PERIOD,
)


class Gains(NamedTuple):
    position: float
    velocity: float
    tilt: float
    tilt_rate: float
    tilt_filter: float
    velocity_filter: float
    deadband: float
    bias_filter: float


def step_controller(gains, state, observation):
    tilt, gyro_bias, velocity, previous_encoder = state
    accelerometer_tilt, gyro, encoder, encoder_setpoint = observation
    if math.isnan(previous_encoder):
        tilt = accelerometer_tilt
        previous_encoder = encoder
    tilt_rate = gyro - gyro_bias
    tilt += PERIOD * tilt_rate
    innovation = accelerometer_tilt - tilt
    tilt += gains.tilt_filter * innovation
    gyro_bias -= gains.bias_filter * innovation
    measured_velocity = (encoder - previous_encoder) / COUNTS_PER_METER / PERIOD
    velocity += min(gains.velocity_filter, 1.0) * (measured_velocity - velocity)
    position_error = (encoder - encoder_setpoint) / COUNTS_PER_METER
    demand = (
        gains.position * position_error
        + gains.velocity * velocity
        + gains.tilt * tilt
        + gains.tilt_rate * tilt_rate
    )
    pwm = clip_value(demand + gains.deadband * np.sign(demand), -1.0, 1.0)
    return (tilt, gyro_bias, velocity, encoder), pwm


BASELINE = Baseline(
    "state feedback",
    step_controller,
    initial_state=(0.0, 0.0, 0.0, math.nan),
    initial_gains=Gains(1.0, 1.7, 4.0, 0.35, 0.01, 0.5, 0.06, 0.002),
    tuned_gains=Gains(0.6008, 2.075, 3.71, 0.2302, 0.01456, 0.6855, 0.06334, 0.01524),
)
CASE = Case(plant, (BASELINE,))
