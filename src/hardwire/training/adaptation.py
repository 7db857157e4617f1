"""Adaptation analysis: the initial states from which a learner learns to perform each task."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hardwire._typing import Words
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest

_EVALUATION_EPISODE_COUNT = 20
"""Episodes per evaluation of a controller. Every evaluation uses the same seeds."""
_MAX_PRETRAINING_TASKS = 2


class AdaptationTask(NamedTuple):
    """A simulator at one difficulty, and the mean return that is satisfactory on it."""

    name: str
    runner: RolloutRunner
    difficulty: float
    target: float


class ResumableLearner(Protocol):
    """A learner that can be reset and trained in increments.

    Its state is a deterministic function of the initial state and the sequence of tasks.
    """

    def reset_to_start(self, start_index: int) -> None:
        """Reset to the initial state `start_index`. State 0 is the one that `learn` uses."""

    def train_on_task(self, task: AdaptationTask, episode_count: int) -> None:
        """Train on approximately `episode_count` episodes of `task`."""

    def get_programs(self) -> tuple[Words, Words]:
        """Return the bytecode of the current controllers, one per row, and their initial memory."""


@dataclass(frozen=True)
class AdaptationOutcome:
    """The classification of the initial state with index `start`, for one task."""

    task: str
    start: int
    satisfactory: bool
    """Whether the controller meets the target before any training."""
    adapted: bool
    """Whether it meets the target before training and after every repeat of the task."""
    training: tuple[str, ...] | None
    """The shortest sequence of other tasks that makes the state potentially adaptive. It is empty
    if the state already is, and None if no sequence was found."""

    @property
    def potentially_adaptive(self) -> bool:
        """Whether training on the task alone makes the controller permanently satisfactory."""
        return self.training == ()


class AdaptationAnalysis:
    """Trains `learner` on each task `repeat_count` times, for `episode_count` episodes each time.

    A controller counts as eventually always satisfactory if it meets the target after each repeat
    in the last quarter of the repeats.
    """

    def __init__(
        self,
        learner: ResumableLearner,
        tasks: Sequence[AdaptationTask],
        repeat_count: int,
        episode_count: int,
        seed: int,
    ) -> None:
        self._learner = learner
        self._tasks = tasks
        self._repeat_count = repeat_count
        self._final_repeat_count = max(repeat_count // 4, 1)
        self._episode_count = episode_count
        self._seeds = SeedStream(seed, SeedPurpose.COMPARE).take_seeds(_EVALUATION_EPISODE_COUNT)

    def iterate_outcomes(self, start_count: int) -> Iterator[AdaptationOutcome]:
        """Yield the outcome of each task for each of the first `start_count` initial states."""
        for task, start_index in itertools.product(self._tasks, range(start_count)):
            successes = list(self._train_and_evaluate(start_index, (), task))
            is_adaptive = all(successes[-self._final_repeat_count :])
            training = () if is_adaptive else self._find_pretraining(start_index, task)
            yield AdaptationOutcome(task.name, start_index, successes[0], all(successes), training)

    def _find_pretraining(self, start_index: int, task: AdaptationTask) -> tuple[str, ...] | None:
        """Return the names of the fewest other tasks after which the learner adapts to `task`."""
        other_tasks = [other for other in self._tasks if other is not task]
        first_evaluated = self._repeat_count + 1 - self._final_repeat_count
        for length in range(1, _MAX_PRETRAINING_TASKS + 1):
            for pretraining in itertools.permutations(other_tasks, length):
                if all(self._train_and_evaluate(start_index, pretraining, task, first_evaluated)):
                    return tuple(other.name for other in pretraining)
        return None

    def _train_and_evaluate(
        self,
        start_index: int,
        pretraining: Sequence[AdaptationTask],
        task: AdaptationTask,
        first_evaluated: int = 0,
    ) -> Iterator[bool]:
        """Yield whether the controller meets the target after each repeat from `first_evaluated`.

        Repeat 0 is the state after `pretraining`, before any training on `task`.
        """
        self._learner.reset_to_start(start_index)
        for other_task in pretraining:
            self._learner.train_on_task(other_task, self._repeat_count * self._episode_count)
        for repeat in range(self._repeat_count + 1):
            if repeat:
                self._learner.train_on_task(task, self._episode_count)
            if repeat >= first_evaluated:
                yield self._is_satisfactory(task)

    def _is_satisfactory(self, task: AdaptationTask) -> bool:
        """Return whether any of the learner's current controllers meets the target of `task`."""
        programs, memory = self._learner.get_programs()
        requests = (
            RolloutRequest(
                bytecode[None],
                memory,
                np.zeros_like(self._seeds),
                self._seeds,
                max_steps=task.runner.max_episode_steps,
                difficulty=task.difficulty,
            )
            for bytecode in programs
        )
        return any(
            task.runner.run_episodes(request).returns.mean() >= task.target for request in requests
        )
