"""A two-stage heat pump that heats a room through a floor slab, under a time-of-use tariff.

The cost is the energy price, plus discomfort and compressor starts. A stage must last 20 minutes.
The baseline is two-stage hysteresis, offset by the price and the outdoor temperature.
"""

from typing import NamedTuple

import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case

PERIOD = 300.0
HOURS_PER_STEP = PERIOD / 3600
DWELL_STEP_COUNT = 4
KILOWATTS_PER_STAGE = 4.5
STANDARD_PRICE = 0.25
START_COST = 0.03


def reset_state():
    setpoint = np.random.uniform(20, 22)
    outdoor = np.random.uniform(-8, 10)
    room = setpoint + np.random.uniform(-1, 1)
    slab = room + 0.15 * (room - outdoor)
    hour = np.random.uniform(0, 24)
    return (room, slab, hour, outdoor, outdoor, STANDARD_PRICE, setpoint, 0.0)


def observe_state(state):
    room, _, _, _, outdoor, price, setpoint, _ = state
    return (np.round((room + 0.03 * np.random.normal()) * 16) / 16, setpoint, outdoor, price)


def step_state(state, action):
    room, slab, hour, mean_outdoor, outdoor, price, setpoint, previous_stage = state
    stage = float(action[0])
    heat = KILOWATTS_PER_STAGE * stage
    cop = max(1.5, 3.6 + 0.08 * outdoor - 0.05 * (slab - 25) - (0.5 if stage == 2 else 0.0))
    solar_heat = max(0.0, np.sin((hour - 7) * np.pi / 10)) if 7 < hour < 17 else 0.0
    slab += HOURS_PER_STEP * (heat - 1.2 * (slab - room)) / 6.0
    room += HOURS_PER_STEP * (1.2 * (slab - room) - 0.2 * (room - outdoor) + solar_heat) / 2.5
    cost = price * heat / cop * HOURS_PER_STEP
    cost += 0.5 * HOURS_PER_STEP * max(abs(room - setpoint) - 0.5, 0.0) ** 2
    cost += START_COST if stage > 0 and previous_stage == 0 else 0.0
    hour = (hour + HOURS_PER_STEP) % 24
    mean_outdoor += 0.05 * np.random.normal()
    outdoor = mean_outdoor + 4 * np.sin((hour - 9) * np.pi / 12)
    price = 0.12 if hour < 6 else 0.50 if 16 <= hour < 20 else STANDARD_PRICE
    return (room, slab, hour, mean_outdoor, outdoor, price, setpoint, stage), -cost, False


plant = hardwire.Plant(
    reset_state,
    observe_state,
    step_state,
    inputs=["room", "setpoint", "outdoor", "price"],
    outputs={"compressor": ["off", "low", "high"]},
    horizon=864,
    period=PERIOD,
)


class Gains(NamedTuple):
    hysteresis: float
    second_stage_offset: float
    price: float
    outdoor: float
    setpoint_offset: float


def step_controller(gains, state, observation):
    stage, steps_in_stage = state
    room, setpoint, outdoor, price = observation
    demand = setpoint - gains.setpoint_offset - room
    demand -= gains.price * (price - STANDARD_PRICE) + gains.outdoor * outdoor
    low_threshold = -gains.hysteresis if stage >= 1 else gains.hysteresis
    high_threshold = -gains.hysteresis if stage == 2 else gains.hysteresis
    if demand - gains.second_stage_offset > high_threshold:
        requested_stage = 2
    else:
        requested_stage = 1 if demand > low_threshold else 0
    steps_in_stage += 1
    if requested_stage != stage and steps_in_stage >= DWELL_STEP_COUNT:
        stage = requested_stage
        steps_in_stage = 0
    return (stage, steps_in_stage), stage


BASELINE = Baseline(
    "hysteresis",
    step_controller,
    initial_state=(0, 0),
    initial_gains=Gains(0.15, 0.6, 3.0, 0.02, 0.2),
    tuned_gains=Gains(0.03225, 0.7825, 1.039, 0.02042, 0.06769),
)
CASE = Case(plant, (BASELINE,), options={"dwell": "20min"})
