"""Bootstrap adaptation without a decision buffer, using three copies of the controller.

The first copy selects the actions. After each decision, the second copy is rewarded and the third
is punished. At the end of an interval, all three take the weights of the second or of the third.
"""

from hardwire._jit import Pointer
from hardwire.learners.threshold.workspace import (
    TRIPLICATE_SIZE,
    CompiledFeedback,
    accumulate_reward,
    finish_interval,
    reinforce_shadow_copies,
    step_program,
    synchronize_copies,
)


def _run_step(workspace: Pointer, memory: Pointer, observation: Pointer, action: Pointer) -> int:
    if accumulate_reward(workspace, action):
        synchronize_copies(workspace, 0, finish_interval(workspace))
    flags = step_program(workspace, 0, memory, observation, action)
    reinforce_shadow_copies(workspace, 0, memory)
    return flags


def _end_episode(workspace: Pointer, memory: Pointer, observation: Pointer, action: Pointer) -> int:
    accumulate_reward(workspace, action)
    synchronize_copies(workspace, 0, finish_interval(workspace))
    return 0


class TriplicateFeedback(CompiledFeedback):
    program_count = TRIPLICATE_SIZE
    step_callback = _run_step
    episode_end_callback = _end_episode
