"""Proximal policy optimization with generalized advantage estimation (Schulman et al., 2017)."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from hardwire._jit import kernel, simd_kernel
from hardwire._typing import Floats, Ints, Singles
from hardwire.learners.actor_critic.distributions import apply_softmax, backpropagate_softmax
from hardwire.learners.actor_critic.exploration import Experience
from hardwire.learners.actor_critic.trainer import Trainer
from hardwire.numerics.neural_network import (
    GRADIENT,
    WEIGHTS,
    Network,
    apply_gradient,
    load_inputs,
    propagate_backward,
    propagate_forward,
)
from hardwire.policies.actor import HeadLayout

_TRACKING_RATE = 0.05
"""The least rate at which the standardizations follow the iterations."""
_MAX_HEAD = 1.5
_SATURATION_WEIGHT = 0.1
"""The weight of a penalty beyond `_MAX_HEAD`, from where noise would never leave saturation."""
_MAX_LOG_RATIO = 5.0
_MIN_PROBABILITY = 1e-30


class _Batch(NamedTuple):
    inputs: Singles
    actions: Singles
    """The sample of each continuous head, and then each discrete output as one-hot."""
    log_probabilities: Singles
    advantages: Singles


class _Settings(NamedTuple):
    learning_rate: float
    averaging_rate: float
    clip_ratio: float
    entropy_weight: float


class OnPolicyTrainer(Trainer):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.critics = (self._create_critic(len(self.feature_means)),)
        self._features = self.feature_means[None]
        self._iteration_count = 0

    def learn_from(self, experience: Experience, check_budget: Callable[[], None]) -> None:
        hyperparameters = self._hyperparameters
        rows = experience.step_rows
        self._step_count += len(rows)
        self._iteration_count += 1
        rate = max(1 / self._iteration_count, _TRACKING_RATE)
        self._features = experience.features
        actions, log_probabilities = self._reconstruct_actions(experience)
        self._track_features(rate)
        inputs = self.standardize_features(experience.features)

        (critic,) = self.critics
        predictions = critic.compute_outputs(inputs)[:, 0].astype(float)
        if not critic.update_count[0]:  # The scale of the values is still unknown.
            predictions[:] = 0.0
        values = (self._value_mean + self._value_std * predictions) * ~experience.is_terminal
        advantages = _estimate_advantages(
            experience.rewards,
            values,
            experience.remaining_steps,
            self._discount,
            hyperparameters.trace_decay,
        )[rows]
        returns = advantages + values[rows]
        self._track_values(float(returns.mean()), float(returns.std()), rate)
        targets = ((returns[:, None] - self._value_mean) / self._value_std).astype(np.float32)
        advantages = (advantages - advantages.mean()) / (advantages.std() or 1.0)

        batch = _Batch(inputs[rows], actions, log_probabilities, advantages.astype(np.float32))
        shape = max(len(rows) // hyperparameters.batch_size, 1), hyperparameters.batch_size
        rates = np.full(shape[0], self._get_learning_rate())
        for _ in range(hyperparameters.epoch_count):
            minibatches = np.resize(self._rng.permutation(len(rows)), shape)
            self._update_actor(batch, minibatches)
            critic.fit_outputs(batch.inputs, targets, targets, minibatches, rates)
            check_budget()

    def compile_kernels(self) -> None:
        super().compile_kernels()
        _estimate_advantages(np.empty(0), np.empty(0), np.empty(0, np.int64), 1.0, 1.0)
        matrix = np.empty((0, 1), np.float32)
        batch = _Batch(matrix, matrix, matrix.ravel(), matrix.ravel())
        self._update_actor(batch, self._sample_batches(0, 1))

    def sample_features(self, count: int) -> Singles:
        return self._features[self._rng.integers(len(self._features), size=count)]

    def _update_actor(self, batch: _Batch, minibatches: Ints) -> None:
        hyperparameters = self._hyperparameters
        settings = _Settings(
            self._get_learning_rate(),
            hyperparameters.averaging_rate,
            hyperparameters.clip_ratio,
            hyperparameters.entropy_weight / self._get_slowdown() ** 2,
        )
        probabilities = np.empty((self._layout.head_count, minibatches.shape[1]), np.float32)
        _run_updates(self.actor, self._layout, settings, batch, minibatches, probabilities)

    def _reconstruct_actions(self, experience: Experience) -> tuple[Singles, Singles]:
        """Return the action of each step, and its log-likelihood up to a constant.

        A continuous one is the float head plus the noise. Where the integer head saturates, its
        sample would be so unlikely that the update would diverge.
        """
        rows = experience.step_rows
        heads = self.actor.compute_outputs(self.standardize_features(experience.features[rows]))
        actions = self._layout.encode_actions(experience.samples[rows])
        count = self._layout.continuous_count
        noise = experience.noise[rows, :count]
        actions[:, :count] = heads[:, :count] + noise
        total = -((noise * np.exp(-self.log_stds)) ** 2 / 2 + self.log_stds).sum(axis=1)
        for start, stop in itertools.pairwise(self._layout.boundaries):
            total += np.vecdot(log_softmax(heads[:, start:stop], axis=1), actions[:, start:stop])
        return actions, total.astype(np.float32)


@kernel
def _estimate_advantages(
    rewards: Floats, values: Floats, remaining_steps: Ints, discount: float, trace_decay: float
) -> Floats:
    advantages = np.zeros(len(rewards))
    for row in range(len(rewards) - 1, -1, -1):
        if remaining_steps[row]:
            future = values[row + 1] + trace_decay * advantages[row + 1]
            advantages[row] = rewards[row] + discount * future - values[row]
    return advantages


@simd_kernel
def _run_updates(
    actor: Network,
    layout: HeadLayout,
    settings: _Settings,
    batch: _Batch,
    minibatches: Ints,
    probabilities: Singles,
) -> None:
    """Take one step on the clipped surrogate objective for each row of `minibatches`."""
    head_count = len(probabilities)
    heads = actor.activations[len(actor.activations) - head_count :]
    deltas = actor.deltas[len(actor.deltas) - head_count :]
    first_log_std = actor.parameters.shape[1] - layout.continuous_count
    log_stds = actor.parameters[WEIGHTS, first_log_std:]
    std_gradients = actor.parameters[GRADIENT, first_log_std:]
    for update in range(len(minibatches)):
        indices = minibatches[update]
        load_inputs(actor, batch.inputs, indices, 0, actor.sizes[0])
        propagate_forward(actor, WEIGHTS)
        for i in range(layout.continuous_count):
            # A continuous head's row of `probabilities` holds its standard scores.
            precision = np.exp(-log_stds[i])
            std_gradients[i] = -settings.entropy_weight * len(indices)
            for j in range(len(indices)):
                probabilities[i, j] = (batch.actions[indices[j], i] - heads[i, j]) * precision
                deltas[i, j] = -probabilities[i, j] * precision
        for j in range(len(indices)):
            action = batch.actions[indices[j]]
            log_ratio = -np.float64(batch.log_probabilities[indices[j]])
            for i in range(layout.continuous_count):
                log_ratio -= probabilities[i, j] ** 2 / 2 + log_stds[i]
            for output in range(len(layout.boundaries) - 1):
                start, stop = layout.boundaries[output], layout.boundaries[output + 1]
                apply_softmax(heads[start:stop], j, probabilities[start:stop])
                for i in range(start, stop):
                    if action[i]:
                        log_ratio += np.log(probabilities[i, j] + _MIN_PROBABILITY)
            ratio = np.exp(min(log_ratio, _MAX_LOG_RATIO))
            advantage = batch.advantages[indices[j]]
            is_clipped = np.sign(advantage) * (ratio - 1) > settings.clip_ratio
            weight = 0.0 if is_clipped else advantage * ratio
            for i in range(layout.continuous_count):
                excess = heads[i, j] - min(max(heads[i, j], -_MAX_HEAD), _MAX_HEAD)
                deltas[i, j] = weight * deltas[i, j] + _SATURATION_WEIGHT * excess
                std_gradients[i] -= weight * (probabilities[i, j] ** 2 - 1)
            for output in range(len(layout.boundaries) - 1):
                start, stop = layout.boundaries[output], layout.boundaries[output + 1]
                for i in range(start, stop):
                    deltas[i, j] = -weight * action[i] / (probabilities[i, j] + _MIN_PROBABILITY)
                backpropagate_softmax(
                    heads[start:stop],
                    probabilities[start:stop],
                    j,
                    deltas[start:stop],
                    settings.entropy_weight,
                )
        propagate_backward(actor, is_for_inputs=False)
        apply_gradient(actor, settings.learning_rate, settings.averaging_rate)
