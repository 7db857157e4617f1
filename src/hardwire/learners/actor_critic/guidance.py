"""Supervised training of the actor, early in a search, on a teacher's actions and on soft rules."""

import numpy as np

from hardwire._typing import Floats, Singles
from hardwire.errors import OptionError
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.learners.actor_critic.exploration import Experience, Explorer
from hardwire.policies.actor import compute_heads
from hardwire.sources.teacher.agent import load_teacher
from hardwire.training.advice_prior import AdvicePrior
from hardwire.training.config import TrainingConfig


class Guide:
    """Collects features with the heads that they should have. A head that is free is NaN.

    The teacher labels the states that the actor meets, as in DAgger (Ross et al., 2011).
    """

    def __init__(
        self, config: TrainingConfig, statistics: TaskStatistics, explorer: Explorer
    ) -> None:
        simulator = statistics.simulator
        self._simulator = simulator
        self._seed = config.seed
        self._features: list[Singles] = []
        self._actions: list[Floats] = []
        self._teacher = None if config.teacher is None else load_teacher(config.teacher, simulator)
        if self._teacher and self._teacher.needs_simulator:
            raise OptionError(
                "teacher",
                'reads the simulator\'s action masks, so it needs `method="population"`.',
            )
        prior = AdvicePrior(simulator, statistics.observations, config.seed)
        for rule, rows in prior.synthetic_inputs:
            actions = np.full((len(rows), len(simulator.outputs)), np.nan)
            actions[:, rule.output] = rule.value
            self._features.append(explorer.compute_initial_features(rows))
            self._actions.append(actions)

    @property
    def has_teacher(self) -> bool:
        return self._teacher is not None

    def label_experience(self, experience: Experience) -> None:
        if self._teacher:
            ends = np.flatnonzero(experience.remaining_steps == 0) + 1
            trajectories = [rows[:-1] for rows in np.split(experience.observations, ends[:-1])]
            self._features.append(experience.features[experience.step_rows])
            self._actions += self._teacher.label_trajectories(trajectories, self._seed)

    def get_examples(self) -> tuple[Singles, Singles] | None:
        """Return the features and their heads, or None if there is no teacher and no soft rule."""
        if not self._features:
            return None
        heads = compute_heads(self._simulator, np.concatenate(self._actions))
        return np.concatenate(self._features), heads
