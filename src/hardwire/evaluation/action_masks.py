"""Counting the steps in which a machine selects an action that the simulator has masked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hardwire._jit import bind_callback
from hardwire._typing import Floats, Ints, Words
from hardwire.evaluation.metrics import MaskedActions
from hardwire.machine import Machine
from hardwire.machine.runtime.interpreter import UNREADABLE, get_step_address
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.python_loop import MAX_EPISODE_STEPS
from hardwire.rollout.simulator import EpisodeEnd, RolloutRequest
from hardwire.sources.gymnasium.environment import GymnasiumSimulator

_MAX_EPISODES = 20


@dataclass(frozen=True)
class ObservedProgram:
    """An `Agent` that runs `bytecode` and reports each step to a callback.

    `create_callback` is called at the start of each episode. The callback that it returns receives
    each step's inputs and action before the simulator applies the action.
    """

    bytecode: Words
    memory: Words
    input_count: int
    create_callback: Callable[[], Callable[[Floats, Floats], None]]

    def begin_episode(self, row: Floats) -> Callable[[], int]:
        inputs = row[: self.input_count]
        action = row[self.input_count : -1]
        memory = self.memory.copy()
        run_program = bind_callback(get_step_address(), self.bytecode, memory, inputs, action)
        callback = self.create_callback()

        def select_action() -> int:
            status = run_program()
            if not status & UNREADABLE:
                callback(inputs, action)
            return status

        return select_action

    def end_episode(self, end: EpisodeEnd) -> None:
        pass


def measure_masked_actions(
    machine: Machine, executor: RolloutExecutor, seeds: Ints
) -> MaskedActions | None:
    """Count the masked actions of `machine` in the episodes of the first few `seeds`.

    The result is None unless the simulator has masks in sb3-contrib's format: one flag for each
    value of each output, concatenated.
    """
    simulator = executor.simulator
    spaces = [port.discrete_values for port in simulator.outputs if port.discrete_values]
    is_discrete = len(spaces) == len(simulator.outputs)
    if not (isinstance(simulator, GymnasiumSimulator) and simulator.has_masks and is_discrete):
        return None
    value_counts = np.array([space.count for space in spaces])
    first_values = [space.start for space in spaces]
    mask_offsets = value_counts.cumsum() - value_counts - first_values
    is_masked: list[bool] = []

    def record_step(inputs: Floats, action: Floats) -> None:
        mask = simulator.get_action_mask()
        is_allowed = np.concatenate(mask, axis=None) if isinstance(mask, tuple) else np.ravel(mask)
        if mask is not None and len(is_allowed) == value_counts.sum():
            is_masked.append(not is_allowed[mask_offsets + action.astype(int)].all())

    program = machine.runtime.program
    agent = ObservedProgram(
        program.bytecode, program.memory, len(machine.inputs), lambda: record_step
    )
    max_steps = simulator.horizon or MAX_EPISODE_STEPS - 1
    executor.run_episodes(RolloutRequest.from_agent(agent, seeds[:_MAX_EPISODES], max_steps))
    return MaskedActions(sum(is_masked), len(is_masked)) if is_masked else None
