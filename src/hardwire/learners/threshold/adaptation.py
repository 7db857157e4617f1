"""Adaptation analysis of the threshold controller, whose learner state is its weights."""

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Words
from hardwire.learners.threshold.learner import FEEDBACK_METHODS
from hardwire.machine import Element
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.adaptation import AdaptationTask
from hardwire.training.config import TrainingConfig


class ResumableThreshold:
    """The `ResumableLearner` for the feedback method `config.method`."""

    def __init__(self, runner: RolloutRunner, config: TrainingConfig) -> None:
        self._seed = config.seed
        seed_stream = SeedStream(config.seed, SeedPurpose.SEARCH)
        self._feedback = FEEDBACK_METHODS[config.method](runner, config, seed_stream)
        self._initial_machine = self._feedback.build_machines()[0]

    def reset_to_start(self, start_index: int) -> None:
        """Restore the initial weights if `start_index` is 0, and draw random weights otherwise.

        Each random weight is uniformly distributed within the bounds of its counter.
        """
        rng = np.random.default_rng([self._seed, start_index])

        def randomize_weights(element: Element) -> Element:
            if start_index == 0 or not element.adaptive:
                return element
            bound = element.adaptive.bound
            terms = tuple(
                replace(term, weight=int(rng.integers(-bound, bound + 1))) for term in element.terms
            )
            return replace(element, terms=terms)

        self._seed_stream = SeedStream(self._seed + start_index, SeedPurpose.SEARCH)
        self._feedback.start_training(self._initial_machine.map_elements(randomize_weights))

    def train_on_task(self, task: AdaptationTask, episode_count: int) -> None:
        seeds = self._seed_stream.take_seeds(episode_count)
        request = self._feedback.create_request(
            seeds, task.runner.max_episode_steps, difficulty=task.difficulty
        )
        task.runner.run_episodes(request)

    def get_programs(self) -> tuple[Words, Words]:
        return self._feedback.get_programs(), self._initial_machine.runtime.program.memory
