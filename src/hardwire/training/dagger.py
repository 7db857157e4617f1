"""Data collection for DAgger (Ross, Gordon and Bagnell, 2011)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hardwire._jit import bind_callback
from hardwire._typing import Floats, Ints
from hardwire.evaluation.action_masks import ObservedProgram
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import RolloutRequest
from hardwire.sources.teacher.agent import TeacherAgent, load_teacher
from hardwire.training.selection import EvaluatedPolicy

_MAX_RECORDED_STEPS = 5000
"""A demonstration holds at most this many steps of an episode."""


@dataclass(frozen=True)
class Demonstration:
    """One episode with teacher labels. Each array has one row per step."""

    inputs: Floats
    actions: Floats
    """The actions that were applied."""
    target_actions: Floats
    """The teacher's actions, with NaN where an `always` rule forces the output."""


class DaggerCollector:
    """Collects `demonstrations` from the teacher's episodes, and by labeling a policy's episodes.

    A `PairedEvaluator` can evaluate the collector as a policy, which measures the teacher.
    """

    def __init__(self, teacher: Any, runner: RolloutRunner, seed_stream: SeedStream) -> None:
        self._runner = runner
        self._seed_stream = seed_stream
        self._teacher = load_teacher(teacher, runner.simulator)
        self._agent = TeacherAgent(self._teacher, runner.simulator)
        self._returns_by_seed: dict[int, float] = {}
        self.demonstrations: list[Demonstration] = []

    def collect_returns(self, runner: RolloutRunner, seeds: list[int]) -> Floats:
        """Return the teacher's return on each of `seeds`. New episodes become demonstrations."""
        for seed in seeds:
            if seed not in self._returns_by_seed:
                self._returns_by_seed[seed] = self._run_teacher(seed, runner.max_episode_steps)
        return np.array([self._returns_by_seed[seed] for seed in seeds])

    def collect_demonstration(self, max_steps: int) -> None:
        """Record up to `max_steps` steps of a new episode under the teacher's control."""
        self._run_teacher(int(self._seed_stream.take_seeds(1)[0]), max_steps)

    def label_rollouts(self, policy: EvaluatedPolicy, episode_count: int) -> None:
        """Run `episode_count` new episodes of `policy`, and query the teacher for each step."""
        seeds = self._seed_stream.take_seeds(episode_count)
        max_steps = min(self._runner.max_episode_steps, _MAX_RECORDED_STEPS)
        label_episodes = (
            self._label_online if self._teacher.needs_simulator else self._label_offline
        )
        trajectories, labels = label_episodes(policy, seeds, max_steps)
        for trajectory, target_actions in zip(trajectories, labels, strict=True):
            self._store_demonstration(trajectory, target_actions)

    def _label_offline(
        self, policy: EvaluatedPolicy, seeds: Ints, max_steps: int
    ) -> tuple[list[Floats], list[Floats]]:
        """Return trajectories of `policy` and the teacher's labels, computed after the episodes."""
        request = RolloutRequest(
            policy.bytecode,
            policy.memory,
            np.zeros_like(seeds),
            seeds,
            max_steps=max_steps,
            record_steps=max_steps,
        )
        trajectories = self._runner.run_episodes(request).get_trajectories()
        input_count = len(self._runner.simulator.inputs)
        inputs = [trajectory[:, :input_count] for trajectory in trajectories]
        return trajectories, self._teacher.label_trajectories(inputs, int(seeds[0]))

    def _label_online(
        self, policy: EvaluatedPolicy, seeds: Ints, max_steps: int
    ) -> tuple[list[Floats], list[Floats]]:
        """Return trajectories of `policy` and the teacher's labels, computed before each step."""
        simulator = self._runner.simulator
        labels: list[list[Floats]] = []

        def begin_episode() -> Callable[[Floats, Floats], None]:
            query_teacher = self._teacher.begin_episode()
            labels.append([])

            def record_label(readings: Floats, action: Floats) -> None:
                label = np.empty_like(action)
                labels[-1].append(label)
                query_teacher(readings, label)

            return record_label

        bytecode = simulator.remove_range_limits(policy.bytecode)[0]
        agent = ObservedProgram(bytecode, policy.memory, len(simulator.inputs), begin_episode)
        request = RolloutRequest.from_agent(agent, seeds, max_steps, record_steps=max_steps)
        trajectories = self._runner.run_episodes(request).get_trajectories()
        return trajectories, list(map(np.array, labels))

    def _run_teacher(self, seed: int, max_steps: int) -> float:
        """Run and store one episode under the teacher's control, and return its total reward."""
        request = RolloutRequest.from_agent(
            self._agent,
            np.array([seed], np.int64),
            max_steps,
            record_steps=min(max_steps, _MAX_RECORDED_STEPS),
        )
        result = self._runner.run_episodes(request)
        self._store_demonstration(result.get_trajectories()[0])
        return float(result.returns[0])

    def _store_demonstration(
        self, trajectory: Floats, target_actions: Floats | None = None
    ) -> None:
        """Store `trajectory` with `target_actions`, which default to its applied actions."""
        simulator = self._runner.simulator
        input_count = len(simulator.inputs)
        inputs = trajectory[:, :input_count].copy()
        actions = trajectory[:, input_count:-1].copy()
        if target_actions is None:
            target_actions = actions.copy()
        if simulator.advice and simulator.advice.shield:
            get_shield_address, bytecode = simulator.advice.shield
            readings = np.empty(input_count)
            forced_action = np.empty(actions.shape[1])
            run_shield = bind_callback(
                get_shield_address(), bytecode, bytecode, readings, forced_action
            )
            for row, target_action in zip(inputs, target_actions, strict=True):
                readings[:] = row
                forced_action[:] = math.nan
                run_shield()
                target_action[~np.isnan(forced_action)] = math.nan
        self.demonstrations.append(Demonstration(inputs, actions, target_actions))
