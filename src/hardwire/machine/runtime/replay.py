"""Open-loop execution of programs on recorded inputs, in one kernel call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hardwire._jit import call_address, kernel, pointer
from hardwire._typing import Floats, Ints, Words
from hardwire.machine.model import Machine
from hardwire.machine.runtime.bytecode import N_OUTPUTS, STATE
from hardwire.machine.runtime.interpreter import get_step_address


class Replay(NamedTuple):
    """The results of `replay_episodes`."""

    actions: Floats
    """Indexed by program, row and output."""
    states: Words
    """The state index after each step, indexed by program and row."""
    flags: Words
    """The status flags of each step, indexed by program and row."""


def replay_runs(machine: Machine, runs: Sequence[Floats]) -> tuple[Floats, Words, Words]:
    """Return the outputs, the state and the status flags after each row of `runs`.

    `machine` is reset at the start of each run.
    """
    program = machine.runtime.program
    episode_ends = np.cumsum([len(run) for run in runs])
    replay = replay_episodes(
        program.bytecode[None], program.memory[None], np.concatenate(runs), episode_ends
    )
    return replay.actions[0], replay.states[0], replay.flags[0]


def replay_episodes(
    bytecode: Words, initial_memories: Words, rows: Floats, episode_ends: Ints
) -> Replay:
    """Execute one step of each program, a row of `bytecode`, on each of `rows`.

    Episode `i` ends before row `episode_ends[i]`. `initial_memories` has one row per episode,
    or a single row from which every episode starts. The caller must ensure that the row lengths are
    correct and that the last episode ends at `len(rows)`, since there are no bounds checks.
    """
    shape = len(bytecode), len(rows)
    replay = Replay(
        np.empty((*shape, bytecode[0, N_OUTPUTS])),
        np.empty(shape, np.int32),
        np.empty(shape, np.int32),
    )
    rows = np.ascontiguousarray(rows, np.float64)
    outputs = *replay, initial_memories.copy()
    _replay_episodes(get_step_address(), bytecode, initial_memories, rows, episode_ends, *outputs)
    return replay


def step_rows(bytecode: Words, memories: Words, rows: Floats, output_count: int) -> Floats:
    """Execute one step for each of `rows`, updating its row of `memories`, and return the actions.

    This is the low-latency case of `replay_episodes`, with one program and episodes of one step.
    """
    row_count = len(rows)
    actions = np.empty((1, row_count, output_count))
    discarded = np.empty((1, row_count), np.int32)
    episode_ends = np.arange(1, row_count + 1)
    outputs = actions, discarded, discarded, memories
    _replay_episodes(get_step_address(), bytecode[None], memories, rows, episode_ends, *outputs)
    return actions.reshape(row_count, output_count)


@kernel
def _replay_episodes(
    step_address: int,
    bytecode: Words,
    initial_memories: Words,
    rows: Floats,
    episode_ends: Ints,
    actions: Floats,
    states: Words,
    flags: Words,
    memories: Words,
) -> None:
    for program in range(len(bytecode)):
        for episode in range(len(episode_ends)):
            memory_index = min(episode, len(memories) - 1)
            memory = pointer(memories[memory_index])
            for slot in range(memories.shape[1]):
                memory[slot] = initial_memories[memory_index, slot]
            for row in range(episode_ends[episode - 1] if episode else 0, episode_ends[episode]):
                action = pointer(actions[program, row])
                arguments = pointer(bytecode[program]), memory, pointer(rows[row]), action
                flags[program, row] = call_address(step_address, arguments)
                states[program, row] = memory[STATE]
