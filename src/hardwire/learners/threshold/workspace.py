"""Feedback that reinforces a whole interval of decisions, and runs inside the compiled rollout.

All training state is in one int32 array, the workspace. It contains a header, copies of the
machine's bytecode with separate weights, and a buffer of past decisions. The rollout calls a
method's `step_callback` at each step and its `episode_end_callback` after each episode, so a batch
of training episodes is one compiled call.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numba import carray

from hardwire._jit import Pointer, call_address, compile_callback, inline, pointer
from hardwire._typing import Ints, Words
from hardwire.learners.threshold.feedback import Feedback
from hardwire.machine import Machine
from hardwire.machine.base import seed_shift_register
from hardwire.machine.runtime.adaptive import PUNISH, REWARD, reinforce_elements
from hardwire.machine.runtime.bytecode import BANKS, N_OUTPUTS
from hardwire.machine.runtime.interpreter import get_step_address
from hardwire.rollout.simulator import RolloutRequest

# The header starts with four 64-bit fields. These are indices into its float64 view.
TOTAL_REWARD = 0  # The sum of the rewards in the current interval.
BASELINE = 1  # The score that the current interval is compared with; initially NaN.
# These are indices into its int64 view.
_STEP_ADDRESS = 2  # The address of the interpreter's step kernel.
SHIFT_REGISTER = 3  # The state of the xorshift generator.
_WIDE_FIELDS_SIZE = 8

# The int32 fields follow. These are indices into the workspace itself.
_WORKSPACE_SIZE = 8
_PROGRAM_COUNT = 9
_PROGRAM_SIZE = 10
_BUFFER_ROW_SIZE = 11
_INTERVAL_STEPS = 12  # -1 if each episode is one interval.
DECISION_COUNT = 13  # The number of decisions in the current interval.
ACTIVE_PROGRAM = 14  # The index of the program that selects the actions.
_HEADER_SIZE = 15

TRIPLICATE_SIZE = 3
"""A triplicated controller is followed by two shadow copies: one rewarded, then one punished."""
_BASELINE_RATE = 0.1
"""The smoothing factor of the exponential moving average of interval scores."""


@inline
def get_views(workspace: Pointer) -> tuple[Any, Any, Any, Any]:
    """Return the 64-bit fields as float64 and as int64, the programs, and the decision buffer."""
    array = carray(workspace, workspace[_WORKSPACE_SIZE])
    program_count = workspace[_PROGRAM_COUNT]
    program_size = workspace[_PROGRAM_SIZE]
    row_size = workspace[_BUFFER_ROW_SIZE]
    buffer_offset = _HEADER_SIZE + program_count * program_size
    programs = array[_HEADER_SIZE:buffer_offset].reshape(program_count, program_size)
    row_count = (workspace[_WORKSPACE_SIZE] - buffer_offset) // row_size
    decision_buffer = array[buffer_offset:].reshape(row_count, row_size)
    wide_fields = array[:_WIDE_FIELDS_SIZE]
    return wide_fields.view(np.float64), wide_fields.view(np.int64), programs, decision_buffer


@inline
def accumulate_reward(workspace: Pointer, action: Pointer) -> bool:
    """Add the previous step's reward to the total, and return whether the interval is complete.

    The rollout stores that reward in `action`, after the outputs.
    """
    floats, _, programs, _ = get_views(workspace)
    floats[TOTAL_REWARD] += action[programs[0, N_OUTPUTS]]
    return bool(workspace[DECISION_COUNT] == workspace[_INTERVAL_STEPS])


@inline
def step_program(
    workspace: Pointer, program_index: int, memory: Pointer, observation: Pointer, action: Pointer
) -> int:
    """Run one step of the program at `program_index`, and return the interpreter's flags."""
    _, integers, programs, _ = get_views(workspace)
    workspace[DECISION_COUNT] += 1
    return call_address(
        integers[_STEP_ADDRESS], (pointer(programs[program_index]), memory, observation, action)
    )


@inline
def finish_interval(workspace: Pointer) -> int:
    """End the interval, and return REWARD if its score exceeds the baseline, or else PUNISH.

    The score is the episode's return, or the mean reward per step if intervals have a fixed
    length. The baseline is the exponential moving average of the earlier scores.
    """
    floats = get_views(workspace)[0]
    score = floats[TOTAL_REWARD]
    if workspace[_INTERVAL_STEPS] >= 0:
        score /= workspace[DECISION_COUNT]
    baseline = score if np.isnan(floats[BASELINE]) else floats[BASELINE]
    floats[BASELINE] = baseline + _BASELINE_RATE * (score - baseline)
    floats[TOTAL_REWARD] = 0.0
    workspace[DECISION_COUNT] = 0
    return REWARD if score > baseline else PUNISH


@inline
def reinforce_shadow_copies(workspace: Pointer, controller_index: int, memory: Pointer) -> None:
    """Reward one shadow copy of a controller for the decision in `memory`, and punish the other."""
    _, integers, programs, _ = get_views(workspace)
    integers[SHIFT_REGISTER] = reinforce_elements(
        pointer(programs[controller_index + 1]), memory, REWARD, integers[SHIFT_REGISTER]
    )
    integers[SHIFT_REGISTER] = reinforce_elements(
        pointer(programs[controller_index + 2]), memory, PUNISH, integers[SHIFT_REGISTER]
    )


@inline
def synchronize_copies(workspace: Pointer, controller_index: int, reinforcement_sign: int) -> None:
    """Give a controller and its two shadow copies the same weights.

    `reinforcement_sign` selects the source: the rewarded copy for REWARD, the punished copy for
    PUNISH, and the controller itself for 0.
    """
    programs = get_views(workspace)[2]
    source_index = controller_index
    if reinforcement_sign == REWARD:
        source_index += 1
    elif reinforcement_sign == PUNISH:
        source_index += 2
    for program_index in range(controller_index, controller_index + TRIPLICATE_SIZE):
        for i in range(programs.shape[1]):
            programs[program_index, i] = programs[source_index, i]


class CompiledFeedback(Feedback):
    """A feedback method that two Numba callbacks implement on a workspace."""

    program_count: ClassVar[int]
    """The number of copies of the bytecode in the workspace."""
    controller_indices: ClassVar[tuple[int, ...]] = (0,)
    """The copies that select actions. Each of them runs one episode on every seed."""
    step_callback: ClassVar[Callable[..., int]]
    episode_end_callback: ClassVar[Callable[..., int]]

    def get_buffer_capacity(self) -> int:
        """Return the number of steps that the decision buffer must hold."""
        return 0

    def start_training(self, machine: Machine) -> None:
        self._machine = machine
        bytecode = self.runner.simulator.remove_range_limits(machine.runtime.program.bytecode)
        row_size = BANKS + len(machine.names)
        header = np.zeros(_HEADER_SIZE, np.int32)
        programs = np.tile(bytecode, self.program_count)
        decision_buffer = np.zeros(self.get_buffer_capacity() * row_size, np.int32)
        workspace = np.concatenate([header, programs, decision_buffer])

        workspace[_WORKSPACE_SIZE] = len(workspace)
        workspace[_PROGRAM_COUNT] = self.program_count
        workspace[_PROGRAM_SIZE] = len(bytecode)
        workspace[_BUFFER_ROW_SIZE] = row_size
        workspace[_INTERVAL_STEPS] = self.config.interval or -1
        wide_fields = workspace[:_WIDE_FIELDS_SIZE]
        wide_fields.view(np.float64)[BASELINE] = np.nan
        wide_fields.view(np.int64)[_STEP_ADDRESS] = get_step_address()
        wide_fields.view(np.int64)[SHIFT_REGISTER] = seed_shift_register(self.config.seed)
        self.workspace = workspace

    def create_request(self, seeds: Ints, max_steps: int, **options: Any) -> RolloutRequest:
        feedback_class = type(self)
        episode_seeds = np.repeat(seeds, len(self.controller_indices))
        return RolloutRequest(
            bytecode=self.workspace[None],
            memory=self._machine.runtime.program.memory,
            program_indices=np.zeros_like(episode_seeds),
            seeds=episode_seeds,
            max_steps=max_steps,
            get_step_address=lambda: compile_callback(feedback_class.step_callback),
            get_episode_end_address=lambda: compile_callback(feedback_class.episode_end_callback),
            **options,
        )

    def get_programs(self) -> Words:
        buffer_offset = _HEADER_SIZE + self.program_count * self.workspace[_PROGRAM_SIZE]
        programs = self.workspace[_HEADER_SIZE:buffer_offset].reshape(self.program_count, -1)
        return programs[list(self.controller_indices)]
