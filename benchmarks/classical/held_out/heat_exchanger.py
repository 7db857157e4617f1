"""The outlet temperature of a steam heater, whose water flow and inlet temperature are measured.

Temperatures are in °C, the flow in kg/s and powers in kW. The water passes three mixed cells, then
a pipe to the sensor. The valve is rate-limited and nonlinear, and the steam pressure is unmeasured.
The baseline is energy-balance feedforward with a lead-lag filter, a PID trim with back-calculation,
and the inverse of the valve's characteristic.
"""

import math
from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 1.0
SPECIFIC_HEAT = 4.18
CELL_COUNT = 3
CELL_MASS = 10.0
CELL_CONDUCTANCE = 4.0
WALL_CAPACITY = 150.0
MAX_POWER = 1000.0
VALVE_EXPONENT = 1.5
VALVE_LAG = 3.0
MAX_VALVE_RATE = 0.06
PIPE_DELAY = 4

# Indices of the state vector. The cells and then the pipe's delay line follow the inlet.
WALL, VALVE, FLOW, FLOW_TARGET, PRESSURE, SETPOINT, INLET = range(7)
OUTLET = INLET + CELL_COUNT
SENSOR = OUTLET + PIPE_DELAY


def reset_state():
    x = np.zeros(SENSOR + 1)
    x[FLOW] = np.random.uniform(1.5, 3.2)
    x[FLOW_TARGET] = x[FLOW]
    x[PRESSURE] = np.random.uniform(0.85, 1.1)
    x[SETPOINT] = np.random.uniform(55, 70)
    x[INLET] = np.random.uniform(12, 24)
    rise = x[SETPOINT] + np.random.uniform(-4, 4) - x[INLET]
    for cell in range(1, CELL_COUNT + PIPE_DELAY + 1):
        x[INLET + cell] = x[INLET] + rise * min(cell / CELL_COUNT, 1.0)
    power = SPECIFIC_HEAT * x[FLOW] * rise
    x[WALL] = x[INLET + 2] + power / (CELL_COUNT * CELL_CONDUCTANCE)
    x[VALVE] = (power / (MAX_POWER * x[PRESSURE])) ** (1 / VALVE_EXPONENT)
    return x


def observe_state(x):
    return (
        x[SENSOR] + 0.1 * np.random.normal(),
        x[FLOW] + 0.015 * np.random.normal(),
        x[INLET] + 0.1 * np.random.normal(),
        x[SETPOINT],
    )


def step_state(x, action):
    valve_rate = min(max((action[0] - x[VALVE]) / VALVE_LAG, -MAX_VALVE_RATE), MAX_VALVE_RATE)
    x[VALVE] += PERIOD * valve_rate
    x[FLOW] += PERIOD * (x[FLOW_TARGET] - x[FLOW]) / 8
    for index in range(SENSOR, OUTLET, -1):
        x[index] = x[index - 1]
    wall_power = MAX_POWER * x[PRESSURE] * x[VALVE] ** VALVE_EXPONENT
    for index in range(OUTLET, INLET, -1):
        cell_power = CELL_CONDUCTANCE * (x[WALL] - x[index])
        wall_power -= cell_power
        advection = x[FLOW] * (x[index - 1] - x[index])
        x[index] += PERIOD * (advection + cell_power / SPECIFIC_HEAT) / CELL_MASS
    x[WALL] += PERIOD * wall_power / WALL_CAPACITY
    cost = abs(x[OUTLET] - x[SETPOINT]) + 10 * abs(valve_rate)
    if np.random.random() < 0.012:
        x[FLOW_TARGET] = np.random.uniform(1.5, 3.2)
    if np.random.random() < 0.005:
        x[INLET] = np.random.uniform(12, 24)
    if np.random.random() < 0.005:
        x[PRESSURE] = np.random.uniform(0.85, 1.1)
    if np.random.random() < 0.003:
        x[SETPOINT] = np.random.uniform(55, 70)
    return x, -cost, False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["outlet_temperature", "flow", "inlet_temperature", "setpoint"],
    outputs={"steam_valve": (0.0, 1.0)},
    horizon=600,
    period=PERIOD,
)


class Gains(NamedTuple):
    """Times are in steps. The PID's output is a fraction of MAX_POWER."""

    kp: float
    ki: float
    kd: float
    filter_time: float
    tracking_time: float
    feedforward: float
    lead_ratio: float
    lag_time: float


def step_controller(gains, state, observation):
    integral, derivative, lagged_duty, previous_temperature = state
    temperature, flow, inlet_temperature, setpoint = observation
    duty = gains.feedforward * SPECIFIC_HEAT * flow * (setpoint - inlet_temperature) / MAX_POWER
    if math.isnan(previous_temperature):
        previous_temperature = temperature
        lagged_duty = duty
    lagged_duty += (duty - lagged_duty) / (1 + gains.lag_time)
    derivative += (temperature - previous_temperature - derivative) / (1 + gains.filter_time)
    error = setpoint - temperature
    integral += gains.ki * error
    demand = lagged_duty + gains.lead_ratio * (duty - lagged_duty)
    demand += gains.kp * error + integral - gains.kd * derivative
    power_fraction = clip_value(demand, 0.0, 1.0)
    integral += (power_fraction - demand) / (1 + gains.tracking_time)
    return (integral, derivative, lagged_duty, temperature), power_fraction ** (1 / VALVE_EXPONENT)


BASELINE = Baseline(
    "PID with feedforward",
    step_controller,
    initial_state=(0.0, 0.0, 0.0, math.nan),
    initial_gains=Gains(0.01, 0.0003, 0.04, 2.0, 20.0, 1.0, 1.5, 10.0),
    tuned_gains=Gains(0.03233, 0.001204, 0.1841, 0.2927, 3.177, 0.9193, 16.38, 0.7569),
)
CASE = Case(plant, (BASELINE,))
