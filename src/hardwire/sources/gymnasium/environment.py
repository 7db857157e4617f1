"""The Simulator for a Gymnasium environment."""

import dataclasses
import logging
import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

from gymnasium.wrappers import NormalizeObservation

from hardwire.errors import InputError
from hardwire.machine import Integers, Symbols
from hardwire.machine.layout import Layout
from hardwire.machine.runtime.marshalling import make_layout_reader, make_layout_writer
from hardwire.names import make_unique_name
from hardwire.ports.port import Port
from hardwire.rollout.python_loop import PythonSimulator
from hardwire.sources.gymnasium.reward_threshold import get_reward_threshold
from hardwire.sources.gymnasium.spaces import flatten_space
from hardwire.sources.gymnasium.step_ratios import get_time_limit, measure_step_ratios
from hardwire.sources.gymnasium.wrappers import Env, list_layers, remove_normalizers
from hardwire.sources.local_imports import reduce_with_local_imports

_log = logging.getLogger("hardwire")
_MASK_METHOD = "action_masks"
"""The name of the method that sb3-contrib calls."""
_MASK_KEY = "action_mask"
"""The key in `info` or in a Dict observation, as in Gymnasium's Taxi and in PettingZoo."""


class GymnasiumSimulator(PythonSimulator):
    """Runs episodes of `env`.

    `factory`, if not None, is the function that created `env`. Workers then call it to create their
    environments, and `close` closes `env`.
    """

    def __init__(
        self, env: Env, name: str, horizon: int | None, factory: Callable[[], Env] | None = None
    ) -> None:
        self.original_env = env
        self.name = name
        self.factory = factory
        self.env, self.removed_wrappers = remove_normalizers(env, name)
        self.horizon = horizon
        self.has_difficulty = True
        self._has_changed_difficulty = False
        used_names: set[str] = set()
        self.inputs, self.observation = self._flatten_space("observation", "obs", used_names)
        self.outputs, self.action = self._flatten_space("action", "action", used_names)
        self.read_observation = make_layout_reader(self.observation)
        self.write_action = make_layout_writer(self.action)
        self.label = str(getattr(env.unwrapped, "label", self.label))
        self._has_mask_method = self.env.has_wrapper_attr(_MASK_METHOD)
        self._published_mask: Any = None

    def apply_wrappers(self, argument_names: Collection[str] | None) -> None:
        """Set the period, the horizon and the reward threshold that the wrappers imply.

        This may run episodes, so call it after `advice` is set. A worker's copy does not need it.
        `argument_names` lists the arguments that were passed to `gymnasium.make`, or is None if
        they are unknown.
        """
        layers = list_layers(self.env)
        dt: Any = getattr(self.env.unwrapped, "dt", None)
        has_period = isinstance(dt, numbers.Real) and float(dt) > 0
        has_threshold = getattr(self.env.unwrapped.spec, "reward_threshold", None) is not None
        ratios = measure_step_ratios(self, layers, has_period or has_threshold)
        max_steps = min(self.horizon or math.inf, get_time_limit(layers, ratios))
        self.horizon = int(max_steps) if max_steps < math.inf else None
        self.reward_threshold = get_reward_threshold(layers, ratios, self.horizon, argument_names)
        if has_period:
            ratio = ratios[-1]
            if ratio.constant:
                self.period = float(dt) * ratio.constant
            else:
                _log.warning(
                    "%s takes %d to %d steps of dt = %g s for each action, so the machine has no "
                    "period.",
                    self.name,
                    ratio.minimum,
                    ratio.maximum,
                    dt,
                )
        for wrapper in self.removed_wrappers:
            is_observation_wrapper = isinstance(wrapper, NormalizeObservation)
            _log.warning(
                "%s: %s is skipped, so %s.",
                self.name,
                type(wrapper).__name__,
                "the machine reads raw observations"
                if is_observation_wrapper
                else "scores are sums of raw rewards",
            )

    def _flatten_space(
        self, space_kind: str, name_prefix: str, used_names: set[str]
    ) -> tuple[tuple[Port, ...], Layout]:
        """Return the ports and the layout of the "observation" or "action" space."""
        space = getattr(self.env, f"{space_kind}_space", None)
        if space is None:
            raise InputError(f"{self.name} has no {space_kind}_space.")
        try:
            ports, layout = flatten_space(space, name_prefix)
        except InputError as error:
            raise InputError(f"{self.name}, {space_kind} space: {error}") from None
        return tuple(self._assign_names(port, used_names) for port in ports), layout

    def _assign_names(self, port: Port, used_names: set[str]) -> Port:
        """Return `port` with a unique name, and with any symbols from `metadata["symbols"]`."""
        symbols = self.env.metadata.get("symbols", {}).get(port.name)
        if symbols and port.discrete_values == Integers(len(symbols)):
            port = dataclasses.replace(port, discrete_values=Symbols(tuple(symbols)))
        return dataclasses.replace(port, name=make_unique_name(port.name, used_names))

    def begin_episode(
        self, seed: int, difficulty: float
    ) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        # An environment may keep a reduced difficulty, so every later reset passes the value.
        self._has_changed_difficulty |= difficulty != 1
        options = {"options": {"difficulty": difficulty}} if self._has_changed_difficulty else {}
        result: Any = self.env.reset(seed=seed, **options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError(f"{self.name}: reset() must return (observation, info).")
        observation, info = result
        self._published_mask = _find_published_mask(observation, info)
        return observation, self.env.step if self._published_mask is None else self._step_with_mask

    def _step_with_mask(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        observation, *_, info = result
        self._published_mask = _find_published_mask(observation, info)
        return result

    @property
    def has_masks(self) -> bool:
        """Whether there are action masks. A mask in `info` is detected only after a reset."""
        return self._has_mask_method or self._published_mask is not None

    def get_action_mask(self) -> Any:
        """Return the mask for the next action in the environment's format, or None."""
        if not self._has_mask_method:
            return self._published_mask
        mask = self.env.get_wrapper_attr(_MASK_METHOD)
        return mask() if callable(mask) else mask

    def describe_step_error(self) -> str:
        if not self.has_masks:
            return ""
        return (
            " A machine does not obey action masks. If this action was masked, make step() accept "
            "it, do what the real system would, and return a penalty."
        )

    def get_user_function(self, quantity: str) -> Any:
        return self.env.unwrapped.step if quantity == "reward" else None

    def close(self) -> None:
        if self.factory:
            self.original_env.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.factory:
            return reduce_with_local_imports(
                _create_from_factory, self.factory, self.name, self.horizon
            )
        return reduce_with_local_imports(
            GymnasiumSimulator, self.original_env, self.name, self.horizon
        )


def _create_from_factory(
    factory: Callable[[], Env], name: str, horizon: int | None
) -> GymnasiumSimulator:
    return GymnasiumSimulator(factory(), name, horizon, factory)


def _find_published_mask(observation: Any, info: Any) -> Any:
    for mapping in (info, observation):
        if isinstance(mapping, dict) and _MASK_KEY in mapping:
            return mapping[_MASK_KEY]
    return None
