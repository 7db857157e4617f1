"""Widrow's bootstrap adaptation: store an interval's decisions, then reward or punish them all."""

from hardwire._jit import Pointer, inline, pointer
from hardwire.learners.threshold.workspace import (
    DECISION_COUNT,
    SHIFT_REGISTER,
    CompiledFeedback,
    accumulate_reward,
    finish_interval,
    get_views,
    step_program,
)
from hardwire.machine.runtime.adaptive import reinforce_elements


@inline
def _reinforce_stored_decisions(workspace: Pointer) -> None:
    _, integers, programs, decision_buffer = get_views(workspace)
    decision_count = workspace[DECISION_COUNT]  # `finish_interval` resets the count.
    reinforcement_sign = finish_interval(workspace)
    for i in range(decision_count):
        register = integers[SHIFT_REGISTER]
        integers[SHIFT_REGISTER] = reinforce_elements(
            pointer(programs[0]), pointer(decision_buffer[i]), reinforcement_sign, register
        )


def _run_step(workspace: Pointer, memory: Pointer, observation: Pointer, action: Pointer) -> int:
    if accumulate_reward(workspace, action):
        _reinforce_stored_decisions(workspace)
    flags = step_program(workspace, 0, memory, observation, action)
    _, _, _, decision_buffer = get_views(workspace)
    row = decision_buffer[workspace[DECISION_COUNT] - 1]
    for i in range(len(row)):
        row[i] = memory[i]
    return flags


def _end_episode(workspace: Pointer, memory: Pointer, observation: Pointer, action: Pointer) -> int:
    accumulate_reward(workspace, action)
    _reinforce_stored_decisions(workspace)
    return 0


class BootstrapFeedback(CompiledFeedback):
    program_count = 1
    step_callback = _run_step
    episode_end_callback = _end_episode

    def get_buffer_capacity(self) -> int:
        max_steps = self.runner.max_episode_steps
        return min(self.config.interval or max_steps, max_steps)
