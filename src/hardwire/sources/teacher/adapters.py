"""Adapters that call the user's functions of an observation on the flat rows of a rollout."""

import math
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.machine import Input, Linear, Machine, Symbols, load
from hardwire.machine.runtime.marshalling import (
    Writer,
    make_layout_reader,
    make_layout_writer,
    make_named_reader,
)
from hardwire.ports.matching import adapt_machine
from hardwire.ports.port import Port
from hardwire.rollout.python_loop import (
    format_user_exception,
    preserve_random_state,
    seed_global_generators,
)
from hardwire.rollout.simulator import Simulator
from hardwire.sources.gymnasium.environment import GymnasiumSimulator
from hardwire.sources.gymnasium.wrappers import restore_normalization
from hardwire.sources.loader import find_function
from hardwire.sources.teacher import stable_baselines
from hardwire.sources.teacher.predictor import Predictor
from hardwire.sources.teacher.vec_normalize import find_normalizer

_TABLE_TYPES = (Mapping, list, tuple, np.ndarray)


def make_observation_writer(simulator: Simulator, option: str) -> Writer:
    """Return a function that converts a row of inputs to an observation of `simulator`.

    For a plant the observation is a tuple, as `observe` returns it.
    """
    if simulator.observation:
        wrappers = simulator.removed_wrappers if isinstance(simulator, GymnasiumSimulator) else []
        write_observation = make_layout_writer(simulator.observation)
        return restore_normalization(write_observation, wrappers, option)
    converters = [int if port.discrete_values else float for port in simulator.inputs]
    return lambda row: tuple(
        [convert(value) for convert, value in zip(converters, row.tolist(), strict=True)]
    )


def wrap_scalar_function(
    function: Any, simulator: Simulator, option: str
) -> Callable[[Floats], float]:
    """Adapt `function`, which maps an observation to a number, to take a row of inputs."""
    write_observation = make_observation_writer(simulator, option)

    def evaluate_row(row: Floats) -> float:
        try:
            value = float(function(write_observation(row)))
        except Exception as error:
            cause = format_user_exception(error, f"`{option}`")
            raise InputError(f"{cause} on {write_observation(row)}.") from error
        if math.isnan(value):
            raise InputError(f"`{option}` returned NaN on {write_observation(row)}.")
        return value

    return evaluate_row


class Teacher:
    """A policy to imitate: a function, a table, a machine, or an object with a `predict` method.

    `policy` may also be `file.py:name`, or the path of a machine or a Stable-Baselines3 model.
    `option` is the keyword that error messages name.
    """

    def __init__(self, policy: Any, simulator: Simulator, option: str = "teacher") -> None:
        self.option = option
        self._simulator = simulator
        path = None
        if isinstance(policy, str | Path) and ".py:" not in str(policy):
            path = Path(policy)
            policy = _load_policy(path, option)
        policy = find_function(option, policy)
        if isinstance(policy, types.MethodType) and policy.__name__ == "predict":
            policy = policy if isinstance(policy.__self__, type) else policy.__self__
        if isinstance(policy, Machine):
            policy = adapt_machine(policy, simulator)
        elif isinstance(policy, type):
            raise InputError(f"`{option}` is the class {policy.__name__}. Pass an instance of it.")
        elif not (isinstance(policy, _TABLE_TYPES) or callable(getattr(policy, "predict", policy))):
            raise InputError(
                f"`{option}` must be a function, a table, a machine or an object with a predict "
                f"method, not an object of type {type(policy).__name__}."
            )
        self.policy = policy
        self._outputs = simulator.outputs
        self._write_observation: Writer = (
            np.copy if isinstance(policy, Machine) else make_observation_writer(simulator, option)
        )
        self._low, self._high = np.array([(port.low, port.high) for port in self._outputs]).T
        self._read_action = (
            make_layout_reader(simulator.action) if simulator.action else self._make_action_reader()
        )
        self.needs_check = not isinstance(policy, (Machine, *_TABLE_TYPES))
        """Whether the policy runs code that `check_teacher` has not validated yet."""
        self.restore_state: Callable[[], None] | None = None
        """Called before each episode, to restore state that no `reset()` method clears."""
        self._predictor = Predictor(policy, self._is_action) if self.needs_check else None
        self.needs_simulator = bool(self._predictor and self._predictor.mask_parameter)
        """Whether the policy must be called while the simulator runs, not on recorded inputs."""
        self.supports_batches = bool(self._predictor and self._predictor.supports_batches)
        self._normalize_observation = find_normalizer(policy, path, option)
        if stable_baselines.is_model(policy) and isinstance(simulator, GymnasiumSimulator):
            stable_baselines.require_same_scale(policy, simulator.original_env, option)

    def _make_action_reader(self) -> Any:
        """Return a function that copies an action (a dict, a sequence or a scalar) into a row."""
        read_named = make_named_reader(
            [Input(port.name, port.discrete_values or Linear(0)) for port in self._outputs]
        )
        ports = {port.name: port for port in self._outputs}

        def read_action(action: Any, row: Floats) -> None:
            if isinstance(action, dict):
                values_by_name = {
                    name: self._convert_to_symbol(ports.get(name), value)
                    for name, value in action.items()
                }
                read_named(values_by_name, row)
                return
            values = action if isinstance(action, tuple | list) else np.ravel(action).tolist()
            converted = list(map(self._convert_to_symbol, self._outputs, values))
            read_named([*converted, *values[len(converted) :]], row)

        return read_action

    def _convert_to_symbol(self, port: Port | None, value: Any) -> Any:
        """Return the symbol for `value` if `port` is symbolic, and otherwise `value`.

        `value` may be the symbol, or a number: an index for a plant, or an enumeration value for
        an FMU.
        """
        if not (port and isinstance(port.discrete_values, Symbols)):
            return value
        symbols = port.discrete_values.names
        if not self._simulator.has_numbered_symbols:
            return dict(enumerate(symbols)).get(value, value)
        return {int(symbol): symbol for symbol in symbols}.get(value, str(value))

    def get_mask(self) -> Any:
        """Return the simulator's current action mask, or None if it or the policy uses none."""
        if not (self._predictor and self._predictor.mask_parameter):
            return None
        simulator = self._simulator
        mask = simulator.get_action_mask() if isinstance(simulator, GymnasiumSimulator) else None
        if mask is None and self._predictor.requires_mask:
            raise InputError(
                f"`{self.option}` takes {self._predictor.mask_parameter}, but {simulator.name} has "
                'no action_masks() method and no "action_mask" in its info or observation. Make '
                "the source provide the masks used in training, as sb3-contrib's ActionMasker "
                f"does. If there were none, set `{self.option}` to a function that returns the "
                "model's action."
            )
        return mask

    def begin_episode(
        self, get_mask: Callable[[], Any] | None = None
    ) -> Callable[[Floats, Floats], None]:
        """Return a function that writes the action for a row of inputs, valid for one episode.

        Action masks come from `get_mask`, or by default from the running simulator.
        """
        get_mask = get_mask or self.get_mask
        try:
            select_action = self._reset_policy()
        except Exception as error:
            raise self._create_error(error, "at the start of an episode") from error

        def write_action(inputs: Floats, action: Floats) -> None:
            mask = get_mask()
            try:
                raw_action = select_action(inputs, mask)
            except Exception as error:
                raise self._create_error(error, f"on {self._write_observation(inputs)}") from error
            self._store_action(raw_action, action)

        return write_action

    def label_trajectories(self, trajectories: Sequence[Floats], seed: int) -> list[Floats]:
        """Return the teacher's action at each step of `trajectories`, which are rows of inputs.

        Do not call this if `needs_simulator` is true.
        """
        labels = [np.empty((len(trajectory), len(self._outputs))) for trajectory in trajectories]
        with preserve_random_state():
            seed_global_generators(seed)
            if self.supports_batches:
                predictions = self._predict_batches(trajectories)
                for raw_actions, actions in zip(predictions, labels, strict=True):
                    for raw_action, action in zip(raw_actions, actions, strict=True):
                        self._store_action(raw_action, action)
                return labels
            for trajectory, actions in zip(trajectories, labels, strict=True):
                write_action = self.begin_episode()
                for inputs, action in zip(trajectory, actions, strict=True):
                    write_action(inputs, action)
        return labels

    def _predict_batches(self, trajectories: Sequence[Floats]) -> list[Any]:
        assert self._predictor
        try:
            if self._predictor.is_estimator:
                return [self.policy.predict(trajectory) for trajectory in trajectories]
            observations = [
                [self._normalize_observation(self._write_observation(row)) for row in trajectory]
                for trajectory in trajectories
            ]
            return stable_baselines.predict_episodes(self._predictor.predict_batch, observations)
        except Exception as error:
            raise self._create_error(error, "on a batch of observations") from error

    def _create_error(self, error: Exception, context: str) -> InputError:
        """Return an InputError that locates `error` in the user's code and adds `context`."""
        return InputError(f"{format_user_exception(error, f'`{self.option}`')} {context}.")

    def _is_action(self, value: Any) -> bool:
        """Return whether `value` has the structure of a complete action."""
        try:
            self._read_action(value, np.empty(len(self._outputs)))
        except ValueError, TypeError, LookupError:
            return False
        return True

    def _store_action(self, raw_action: Any, action: Floats) -> None:
        """Validate `raw_action` and copy it into the row `action`, clipped to the output ranges."""
        try:
            self._read_action(raw_action, action)
        except (ValueError, TypeError, LookupError, InputError) as error:
            output_names = ", ".join(port.name for port in self._outputs)
            raise InputError(
                f"`{self.option}` returned {raw_action!r}, which is not an action ({error}). "
                f"Return one value for each output: {output_names}."
            ) from None
        for port, value in zip(self._outputs, action.tolist(), strict=True):
            space = port.discrete_values
            if not math.isfinite(value) or (
                space and (value % 1 or not 0 <= value - space.start < space.count)
            ):
                raise InputError(
                    f'`{self.option}` returned {raw_action!r}, which "{port.name}" cannot take. '
                    f"Return {_describe_allowed_values(port)}."
                )
        np.minimum(np.maximum(action, self._low, out=action), self._high, out=action)

    def _reset_policy(self) -> Callable[[Floats, Any], Any]:
        """Reset the policy, and return its function from the inputs and the mask to an action."""
        policy = self.policy
        write_observation = self._write_observation
        normalize_observation = self._normalize_observation
        if isinstance(policy, Machine):
            step_machine = _start_machine(policy)
            return lambda inputs, _: step_machine(inputs)
        if self._predictor is None:
            return lambda inputs, _: policy[_make_table_key(write_observation(inputs))]
        if self.restore_state:
            self.restore_state()
        if callable(reset := getattr(policy, "reset", None)):
            reset()
        if self._predictor.is_estimator:
            return lambda inputs, _: policy.predict(inputs[None])[0]
        predict = self._predictor.begin_episode()
        return lambda inputs, mask: predict(normalize_observation(write_observation(inputs)), mask)


def _load_policy(path: Path, option: str) -> Any:
    if path.suffix == ".py":
        raise InputError(f"`{option}`: specify which function of {path}, as in {path}:policy.")
    return stable_baselines.load_model(path) if path.suffix == ".zip" else load(path)


def _describe_allowed_values(port: Port) -> str:
    if isinstance(port.discrete_values, Symbols):
        return f"one of {', '.join(port.discrete_values.names)}"
    if port.discrete_values:
        start = port.discrete_values.start
        return f"an integer from {start} to {start + port.discrete_values.count - 1}"
    return "a finite number"


def _make_table_key(observation: Any) -> Any:
    """Return `observation` as a scalar if it has one value, and otherwise as a flat tuple."""
    values = np.ravel(observation).tolist()
    return values[0] if len(values) == 1 else tuple(values)


def _start_machine(machine: Machine) -> Callable[[Floats], Any]:
    """Start a run of `machine`, and return its function from a row of inputs to an action."""
    run = machine.start()
    outputs = np.empty(len(machine.outputs))

    def step_machine(inputs: Floats) -> Any:
        run.step_flat(inputs, outputs)
        return machine.runtime.write_action(outputs)

    return step_machine
