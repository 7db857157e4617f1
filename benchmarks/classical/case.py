"""The declaration of a benchmark case, and the arithmetic that its controllers share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from numba.extending import register_jitable

import hardwire
from benchmarks.closed_loop import ControllerStep

type Gains = Any
"""A named tuple of positive floats. Signs belong to the control law, so tuning can use logs."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """A classical controller in floating point."""

    name: str
    step_controller: ControllerStep
    initial_state: Any
    initial_gains: Gains
    """An engineer's first estimate, from which tuning starts."""
    tuned_gains: Gains
    build_parameters: Callable[[Gains], Any] = lambda gains: gains
    """Converts gains to the first argument of `step_controller`."""


@dataclass(frozen=True, eq=False)
class Case:
    """A plant or an environment class, with its baselines. The best baseline is the reference."""

    source: hardwire.Plant | type[gym.Env]
    baselines: tuple[Baseline, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `hardwire.learn` that state the problem. None of them tunes the learner."""


@register_jitable
def clip_value(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
