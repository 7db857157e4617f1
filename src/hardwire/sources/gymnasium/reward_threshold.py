"""Detection of whether an environment's registered reward threshold still applies to it."""

import inspect
import math
from collections.abc import Collection, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import OrderEnforcing
lazy from gymnasium.utils.env_checker import data_equivalence

from hardwire.sources.gymnasium.step_ratios import StepRatio, get_time_limit
from hardwire.sources.gymnasium.wrappers import is_single_step, preserves_reward


def get_reward_threshold(
    layers: Sequence[Any],
    ratios: Sequence[StepRatio],
    horizon: int | None,
    argument_names: Collection[str] | None,
) -> float | None:
    """Return the registered reward threshold, or None if the task differs from the registered one.

    The arguments, the rewards and the time limit must all match. `argument_names` lists the
    arguments that were passed to `gymnasium.make`, or is None if they are unknown.
    """
    env = layers[-1].unwrapped
    # A wrapper's spec would be a deep copy, including the environment's arguments.
    spec: EnvSpec | None = env.spec
    if spec is None or spec.reward_threshold is None:
        return None
    # gymnasium.make wraps the result of the entry point in OrderEnforcing.
    indices = (i for i, layer in enumerate(layers) if isinstance(layer, OrderEnforcing))
    entry_index = next(indices, len(layers) - 1)
    registered_spec = gymnasium.registry.get(spec.id, spec)
    registered_wrappers = {wrapper.name for wrapper in registered_spec.additional_wrappers}
    preserves_returns = all(
        preserves_reward(layer)
        or (ratio.forwards_rewards and not is_single_step(layer))
        or layer.class_name() in registered_wrappers
        for layer, ratio in zip(layers[:entry_index], ratios, strict=False)
    )
    if registered_spec is spec:
        expected_horizon = get_time_limit(layers, ratios)
    else:
        expected_horizon = min(
            ratios[entry_index].convert_limit(registered_spec.max_episode_steps),
            get_time_limit(layers[entry_index:], ratios[entry_index:]),
        )
    is_registered_task = (
        (horizon or math.inf) == expected_horizon
        and preserves_returns
        and _has_registered_arguments(env, registered_spec, argument_names)
    )
    return spec.reward_threshold if is_registered_task else None


def _has_registered_arguments(
    env: Any, registered_spec: EnvSpec, argument_names: Collection[str] | None
) -> bool:
    """Return whether each argument of `env` has its registered or default value.

    `render_mode` is ignored.
    """
    names = env.spec.kwargs.keys() - {"render_mode"}
    if argument_names is not None:
        names &= set(argument_names)
    parameters = inspect.signature(type(env).__init__).parameters
    expected = {
        key: parameter.default for key, parameter in parameters.items()
    } | registered_spec.kwargs
    return all(
        name in expected and data_equivalence(env.spec.kwargs[name], expected[name], exact=True)
        for name in names
    )
