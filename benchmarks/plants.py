"""Set-point plants with saturation, noise, an unmeasured load, and dead time or a nonlinearity.

The observation is the measurement and the set point, and the reward is the negative absolute error.
The load and the set point change at random steps. In a plant with dead time, the state ends with a
delay line of past actions, oldest first.
"""

import math
from collections.abc import Sequence

import numpy as np
from numba.extending import register_jitable

import hardwire

State = tuple[float, ...]
StepResult = tuple[State, float, bool]

# An extruder barrel, in °C, with a heater in percent. It is lag-dominant: the time constants are
# 300 s and 30 s, and the dead time is 20 s. The load is the heat that the melt removes, in percent
# of the heater's power.

BARREL_DELAY_LINE = (0.0,) * 4


def reset_barrel() -> State:
    setpoint = np.random.uniform(140, 220)
    temperature = setpoint - np.random.uniform(0, 40)
    return (temperature, 0.0, np.random.uniform(0, 20), setpoint, *BARREL_DELAY_LINE)


def observe_barrel(state: State) -> tuple[float, float]:
    return (state[0] + 0.2 * np.random.normal(), state[3])


def step_barrel(state: State, action: Sequence[float]) -> StepResult:
    temperature, heat, load, setpoint, delayed_action = state[:5]
    if np.random.random() < 0.01:
        load = np.random.uniform(0, 20)
    if np.random.random() < 0.003:
        setpoint = np.random.uniform(140, 220)
    heat += (delayed_action - heat) * 5 / 30
    temperature += (3.5 * (heat - load) - (temperature - 25)) * 5 / 300
    next_state = (temperature, heat, load, setpoint, *state[5:], action[0])
    return next_state, -abs(temperature - setpoint), False


barrel = hardwire.Plant(
    reset_barrel,
    observe_barrel,
    step_barrel,
    inputs=["temperature", "setpoint"],
    outputs={"heater": (0.0, 100.0)},
    horizon=400,
    period=5.0,
)

# A tank of 1.5 m² and 3 m, in meters, filled through a valve of 40 L/s with a lag of 5 s and a dead
# time of 6 s. It is an integrating process: the load is a pump whose outflow is independent of the
# level.

TANK_DELAY_LINE = (0.0,) * 3


def reset_tank() -> State:
    setpoint = np.random.uniform(1, 2)
    level = setpoint + np.random.uniform(-0.4, 0.4)
    return (level, 0.0, np.random.uniform(0.008, 0.03), setpoint, *TANK_DELAY_LINE)


def observe_tank(state: State) -> tuple[float, float]:
    return (state[0] + 0.005 * np.random.normal(), state[3])


def step_tank(state: State, action: Sequence[float]) -> StepResult:
    level, inflow, outflow, setpoint, delayed_action = state[:5]
    if np.random.random() < 0.01:
        outflow = np.random.uniform(0.008, 0.03)
    if np.random.random() < 0.003:
        setpoint = np.random.uniform(1, 2)
    inflow += (0.04 * delayed_action - inflow) * 2 / 5
    level = min(max(level + (inflow - outflow) * 2 / 1.5, 0.0), 3.0)
    next_state = (level, inflow, outflow, setpoint, *state[5:], action[0])
    return next_state, -abs(level - setpoint), False


tank = hardwire.Plant(
    reset_tank,
    observe_tank,
    step_tank,
    inputs=["level", "setpoint"],
    outputs={"valve": (0.0, 1.0)},
    horizon=400,
    period=2.0,
)

# An additive, in parts per million, dosed in kg/s onto a belt that carries 2.5 kg/s. It is
# dead-time-dominant: the belt delays by 36 s, and the mixer's time constant is 9 s. The load is the
# background concentration in the feed.

CONVEYOR_DELAY_LINE = (0.0,) * 12


def reset_conveyor() -> State:
    background = np.random.uniform(200, 1200)
    return (background, background, np.random.uniform(2000, 4500), *CONVEYOR_DELAY_LINE)


def observe_conveyor(state: State) -> tuple[float, float]:
    return (state[0] + 25 * np.random.normal(), state[2])


def step_conveyor(state: State, action: Sequence[float]) -> StepResult:
    content, background, setpoint, delayed_action = state[:4]
    if np.random.random() < 0.01:
        background = np.random.uniform(200, 1200)
    if np.random.random() < 0.003:
        setpoint = np.random.uniform(2000, 4500)
    content += (background + 1e6 * delayed_action / 2.5 - content) * 3 / 9
    next_state = (content, background, setpoint, *state[4:], action[0])
    return next_state, -abs(content - setpoint), False


conveyor = hardwire.Plant(
    reset_conveyor,
    observe_conveyor,
    step_conveyor,
    inputs=["content", "setpoint"],
    outputs={"dose": (0.0, 0.012)},
    horizon=400,
    period=3.0,
)

PROCESS_PLANTS = {"barrel": barrel, "tank": tank, "conveyor": conveyor}

# An acid stream, neutralized in a stirred tank with a dead time of two steps. The state is the
# excess of base, and the titration curve is a hundred times steeper near pH 7 than at its ends.


@register_jitable
def compute_ph(excess: float) -> float:
    return 7 + math.asinh(excess / 0.02) / 1.5


def reset_ph() -> State:
    return (-0.3, np.random.uniform(0.3, 0.6), np.random.uniform(5.5, 8.5), 0.0, 0.0)


def observe_ph(state: State) -> tuple[float, float]:
    return (compute_ph(state[0]) + 0.02 * np.random.normal(), state[2])


def step_ph(state: State, action: Sequence[float]) -> StepResult:
    excess, acid, setpoint, delayed_action, next_delayed_action = state
    if np.random.random() < 0.01:
        acid = np.random.uniform(0.3, 0.6)
    if np.random.random() < 0.008:
        setpoint = np.random.uniform(5.5, 8.5)
    excess += (delayed_action - acid - excess) / 15
    next_state = (excess, acid, setpoint, next_delayed_action, action[0])
    return next_state, -abs(compute_ph(excess) - setpoint), False


ph = hardwire.Plant(
    reset_ph, observe_ph, step_ph,
    inputs=["ph", "setpoint"], outputs={"base": (0.0, 1.0)}, horizon=400, period=2.0,
)  # fmt: skip

# A linear slide, in meters, with a force-limited drive, Coulomb friction and a constant load.


def reset_slide() -> State:
    return (0.0, 0.0, np.random.uniform(-0.1, 0.1), np.random.uniform(-1, 1))


def observe_slide(state: State) -> tuple[float, float]:
    return (state[0] + 0.001 * np.random.normal(), state[3])


def step_slide(state: State, action: Sequence[float]) -> StepResult:
    position, speed, load, setpoint = state
    if np.random.random() < 0.008:
        setpoint = np.random.uniform(-1, 1)
    speed += 0.05 * 2 * (action[0] + load)
    speed = math.copysign(max(abs(speed) - 0.05 * 2 * 0.15, 0.0), speed)
    position += 0.05 * speed
    return (position, speed, load, setpoint), -abs(position - setpoint), False


slide = hardwire.Plant(
    reset_slide, observe_slide, step_slide,
    inputs=["position", "setpoint"], outputs={"force": (-1.0, 1.0)}, horizon=400, period=0.05,
)  # fmt: skip

PLANTS = PROCESS_PLANTS | {"ph": ph, "slide": slide}
