"""Systematic learning of a recognizer, where sensing has no side effect and one action accepts.

Q-learning must encounter each rare distractor to learn that a sensing action is necessary. This
method takes every sensing action before it accepts, and drops one only when the episodes show
that it gives no information.
"""

import collections
import random

from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.training.discrete_agent import DiscreteAgent, Trajectory
from hardwire.training.recognizer_synthesis import ActionSequence

_MIN_SUPPORTING_PROFILES = 7
"""The number of distinct profiles that must agree before a sensing action is dropped."""
_MIN_CONSISTENCY_RATIO = 3
"""The minimum ratio of consistent to inconsistent results of repeated sensing actions."""
_COUNT_JITTER = 2
"""The range of the uniform noise that is added to action counts to randomize the probing order."""

type Profile = tuple[int, ...]
"""The first observation of an episode, followed by the result of each sensing action."""


def find_sensing_actions(trajectories: list[Trajectory], accept_action: int) -> list[int] | None:
    """Return the actions that usually change the observation to one other than the initial one.

    Return None if there are none, or if repeating an action does not usually repeat its result.
    """
    reveal_counts: collections.Counter[int] = collections.Counter()
    restore_counts: collections.Counter[int] = collections.Counter()
    consistent_count = 0
    inconsistent_count = 0
    for trajectory in trajectories:
        last_results: dict[int, int] = {}
        observations = trajectory.observations
        transitions = zip(observations, trajectory.actions, observations[1:], strict=False)
        for observation, action, next_observation in transitions:
            if next_observation == observation:
                continue
            if next_observation == observations[0]:
                restore_counts[action] += 1
            else:
                reveal_counts[action] += 1
            if action in last_results:
                if last_results[action] == next_observation:
                    consistent_count += 1
                else:
                    inconsistent_count += 1
            last_results[action] = next_observation
    sensing_actions = [
        action
        for action in sorted(reveal_counts)
        if action != accept_action and reveal_counts[action] > restore_counts[action]
    ]
    is_repeatable = consistent_count >= max(_MIN_CONSISTENCY_RATIO * inconsistent_count, 1)
    return sensing_actions if sensing_actions and is_repeatable else None


class ActionProbingAgent(DiscreteAgent):
    """Collects episodes from which the actions can be classified.

    It tries the actions about equally often, in random order. Every third step repeats the action
    from two steps earlier, to test whether its result is repeatable.
    """

    def __init__(self, space_index: DiscreteSpaceIndex, seed: int) -> None:
        super().__init__(space_index)
        self._rng = random.Random(seed)
        self._action_counts: collections.Counter[int] = collections.Counter()

    def choose_action(self, trajectory: Trajectory) -> int | None:
        action_count = len(self.space_index.actions)
        time_step = len(trajectory.actions)
        if time_step > 2 * action_count:
            return None
        if time_step % 3 == 2:
            return trajectory.actions[-2]
        action = min(
            range(action_count),
            key=lambda i: self._action_counts[i] + _COUNT_JITTER * self._rng.random(),
        )
        self._action_counts[action] += 1
        return action


class ExhaustiveSensingAgent(DiscreteAgent):
    """Takes all `sensing_actions`, then `accept_action`, and records each profile's rewards."""

    def __init__(
        self, space_index: DiscreteSpaceIndex, sensing_actions: list[int], accept_action: int
    ) -> None:
        super().__init__(space_index)
        self._sensing_actions = sensing_actions
        self._accept_action = accept_action
        self._rewards_by_profile: dict[Profile, list[float]] = collections.defaultdict(list)

    def choose_action(self, trajectory: Trajectory) -> int | None:
        time_step = len(trajectory.actions)
        if time_step < len(self._sensing_actions):
            return self._sensing_actions[time_step]
        return self._accept_action if time_step == len(self._sensing_actions) else None

    def finish_trajectory(self, trajectory: Trajectory) -> None:
        if trajectory.terminated and trajectory.actions[-1] == self._accept_action:
            self._rewards_by_profile[tuple(trajectory.observations)].append(trajectory.rewards[-1])

    def list_target_profiles(self) -> list[Profile]:
        """Return the profiles whose total reward for accepting is positive."""
        return [
            profile for profile, rewards in self._rewards_by_profile.items() if sum(rewards) > 0
        ]

    def estimate_mean_return(self) -> float:
        """Return the mean reward per episode if only the target profiles had been accepted."""
        total_reward = sum(
            sum(self._rewards_by_profile[profile]) for profile in self.list_target_profiles()
        )
        return total_reward / len(self.trajectories)

    def estimate_missing_mass(self) -> float:
        """Return the Good-Turing estimate of the probability that a target has a new profile."""
        counts = [len(self._rewards_by_profile[profile]) for profile in self.list_target_profiles()]
        return (counts.count(1) + 1) / (sum(counts) + 1)

    def build_action_sequences(self) -> list[ActionSequence]:
        """Return each target profile's informative sensing actions, followed by the accept."""
        sequences = []
        for profile in self.list_target_profiles():
            informative_indices = [
                i for i in range(1, len(profile)) if not self._is_predictable(profile[0], i)
            ]
            observations = [profile[i] for i in (0, *informative_indices)]
            actions = [self._sensing_actions[i - 1] for i in informative_indices]
            actions.append(self._accept_action)
            sequences.append(tuple(zip(observations, actions, strict=True)))
        return sequences

    def _is_predictable(self, first_observation: int, profile_index: int) -> bool:
        """Return whether `first_observation` determines the observation at `profile_index`.

        A profile with another first observation also counts as evidence if it matches in one input
        that has always determined the result. For example, a hand is never visible while its arm
        is down.
        """
        codes = self.space_index.observation_codes
        first_codes = codes[first_observation]
        affected_inputs = {
            i
            for profile in self._rewards_by_profile
            for i, code in enumerate(codes[profile[profile_index]])
            if code != codes[profile[0]][i]
        }
        all_inputs = list(range(len(first_codes)))
        for key_inputs in [*([i] for i in all_inputs), all_inputs]:
            matching_profiles = [
                profile
                for profile in self._rewards_by_profile
                if all(codes[profile[0]][i] == first_codes[i] for i in key_inputs)
            ]
            results = {
                tuple(codes[profile[profile_index]][i] for i in affected_inputs)
                for profile in matching_profiles
            }
            if len(results) == 1 and len(matching_profiles) >= _MIN_SUPPORTING_PROFILES:
                return True
        return False
