"""Competition between two controllers of the same architecture, which run on the same seeds.

Every decision of the controller with the higher return is rewarded, and every decision of the
other is punished. Each controller is triplicated, so no decision is stored.
"""

from hardwire._jit import Pointer
from hardwire.learners.threshold.workspace import (
    ACTIVE_PROGRAM,
    BASELINE,
    DECISION_COUNT,
    TOTAL_REWARD,
    TRIPLICATE_SIZE,
    CompiledFeedback,
    accumulate_reward,
    get_views,
    reinforce_shadow_copies,
    step_program,
    synchronize_copies,
)
from hardwire.machine.runtime.adaptive import PUNISH, REWARD

_FIRST_CONTROLLER = 0
_SECOND_CONTROLLER = TRIPLICATE_SIZE


def _run_step(workspace: Pointer, memory: Pointer, observation: Pointer, action: Pointer) -> int:
    accumulate_reward(workspace, action)
    flags = step_program(workspace, workspace[ACTIVE_PROGRAM], memory, observation, action)
    reinforce_shadow_copies(workspace, workspace[ACTIVE_PROGRAM], memory)
    return flags


def _end_episode(workspace: Pointer, memory: Pointer, observation: Pointer, action: Pointer) -> int:
    accumulate_reward(workspace, action)
    floats = get_views(workspace)[0]
    if workspace[ACTIVE_PROGRAM] == _SECOND_CONTROLLER:
        # The baseline is the first controller's return. The first controller wins a tie, or two
        # controllers with equal initial weights would never diverge.
        first_sign = REWARD if floats[BASELINE] >= floats[TOTAL_REWARD] else PUNISH
        synchronize_copies(workspace, _FIRST_CONTROLLER, first_sign)
        synchronize_copies(workspace, _SECOND_CONTROLLER, -first_sign)
        workspace[ACTIVE_PROGRAM] = _FIRST_CONTROLLER
    else:
        workspace[ACTIVE_PROGRAM] = _SECOND_CONTROLLER
    floats[BASELINE] = floats[TOTAL_REWARD]
    floats[TOTAL_REWARD] = 0.0
    workspace[DECISION_COUNT] = 0
    return 0


class CompetitionFeedback(CompiledFeedback):
    program_count = 2 * TRIPLICATE_SIZE
    controller_indices = (_FIRST_CONTROLLER, _SECOND_CONTROLLER)
    step_callback = _run_step
    episode_end_callback = _end_episode
