"""A synchronous buck converter, read through a 12-bit ADC, with an inductor current limit of 6 A.

The model is averaged over the switching period. Control runs at 50 kHz with one sample of delay,
and the load steps include overloads. The baseline is a voltage PI that sets a clamped reference for
a proportional current loop, with input voltage feedforward.
"""

from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, clip_value

PERIOD = 20e-6
SUBSTEP_COUNT = 4
INDUCTANCE = 150e-6
CAPACITANCE = 220e-6
RESISTANCE = 0.08
CURRENT_LIMIT = 6.0
MAX_CURRENT_REFERENCE = 5.3
MAX_COUNT = 4095
COUNTS_PER_VOLT = 4096 / 33.0
COUNTS_PER_AMPERE = 4096 / 20.0
ZERO_CURRENT_COUNT = 2048.0
PWM_PERIOD = 1700.0
MAX_COMPARE = 1615


def reset_state():
    input_voltage = np.random.uniform(18, 30)
    load_resistance = np.random.uniform(3, 30)
    setpoint = np.random.uniform(5, 12)
    return (0.0, 0.0, input_voltage, load_resistance, setpoint, 0.0)


def observe_state(state):
    current, voltage, input_voltage, _, setpoint, _ = state
    voltage_count = voltage * COUNTS_PER_VOLT + 1.5 * np.random.normal()
    current_count = ZERO_CURRENT_COUNT + current * COUNTS_PER_AMPERE + 3 * np.random.normal()
    input_count = input_voltage * COUNTS_PER_VOLT + 1.5 * np.random.normal()
    return (
        int(min(max(voltage_count, 0), MAX_COUNT)),
        int(min(max(current_count, 0), MAX_COUNT)),
        int(min(max(input_count, 0), MAX_COUNT)),
        int(setpoint * COUNTS_PER_VOLT),
    )


def step_state(state, action):
    current, voltage, input_voltage, load_resistance, setpoint, duty = state
    substep = PERIOD / SUBSTEP_COUNT
    for _ in range(SUBSTEP_COUNT):
        current += substep * (duty * input_voltage - voltage - RESISTANCE * current) / INDUCTANCE
        voltage += substep * (current - voltage / load_resistance) / CAPACITANCE
    has_load_step = np.random.random() < 1 / 150
    is_overload = np.random.random() < 0.15
    load_fraction = np.random.random()
    if has_load_step:
        load_resistance = 0.8 + 0.7 * load_fraction if is_overload else 3 + 27 * load_fraction
    overcurrent = abs(current) - CURRENT_LIMIT
    cost = abs(voltage - setpoint) + (20 + 100 * overcurrent if overcurrent > 0 else 0.0)
    next_duty = np.floor(action[0]) / PWM_PERIOD
    return (current, voltage, input_voltage, load_resistance, setpoint, next_duty), -cost, False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=dict.fromkeys(["vout_adc", "current_adc", "vin_adc", "vref_adc"], (0, MAX_COUNT)),
    outputs={"compare": (0, MAX_COMPARE)},
    horizon=600,
    period=PERIOD,
)


class Gains(NamedTuple):
    voltage_kp: float
    voltage_ki: float
    current_kp: float
    reference_limit: float


def step_controller(gains, integral, observation):
    voltage = observation[0] / COUNTS_PER_VOLT
    current = (observation[1] - ZERO_CURRENT_COUNT) / COUNTS_PER_AMPERE
    input_voltage = max(observation[2] / COUNTS_PER_VOLT, 1.0)
    error = observation[3] / COUNTS_PER_VOLT - voltage
    demand = gains.voltage_kp * error + integral
    reference_limit = min(gains.reference_limit, MAX_CURRENT_REFERENCE)
    reference = clip_value(demand, -reference_limit, reference_limit)
    if reference == demand:
        integral += gains.voltage_ki * error
    duty = (voltage + gains.current_kp * (reference - current)) / input_voltage
    return integral, clip_value(duty * PWM_PERIOD, 0.0, MAX_COMPARE)


BASELINE = Baseline(
    "cascade PI",
    step_controller,
    initial_state=0.0,
    initial_gains=Gains(1.0, 0.03, 1.8, 5.2),
    tuned_gains=Gains(3.554, 0.3507, 2.963, 5.3),
)
CASE = Case(plant, (BASELINE,))
