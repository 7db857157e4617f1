"""Compiled evaluation and rollout of the surrogate model.

A row holds one step's inputs and outputs. Its regressors are those columns, standardized; then the
history, which is chains of first-order filters of earlier regressors; then a constant 1. Its
features are random Fourier features of the leading regressors, followed by all the regressors.

Each head is a weighted sum of the features. There is one for the change of each modeled input, one
for the reward, and POSTERIOR_SAMPLE_COUNT whose weights are zero-mean samples with the posterior
covariance. An ensemble member adds one of those samples, with a sign, to each input's head.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hardwire._jit import call_address, kernel, pointer, simd_kernel
from hardwire.rollout.random_policy import LCG_MODULUS, LCG_MULTIPLIER

POSTERIOR_SAMPLE_COUNT = 4
# Uncertainty is a prediction's standard error divided by the typical one-step change. Between these
# two values, the distrust of a step rises linearly from 0 to 1.
_TRUSTED_UNCERTAINTY = 0.3
_UNTRUSTED_UNCERTAINTY = 1.5
_TRUST_DECAY = 0.1
"""The fraction of an episode's trust that one fully distrusted step removes."""
# A termination probability is ignored up to these log odds.
_MIN_LOG_ODDS = -9
_MIN_FAVORABLE_LOG_ODDS = -1
_MIN_SURVIVAL_PROBABILITY = 0.02
"""An episode ends when its survival probability falls below this."""
_NORMAL_TABLE_BITS = 12
_NORMAL_TABLE_MASK = 2**_NORMAL_TABLE_BITS - 1
_NORMAL_TABLE = np.random.default_rng(0).standard_normal(2**_NORMAL_TABLE_BITS)
_NORMAL_TABLE -= _NORMAL_TABLE.mean()  # A slow plant would integrate any bias of the noise.


class Basis(NamedTuple):
    """The map from rows to features.

    Column regressor i is `(row[source_columns[i]] - means[i]) * inverse_scales[i]`. If
    `one_hot_values[i]` is not NaN, it is instead 2 where the column has that value, and else 0.

    At each step, filter j moves the fraction `filter_rate` of the distance to the regressor
    `filter_sources[j]`. Its chain begins at the column regressor `filter_origins[j]`. At the start
    of a trajectory, it is the sum of the column regressors and 1, weighted by
    `initial_filter_weights[j]`.

    `fourier_weights` has a row of frequencies, in cycles, for each leading regressor, and then a
    row of phases.
    """

    source_columns: Any
    one_hot_values: Any
    means: Any
    inverse_scales: Any
    filter_sources: Any
    filter_origins: Any
    filter_rate: float
    initial_filter_weights: Any
    fourier_weights: Any


class NoiseModel(NamedTuple):
    """The random part of each modeled input. Only the process noise affects the model's state."""

    process_stds: Any
    measurement_stds: Any
    """For white noise on the reading."""
    drift_stds: Any
    drift_poles: Any
    """The innovation and the pole of a first-order autoregressive disturbance of the reading."""


class OutputHeads(NamedTuple):
    """The fitted parameters. `columns` to `is_discrete` have an entry for each modeled input."""

    weights: Any
    """The feature weights of each head."""
    columns: Any
    lower_bounds: Any
    upper_bounds: Any
    """The bounds of the region in which the model is trusted."""
    is_hard_limit: Any
    """For each of the two bounds, whether the input saturates there, so clipping it is exact."""
    is_discrete: Any
    noise: NoiseModel
    member_stds: Any
    """For each modeled input, what a posterior sample of 1 adds to an ensemble member."""
    uncertainty_scale: float
    """The uncertainty that posterior samples with an RMS of 1 represent."""
    termination_form: Any
    """The log odds of termination, as a lower-triangular quadratic form in the modeled inputs and
    a constant 1. It is empty if no episode terminated."""


class SurrogateRolloutConfig(NamedTuple):
    """The initial states, the reward and the perturbations of surrogate episodes."""

    rows: Any
    """The recorded rows, from which the exogenous inputs are replayed."""
    start_rows: Any
    end_rows: Any
    start_regressors: Any
    """An episode starts at `rows[start_rows[i]]`, with the history in `start_regressors[i]`. The
    replayed columns keep their values after `end_rows[i]`, the last row of that trajectory."""
    exogenous_indices: Any
    input_count: int
    cost_program: Any
    action_bias_stds: Any
    """For each column, the standard deviation of a bias that is constant within an episode."""
    min_reward: float
    max_reward: float
    """The bounds of a learned reward."""
    evaluator_address: int = 0
    """The C function that evaluates `cost_program`, or 0 to use the learned reward."""
    cost_scale: float = 1.0
    penalizes_uncertainty: bool = False
    """Whether to penalize uncertainty: a distrusted step earns at most `min(min_reward, 0)`."""
    reward_uncertainty: bool = False
    """Whether the reward is the uncertainty itself, for exploration."""
    is_stochastic: bool = False
    """Whether to add noise, and to sample an ensemble member for each episode."""


@simd_kernel
def encode_row(
    source_columns: Any,
    one_hot_values: Any,
    means: Any,
    inverse_scales: Any,
    row: Any,
    regressors: Any,
) -> None:
    """Store the column regressors of `row` at the start of `regressors`."""
    for i in range(len(source_columns)):
        value = row[source_columns[i]]
        if math.isnan(one_hot_values[i]):
            regressors[i] = (value - means[i]) * inverse_scales[i]
        else:
            regressors[i] = 2.0 * (value == one_hot_values[i])


@simd_kernel
def update_filters(filter_sources: Any, filter_rate: float, regressors: Any) -> None:
    """Advance the history by one step. In reverse order, each filter reads an unchanged source."""
    offset = len(regressors) - 1 - len(filter_sources)
    for j in range(len(filter_sources) - 1, -1, -1):
        difference = regressors[filter_sources[j]] - regressors[offset + j]
        regressors[offset + j] += filter_rate * difference


@simd_kernel
def compute_phases(fourier_weights: Any, regressors: Any, phases: Any) -> None:
    """Store the phase of each Fourier feature, from -0.5 to 0.5 cycles, in `phases`."""
    fourier_count = fourier_weights.shape[1]
    phase_row = len(fourier_weights) - 1
    for j in range(fourier_count):
        phases[j] = fourier_weights[phase_row, j]
    for i in range(phase_row):
        value = np.float32(regressors[i])
        for j in range(fourier_count):
            phases[j] += value * fourier_weights[i, j]
    for j in range(fourier_count):
        phases[j] -= np.rint(phases[j])


@simd_kernel
def expand_features(fourier_weights: Any, regressors: Any, features: Any) -> None:
    fourier_count = fourier_weights.shape[1]
    if fourier_count:
        compute_phases(fourier_weights, regressors, features)
    for j in range(fourier_count):
        # This piecewise cubic is smooth, within about 0.02 of the cosine, and many times faster.
        phase = np.float32(2) * abs(features[j])
        features[j] = np.float32(1) - phase * phase * (np.float32(6) - np.float32(4) * phase)
    for i in range(len(regressors)):
        features[fourier_count + i] = regressors[i]


@simd_kernel
def evaluate_heads(weights: Any, features: Any, head_outputs: Any) -> None:
    for head in range(len(weights)):
        total = np.float32(0)
        for j in range(len(features)):
            total += weights[head, j] * features[j]
        head_outputs[head] = total


@kernel
def fill_regressors(
    basis: Basis, rows: Any, episode_start_mask: Any, row_indices: Any, regressors: Any
) -> None:
    """Store the regressors of `rows[row_indices]` in `regressors`. The indices must increase."""
    current = np.ones(regressors.shape[1])
    filter_offset = len(basis.source_columns)
    stored_count = 0
    for t in range(row_indices[-1] + 1):
        encode_row(
            basis.source_columns,
            basis.one_hot_values,
            basis.means,
            basis.inverse_scales,
            rows[t],
            current,
        )
        if episode_start_mask[t]:
            for j in range(len(basis.filter_sources)):
                value = basis.initial_filter_weights[j, filter_offset]
                for i in range(filter_offset):
                    value += basis.initial_filter_weights[j, i] * current[i]
                current[filter_offset + j] = value
        if t == row_indices[stored_count]:
            for i in range(len(current)):
                regressors[stored_count, i] = current[i]
            stored_count += 1
        update_filters(basis.filter_sources, basis.filter_rate, current)


@kernel
def fill_features(fourier_weights: Any, regressors: Any, features: Any) -> None:
    """Store the features of each row of `regressors` in `features`."""
    for i in range(len(regressors)):
        expand_features(fourier_weights, regressors[i], features[i])


@kernel
def compute_costs(evaluator_address: int, program: Any, rows: Any, costs: Any) -> None:
    """Store the value of the expression `program` for each of `rows` in `costs`."""
    for i in range(len(rows)):
        result_index = call_address(evaluator_address, (0, 0, pointer(rows[i]), pointer(program)))
        costs[i] = program[result_index]


@kernel
def simulate_episodes(
    basis: Basis,
    heads: OutputHeads,
    config: SurrogateRolloutConfig,
    policy_address: int,
    bytecode: Any,
    initial_memory: Any,
    memory: Any,
    program_indices: Any,
    seeds: Any,
    early_stop_returns: Any,
    max_steps: int,
    row: Any,
    returns: Any,
    step_counts: Any,
    max_step_rewards: Any,
    traces: Any,
    terminated: Any,
    final_observations: Any,
    first_unrecorded_observations: Any,
    untrusted_step_counts: Any,
) -> None:
    """Run one episode in the model for each of `seeds`, and fill in the arrays from `returns` on.

    If `policy_address` is 0, the recorded actions are replayed. `memory` and `row` are the policy's
    working buffers. Each reward is weighted by the probability that the episode has not terminated.
    An episode counts as terminated once that is below _MIN_SURVIVAL_PROBABILITY.
    """
    # Arrays are bound to local variables once, outside the loops.
    source_columns = basis.source_columns
    one_hot_values = basis.one_hot_values
    means = basis.means
    inverse_scales = basis.inverse_scales
    filter_sources = basis.filter_sources
    filter_rate = basis.filter_rate
    fourier_weights = basis.fourier_weights
    weights = heads.weights
    columns = heads.columns
    lower_bounds = heads.lower_bounds
    upper_bounds = heads.upper_bounds
    is_hard_limit = heads.is_hard_limit
    is_discrete = heads.is_discrete
    process_stds, measurement_stds, drift_stds, drift_poles = heads.noise
    member_stds = heads.member_stds
    termination_form = heads.termination_form
    rows = config.rows
    exogenous_indices = config.exogenous_indices
    action_bias_stds = config.action_bias_stds
    cost_program = config.cost_program.copy()  # Evaluation writes to the program.

    modeled_count = len(columns)
    reward_head = modeled_count
    first_sample_head = modeled_count + 1
    port_count = len(row)
    # The model reads `state`: `row` with biased actions, and with inputs that have no measurement
    # noise, drift or rounding.
    state = np.empty(port_count)
    action_biases = np.empty(port_count)
    drifts = np.empty(modeled_count)
    regressors = np.empty(config.start_regressors.shape[1])
    features = np.empty(weights.shape[1], np.float32)
    head_outputs = np.empty(len(weights))
    action = row[config.input_count :]

    for episode in range(len(seeds)):
        start_index = seeds[episode] % len(config.start_rows)
        start_row = config.start_rows[start_index]
        end_row = config.end_rows[start_index]
        # A multiplicative hash decorrelates consecutive seeds.
        rng_state = (seeds[episode] * 2654435761 + 12345) % (LCG_MODULUS - 1) + 1
        for i in range(len(regressors)):
            regressors[i] = config.start_regressors[start_index, i]
        for i in range(port_count):
            rng_state = rng_state * LCG_MULTIPLIER % LCG_MODULUS
            state[i] = row[i] = rows[start_row, i]
            action_biases[i] = action_bias_stds[i] * _NORMAL_TABLE[rng_state & _NORMAL_TABLE_MASK]
        drifts[:] = 0.0
        for i in range(len(memory)):
            memory[i] = initial_memory[i]
        program = pointer(bytecode[program_indices[episode]])
        policy_arguments = program, pointer(memory), pointer(row), pointer(action)
        # These bits select the ensemble member: a posterior sample and a sign for each input.
        member_bits = rng_state >> _NORMAL_TABLE_BITS
        survival_probability = 1.0
        trust = 1.0
        episode_return = 0.0
        max_step_reward = -np.inf
        step = 0
        untrusted_step_counts[episode] = 0.0

        while step < max_steps:
            # Select the action, and evaluate the model.
            if policy_address:
                call_address(policy_address, policy_arguments)
            for i in range(config.input_count, port_count):
                if not policy_address:
                    row[i] = rows[min(start_row + step, end_row), i]
                state[i] = row[i] + action_biases[i]
            is_recorded = step < traces.shape[1]
            if is_recorded:
                for i in range(port_count):
                    traces[episode, step, i] = row[i]
            elif step == traces.shape[1]:
                for i in range(first_unrecorded_observations.shape[1]):
                    first_unrecorded_observations[episode, i] = row[i]
            encode_row(source_columns, one_hot_values, means, inverse_scales, state, regressors)
            expand_features(fourier_weights, regressors, features)
            evaluate_heads(weights, features, head_outputs)
            update_filters(filter_sources, filter_rate, regressors)

            # Compute the next inputs and their uncertainty.
            sum_of_squares = 0.0
            for k in range(POSTERIOR_SAMPLE_COUNT):
                sum_of_squares += head_outputs[first_sample_head + k] ** 2
            sample_rms = math.sqrt(sum_of_squares / POSTERIOR_SAMPLE_COUNT)
            uncertainty = heads.uncertainty_scale * sample_rms
            for k in range(modeled_count):
                i = columns[k]
                value = state[i] + head_outputs[k]
                reading_error = 0.0
                if config.is_stochastic:
                    rng_state = rng_state * LCG_MULTIPLIER % LCG_MODULUS
                    sign = 1 - 2 * ((member_bits >> (2 + k % 16)) & 1)
                    sample_head = first_sample_head + (member_bits + k) % POSTERIOR_SAMPLE_COUNT
                    value += process_stds[k] * _NORMAL_TABLE[rng_state & _NORMAL_TABLE_MASK]
                    value += sign * member_stds[k] * head_outputs[sample_head]
                    if measurement_stds[k] or drift_stds[k]:
                        rng_state = rng_state * LCG_MULTIPLIER % LCG_MODULUS
                        innovation = _NORMAL_TABLE[rng_state & _NORMAL_TABLE_MASK]
                        drifts[k] = drift_poles[k] * drifts[k] + drift_stds[k] * innovation
                        table_index = (rng_state >> _NORMAL_TABLE_BITS) & _NORMAL_TABLE_MASK
                        reading_error = drifts[k] + measurement_stds[k] * _NORMAL_TABLE[table_index]
                state[i] = min(max(value, lower_bounds[k]), upper_bounds[k])
                if state[i] != value and not is_hard_limit[k, int(value > upper_bounds[k])]:
                    uncertainty = max(uncertainty, _UNTRUSTED_UNCERTAINTY)
                reading = min(max(state[i] + reading_error, lower_bounds[k]), upper_bounds[k])
                row[i] = np.rint(reading) if is_discrete[k] else reading
            for i in exogenous_indices:
                state[i] = row[i] = rows[min(start_row + step + 1, end_row), i]
            excess_uncertainty = uncertainty - _TRUSTED_UNCERTAINTY
            distrust = excess_uncertainty / (_UNTRUSTED_UNCERTAINTY - _TRUSTED_UNCERTAINTY)
            distrust = min(max(distrust, 0.0), 1.0)
            untrusted_step_counts[episode] += distrust == 1

            # Compute the reward.
            reward = min(max(head_outputs[reward_head], config.min_reward), config.max_reward)
            if config.evaluator_address:
                cost_arguments = 0, 0, pointer(row), pointer(cost_program)
                cost = cost_program[call_address(config.evaluator_address, cost_arguments)]
                reward = -config.cost_scale * cost
                reward = reward if math.isfinite(reward) else config.min_reward
            if config.reward_uncertainty:
                reward = min(uncertainty, 1.0)
            elif config.penalizes_uncertainty:
                # Trust never recovers, because every later state depends on this prediction.
                trust *= 1 - _TRUST_DECAY * distrust**2
                max_penalty = min(min(config.min_reward, 0.0) - reward, 0.0)
                reward += (1 - trust * (1 - distrust)) * max_penalty
            reward *= survival_probability

            # Update the survival probability. If no reward is positive, a policy gains from
            # termination, so a pessimistic rollout requires stronger evidence of it.
            is_termination_favorable = config.penalizes_uncertainty and config.max_reward <= 0
            log_odds = 0.0 if len(termination_form) else -np.inf
            for j in range(len(termination_form)):
                value_j = state[columns[j]] if j < modeled_count else 1.0
                for k in range(j + 1):
                    value_k = state[columns[k]] if k < modeled_count else 1.0
                    log_odds += termination_form[j, k] * value_k * value_j
            if log_odds > (_MIN_FAVORABLE_LOG_ODDS if is_termination_favorable else _MIN_LOG_ODDS):
                credibility = 1 - distrust if is_termination_favorable else 1.0
                survival_probability *= 1 - credibility / (1 + math.exp(-log_odds))
                if is_termination_favorable:
                    survival_probability = max(survival_probability, 1 - trust)

            episode_return += reward
            max_step_reward = max(max_step_reward, reward)
            if is_recorded:
                traces[episode, step, port_count] = reward
            step += 1
            if survival_probability < _MIN_SURVIVAL_PROBABILITY:
                break
            if episode_return < early_stop_returns[episode]:
                break

        returns[episode] = episode_return
        step_counts[episode] = step
        max_step_rewards[episode] = max_step_reward
        terminated[episode] = survival_probability < _MIN_SURVIVAL_PROBABILITY
        for i in range(final_observations.shape[1]):
            final_observations[episode, i] = row[i]
