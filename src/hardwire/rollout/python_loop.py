"""The episode loop for simulators that are stepped from Python, and reports of their errors."""

import abc
import contextlib
import functools
import glob
import math
import random
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hardwire._jit import bind_callback
from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.machine.runtime.interpreter import UNREADABLE
from hardwire.machine.runtime.marshalling import Reader, Writer
from hardwire.rollout.capabilities import Determinism, SimulatorCapabilities, StepCost
from hardwire.rollout.extremes import get_tracker_address
from hardwire.rollout.simulator import (
    ABANDON,
    EpisodeEnd,
    RolloutRequest,
    RolloutResult,
    Simulator,
    get_early_stop_returns,
)

MAX_EPISODE_STEPS = 100_000
"""An episode with no time limit is reported as non-terminating after this many steps."""
_MAX_REPORTED_OUTPUTS = 8
_LIBRARY_DIRECTORIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


class SimulatorOutputError(Exception):
    """The user's `function` returned an invalid value, which `description` names."""

    def __init__(self, description: str, function: Any = None) -> None:
        super().__init__(description)
        self.function = function


class PythonSimulator(Simulator):
    """A simulator that takes one Python call for each step."""

    capabilities = SimulatorCapabilities(
        determinism=Determinism.EXPECTED,
        is_replicable=True,
        is_thread_parallel=False,
        is_real_time=False,
        step_cost=StepCost.HIGH,
    )
    read_observation: Reader
    write_action: Writer

    @abc.abstractmethod
    def begin_episode(
        self, seed: int, difficulty: float
    ) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        """Reset, and return the first observation and a function like Gymnasium's `step`."""

    @abc.abstractmethod
    def get_user_function(self, role: str) -> Any:
        """Return the user's function that computes `role`: "observation" or "reward"."""

    def observe_final_state(self, observation: Any) -> Any:
        """Return the observation after the last step, for which `step` returned `observation`.

        A simulator whose `step` omits that observation overrides this method to compute it.
        """
        return observation

    def describe_step_error(self) -> str:
        """Return a sentence, with a leading space, to append when a step raises an exception."""
        return ""

    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        result = self.allocate_result(request)
        with preserve_random_state():
            for index, early_stop_return in enumerate(get_early_stop_returns(request).tolist()):
                self._run_episode(request, index, early_stop_return, result)
        return result

    def _run_episode(
        self, request: RolloutRequest, index: int, early_stop_return: float, result: RolloutResult
    ) -> None:
        """Run episode `index` of `request`, and store its outcome in `result`."""
        seed = int(request.seeds[index])
        bytecode = request.bytecode[request.program_indices[index]]
        memory = request.memory.copy()
        row = np.zeros(len(self.inputs) + len(self.outputs) + 1)
        inputs = row[: len(self.inputs)]
        action = row[len(self.inputs) : -1]

        agent = request.agent
        if agent:
            run_policy = agent.begin_episode(row)
        else:
            run_policy = bind_callback(request.get_step_address(), bytecode, memory, inputs, action)
        if request.shield:
            get_shield_address, shield_bytecode = request.shield
            shield = bind_callback(get_shield_address(), shield_bytecode, memory, inputs, action)
            run_policy = _chain_callbacks(run_policy, shield)
        if request.tracks_extremes:
            input_count = np.array([len(inputs)], np.int32)
            track_extremes = bind_callback(
                get_tracker_address(), input_count, memory, inputs, result.extremes[index]
            )
            run_policy = _chain_callbacks(run_policy, track_extremes)
        applied_action = action
        perturb_step = None
        if request.disturbance:
            perturb_step, applied_action = request.disturbance.begin_episode(seed, row)
            run_policy = _chain_callbacks(_chain_callbacks(perturb_step, run_policy), perturb_step)

        horizon = self.horizon or MAX_EPISODE_STEPS
        record_steps = request.record_steps
        last_stored_step = record_steps + 1 if record_steps else 0
        read_observation = self.read_observation
        write_action = self.write_action
        trace = result.traces[index]
        row_buffer: Any = row.data  # Item assignment is twice as fast on a memoryview.
        episode_return = 0.0
        max_reward = -math.inf
        step_count = 0
        terminated = False
        is_abandoned = False
        try:
            # This makes a simulator that uses the global generators reproducible too.
            seed_global_generators(seed)
            observation, step = self.begin_episode(seed, request.difficulty)
            for step_count in range(1, min(horizon, request.max_steps or horizon) + 1):
                try:
                    read_observation(observation, inputs)
                except (ValueError, TypeError, LookupError) as error:
                    description = f"a malformed observation ({error})"
                    raise self._create_output_error("observation", description) from None
                if status := run_policy():
                    if status == ABANDON:
                        step_count -= 1
                        is_abandoned = True
                        break
                    if status & UNREADABLE:
                        description = self._describe_invalid_inputs(inputs)
                        raise self._create_output_error("observation", description)
                    result.fault_counts[index] += 1
                observation, reward, terminated, truncated, _ = step(write_action(applied_action))
                try:
                    reward = float(reward)
                except ValueError, TypeError:
                    reward = float(self._extract_scalar_reward(reward))
                if reward - reward:  # The difference is NaN, which is true, unless it is finite.
                    description = f"a reward of {reward}".replace("nan", "NaN")
                    raise self._create_output_error("reward", description)
                episode_return += reward
                if reward > max_reward:
                    max_reward = reward
                row_buffer[-1] = reward
                if step_count <= last_stored_step:
                    if step_count <= record_steps:
                        trace[step_count - 1] = row
                    else:
                        result.first_unrecorded_observations[index] = inputs
                if terminated or truncated or episode_return < early_stop_return:
                    break
            else:
                if self.horizon is None and step_count == MAX_EPISODE_STEPS:
                    raise InputError(
                        f"{self.name} has no time limit, and an episode had not ended after "
                        f"{MAX_EPISODE_STEPS:,} steps. Set `horizon` to the maximum step count."
                    )
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(self._format_episode_error(error, seed, step_count, action)) from error

        if request.get_episode_end_address:
            bind_callback(request.get_episode_end_address(), bytecode, memory, inputs, action)()
        result.returns[index] = episode_return
        result.step_counts[index] = step_count
        result.max_step_rewards[index] = max_reward
        result.terminated[index] = bool(terminated)
        if not (record_steps or agent):
            return

        has_final_observation = is_abandoned  # The agent has read it as the input of a step.

        def get_final_observation() -> Floats:
            nonlocal has_final_observation
            if not has_final_observation:
                has_final_observation = True
                self._read_final_observation(observation, inputs)
                if perturb_step:
                    perturb_step()
            return inputs.copy()

        if record_steps:
            result.final_observations[index] = get_final_observation()
        if agent and not is_abandoned:
            end = EpisodeEnd(reward, bool(terminated), not terminated, get_final_observation)
            agent.end_episode(end)

    def _read_final_observation(self, observation: Any, inputs: Floats) -> None:
        """Store the observation after the last step in `inputs`, or NaN if it is undefined."""
        try:
            with np.errstate(all="ignore"):
                self.read_observation(self.observe_final_state(observation), inputs)
        except Exception, SystemExit:  # No policy reads it, so the user's code may fail here.
            inputs[:] = math.nan

    def _extract_scalar_reward(self, reward: Any) -> Any:
        """Return the only element of an array-like `reward`, or raise SimulatorOutputError."""
        if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
            description = f"a reward that is not one number ({reward!r})"
            raise self._create_output_error("reward", description)
        return np.asarray(reward).item()

    def _create_output_error(self, role: str, description: str) -> SimulatorOutputError:
        return SimulatorOutputError(description, self.get_user_function(role))

    def _describe_invalid_inputs(self, inputs: Floats) -> str:
        """Describe the first of `inputs` that is NaN, or is not a value of its discrete port."""
        for port, value in zip(self.inputs, inputs, strict=True):
            if math.isnan(value):
                return f'NaN for "{port.name}"'
            space = port.discrete_values
            if space and value not in range(space.start, space.start + space.count):
                return f'{value:g} for "{port.name}", which is not one of its values'
        return "an observation that cannot be read"

    def _format_episode_error(
        self, error: BaseException, seed: int, step_count: int, action: Floats
    ) -> str:
        """Return a message with the source location of `error`, the step, `seed` and `action`."""
        if step_count:
            pairs = zip(self.outputs[:_MAX_REPORTED_OUTPUTS], action, strict=False)
            outputs = ", ".join(f"{port.name} = {value:g}" for port, value in pairs)
            context = f"at step {step_count} of the episode with seed {seed} ({outputs})"
        else:
            context = f"at the start of the episode with seed {seed}"
        if not isinstance(error, SimulatorOutputError):
            hint = self.describe_step_error() if step_count else ""
            return f"{format_user_exception(error, self.name)} {context}.{hint}"
        code = getattr(error.function, "__code__", None)
        if code is None or is_library(code.co_filename):
            return f"{self.name} returned {error} {context}."
        location = f"{Path(code.co_filename).name}:{code.co_firstlineno}"
        return f"{location}: {code.co_name}() returned {error} {context}."


def _chain_callbacks(first: Callable[[], int], second: Callable[[], int]) -> Callable[[], int]:
    """Return a callback that calls `first` and then `second`, and combines their status flags."""
    return lambda: first() | second()


def describe_exception(error: BaseException) -> str:
    """Return the type of `error` and its message, if it has one, without a final period."""
    message = str(error).rstrip(".")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def format_user_exception(error: BaseException, source_name: str) -> str:
    """Describe `error` at its innermost frame in user code, or attribute it to `source_name`."""
    description = f"raised {describe_exception(error)}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not is_library(frame.filename):
            subject = "loading it" if frame.name == "<module>" else f"{frame.name}()"
            return f"{Path(frame.filename).name}:{frame.lineno}: {subject} {description}"
    return f"{source_name} {description}"


@functools.cache
def is_library(file_name: str) -> bool:
    """Return whether `file_name` is installed code, as opposed to the user's code."""
    path = Path(file_name)
    if file_name.startswith("<frozen") or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES)):
        return True
    # `pip install --target` installs a package and its metadata in an arbitrary directory.
    packages = (parent for parent in path.parents if str(parent.parent) in sys.path)
    return any(
        any(package.parent.glob(f"{glob.escape(package.name)}-*.dist-info")) for package in packages
    )


@contextlib.contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the state of the global `np.random` and `random` generators on exit."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def seed_global_generators(seed: int) -> None:
    """Seed `np.random` and `random`. Call this inside `preserve_random_state`."""
    np.random.seed(seed)
    random.seed(seed)
