"""The plant-independent part of a compiled rollout, as callbacks that share one frame.

A plant's kernel cannot be cached on disk, and its compile time grows with its size. It therefore
has only the calls of the plant and of these callbacks, which are cached. Together they do what the
loop of `PythonSimulator` does.
"""

import functools
from typing import Any

import numba
import numpy as np

from hardwire._jit import as_pointer, call_address, compile_cfunc, inline, load_scalar
from hardwire.machine.runtime.interpreter import UNREADABLE
from hardwire.rollout.disturbance import BEGIN, PHASE, SEED
from hardwire.rollout.extremes import get_tracker_address
from hardwire.rollout.simulator import RolloutRequest, RolloutResult, get_early_stop_returns

_CALLBACK_FIELDS = (
    "begin_episode", "run_policy_with_hooks", "record_row", "end_episode",
    "record_final_observation",
    "run_policy", "end_policy_episode", "apply_shield", "apply_disturbance", "track_extremes",
)  # fmt: skip
"""Addresses of C functions. An optional one is 0 if it is disabled."""
_RESULT_FIELDS = (
    "returns", "step_counts", "max_step_rewards", "terminated", "fault_counts", "extremes",
    "traces", "final_observations", "first_unrecorded_observations",
)  # fmt: skip
"""Addresses of the arrays of `RolloutResult`."""
_ARRAY_FIELDS = (
    "bytecode", "program_indices", "seeds", "early_stop_returns", "initial_memory", "memory",
    "row", "applied_action", "plant_action", "shield_table", "disturbance_state", "tracker_table",
)  # fmt: skip
"""Addresses of contiguous arrays. `row` has the observation, the action and the reward."""
_INTEGER_FIELDS = (
    "input_count", "output_count", "memory_size", "max_steps", "record_steps",
    "program_bytes", "extremes_bytes", "episode", "program", "step_count", "fault_count",
    "is_terminated",
)  # fmt: skip
_FLOAT_FIELDS = ("difficulty", "episode_return", "max_step_reward", "early_stop_return")
_FRAME_DTYPE = np.dtype(
    [(name, np.int64) for name in _CALLBACK_FIELDS + _RESULT_FIELDS + _ARRAY_FIELDS]
    + [(name, np.int64) for name in _INTEGER_FIELDS]
    + [(name, np.float64) for name in _FLOAT_FIELDS],
    align=True,
)
FRAME_TYPE = numba.from_dtype(_FRAME_DTYPE)
_ZERO_FIELDS: dict[str, float] = dict.fromkeys(_FRAME_DTYPE.names or (), 0)
_FLOAT_BYTES = 8


class RolloutFrame:
    """The state of the callbacks for `request`, which they write into `result`.

    `records` has one item of FRAME_TYPE. A plant's kernel writes `observation`, and reads `action`.
    """

    def __init__(
        self, request: RolloutRequest, result: RolloutResult, output_count: int, max_steps: int
    ) -> None:
        row = np.zeros(result.traces.shape[2])
        input_count = len(row) - output_count - 1
        self.observation = row[:input_count]
        self.action = np.empty(output_count)
        arrays: dict[str, Any] = {name: getattr(result, name) for name in _RESULT_FIELDS}
        arrays |= {
            "bytecode": np.ascontiguousarray(request.bytecode, np.int32),
            "program_indices": np.ascontiguousarray(request.program_indices, np.int64),
            "seeds": np.ascontiguousarray(request.seeds, np.int64),
            "early_stop_returns": np.ascontiguousarray(get_early_stop_returns(request), float),
            "initial_memory": np.ascontiguousarray(request.memory, np.int32),
            "memory": np.empty(len(request.memory), np.int32),
            "row": row,
            "applied_action": row[input_count:],
            "plant_action": self.action,
        }
        fields = _compile_callbacks() | {
            "run_policy": request.get_step_address(),
            "input_count": input_count,
            "output_count": output_count,
            "memory_size": len(request.memory),
            "max_steps": max_steps,
            "record_steps": result.traces.shape[1],
            "program_bytes": arrays["bytecode"].shape[1] * arrays["bytecode"].itemsize,
            "episode": -1,
            "difficulty": request.difficulty,
        }
        if request.get_episode_end_address:
            fields["end_policy_episode"] = request.get_episode_end_address()
        if request.shield:
            get_shield_address, arrays["shield_table"] = request.shield
            fields["apply_shield"] = get_shield_address()
        if request.disturbance:
            fields["apply_disturbance"], arrays["disturbance_state"], arrays["applied_action"] = (
                request.disturbance.get_kernel_arguments()
            )
        if request.tracks_extremes:
            fields["track_extremes"] = get_tracker_address()
            fields["extremes_bytes"] = result.extremes[:1].nbytes
            arrays["tracker_table"] = np.array([input_count], np.int32)
        fields |= {name: array.ctypes.data for name, array in arrays.items()}
        self.records = np.array([tuple((_ZERO_FIELDS | fields).values())], _FRAME_DTYPE)
        self._arrays = arrays  # The addresses are valid only while these exist.


@functools.cache
def _compile_callbacks() -> dict[str, float]:
    callbacks = (
        _begin_episode,
        _run_policy_with_hooks,
        _record_row,
        _end_episode,
        _record_final_observation,
    )
    return {
        name: compile_cfunc(callback, (FRAME_TYPE,)).address
        for name, callback in zip(_CALLBACK_FIELDS, callbacks, strict=False)
    }


@inline
def _call_with_program(frame: Any, address: int, program: int) -> int:
    action = frame.row + _FLOAT_BYTES * frame.input_count
    return call_address(address, (program, frame.memory, frame.row, action))


@inline
def select_action(frame: Any) -> bool:
    """Write the action for the current observation, or return False if that is unreadable."""
    if frame.apply_disturbance | frame.apply_shield | frame.track_extremes:
        flags = call_address(frame.run_policy_with_hooks, (frame,))
    else:
        flags = _call_with_program(frame, frame.run_policy, frame.program)
    frame.fault_count += flags != 0
    plant_action = as_pointer(frame.plant_action, np.int64)
    for i in range(frame.output_count):  # The plant may modify its argument.
        plant_action[i] = load_scalar(as_pointer(frame.applied_action, np.int64), i)
    return not flags & UNREADABLE


@inline
def record_step(frame: Any, reward: float, is_terminated: bool) -> bool:
    """Record the outcome of a step, and return whether it ends the episode."""
    as_pointer(frame.row, np.float64)[frame.input_count + frame.output_count] = reward
    frame.episode_return += reward
    frame.max_step_reward = max(frame.max_step_reward, reward)
    frame.is_terminated = is_terminated
    if frame.record_steps:
        call_address(frame.record_row, (frame,))
    frame.step_count += 1
    return bool(
        is_terminated
        or frame.step_count >= frame.max_steps
        or frame.episode_return < frame.early_stop_return
    )


@inline
def _advance_disturbance(frame: Any) -> None:
    if frame.apply_disturbance:
        state = frame.disturbance_state
        call_address(frame.apply_disturbance, (state, state, frame.row, frame.applied_action))


@inline
def _store_row(frame: Any, destination: int, index: int, length: int) -> None:
    """Copy the first `length` items of `frame.row` to the row `index` of `destination`."""
    source = as_pointer(frame.row, np.float64)
    for i in range(length):
        as_pointer(destination, np.float64)[index * length + i] = source[i]


def _begin_episode(frame: Any) -> int:
    frame.episode += 1
    episode = frame.episode
    for i in range(frame.memory_size):
        as_pointer(frame.memory, np.int32)[i] = as_pointer(frame.initial_memory, np.int32)[i]
    program_index = as_pointer(frame.program_indices, np.int64)[episode]
    frame.program = frame.bytecode + program_index * frame.program_bytes
    frame.step_count = 0
    frame.fault_count = 0
    frame.episode_return = 0.0
    frame.max_step_reward = -np.inf
    frame.early_stop_return = as_pointer(frame.early_stop_returns, np.float64)[episode]
    as_pointer(frame.row, np.float64)[frame.input_count + frame.output_count] = 0.0
    if frame.apply_disturbance:
        state = as_pointer(frame.disturbance_state, np.int32)
        state[PHASE] = BEGIN
        state[SEED] = as_pointer(frame.seeds, np.int64)[episode]
    _advance_disturbance(frame)
    return 0


def _run_policy_with_hooks(frame: Any) -> int:
    """Run the policy and each optional callback, and return the policy's status flags."""
    _advance_disturbance(frame)
    flags = _call_with_program(frame, frame.run_policy, frame.program)
    if flags & UNREADABLE:
        return flags
    if frame.track_extremes:
        extremes = frame.extremes + frame.episode * frame.extremes_bytes
        call_address(frame.track_extremes, (frame.tracker_table, frame.memory, frame.row, extremes))
    if frame.apply_shield:
        _call_with_program(frame, frame.apply_shield, frame.shield_table)
    _advance_disturbance(frame)
    return flags


def _record_row(frame: Any) -> int:
    if frame.step_count < frame.record_steps:
        index = frame.episode * frame.record_steps + frame.step_count
        _store_row(frame, frame.traces, index, frame.input_count + frame.output_count + 1)
    elif frame.step_count == frame.record_steps:
        _store_row(frame, frame.first_unrecorded_observations, frame.episode, frame.input_count)
    return 0


def _end_episode(frame: Any) -> int:
    episode = frame.episode
    if frame.end_policy_episode:
        _call_with_program(frame, frame.end_policy_episode, frame.program)
    as_pointer(frame.returns, np.float64)[episode] = frame.episode_return
    as_pointer(frame.step_counts, np.int64)[episode] = frame.step_count
    as_pointer(frame.max_step_rewards, np.float64)[episode] = frame.max_step_reward
    as_pointer(frame.terminated, np.uint8)[episode] = frame.is_terminated
    as_pointer(frame.fault_counts, np.int64)[episode] = frame.fault_count
    return 0


def _record_final_observation(frame: Any) -> int:
    _advance_disturbance(frame)
    _store_row(frame, frame.final_observations, frame.episode, frame.input_count)
    return 0
