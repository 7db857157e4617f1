"""A minimal closed-loop simulation of a plant, without hardwire's rollout code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hardwire

ClosedLoop = Callable[[Any, Any, int, int], NDArray[np.float64]]
"""Maps (parameters, initial controller state, first seed, episode count) to episode returns."""

ControllerStep = Callable[[Any, Any, Any], tuple[Any, Any]]
"""Maps (parameters, controller state, observation) to the next controller state and the output.

The output is a number if the plant has one output, and otherwise a tuple.
"""


def build_closed_loop(
    plant: hardwire.Plant,
    controller_step: ControllerStep,
    jit: Callable[[Any], Any] = lambda function: function,
) -> ClosedLoop:
    """Return the loop in Python, or with `jit=numba.njit` compiled together with its callees."""
    reset, observe, step_plant, step_controller = map(
        jit, (plant.reset, plant.observe, plant.step, controller_step)
    )
    pack_action = jit(_pack_scalar if len(plant.outputs) == 1 else _pack_tuple)
    horizon = plant.horizon

    def run_episodes(
        parameters: Any, initial_state: Any, first_seed: int, episode_count: int
    ) -> Any:
        returns = np.empty(episode_count)
        for episode in range(episode_count):
            np.random.seed(first_seed + episode)
            plant_state = reset()
            controller_state = initial_state
            episode_return = 0.0
            for _ in range(horizon):
                observation = observe(plant_state)
                controller_state, output = step_controller(
                    parameters, controller_state, observation
                )
                plant_state, reward, terminated = step_plant(plant_state, pack_action(output))
                episode_return += reward
                if terminated:
                    break
            returns[episode] = episode_return
        return returns

    return jit(run_episodes)


def _pack_scalar(output: float) -> tuple[float]:
    return (output,)


def _pack_tuple(output: tuple[float, ...]) -> tuple[float, ...]:
    return output
