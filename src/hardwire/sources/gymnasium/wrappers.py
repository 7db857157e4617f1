"""Classification of Gymnasium wrappers by their effects, and removal of normalizing wrappers."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.machine.runtime.marshalling import Writer
from hardwire.sources.references import get_package

Env = gymnasium.Env[Any, Any]

# These name the class that defines a wrapper's `step` or `reset`, so a subclass that overrides the
# method is unknown. Each was checked against its source.
_FORWARDING = {
    "gymnasium.Wrapper",
    "gymnasium.ActionWrapper",
    "gymnasium.StickyAction",
    "gymnasium.TimeLimit",
    "gymnasium.Autoreset",
    "gymnasium.PassiveEnvChecker",
    "gymnasium.OrderEnforcing",
    "gymnasium.RecordEpisodeStatistics",
    "gymnasium.RenderCollection",
    "gymnasium.RecordVideo",
    "gymnasium.HumanRendering",
    "stable_baselines3.Monitor",
}
_CHANGING_OBSERVATION = {
    "gymnasium.ObservationWrapper",
    "gymnasium.TimeAwareObservation",
    "gymnasium.FrameStackObservation",
    "gymnasium.MaxAndSkipObservation",
    "stable_baselines3.MaxAndSkipEnv",
    "sb3_contrib.TimeFeatureWrapper",
}
_CHANGING_REWARD = {"gymnasium.RewardWrapper", "gymnasium.NormalizeReward"}
_REPEATING = {
    "gymnasium.RepeatAction",
    "gymnasium.MaxAndSkipObservation",
    "stable_baselines3.MaxAndSkipEnv",
}
_SINGLE_STEP = (_FORWARDING | _CHANGING_OBSERVATION | _CHANGING_REWARD) - _REPEATING
_PRESERVING_REWARD = _FORWARDING | _CHANGING_OBSERVATION | _REPEATING
_PRESERVING_OBSERVATION = (_FORWARDING | _CHANGING_REWARD | _REPEATING) - _CHANGING_OBSERVATION


def list_layers(env: Env) -> list[Any]:
    """Return the wrappers of `env` from the outermost inward, then the unwrapped environment."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    return layers


def get_max_episode_steps(wrapper: TimeLimit[Any, Any]) -> int:
    """Return the step limit of `wrapper`, from a private attribute.

    The public `wrapper.spec.max_episode_steps` is unavailable for an unregistered environment.
    """
    return int(wrapper._max_episode_steps)


def is_single_step(wrapper: Env) -> bool:
    """Return whether `wrapper` is known to take exactly one inner step per step."""
    return _get_defining_class(wrapper.step) in _SINGLE_STEP


def repeats_actions(wrapper: Env) -> bool:
    """Return whether `wrapper` is known to take several inner steps per step."""
    return _get_defining_class(wrapper.step) in _REPEATING


def preserves_reward(wrapper: Env) -> bool:
    """Return whether `wrapper` is known to leave the return of each episode unchanged."""
    return _get_defining_class(wrapper.step) in _PRESERVING_REWARD


def _preserves_observation(wrapper: Env) -> bool:
    return set(map(_get_defining_class, (wrapper.step, wrapper.reset))) <= _PRESERVING_OBSERVATION


def _get_defining_class(method: Any) -> str:
    class_name = getattr(method, "__qualname__", "").partition(".")[0]
    return f"{get_package(method)}.{class_name}"


def remove_normalizers(env: Env, name: str) -> tuple[Env, list[Any]]:
    """Return `env` without NormalizeObservation or a NormalizeReward that is still updating.

    Also return the removed wrappers, from the innermost outward. `env` is not modified.
    """
    *wrappers, result = list_layers(env)
    removed_wrappers: list[Any] = []
    for wrapper in reversed(wrappers):
        if _is_normalizer(wrapper):
            removed_wrappers.append(wrapper)
        elif removed_wrappers:
            for normalizer in removed_wrappers:
                _require_independent(wrapper, normalizer, name)
            outer = copy.copy(wrapper)
            outer.env = result
            result = outer
        else:
            result = wrapper
    return result, removed_wrappers


def _is_normalizer(wrapper: Env) -> bool:
    if isinstance(wrapper, NormalizeReward):
        return wrapper.update_running_mean
    return isinstance(wrapper, NormalizeObservation)


def _require_independent(wrapper: Env, normalizer: Env, name: str) -> None:
    """Raise InputError if `wrapper` may depend on the values that `normalizer` changes."""
    if isinstance(normalizer, NormalizeObservation):
        is_independent = _preserves_observation(wrapper)
        problem = "an export would lack its statistics"
    else:
        is_independent = preserves_reward(wrapper)
        problem = "its statistics make a score depend on earlier episodes"
    if not is_independent:
        inner = type(normalizer).__name__
        outer = type(wrapper).__name__
        raise InputError(
            f"{name}: {inner} cannot be used, since {problem}, and it cannot be skipped, since "
            f"{outer} may depend on its output. Remove {inner}, and any wrapper that only clips "
            "its output. hardwire needs no normalization."
        )


def restore_normalization(
    write_observation: Writer, removed_wrappers: Sequence[Any], option: str
) -> Writer:
    """Compose `write_observation` with a frozen copy of each removed NormalizeObservation."""
    normalizers = [
        copy.copy(wrapper)
        for wrapper in removed_wrappers
        if isinstance(wrapper, NormalizeObservation)
    ]
    if not normalizers:
        return write_observation
    for normalizer in normalizers:
        # A single reset, such as an environment checker's, does not estimate a variance.
        if normalizer.update_running_mean and normalizer.obs_rms.count < 2:
            raise InputError(
                f"`{option}` reads the output of NormalizeObservation, which has no statistics. "
                f"Set its obs_rms to the saved statistics, or remove it if `{option}` reads raw "
                "observations."
            )
        normalizer.update_running_mean = False

    def write_normalized_observation(row: Floats) -> Any:
        observation = write_observation(row)
        for normalizer in normalizers:
            observation = normalizer.observation(observation)
        return observation

    return write_normalized_observation
