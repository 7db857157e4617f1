"""A quadrotor's roll, pitch, yaw rate and altitude, controlled through four motors at 100 Hz.

The motors lag, and their thrust is quadratic. The mass and the center of gravity vary between
episodes. The baseline is a PID controller for each axis, followed by a mixer.
"""

from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 0.01
MAX_THRUST = 8.0
ARM_LENGTH = 0.11
MOTOR_LAG = 0.04
CRASH_ANGLE = 1.2
CRASH_COST = 5000.0

# Indices of the state vector.
ROLL, PITCH, ROLL_RATE, PITCH_RATE, YAW_RATE, ALTITUDE, CLIMB_RATE = range(7)
ROTOR1, ROTOR2, ROTOR3, ROTOR4 = range(7, 11)
ROLL_SETPOINT, PITCH_SETPOINT, YAW_RATE_SETPOINT, ALTITUDE_SETPOINT = range(11, 15)
MASS, ROLL_TORQUE_BIAS, PITCH_TORQUE_BIAS = range(15, 18)


def reset_state():
    x = np.zeros(18)
    x[ROLL] = np.random.uniform(-0.2, 0.2)
    x[PITCH] = np.random.uniform(-0.2, 0.2)
    x[ALTITUDE] = 5.0
    x[ROTOR1 : ROTOR4 + 1] = 0.55
    x[ALTITUDE_SETPOINT] = np.random.uniform(4, 6)
    x[MASS] = np.random.uniform(0.9, 1.2)
    x[ROLL_TORQUE_BIAS] = np.random.uniform(-0.03, 0.03)
    x[PITCH_TORQUE_BIAS] = np.random.uniform(-0.03, 0.03)
    return x


def observe_state(x):
    return (
        x[ROLL] + 0.005 * np.random.normal(),
        x[PITCH] + 0.005 * np.random.normal(),
        x[ROLL_RATE] + 0.02 * np.random.normal(),
        x[PITCH_RATE] + 0.02 * np.random.normal(),
        x[YAW_RATE] + 0.02 * np.random.normal(),
        x[ALTITUDE] + 0.02 * np.random.normal(),
        x[CLIMB_RATE] + 0.03 * np.random.normal(),
        x[ROLL_SETPOINT],
        x[PITCH_SETPOINT],
        x[YAW_RATE_SETPOINT],
        x[ALTITUDE_SETPOINT],
    )


def step_state(x, action):
    for motor in range(4):
        x[ROTOR1 + motor] += PERIOD / MOTOR_LAG * (action[motor] - x[ROTOR1 + motor])
    thrust1 = MAX_THRUST * x[ROTOR1] ** 2
    thrust2 = MAX_THRUST * x[ROTOR2] ** 2
    thrust3 = MAX_THRUST * x[ROTOR3] ** 2
    thrust4 = MAX_THRUST * x[ROTOR4] ** 2
    roll_torque = ARM_LENGTH * (thrust1 - thrust2 - thrust3 + thrust4) + x[ROLL_TORQUE_BIAS]
    pitch_torque = ARM_LENGTH * (thrust1 + thrust2 - thrust3 - thrust4) + x[PITCH_TORQUE_BIAS]
    yaw_torque = 0.016 * (thrust1 - thrust2 + thrust3 - thrust4) - 0.005 * x[YAW_RATE]
    roll_torque -= 0.008 * x[PITCH_RATE] * x[YAW_RATE]
    pitch_torque += 0.008 * x[ROLL_RATE] * x[YAW_RATE]
    x[ROLL_RATE] += PERIOD * roll_torque / 0.01
    x[PITCH_RATE] += PERIOD * pitch_torque / 0.01
    x[YAW_RATE] += PERIOD * yaw_torque / 0.018
    coupled_rate = x[PITCH_RATE] * np.sin(x[ROLL]) + x[YAW_RATE] * np.cos(x[ROLL])
    x[ROLL] += PERIOD * (x[ROLL_RATE] + np.tan(x[PITCH]) * coupled_rate)
    x[PITCH] += PERIOD * (x[PITCH_RATE] * np.cos(x[ROLL]) - x[YAW_RATE] * np.sin(x[ROLL]))
    lift = (thrust1 + thrust2 + thrust3 + thrust4) * np.cos(x[ROLL]) * np.cos(x[PITCH])
    x[CLIMB_RATE] += PERIOD * (lift / x[MASS] - 9.81 - 0.2 * x[CLIMB_RATE])
    x[ALTITUDE] += PERIOD * x[CLIMB_RATE]
    cost = (
        3 * abs(x[ROLL] - x[ROLL_SETPOINT])
        + 3 * abs(x[PITCH] - x[PITCH_SETPOINT])
        + 0.5 * abs(x[YAW_RATE] - x[YAW_RATE_SETPOINT])
        + abs(x[ALTITUDE] - x[ALTITUDE_SETPOINT])
    )
    if np.random.random() < 0.005:
        x[ROLL_SETPOINT] = np.random.uniform(-0.3, 0.3)
        x[PITCH_SETPOINT] = np.random.uniform(-0.3, 0.3)
        x[YAW_RATE_SETPOINT] = np.random.uniform(-1, 1)
        x[ALTITUDE_SETPOINT] = np.random.uniform(4, 6)
    has_crashed = abs(x[ROLL]) > CRASH_ANGLE or abs(x[PITCH]) > CRASH_ANGLE or x[ALTITUDE] < 0
    return x, -cost - (CRASH_COST if has_crashed else 0.0), has_crashed


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=[
        "roll", "pitch", "roll_rate", "pitch_rate", "yaw_rate", "altitude", "climb_rate",
        "roll_setpoint", "pitch_setpoint", "yaw_rate_setpoint", "altitude_setpoint",
    ],
    outputs={f"motor{number}": (0.0, 1.0) for number in range(1, 5)},
    horizon=600,
    period=PERIOD,
)  # fmt: skip


class Gains(NamedTuple):
    attitude_kp: float
    attitude_kd: float
    attitude_ki: float
    yaw_rate_kp: float
    altitude_kp: float
    altitude_kd: float
    altitude_ki: float
    hover_throttle: float


def step_controller(gains, state, observation):
    roll_integral, pitch_integral, altitude_integral = state
    roll_error = observation[7] - observation[ROLL]
    pitch_error = observation[8] - observation[PITCH]
    yaw_rate_error = observation[9] - observation[YAW_RATE]
    altitude_error = observation[10] - observation[ALTITUDE]
    roll_integral += PERIOD * gains.attitude_ki * roll_error
    pitch_integral += PERIOD * gains.attitude_ki * pitch_error
    altitude_integral += PERIOD * gains.altitude_ki * altitude_error
    altitude_integral = clip_value(altitude_integral, -0.1, 0.1)
    roll = gains.attitude_kp * roll_error - gains.attitude_kd * observation[ROLL_RATE]
    roll += roll_integral
    pitch = gains.attitude_kp * pitch_error - gains.attitude_kd * observation[PITCH_RATE]
    pitch += pitch_integral
    yaw = clip_value(gains.yaw_rate_kp * yaw_rate_error, -0.2, 0.2)
    throttle = gains.hover_throttle + gains.altitude_kp * altitude_error
    throttle -= gains.altitude_kd * observation[CLIMB_RATE]
    throttle = clip_value(throttle + altitude_integral, 0.2, 0.85)
    action = (
        clip_value(throttle + roll + pitch + yaw, 0.0, 1.0),
        clip_value(throttle - roll + pitch - yaw, 0.0, 1.0),
        clip_value(throttle - roll - pitch + yaw, 0.0, 1.0),
        clip_value(throttle + roll - pitch - yaw, 0.0, 1.0),
    )
    return (roll_integral, pitch_integral, altitude_integral), action


BASELINE = Baseline(
    "PIDs and a mixer",
    step_controller,
    initial_state=(0.0, 0.0, 0.0),
    initial_gains=Gains(0.25, 0.04, 0.1, 0.1, 0.2, 0.12, 0.05, 0.57),
    tuned_gains=Gains(2.38, 0.1883, 0.438, 0.7067, 5.51, 1.067, 0.0002083, 0.5643),
)
CASE = Case(plant, (BASELINE,))
