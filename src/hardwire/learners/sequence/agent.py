"""Q-learning in which an action's value is the mean Q-value of the nearest past sequences."""

import random

from hardwire._typing import Floats
from hardwire.learners.sequence.memory import SequenceMemory
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.training.discrete_agent import DiscreteAgent, Trajectory

DEFAULT_DISCOUNT = 0.9
"""With Darrell's 0.5, the last sensing action costs more than the rare false accept that it
prevents."""
DEFAULT_EXPLORATION_PROBABILITY = 0.3


class SequenceAgent(DiscreteAgent):
    """An epsilon-greedy agent that updates its memory at every step.

    It takes a random action with probability `exploration_probability`. Unless that is zero, it
    also takes one whenever no action has a higher value than the null action.

    Darrell's null action waits at no cost, so its value is never negative. The agent assumes that
    it exists until a step other than the last of an episode has a negative reward.
    """

    def __init__(
        self,
        space_index: DiscreteSpaceIndex,
        seed: int = 0,
        discount: float | None = None,
        neighbor_count: int | None = None,
    ) -> None:
        super().__init__(space_index)
        self.memory = SequenceMemory(len(space_index.actions), neighbor_count)
        self.discount = discount or DEFAULT_DISCOUNT
        self.exploration_probability = DEFAULT_EXPLORATION_PROBABILITY
        self._rng = random.Random(seed)
        self._previous_q = 0.0
        self._has_null_action = True

    def choose_action(self, trajectory: Trajectory) -> int:
        memory = self.memory
        q_values = memory.append_observation(trajectory.observations[-1], len(trajectory.actions))
        max_q = float(q_values.max())
        if trajectory.actions:
            reward = trajectory.rewards[-1]
            self._has_null_action &= reward >= 0
            next_value = max(max_q, 0.0) if self._has_null_action else max_q
            memory.insert_step(
                memory.size - 2, reward, self._previous_q, self.discount * next_value
            )
        action = self._sample_action(q_values, max_q)
        memory.set_action(action)
        self._previous_q = q_values[action]
        return action

    def _sample_action(self, q_values: Floats, max_q: float) -> int:
        should_explore = max_q <= 0 and self._has_null_action and self.exploration_probability > 0
        if should_explore or self._rng.random() < self.exploration_probability:
            return self._rng.randrange(len(q_values))
        return int(q_values.argmax())

    def finish_trajectory(self, trajectory: Trajectory) -> None:
        self.memory.insert_step(self.memory.size - 1, trajectory.rewards[-1], self._previous_q, 0.0)


class GreedyAgent(DiscreteAgent):
    """Takes the greedy action according to `memory`, and does not update the memory.

    If `has_null_action` is true, it abandons an episode once no action has a positive value.
    """

    def __init__(
        self, space_index: DiscreteSpaceIndex, memory: SequenceMemory, has_null_action: bool
    ) -> None:
        super().__init__(space_index)
        self._memory = memory
        self._has_null_action = has_null_action
        self._initial_memory_size = memory.size

    def choose_action(self, trajectory: Trajectory) -> int | None:
        q_values = self._memory.append_observation(
            trajectory.observations[-1], len(trajectory.actions)
        )
        if self._has_null_action and q_values.max() <= 0:
            self.finish_trajectory(trajectory)
            return None
        action = int(q_values.argmax())
        self._memory.set_action(action)
        return action

    def finish_trajectory(self, trajectory: Trajectory) -> None:
        self._memory.discard_steps(self._memory.size - self._initial_memory_size)
