"""Learning by example (Gaines and Quarmby, Figure 2), a form of online behavioral cloning.

The teacher controls the plant, and the adaptive elements are trained on the teacher's actions.
"""

from collections.abc import Callable

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.learners.threshold.feedback import PerStepFeedback
from hardwire.machine.runtime.interpreter import UNREADABLE
from hardwire.rollout.seeds import SeedStream
from hardwire.sources.teacher.agent import load_teacher

_SAMPLE_EPISODE_COUNT = 8
_MAX_SAMPLE_EPISODE_STEPS = 2000
_SAMPLE_EPISODE_BUDGET_FRACTION = 1 / 32
"""The fraction of the step budget that one sample episode may use."""


class ExampleFeedback(PerStepFeedback):
    _is_training = False
    """False during `collect_samples`, when the controller has not been built yet."""

    def collect_samples(self, seed_stream: SeedStream) -> Floats:
        if self.config.teacher is None:
            raise InputError('`method="example"` requires `teacher`, the controller to imitate.')
        self._teacher = load_teacher(self.config.teacher, self.runner.simulator)
        budget_steps = self.runner.max_steps * _SAMPLE_EPISODE_BUDGET_FRACTION + 1
        max_steps = int(min(self.runner.max_episode_steps, budget_steps, _MAX_SAMPLE_EPISODE_STEPS))
        seeds = seed_stream.take_seeds(_SAMPLE_EPISODE_COUNT)
        request = self.create_request(seeds, max_steps, record_steps=max_steps)
        trajectories = self.runner.run_episodes(request).get_trajectories()
        self._is_training = True
        return np.concatenate(trajectories)

    def create_step_function(self, observation: Floats, action: Floats) -> Callable[[], int]:
        query_teacher = self._teacher.begin_episode()
        if self._is_training:
            self.run.restart()

        def run_step() -> int:
            if self._is_training:
                is_unreadable = bool(self.run.step_flat(observation, action) & UNREADABLE)
            else:
                is_unreadable = bool(np.isnan(observation).any())
            if is_unreadable:
                return UNREADABLE
            query_teacher(observation, action)
            if self._is_training:
                self.run.teach(self.architecture.encode_action(action))
            return 0

        return run_step
