"""One CMA-ES run on one architecture. The optimizer receives only the rank of each sample."""

import numpy as np

from hardwire._typing import Floats
from hardwire.learners.population.config import CmaConfig
from hardwire.numerics.cma import create_optimizer, get_sigma, scale_sigma
from hardwire.policies.builder import Architecture, ParameterKey
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.training.advice_prior import AdvicePrior
from hardwire.training.curriculum import Curriculum
from hardwire.training.selection import Candidate, PopulationEvaluator


class CmaRun:
    """CMA-ES on the parameters of `architecture` that have a nonzero prior standard deviation.

    The optimizer's *samples* are offsets from an origin, in prior standard deviations.
    `initial_values` override the origin by parameter key. The attributes `episode_count` and
    `max_steps` set the number and the length of each sample's episodes, and may be changed between
    generations, as may `template`.
    """

    def __init__(
        self,
        architecture: Architecture,
        rng: np.random.Generator,
        initial_values: dict[ParameterKey, float],
        hyperparameters: CmaConfig,
        max_steps: int | None = None,
        population_size: int | None = None,
    ) -> None:
        self.architecture = architecture
        self.template = architecture.template
        self.episode_count = 1
        self.max_steps = max_steps
        self.generation = 0
        self._hyperparameters = hyperparameters
        self._rng = rng
        self._stds = architecture.stds
        self._free_indices = np.flatnonzero(self._stds)
        values = architecture.map_keys_to_values(architecture.sample_initial_point(rng))
        self._origin = np.array([initial_values.get(key, value) for key, value in values.items()])
        self._dimension = max(len(self._free_indices), 2)
        self.population_size = population_size or int(
            np.clip(
                hyperparameters.population_per_parameter * self._dimension,
                *hyperparameters.population_size_bounds,
            )
        )
        self._first_sigma = (
            hyperparameters.inherited_sigma if initial_values else hyperparameters.initial_sigma
        )
        self._optimizer = create_optimizer(
            self._dimension, self._first_sigma, self.population_size, int(rng.integers(2**31))
        )
        self._elite = np.zeros(self._dimension)

    @property
    def sigma_ratio(self) -> float:
        """The current step size divided by the initial step size."""
        return get_sigma(self._optimizer) / self._first_sigma

    def scale_sigma(self, factor: float) -> None:
        scale_sigma(self._optimizer, factor)

    def apply_advice(self, advice_prior: AdvicePrior) -> None:
        """Move the origin to the mean of the random samples that best follow the soft advice."""
        hyperparameters = self._hyperparameters
        samples = self._rng.normal(size=(hyperparameters.advice_sample_count, self._dimension))
        points = self._convert_to_points(samples)
        scores = advice_prior.score_programs(
            self.template.build_bytecode(points), self.template.program.memory
        )
        if np.ptp(scores) > 0:
            elite_indices = np.argsort(-scores, kind="stable")[: hyperparameters.advice_elite_count]
            self._origin = points[elite_indices].mean(axis=0)

    def run_generation(
        self,
        runner: RolloutRunner,
        seed_stream: SeedStream,
        curriculum: Curriculum,
        uses_seed_groups: bool = False,
    ) -> float:
        """Run one generation, and return the mean return of its best sample.

        If `uses_seed_groups` is true, the samples are ranked by `rank_within_groups`.
        """
        hyperparameters = self._hyperparameters
        samples = np.array([self._optimizer.ask() for _ in range(self.population_size)])
        if self.generation == 0:
            # Good control laws tend to be sparse. The rescaling preserves the variance.
            density = hyperparameters.initial_density
            samples *= (self._rng.random(samples.shape) < density) / density**0.5
        else:
            samples[0] = self._elite
        points = self._convert_to_points(samples)
        evaluator = self._create_evaluator(points, runner, curriculum.difficulty)
        rank_samples = evaluator.rank_within_groups if uses_seed_groups else evaluator.rank_programs
        ranking, mean_returns = rank_samples(seed_stream, self.episode_count)
        self._optimizer.tell([(samples[index], rank) for rank, index in enumerate(ranking)])
        self._elite = samples[ranking[0]]
        if curriculum.is_active:
            seeds = seed_stream.take_seeds(hyperparameters.curriculum_episodes)
            request = evaluator.create_request(ranking[:1].repeat(len(seeds)), seeds)
            curriculum.run_episodes(runner, request)
        self.generation += 1
        return float(mean_returns[ranking[0]])

    def get_mean_candidate(self) -> Candidate:
        """Return the candidate at the mean of the search distribution."""
        return Candidate(self.template, self._convert_to_points(self._optimizer.mean[None])[0])

    def list_candidates(self) -> list[Candidate]:
        """Return the best sample of the last generation and, after two generations, the mean."""
        samples = np.array([self._elite, self._optimizer.mean][: self.generation])
        return [Candidate(self.template, point) for point in self._convert_to_points(samples)]

    def _convert_to_points(self, samples: Floats) -> Floats:
        free_indices = self._free_indices
        points = np.tile(self._origin, (len(samples), 1))
        points[:, free_indices] += samples[:, : len(free_indices)] * self._stds[free_indices]
        return points

    def _create_evaluator(
        self, points: Floats, runner: RolloutRunner, difficulty: float
    ) -> PopulationEvaluator:
        bytecode = self.template.build_bytecode(points)
        memory = self.template.program.memory
        return PopulationEvaluator(runner, bytecode, memory, self.max_steps, difficulty)
