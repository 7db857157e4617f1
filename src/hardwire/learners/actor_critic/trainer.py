"""What the on-policy and the off-policy algorithm share: the networks and their normalization."""

import abc
import math
from collections.abc import Callable

import numpy as np

from hardwire._typing import Floats, Ints, Singles
from hardwire.learners.actor_critic.config import ActorCriticConfig
from hardwire.learners.actor_critic.exploration import Experience
from hardwire.numerics.neural_network import AVERAGE, WEIGHTS, Network, create_network
from hardwire.policies.actor import HeadLayout, compute_point

_ACTOR_OUTPUT_GAIN = 0.05
_CRITIC_OUTPUT_GAIN = 0.1
_MIN_FEATURE_STD = 0.05
"""In the units of a feature, whose scale in the task statistics is 1."""
_MAX_FEATURE_ROWS = 1000
_MIN_RELATIVE_VALUE_STD = 1e-3
_MIN_VALUE_STD = 1e-100
"""The scale of the values shrinks for as long as every reward is zero."""
MAX_INPUT = 30.0
"""Training clips standardized features here, so that one diverging episode cannot dominate it."""


class Trainer(abc.ABC):
    """Trains `actor`, which reads standardized features, with critics of standardized values.

    The actor's extra parameters are the log standard deviations of its continuous heads.
    """

    critics: tuple[Network, ...]

    def __init__(
        self,
        layer_sizes: list[int],
        layout: HeadLayout,
        discount: float,
        hyperparameters: ActorCriticConfig,
        rng: np.random.Generator,
    ) -> None:
        self._layout = layout
        self._discount = discount
        self._hyperparameters = hyperparameters
        self._rng = rng
        self.actor = create_network(
            layer_sizes,
            hyperparameters.batch_size,
            rng,
            _ACTOR_OUTPUT_GAIN,
            layout.continuous_count,
        )
        self.log_stds[:] = hyperparameters.initial_log_std
        self.feature_means = np.zeros(layer_sizes[0], np.float32)
        self.feature_stds = np.ones(layer_sizes[0], np.float32)
        self._value_mean = 0.0
        self._value_std = 1.0
        self._step_count = 0

    @abc.abstractmethod
    def learn_from(self, experience: Experience, check_budget: Callable[[], None]) -> None:
        """Update the networks. `check_budget` is called between updates, and may raise."""

    def compile_kernels(self) -> None:
        """Call each kernel with no rows, so that compilation is not charged to the time budget."""
        inputs = np.empty((0, len(self.feature_means)), np.float32)
        heads = self.actor.compute_outputs(inputs)
        self.actor.fit_outputs(inputs, heads, heads, self._sample_batches(0, 1), np.empty(0))

    @abc.abstractmethod
    def sample_features(self, count: int) -> Singles:
        """Return `count` rows of features that recent episodes have met."""

    @property
    def log_stds(self) -> Singles:
        weights: Singles = self.actor.parameters[WEIGHTS]
        return weights[len(weights) - self._layout.continuous_count :]

    def get_point(self, bank: int) -> Floats:
        """Return the actor's weights in `bank` as a point of its template."""
        return compute_point(self.actor.list_matrices(bank), self.feature_means, self.feature_stds)

    def standardize_features(self, features: Singles) -> Singles:
        return ((features - self.feature_means) / self.feature_stds).clip(-MAX_INPUT, MAX_INPUT)

    def _create_critic(self, input_count: int) -> Network:
        hyperparameters = self._hyperparameters
        sizes = [input_count, *hyperparameters.critic_sizes, 1]
        return create_network(sizes, hyperparameters.batch_size, self._rng, _CRITIC_OUTPUT_GAIN)

    def _sample_batches(self, count: int, row_count: int) -> Ints:
        return self._rng.integers(row_count, size=(count, self._hyperparameters.batch_size))

    def _get_slowdown(self) -> float:
        return math.sqrt(1 + self._step_count / self._hyperparameters.annealing_steps)

    def _get_learning_rate(self) -> float:
        return self._hyperparameters.learning_rate / self._get_slowdown()

    def _track_features(self, rate: float) -> None:
        """Move the standardization of the features toward that of a sample, by `rate`."""
        features = self.sample_features(_MAX_FEATURE_ROWS)
        stds = np.maximum(features.std(axis=0), _MIN_FEATURE_STD)
        self.feature_means += rate * (features.mean(axis=0) - self.feature_means)
        self.feature_stds += rate * (stds - self.feature_stds)

    def _track_values(self, mean: float, std: float, rate: float) -> None:
        """Move the standardization of the values by `rate`, and preserve the critics' predictions.

        This is Pop-Art (van Hasselt et al., 2016).
        """
        std = max(std, _MIN_RELATIVE_VALUE_STD * abs(mean), _MIN_VALUE_STD)
        new_mean = (1 - rate) * self._value_mean + rate * mean
        new_std = (1 - rate) * self._value_std + rate * std
        for critic in self.critics if self.critics[0].update_count[0] else ():
            for bank in (WEIGHTS, AVERAGE):
                row = critic.parameters[bank, -1 - critic.sizes[-2] :]
                row *= self._value_std / new_std
                row[-1] += (self._value_mean - new_mean) / new_std
        self._value_mean = new_mean
        self._value_std = new_std
