"""Gaines and Quarmby's boat: `hardwire learn examples/boat.py:boat --method competition`.

The boat crosses a river 1,000 ft wide to the terminal opposite, at 5 ft/s in a current of 1 ft/s,
and turns 5° upstream or downstream every 125 ft. If it lands elsewhere, it follows the bank to the
terminal. The reward is the negative elapsed time. The minimum crossing time is 205.46 s with these
turns, and 204.12 s with unconstrained steering.
"""

import math
from collections.abc import Sequence

import hardwire

RIVER_WIDTH = 1000.0  # ft
STEP_DISTANCE = 125.0  # ft
BOAT_SPEED = 5.0  # ft/s
CURRENT_SPEED = 1.0  # ft/s
TURN_ANGLE = 5.0  # degrees

State = tuple[float, float, float]


def reset() -> State:
    return (0.0, 0.0, 0.0)


def observe(state: State) -> tuple[float, float]:
    distance, angle, _drift = state
    return (distance, angle)


def step(state: State, action: Sequence[int]) -> tuple[State, float, bool]:
    distance, angle, drift = state
    angle += TURN_ANGLE if action[0] == 1 else -TURN_ANGLE
    seconds = STEP_DISTANCE / (BOAT_SPEED * math.cos(math.radians(angle)))
    drift += seconds * (CURRENT_SPEED - BOAT_SPEED * math.sin(math.radians(angle)))
    distance += STEP_DISTANCE
    has_landed = distance >= RIVER_WIDTH
    if has_landed:
        bank_speed = BOAT_SPEED - CURRENT_SPEED if drift > 0 else BOAT_SPEED + CURRENT_SPEED
        seconds += abs(drift) / bank_speed
    return (distance, angle, drift), -seconds, has_landed


boat = hardwire.Plant(
    reset,
    observe,
    step,
    inputs=["distance", "angle"],
    outputs={"turn": ["downstream", "upstream"]},
    safe={"turn": "upstream"},
    horizon=8,
)
