"""Soft actor-critic (Haarnoja et al., 2018), adapted to an actor whose outputs are clipped.

The critics read a continuous head after clipping, and a discrete output as one-hot. In place of a
tanh and its log-determinant, the entropy term has a pseudo-Huber penalty of the same shape on each
unclipped head. Targets are n-step returns without an entropy bonus.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hardwire._jit import simd_kernel, simd_subroutine
from hardwire._typing import Floats, Ints, Singles
from hardwire.learners.actor_critic.distributions import apply_softmax, backpropagate_softmax
from hardwire.learners.actor_critic.exploration import Experience
from hardwire.learners.actor_critic.trainer import MAX_INPUT, Trainer
from hardwire.numerics.neural_network import (
    AVERAGE,
    GRADIENT,
    WEIGHTS,
    Network,
    apply_gradient,
    load_inputs,
    propagate_backward,
    propagate_forward,
)
from hardwire.policies.actor import HeadLayout

_CHUNK_UPDATES = 100
"""The updates in one kernel call, after which the budget is checked and values are rescaled."""
_VALUE_TRACKING_UPDATES = 300
_FEATURE_TRACKING_UPDATES = 1000
_MAX_FEATURE_TRACKING_RATE = 0.3
_INITIAL_VALUE_STD_RATIO = 3.0
"""The first scale of the values, relative to the standard deviation of the n-step returns."""
_MAX_TARGET = 1e15
_HUBER_THRESHOLD = 30.0
"""These two keep float32 finite when a reward far exceeds all earlier ones."""
_NOISE_POOL_SIZE = 2**16
_GAUSSIAN_ENTROPY = 0.5 * math.log(math.tau * math.e)
_CONTINUOUS, _DISCRETE = range(2)
"""Indices of the two kinds of output, which each have a temperature."""


class _Settings(NamedTuple):
    learning_rate: float
    target_rate: float
    averaging_rate: float
    temperature_rate: float
    actor_interval: int
    continuous_entropy: float
    discrete_entropy: float
    value_mean: float
    value_std: float


class _Workspace(NamedTuple):
    feature_means: Singles
    feature_stds: Singles
    noise: Singles
    """Rows of standard normal and of standard Gumbel samples."""
    samples: Singles
    """The heads with their noise, or for a discrete output, their probabilities."""
    log_temperatures: Floats


class OffPolicyTrainer(Trainer):
    """A row of its replay buffer is features, an action, later features, a return, a discount."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        hyperparameters = self._hyperparameters
        feature_count = len(self.feature_means)
        head_count = self._layout.head_count
        self.critics = tuple(self._create_critic(feature_count + head_count) for _ in range(2))
        self._rows = np.empty((0, 2 * feature_count + head_count + 2), np.float32)
        self._update_count = 0
        noise_size = _NOISE_POOL_SIZE + head_count * hyperparameters.batch_size
        noise = [self._rng.normal(size=noise_size), self._rng.gumbel(size=noise_size)]
        self._workspace = _Workspace(
            self.feature_means,
            self.feature_stds,
            np.array(noise, np.float32),
            np.empty((head_count, hyperparameters.batch_size), np.float32),
            np.full(2, math.log(hyperparameters.initial_temperature)),
        )

    def learn_from(self, experience: Experience, check_budget: Callable[[], None]) -> None:
        hyperparameters = self._hyperparameters
        self._store_rows(self._build_rows(experience))
        due_count = int(hyperparameters.updates_per_step * self._step_count) - self._update_count
        if self._step_count < hyperparameters.warmup_steps:
            return
        if self._update_count:
            rate = min(due_count / _FEATURE_TRACKING_UPDATES, _MAX_FEATURE_TRACKING_RATE)
            self._track_features(rate)
        else:
            returns = self._rows[: self._row_count, -2].astype(float)
            self._track_features(1.0)
            self._track_values(returns.mean(), _INITIAL_VALUE_STD_RATIO * returns.std(), 1.0)
        for start in range(0, due_count, _CHUNK_UPDATES):
            targets = self._run_updates(min(_CHUNK_UPDATES, due_count - start))
            mean = self._value_mean + self._value_std * float(targets.mean())
            std = self._value_std * float(targets.std())
            self._track_values(mean, std, len(targets) / _VALUE_TRACKING_UPDATES)
            check_budget()

    def compile_kernels(self) -> None:
        super().compile_kernels()
        self._run_updates(0)

    def sample_features(self, count: int) -> Singles:
        indices = self._rng.integers(self._row_count, size=count)
        return self._rows[indices, : len(self.feature_means)]

    @property
    def _row_count(self) -> int:
        return min(self._step_count, self._hyperparameters.max_replay_rows)

    def _build_rows(self, experience: Experience) -> Singles:
        rows = experience.step_rows
        lengths = np.minimum(experience.remaining_steps[rows], self._hyperparameters.return_steps)
        returns = sum(
            self._discount**k * experience.rewards[rows + np.minimum(k, lengths)] * (k < lengths)
            for k in range(self._hyperparameters.return_steps)
        )
        discounts = self._discount**lengths * ~experience.is_terminal[rows + lengths]
        actions = self._layout.encode_actions(experience.samples[rows])
        features = experience.features
        columns = features[rows], actions, features[rows + lengths], returns, discounts
        return np.column_stack(columns).astype(np.float32)

    def _store_rows(self, rows: Singles) -> None:
        """Append `rows`, and overwrite the oldest ones once the buffer has its maximum size."""
        max_rows = self._hyperparameters.max_replay_rows
        indices = (self._step_count + np.arange(len(rows))) % max_rows
        self._step_count += len(rows)
        if self._row_count > len(self._rows):
            added_count = min(2 * self._row_count, max_rows) - len(self._rows)
            self._rows = np.pad(self._rows, ((0, added_count), (0, 0)))
        self._rows[indices] = rows

    def _run_updates(self, count: int) -> Singles:
        """Run `count` updates, and return their standardized targets."""
        hyperparameters = self._hyperparameters
        settings = _Settings(
            self._get_learning_rate(),
            hyperparameters.target_rate,
            hyperparameters.averaging_rate,
            hyperparameters.temperature_rate,
            hyperparameters.actor_interval,
            hyperparameters.continuous_entropy,
            hyperparameters.discrete_entropy,
            self._value_mean,
            self._value_std,
        )
        batches = self._sample_batches(count, self._row_count)
        noise_offsets = self._rng.integers(_NOISE_POOL_SIZE, size=(count, 2))
        targets = np.empty(batches.shape, np.float32)
        _run_updates(
            self.actor, self.critics, self._layout, settings, self._workspace,
            self._rows, batches, noise_offsets, targets,
        )  # fmt: skip
        self._update_count += count
        return targets


@simd_kernel
def _run_updates(
    actor: Network,
    critics: Any,
    layout: HeadLayout,
    settings: _Settings,
    workspace: _Workspace,
    rows: Singles,
    batches: Ints,
    noise_offsets: Ints,
    all_targets: Singles,
) -> None:
    """Run one update on each row of `batches`, and store its standardized targets."""
    feature_count = actor.sizes[0]
    action_end = critics[0].sizes[0]
    inputs = critics[0].activations[:action_end]
    for update in range(len(batches)):
        indices = batches[update]
        targets = all_targets[update]
        load_inputs(actor, rows, indices, action_end, feature_count)
        _standardize_inputs(actor.activations, workspace)
        _sample_actions(actor, layout, workspace, noise_offsets[update, 0], inputs)
        _copy_rows(actor.activations[:feature_count], inputs)
        _copy_rows(inputs, critics[1].activations)
        for critic in critics:
            propagate_forward(critic, AVERAGE)
        for j in range(len(indices)):
            value = min(critics[0].activations[-1, j], critics[1].activations[-1, j])
            row = rows[indices[j]]
            target = row[-2] + row[-1] * (settings.value_mean + settings.value_std * value)
            target = (target - settings.value_mean) / settings.value_std
            targets[j] = min(max(target, -_MAX_TARGET), _MAX_TARGET)

        load_inputs(critics[0], rows, indices, 0, action_end)
        _standardize_inputs(critics[0].activations, workspace)
        _copy_rows(inputs, critics[1].activations)
        for critic in critics:
            propagate_forward(critic, WEIGHTS)
            for j in range(len(indices)):
                error = critic.activations[-1, j] - targets[j]
                critic.deltas[-1, j] = min(max(error, -_HUBER_THRESHOLD), _HUBER_THRESHOLD)
            propagate_backward(critic, is_for_inputs=False)
            apply_gradient(critic, settings.learning_rate, settings.target_rate)
        if critics[0].update_count[0] % settings.actor_interval == 0:
            _copy_rows(inputs[:feature_count], actor.activations)
            critic = critics[actor.update_count[0] % len(critics)]
            _update_actor(actor, critic, layout, settings, workspace, noise_offsets[update, 1])


@simd_subroutine
def _copy_rows(source: Singles, destination: Singles) -> None:
    for i in range(len(source)):
        for j in range(source.shape[1]):
            destination[i, j] = source[i, j]


@simd_subroutine
def _standardize_inputs(inputs: Singles, workspace: _Workspace) -> None:
    limit = np.float32(MAX_INPUT)
    for i in range(len(workspace.feature_means)):
        mean = workspace.feature_means[i]
        gain = np.float32(1) / workspace.feature_stds[i]
        for j in range(inputs.shape[1]):
            inputs[i, j] = min(max((inputs[i, j] - mean) * gain, -limit), limit)


@simd_subroutine
def _sample_actions(
    actor: Network, layout: HeadLayout, workspace: _Workspace, noise_offset: int, inputs: Singles
) -> None:
    """Run the actor, and write a sample of its actions into the last of a critic's `inputs`."""
    propagate_forward(actor, WEIGHTS)
    head_count, batch_size = workspace.samples.shape
    heads = actor.activations[len(actor.activations) - head_count :]
    actions = inputs[len(inputs) - head_count :]
    log_stds = actor.parameters[WEIGHTS, actor.parameters.shape[1] - layout.continuous_count :]
    for i in range(head_count):
        is_continuous = i < layout.continuous_count
        noise = workspace.noise[0 if is_continuous else 1, noise_offset + i * batch_size :]
        scale = np.exp(log_stds[i]) if is_continuous else np.float32(1)
        for j in range(batch_size):
            sample = heads[i, j] + scale * noise[j]
            workspace.samples[i, j] = sample
            actions[i, j] = min(max(sample, np.float32(-1)), np.float32(1))
    for output in range(len(layout.boundaries) - 1):
        start, stop = layout.boundaries[output], layout.boundaries[output + 1]
        for j in range(batch_size):
            best = start
            for i in range(start, stop):
                actions[i, j] = 0.0
                if workspace.samples[i, j] > workspace.samples[best, j]:
                    best = i
            actions[best, j] = 1.0


@simd_subroutine
def _update_actor(
    actor: Network,
    critic: Network,
    layout: HeadLayout,
    settings: _Settings,
    workspace: _Workspace,
    noise_offset: int,
) -> None:
    """Ascend the value of sampled actions plus the entropy, and adjust the temperatures.

    For a discrete output, the critic's gradient in the one-hot action stands for each value's
    advantage: the straight-through estimator.
    """
    samples = workspace.samples
    head_count, batch_size = samples.shape
    inputs = critic.activations[: critic.sizes[0]]
    _sample_actions(actor, layout, workspace, noise_offset, inputs)
    propagate_forward(critic, WEIGHTS)
    for j in range(batch_size):
        critic.deltas[-1, j] = -1.0
    propagate_backward(critic, is_for_inputs=True)
    heads = actor.activations[len(actor.activations) - head_count :]
    deltas = actor.deltas[len(actor.deltas) - head_count :]
    _copy_rows(critic.deltas[len(inputs) - head_count : len(inputs)], deltas)

    first_log_std = actor.parameters.shape[1] - layout.continuous_count
    temperature = np.float32(np.exp(workspace.log_temperatures[_CONTINUOUS]))
    deficit = 0.0
    for i in range(layout.continuous_count):
        penalty = np.float32(0)
        std_gradient = np.float32(0)
        for j in range(batch_size):
            sample = samples[i, j]
            # A saturated head takes only the gradients that lead back into the range.
            is_blocked = (abs(sample) > 1) & (deltas[i, j] * sample < 0)
            root = np.sqrt(np.float32(1) + sample * sample)
            gradient = np.float32(0) if is_blocked else deltas[i, j]
            deltas[i, j] = gradient + np.float32(2) * temperature * sample / root
            penalty += np.float32(2) * (root - np.float32(1))
            std_gradient += deltas[i, j] * (sample - heads[i, j]) - temperature
        actor.parameters[GRADIENT, first_log_std + i] = std_gradient
        log_std = actor.parameters[WEIGHTS, first_log_std + i]
        entropy = _GAUSSIAN_ENTROPY + log_std - penalty / batch_size
        deficit += (settings.continuous_entropy - entropy) / layout.continuous_count
    workspace.log_temperatures[_CONTINUOUS] += settings.temperature_rate * min(max(deficit, -1), 1)

    temperature = np.float32(np.exp(workspace.log_temperatures[_DISCRETE]))
    deficit = 0.0
    discrete_count = len(layout.boundaries) - 1
    for output in range(discrete_count):
        start, stop = layout.boundaries[output], layout.boundaries[output + 1]
        scores, probabilities, costs = heads[start:stop], samples[start:stop], deltas[start:stop]
        for j in range(batch_size):
            entropy = apply_softmax(scores, j, probabilities)
            backpropagate_softmax(scores, probabilities, j, costs, np.float64(temperature))
            deficit -= entropy / (batch_size * discrete_count)
        deficit += settings.discrete_entropy * np.log(stop - start) / discrete_count
    workspace.log_temperatures[_DISCRETE] += settings.temperature_rate * min(max(deficit, -1), 1)
    propagate_backward(actor, is_for_inputs=False)
    apply_gradient(actor, settings.learning_rate, settings.averaging_rate)
