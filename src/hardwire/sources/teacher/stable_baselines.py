"""Stable-Baselines3 models: loading, validation of their spaces, and batch prediction."""

import importlib
import itertools
import json
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hardwire.errors import InputError, suggest_names

_ALGORITHMS = {
    "stable_baselines3.common.policies": "PPO",
    "stable_baselines3.dqn.policies": "DQN",
    "stable_baselines3.sac.policies": "SAC",
    "stable_baselines3.td3.policies": "TD3",
    "sb3_contrib.ars.policies": "ARS",
    "sb3_contrib.common.maskable.policies": "MaskablePPO",
    "sb3_contrib.common.recurrent.policies": "RecurrentPPO",
    "sb3_contrib.crossq.policies": "CrossQ",
    "sb3_contrib.qrdqn.policies": "QRDQN",
    "sb3_contrib.tqc.policies": "TQC",
}
"""A file records only its policy's module. PPO also loads A2C and TRPO, and TD3 also loads DDPG."""
_MANUAL_LOAD_HINT = 'Load it in a Python file, and set `teacher="file.py:model"`.'
_SCALING_WRAPPERS = {
    "observation_space": "NormalizeObservation, with its statistics, or RescaleObservation",
    "action_space": "RescaleAction",
}
_SCALED_BOUNDS = ((-math.inf, math.inf), (-1, 1), (0, 1))
"""The bounds that those wrappers usually give to every value of a space."""


def load_model(path: Path) -> Any:
    """Load the model at `path`. This unpickles the file, so the user must have specified it."""
    if not path.is_file():
        hint = suggest_names(path.name, (sibling.name for sibling in path.parent.glob("*.zip")))
        raise InputError(f"{path}: no such file.{hint}")
    try:
        with zipfile.ZipFile(path) as archive:
            module = json.loads(archive.read("data"))["policy_class"]["__module__"]
    except OSError, zipfile.BadZipFile, LookupError, TypeError, ValueError:
        raise InputError(
            f"{path}: not a model that Stable-Baselines3 saved. {_MANUAL_LOAD_HINT}"
        ) from None
    if module not in _ALGORITHMS:
        raise InputError(f"{path}: its policy is a custom one, from {module}. {_MANUAL_LOAD_HINT}")
    package = module.partition(".")[0]
    try:
        algorithm = getattr(importlib.import_module(package), _ALGORITHMS[module])
    except ImportError:
        raise InputError(
            f"{path}: loading it requires {package}. Run: pip install {package.replace('_', '-')}"
        ) from None
    try:
        # Nothing is trained here, so a replay buffer would only waste memory.
        return algorithm.load(path, device="cpu", custom_objects={"buffer_size": 1})
    except Exception as error:  # Unpickling can run any code.
        raise InputError(
            f"{path}: {package} cannot load it ({error}). {_MANUAL_LOAD_HINT}"
        ) from error


def is_model(model: Any) -> bool:
    """Return whether `model` has the interface of a Stable-Baselines3 model or policy."""
    return hasattr(model, "predict") and hasattr(model, "observation_space")


def require_same_scale(model: Any, env: Any, option: str) -> None:
    """Raise InputError if only one of the model and `env` has the spaces of a scaling wrapper.

    Other differences in bounds are common between versions of an environment, and are harmless.
    """
    for attribute, wrappers in _SCALING_WRAPPERS.items():
        model_space = getattr(model, attribute, None)
        env_space = getattr(env, attribute)
        if not (isinstance(model_space, Box) and isinstance(env_space, Box)):
            continue
        bounds = _get_bounds(model_space), _get_bounds(env_space)
        if bounds[0] != bounds[1] and any({scaled} in bounds for scaled in _SCALED_BOUNDS):
            raise InputError(
                f"`{option}` was trained with the {attribute} {model_space}, but the source has "
                f"{env_space}. Apply the wrappers used in training to the source, such as "
                f"{wrappers}. If the scale is the same, set `{option}` to a function that returns "
                "the model's action."
            )


def _get_bounds(space: Box) -> set[tuple[float, float]]:
    return set(zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True))


def predict_episodes(
    predict: Callable[[Any, Any, Any], tuple[Any, Any]], trajectories: Sequence[Sequence[Any]]
) -> list[Any]:
    """Return the actions for `trajectories`, from `predict(batch, state, episode_start)`."""

    def predict_batch(observations: Sequence[Any], state: Any, is_start: Any) -> tuple[Any, Any]:
        episode_start = np.full(len(observations), is_start)
        actions, state = predict(_stack_observations(observations), state, episode_start)
        if len(actions) != len(observations):
            raise ValueError(f"{len(observations)} observations produced {len(actions)} actions")
        return actions, state

    first_actions, state = predict_batch([trajectory[0] for trajectory in trajectories], None, True)
    if state is None:
        is_start = [step == 0 for trajectory in trajectories for step in range(len(trajectory))]
        actions = predict_batch(list(itertools.chain(*trajectories)), None, is_start)[0]
        return np.split(actions, np.cumsum([len(trajectory) for trajectory in trajectories])[:-1])
    # A recurrent model gets one batch per time step. A finished episode repeats its last step.
    actions_by_step = [first_actions]
    for step in range(1, max(map(len, trajectories))):
        observations = [trajectory[min(step, len(trajectory) - 1)] for trajectory in trajectories]
        actions, state = predict_batch(observations, state, False)
        actions_by_step.append(actions)
    return [
        [actions[i] for actions in actions_by_step[: len(trajectory)]]
        for i, trajectory in enumerate(trajectories)
    ]


def _stack_observations(observations: Sequence[Any]) -> Any:
    if isinstance(observations[0], Mapping):
        return {
            key: np.array([observation[key] for observation in observations])
            for key in observations[0]
        }
    return np.array(observations)
