"""The number of steps that each layer of a wrapped environment takes per step of the machine."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import Simulator
from hardwire.sources.gymnasium.wrappers import (
    get_max_episode_steps,
    is_single_step,
    repeats_actions,
)

_EPISODE_COUNT = 3
_STEPS_PER_EPISODE = 8
_STEP_RESULT_LENGTH = 5


@dataclass(frozen=True)
class StepRatio:
    """The minimum and maximum number of a layer's steps in one step of the machine."""

    minimum: int = 1
    maximum: int = 1
    forwards_rewards: bool = False
    """Whether its rewards and the next inner layer's had equal sums in every measured step."""

    @property
    def constant(self) -> int | None:
        """The ratio, if it is constant and positive."""
        return self.minimum if 0 < self.minimum == self.maximum else None

    def convert_limit(self, limit: int | None) -> float:
        """Convert `limit`, in the layer's steps, to an upper bound in the machine's steps."""
        if limit is None or not self.minimum:
            return math.inf
        return math.ceil(limit / (self.constant or 1))


def measure_step_ratios(
    simulator: Simulator, layers: Sequence[Any], should_measure_unknown: bool
) -> list[StepRatio]:
    """Return the step ratio of each of `layers`, measured under random actions.

    Unless `should_measure_unknown` is true, an unknown wrapper is assumed to have a ratio of 1, and
    a time limit inside it is then an upper bound.
    """
    wrappers = layers[:-1]
    has_unknown = should_measure_unknown and not all(map(is_single_step, wrappers))
    if not (has_unknown or any(map(repeats_actions, wrappers))):
        return [StepRatio()] * len(layers)
    step_counts = np.zeros(len(layers), np.int64)
    rewards = np.zeros(len(layers))
    forwards_rewards = np.ones(len(layers), bool)
    complete_step_counts: list[Any] = []
    final_step_counts: list[Any] = []

    def instrument_step(index: int, step: Any) -> Any:
        def count_step(*arguments: Any, **keywords: Any) -> Any:
            if index == 0:
                step_counts.fill(0)  # A wrapper's reset may have taken steps.
                rewards.fill(0)
            step_counts[index] += 1
            result = step(*arguments, **keywords)
            if len(result) != _STEP_RESULT_LENGTH:  # The rollout loop reports this error.
                return result
            with contextlib.suppress(TypeError, ValueError):
                rewards[index] += result[1]
            if index == 0:
                forwards_rewards[:-1] &= np.isclose(rewards[:-1], rewards[1:], rtol=1e-6, atol=0)
                _, _, terminated, truncated, _ = result
                samples = final_step_counts if terminated or truncated else complete_step_counts
                samples.append(step_counts.copy())
            return result

        return count_step

    with contextlib.ExitStack() as stack:
        for index, layer in enumerate(layers):
            stack.enter_context(_replace_step(layer, instrument_step(index, layer.step)))
        seeds = np.arange(_EPISODE_COUNT)
        request = create_random_request(
            simulator, seeds, mean_hold_steps=(1,), max_steps=_STEPS_PER_EPISODE
        )
        simulator.run_check(request)
    # The end of an episode interrupts a repeated action.
    rows = np.array(complete_step_counts or [np.max(final_step_counts, axis=0)])
    return [
        StepRatio(int(column.min()), int(column.max()), bool(is_forwarding))
        for column, is_forwarding in zip(rows.T, forwards_rewards, strict=True)
    ]


def get_time_limit(layers: Sequence[Any], ratios: Sequence[StepRatio]) -> float:
    """Return the smallest TimeLimit among `layers`, in the machine's steps, or else infinity."""
    limits = (
        ratio.convert_limit(get_max_episode_steps(layer))
        for layer, ratio in zip(layers, ratios, strict=True)
        if isinstance(layer, TimeLimit)
    )
    return min(limits, default=math.inf)


@contextlib.contextmanager
def _replace_step(layer: Any, step: Any) -> Iterator[None]:
    attributes = vars(layer)
    original = attributes.get("step")
    attributes["step"] = step
    try:
        yield
    finally:
        if original is None:
            del attributes["step"]
        else:
            attributes["step"] = original
