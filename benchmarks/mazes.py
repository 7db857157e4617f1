"""Bakker's T-maze: a cue at the start indicates which way to turn at the end of a corridor."""

from typing import Any

import gymnasium as gym

NORTH, EAST, SOUTH, WEST = range(4)
CUE_NORTH, CUE_SOUTH, CORRIDOR, JUNCTION = range(4)

GOAL_REWARD = 4.0
PENALTY = -0.1


class TMaze(gym.Env):
    """The cued turn earns GOAL_REWARD. The other turn, or a move into a wall, earns PENALTY."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(4)

    def __init__(self, length: int) -> None:
        self.length = length

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.position = 0
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        if self.position == self.length and action in (NORTH, SOUTH):
            is_correct = (action == NORTH) == (self.cue == CUE_NORTH)
            return JUNCTION, GOAL_REWARD if is_correct else PENALTY, True, False, {}
        previous_position = self.position
        displacement = int(action == EAST) - int(action == WEST)
        self.position = min(max(previous_position + displacement, 0), self.length)
        reward = PENALTY if self.position == previous_position else 0.0
        return self._get_observation(), reward, False, False, {}

    def _get_observation(self) -> int:
        if self.position == 0:
            return self.cue
        return JUNCTION if self.position == self.length else CORRIDOR


def create_t_maze(length: int = 50) -> gym.Env:
    return gym.wrappers.TimeLimit(TMaze(length), 3 * length)
