"""One CMA-ES run with a large population, which continues until its mean stops improving."""

import numpy as np

from hardwire.learners.population.cma_run import CmaRun
from hardwire.learners.population.config import PopulationConfig
from hardwire.learners.population.scheduler import PortfolioEntry
from hardwire.policies.builder import Architecture, ParameterKey
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.training.curriculum import Curriculum
from hardwire.training.pruning import prune_to_size
from hardwire.training.selection import SEED_GROUP_SIZE, Candidate, PairedEvaluator


class LargePopulationRun:
    """One CMA-ES run with a large population.

    If `horizon` is set and long enough, early generations truncate episodes to a fraction of it.
    This reduces the step count and avoids the local optimum of collecting only a survival bonus.
    """

    def __init__(
        self,
        entry: PortfolioEntry,
        architecture: Architecture,
        initial_values: dict[ParameterKey, float],
        horizon: int | None,
        rng: np.random.Generator,
        population_config: PopulationConfig,
    ) -> None:
        hyperparameters = population_config.large_run
        self._hyperparameters = hyperparameters
        self.entry = entry
        self.best_candidate: Candidate | None = None
        self._horizon = (
            horizon if horizon and horizon >= hyperparameters.min_truncated_horizon else None
        )
        sample_count = (
            hyperparameters.population_per_parameter * architecture.template.parameter_count
        )
        group_count = min(
            max(sample_count // SEED_GROUP_SIZE, hyperparameters.min_group_count),
            hyperparameters.max_group_count,
        )
        self._cma_run = CmaRun(
            architecture,
            rng,
            initial_values,
            population_config.cma,
            population_size=SEED_GROUP_SIZE * group_count,
        )
        self._averaged_mean = self._cma_run.get_mean_candidate().point
        """A moving average of the distribution mean, which filters out its random drift."""
        self._stalled_evaluations = 0
        self._episode_multiplier = 1

    @property
    def has_stalled(self) -> bool:
        return self._stalled_evaluations >= self._hyperparameters.max_stalled_evaluations

    @property
    def is_evaluation_due(self) -> bool:
        """Whether `evaluate_mean` should be called after the last generation."""
        hyperparameters = self._hyperparameters
        is_truncated = self._cma_run.max_steps
        interval = (
            hyperparameters.truncated_evaluation_interval
            if is_truncated
            else hyperparameters.evaluation_interval
        )
        return self._cma_run.generation % interval == 0

    def run_generation(
        self, runner: RolloutRunner, seed_stream: SeedStream, curriculum: Curriculum
    ) -> None:
        """Run one generation, and set the episodes per sample for the next one."""
        hyperparameters = self._hyperparameters
        cma_run = self._cma_run
        initial_step_count = runner.step_count
        initial_episode_count = runner.episode_count
        cma_run.max_steps = self._compute_max_steps()
        uses_seed_groups = cma_run.episode_count <= hyperparameters.max_grouped_episodes
        cma_run.run_generation(runner, seed_stream, curriculum, uses_seed_groups)
        # If the outputs saturate, nothing else stops the weights and the step size from growing.
        cma_run.scale_sigma(min(hyperparameters.max_sigma_ratio / cma_run.sigma_ratio, 1))
        rate = hyperparameters.mean_smoothing_rate
        mean = cma_run.get_mean_candidate().point
        self._averaged_mean = (1 - rate) * self._averaged_mean + rate * mean

        step_count = runner.step_count - initial_step_count
        episode_length = step_count / (runner.episode_count - initial_episode_count)
        step_budget = max(
            hyperparameters.generation_step_fraction * runner.step_count,
            hyperparameters.min_generation_steps,
        )
        step_budget *= self._episode_multiplier
        episode_count = round(step_budget / (episode_length * cma_run.population_size))
        cma_run.episode_count = min(max(episode_count, 1), hyperparameters.max_sample_episodes)

    def evaluate_mean(self, evaluator: PairedEvaluator, max_bytes: int | None) -> Candidate | None:
        """Return the averaged mean, pruned to `max_bytes`, if it is the best of this run so far."""
        hyperparameters = self._hyperparameters
        cma_run = self._cma_run
        candidate = Candidate(cma_run.template, self._averaged_mean)
        if max_bytes:
            candidate = prune_to_size(candidate, max_bytes)
            cma_run.template = candidate.template
        best = self.best_candidate
        if best is None or evaluator.estimate_difference(candidate, best) > 0:
            self.best_candidate = candidate
            self._stalled_evaluations = 0
            return candidate
        if not cma_run.max_steps:
            self._stalled_evaluations += 1
            if cma_run.episode_count < hyperparameters.noisy_episode_count:
                # Noise may hide the remaining improvement, so use more episodes and smaller steps.
                self._episode_multiplier = min(
                    2 * self._episode_multiplier, hyperparameters.max_episode_multiplier
                )
                cma_run.scale_sigma(hyperparameters.stall_sigma_factor)
        return None

    def _compute_max_steps(self) -> int | None:
        """Return the episode length limit of the next generation, or None for full episodes."""
        hyperparameters = self._hyperparameters
        growth_generations = max(
            self._cma_run.generation - hyperparameters.truncated_generations, 0
        )
        exponent = (
            growth_generations / hyperparameters.length_doubling_generations
            - hyperparameters.length_doubling_count
        )
        return int(2**exponent * self._horizon) if self._horizon and exponent < 0 else None
