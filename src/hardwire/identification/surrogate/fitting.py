"""Fitting of a surrogate model with a given structure."""

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.identification.surrogate.dataset import TransitionDataset, subsample_indices
from hardwire.identification.surrogate.features import (
    ModelStructure,
    compute_features,
    compute_regressors,
    count_burn_in_steps,
    make_basis,
)
from hardwire.identification.surrogate.kernel import (
    POSTERIOR_SAMPLE_COUNT,
    OutputHeads,
    SurrogateRolloutConfig,
    simulate_episodes,
)
from hardwire.identification.surrogate.noise import create_process_noise, estimate_reading_noise
from hardwire.identification.surrogate.one_step import find_usable_transitions, fit_one_step
from hardwire.identification.surrogate.segments import split_trajectories
from hardwire.identification.surrogate.simulation_error import SimulationErrorEstimator
from hardwire.identification.surrogate.termination import fit_termination_model
from hardwire.identification.surrogate.trust_region import compute_trust_region

MAX_EXPLAINED_ERROR = 0.15
"""An input's dynamics count as explained if its relative one-step error is at most this."""
_MAX_ROWS = 30_000
_MAX_TERMINAL_ROWS = 3000
_NOISE_SCALE_FACTOR = 5
"""The weight of an input's noise in the scale to which uncertainty is relative."""
_MAX_VALIDATION_STARTS = 64


class SurrogateModel:
    """Bayesian ridge regression of each modeled input's one-step change, and of the reward.

    If `structure` has `simulation_steps`, the inputs' mean weights minimize the simulation error.
    """

    def __init__(self, dataset: TransitionDataset, structure: ModelStructure, seed: int) -> None:
        self.dataset = dataset
        self.structure = structure
        self.basis = make_basis(dataset, structure, seed)
        modeled = dataset.modeled_indices
        rows = dataset.rows
        is_nonterminal = dataset.valid_mask & ~dataset.terminated_mask
        row_indices = np.union1d(
            subsample_indices(np.flatnonzero(is_nonterminal), _MAX_ROWS),
            subsample_indices(np.flatnonzero(dataset.terminated_mask), _MAX_TERMINAL_ROWS),
        )
        regressors = compute_regressors(self.basis, dataset, row_indices)
        features = compute_features(self.basis, regressors)

        has_target = find_usable_transitions(dataset, row_indices)
        memory_steps = structure.order * structure.time_constant
        burn_in_steps = min(count_burn_in_steps(dataset), memory_steps)
        has_target &= dataset.elapsed_steps[row_indices] >= burn_in_steps
        source_rows = row_indices[has_target]
        regression = fit_one_step(self.basis, dataset, source_rows, features[has_target])
        self.regression = regression
        input_errors = regression.error[:-1]
        rms_changes = np.sqrt(((rows[source_rows + 1] - rows[source_rows]) ** 2).mean(axis=0))[
            modeled
        ]
        self.relative_errors = input_errors / np.where(rms_changes > 0, rms_changes, 1)
        """For each modeled input, its one-step prediction error divided by its RMS change."""

        # Where the next inputs were not observed, as after termination, they are predicted.
        next_inputs = rows[row_indices][:, modeled] + features @ regression.weights[:, :-1]
        next_inputs[has_target] = rows[source_rows + 1][:, modeled]
        rng = np.random.default_rng(seed)
        standard_normals = rng.normal(size=(features.shape[1], POSTERIOR_SAMPLE_COUNT))
        weights = np.column_stack([regression.weights, regression.root @ standard_normals])
        # A small residual is attributed to model error, and a large one to noise.
        noise_stds = input_errors * (self.relative_errors > MAX_EXPLAINED_ERROR)
        uncertainties = input_errors / (rms_changes + _NOISE_SCALE_FACTOR * noise_stds + 1e-300)
        if structure.simulation_steps:
            segments = split_trajectories(dataset, structure.simulation_steps, _MAX_ROWS)
            estimator = SimulationErrorEstimator(dataset, self.basis, segments)
            input_weights = estimator.fit_weights()
            weights[:, : len(modeled)] = input_weights.T
            noise = estimate_reading_noise(estimator.compute_errors(input_weights))
            # The one-step posterior is far wider than the error of these weights, and the drift
            # already represents that error.
            member_stds = np.zeros(len(modeled))
        else:
            noise = create_process_noise(noise_stds)
            member_stds = input_errors.copy()
        region = compute_trust_region(dataset, input_errors)
        self.heads = OutputHeads(
            weights=np.ascontiguousarray(weights.T, np.float32),
            columns=np.array(modeled, np.int64),
            lower_bounds=region.lower_bounds,
            upper_bounds=region.upper_bounds,
            is_hard_limit=region.is_hard_limit,
            is_discrete=dataset.is_discrete,
            noise=noise,
            member_stds=member_stds,
            uncertainty_scale=float(np.sqrt(np.mean(uncertainties**2))),
            termination_form=fit_termination_model(
                next_inputs, dataset.terminated_mask[row_indices]
            ),
        )

    def create_rollout_config(
        self, dataset: TransitionDataset, start_rows: Ints
    ) -> SurrogateRolloutConfig:
        """Configure rollouts from `start_rows`, with no noise and no uncertainty penalty."""
        return SurrogateRolloutConfig(
            rows=dataset.rows,
            start_rows=start_rows,
            end_rows=start_rows + dataset.remaining_steps[start_rows],
            start_regressors=compute_regressors(self.basis, dataset, start_rows),
            exogenous_indices=np.array(dataset.exogenous_indices, np.int64),
            input_count=len(dataset.inputs),
            cost_program=np.zeros(1),
            action_bias_stds=np.zeros(dataset.rows.shape[1]),
            min_reward=float(dataset.rewards.min()),
            max_reward=float(dataset.rewards.max()),
        )

    def simulate_free_run(
        self, dataset: TransitionDataset, start_rows: Ints, step_count: int
    ) -> Floats:
        """Replay the recorded actions for `step_count` steps from each of `start_rows`.

        Return the predicted rows by start and step. Rows after a predicted termination are NaN.
        """
        episode_count = len(start_rows)
        port_count = dataset.rows.shape[1]
        traces = np.full((episode_count, step_count + 1, port_count + 1), np.nan)
        simulate_episodes(
            self.basis,
            self.heads,
            self.create_rollout_config(dataset, start_rows),
            policy_address=0,
            bytecode=np.zeros((1, 1), np.int32),
            initial_memory=np.zeros(1, np.int32),
            memory=np.zeros(1, np.int32),
            program_indices=np.zeros(episode_count, np.int64),
            seeds=np.arange(episode_count),
            early_stop_returns=np.full(episode_count, -np.inf),
            max_steps=step_count + 1,
            row=np.zeros(port_count),
            returns=np.zeros(episode_count),
            step_counts=np.zeros(episode_count, np.int64),
            max_step_rewards=np.zeros(episode_count),
            traces=traces,
            terminated=np.zeros(episode_count, bool),
            final_observations=np.empty((episode_count, 0)),
            first_unrecorded_observations=np.empty((episode_count, 0)),
            untrusted_step_counts=np.zeros(episode_count),
        )
        return traces[:, :, :port_count]

    def compute_free_run_errors(
        self, dataset: TransitionDataset, first_row: int, step_count: int
    ) -> Floats:
        """Return each modeled input's RMS error in free runs of at most `step_count` steps.

        The runs start at or after `first_row` of `dataset`.
        """
        remaining_steps = dataset.remaining_steps[first_row:]
        step_count = min(step_count, int(remaining_steps.max()))
        start_rows = subsample_indices(
            first_row + np.flatnonzero(remaining_steps >= step_count), _MAX_VALIDATION_STARTS
        )
        row_indices = start_rows[:, None] + np.arange(step_count + 1)
        predicted_rows = self.simulate_free_run(dataset, start_rows, step_count)
        errors = (predicted_rows - dataset.rows[row_indices])[:, 1:, dataset.modeled_indices]
        errors = errors[np.isfinite(errors).all(axis=2) & dataset.valid_mask[row_indices[:, 1:]]]
        return np.asarray(np.sqrt((errors**2).sum(axis=0) / max(len(errors), 1)))
