"""Classification of a task as recognition or control, from random rollouts before training."""

import itertools

import numpy as np

from hardwire._typing import Floats
from hardwire.machine import Symbols
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import Simulator

_EPISODE_COUNT = 64
_MAX_STEPS = 30
_MIN_SAMPLES = 3
_MIN_CHANGE_RATIO = 1.5
# A trajectory row has the inputs, then the single action, then the reward.
_ACTION_COLUMN = -2
_REWARD_COLUMN = -1


def find_sensing_action(simulator: Simulator) -> str | None:
    """Return the name of a sensing action if `simulator` is a recognition task, or else None.

    A recognition task has a single output, whose values are symbols. An answer action always
    terminates the episode. A sensing action never does, has no positive reward, and selects what is
    observed.
    """
    port, *other_ports = simulator.outputs
    if other_ports or not isinstance(port.discrete_values, Symbols):
        return None
    max_steps = min(simulator.horizon or _MAX_STEPS, _MAX_STEPS)
    seeds = np.arange(_EPISODE_COUNT)
    request = create_random_request(
        simulator, seeds, mean_hold_steps=(2,), record_steps=max_steps, max_steps=max_steps
    )
    result = simulator.run_episodes(simulator.apply_shield(request))
    trajectories = result.get_trajectories()
    answer_actions = [
        int(trajectory[-1, _ACTION_COLUMN])
        for trajectory in itertools.compress(trajectories, result.terminated)
    ]
    nonfinal_rows = np.concatenate([trajectory[:-1] for trajectory in trajectories])
    sensing_actions = set(nonfinal_rows[:, _ACTION_COLUMN].astype(int).tolist())
    if len(answer_actions) < _MIN_SAMPLES or sensing_actions.intersection(answer_actions):
        return None
    if (nonfinal_rows[:, _REWARD_COLUMN] > 0).any():
        return None
    if not _is_observation_selected_by_action(trajectories):
        return None
    return port.discrete_values.names[int(min(sensing_actions))]


def _is_observation_selected_by_action(trajectories: list[Floats]) -> bool:
    """Return whether the observation changes much more often after a new action than a repeat.

    This holds for sensing actions, but not for an actuator.
    """
    actions = [trajectory[:, _ACTION_COLUMN] for trajectory in trajectories]
    observations = [trajectory[:, :_ACTION_COLUMN] for trajectory in trajectories]
    is_switch = np.concatenate([values[1:-1] != values[:-2] for values in actions])
    has_changed = np.concatenate([(rows[2:] != rows[1:-1]).any(axis=1) for rows in observations])
    changes_after_switch = has_changed[is_switch]
    changes_after_repeat = has_changed[~is_switch]
    if min(len(changes_after_switch), len(changes_after_repeat)) < _MIN_SAMPLES:
        return False
    return bool(changes_after_switch.mean() > _MIN_CHANGE_RATIO * changes_after_repeat.mean())
