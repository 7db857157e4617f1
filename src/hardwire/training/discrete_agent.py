"""Base class of agents on discrete tasks, and inference of action roles from trajectories."""

import abc
import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from hardwire._typing import Floats
from hardwire.machine.runtime.interpreter import UNREADABLE
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import ABANDON, EpisodeEnd, RolloutRequest
from hardwire.training.curriculum import Curriculum


@dataclass
class Trajectory:
    """The observation index, action index and reward of each step of one episode."""

    observations: list[int] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    """Whether the episode reached a terminal state, as opposed to being truncated."""


class DiscreteAgent(abc.ABC):
    """Selects each action from the current trajectory, and records all `trajectories`."""

    def __init__(self, space_index: DiscreteSpaceIndex) -> None:
        self.space_index = space_index
        self.trajectories: list[Trajectory] = []
        self.curriculum: Curriculum | None = None

    @abc.abstractmethod
    def choose_action(self, trajectory: Trajectory) -> int | None:
        """Return the action for the last observation of `trajectory`, or None to abandon it."""

    def finish_trajectory(self, trajectory: Trajectory) -> None:  # noqa: B027
        """Process `trajectory` after its last reward. This is not called for an abandoned one."""

    def collect_trajectories(
        self, runner: RolloutRunner, seed_stream: SeedStream, episode_count: int
    ) -> list[Trajectory]:
        """Run `episode_count` episodes, under `curriculum` if it is active, and return them."""

        def create_request(seed_count: int) -> RolloutRequest:
            seeds = seed_stream.take_seeds(seed_count)
            return RolloutRequest.from_agent(self, seeds, runner.max_episode_steps)

        if self.curriculum and self.curriculum.is_active:
            for _ in range(episode_count):
                self.curriculum.run_episodes(runner, create_request(1))
        else:
            runner.run_episodes(create_request(episode_count))
        return self.trajectories[-episode_count:]

    def train_for_steps(
        self, runner: RolloutRunner, seed_stream: SeedStream, step_count: float
    ) -> None:
        """Run complete episodes until at least `step_count` more steps have been taken."""
        final_step_count = runner.step_count + step_count
        while runner.step_count < final_step_count:
            episode_count = 1
            if runner.episode_count > 0:
                # Each batch takes about half of the remaining steps, which limits the overshoot.
                mean_length = max(runner.step_count / runner.episode_count, 1)
                episode_count += int((final_step_count - runner.step_count) / mean_length / 2)
            self.collect_trajectories(runner, seed_stream, episode_count)

    def begin_episode(self, row: Floats) -> Callable[[], int]:
        trajectory = Trajectory()
        self.trajectories.append(trajectory)
        space_index = self.space_index
        input_count = len(space_index.inputs)
        readings = row[:input_count]
        outputs = row[input_count:-1]

        def run_step() -> int:
            observation = space_index.get_observation_index(readings)
            if observation is None:
                return UNREADABLE
            if trajectory.actions:
                trajectory.rewards.append(float(row[-1]))
            trajectory.observations.append(observation)
            action = self.choose_action(trajectory)
            if action is None:
                return ABANDON
            trajectory.actions.append(action)
            outputs[:] = space_index.output_values[action]
            return 0

        return run_step

    def end_episode(self, end: EpisodeEnd) -> None:
        trajectory = self.trajectories[-1]
        trajectory.rewards.append(end.reward)
        trajectory.terminated = end.terminated
        self.finish_trajectory(trajectory)


def find_accept_action(trajectories: list[Trajectory]) -> int | None:
    """Return the action that always terminates an episode, or None if there is no unique one.

    The other actions must never terminate an episode or receive a positive reward, and at least
    one of them must occur in `trajectories`.
    """
    terminal_actions: set[int] = set()
    sensing_actions: set[int] = set()
    for action, reward, is_terminal in _iterate_steps(trajectories):
        if is_terminal:
            terminal_actions.add(action)
        elif reward > 0:
            return None
        else:
            sensing_actions.add(action)
    if len(terminal_actions) == 1 and sensing_actions and not terminal_actions & sensing_actions:
        return terminal_actions.pop()
    return None


def find_idle_action(trajectories: list[Trajectory], accept_action: int) -> int:
    """Return the sensing action most likely to restore the initial observation of an episode.

    If `trajectories` have no sensing step, return the first action other than `accept_action`.
    """
    attempt_counts: collections.Counter[int] = collections.Counter()
    success_counts: collections.Counter[int] = collections.Counter()
    for trajectory in trajectories:
        observations = trajectory.observations
        for observation, action, next_observation in zip(
            observations, trajectory.actions, observations[1:], strict=False
        ):
            has_left_start = observation != observations[0]
            attempt_counts[action] += has_left_start
            success_counts[action] += has_left_start and next_observation == observations[0]
    return max(
        sorted(attempt_counts),
        key=lambda action: success_counts[action] / max(attempt_counts[action], 1),
        default=1 if accept_action == 0 else 0,
    )


def _iterate_steps(trajectories: list[Trajectory]) -> Iterator[tuple[int, float, bool]]:
    """Yield the action and the reward of each step, and whether it terminated the episode."""
    for trajectory in trajectories:
        last_index = len(trajectory.actions) - 1
        steps = zip(trajectory.actions, trajectory.rewards, strict=False)
        for i, (action, reward) in enumerate(steps):
            yield action, reward, trajectory.terminated and i == last_index
