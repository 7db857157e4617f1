"""Distillation of a teacher on a discrete task into a table of its most frequent actions."""

import collections
from collections.abc import Iterator

import numpy as np

from hardwire.learners.population.config import DistillationConfig
from hardwire.machine import Machine
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.training.dagger import DaggerCollector
from hardwire.training.selection import EvaluatedPolicy


def iterate_tables(
    runner: RolloutRunner,
    collector: DaggerCollector,
    seed_stream: SeedStream,
    hyperparameters: DistillationConfig,
) -> Iterator[Machine]:
    """Yield the majority-vote table before the first round of DAgger and after each round.

    The rounds double in size until one finds no new observation, or a limit is reached.
    """
    space_index = DiscreteSpaceIndex(runner, seed_stream)
    action_indices = {
        tuple(values): i for i, values in enumerate(space_index.output_values.tolist())
    }
    votes: dict[int, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    processed_count = 0
    round_size = hyperparameters.min_table_episodes
    while True:
        previous_observation_count = len(votes)
        for episode in collector.demonstrations[processed_count:]:
            forced_mask = np.isnan(episode.target_actions)
            labels = np.where(forced_mask, episode.actions, episode.target_actions).tolist()
            for readings, label in zip(episode.inputs, labels, strict=True):
                observation = space_index.get_observation_index(readings)
                if observation is not None:
                    votes[observation][action_indices[tuple(label)]] += 1
        processed_count = len(collector.demonstrations)
        table = {
            observation: (counts.most_common(1)[0][0], 0) for observation, counts in votes.items()
        }
        machine = space_index.build_machine([table])
        yield machine

        remaining_steps = hyperparameters.table_step_fraction * runner.max_steps - runner.step_count
        remaining_episodes = remaining_steps / runner.max_episode_steps
        has_converged = len(votes) == previous_observation_count
        if (
            has_converged
            or round_size > hyperparameters.max_table_episodes
            or remaining_episodes < 1
        ):
            return
        episode_count = int(min(round_size, remaining_episodes))
        rollout_count = max(episode_count // hyperparameters.table_rollout_divisor, 1)
        collector.label_rollouts(EvaluatedPolicy.from_machine(machine, runner), rollout_count)
        # A table fails at its first unknown observation, so its rollouts alone would extend the
        # known trajectory by only one step per round.
        for _ in range(episode_count - rollout_count):
            collector.collect_demonstration(runner.max_episode_steps)
        round_size *= 2
