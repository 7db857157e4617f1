"""The population learner as a `ResumableLearner`, for adaptation analysis."""

import numpy as np

from hardwire._typing import Words
from hardwire.identification.task_statistics import estimate_task_statistics
from hardwire.learners.population.cma_run import CmaRun
from hardwire.learners.population.config import DEFAULT_CONFIG, PopulationConfig
from hardwire.learners.population.portfolio import build_portfolio
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.adaptation import AdaptationTask
from hardwire.training.advice_prior import AdvicePrior
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum


class ResumablePopulation:
    """One CMA-ES run on the portfolio's first architecture. Its distribution is the state."""

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        population_config: PopulationConfig = DEFAULT_CONFIG,
    ) -> None:
        statistics = estimate_task_statistics(runner, SeedStream(config.seed, SeedPurpose.SEARCH))
        entry = build_portfolio(statistics, config, population_config.portfolio)[0]
        self._architecture = entry.get_architecture(statistics, config.weight_bits)
        self._cma_config = population_config.cma
        self._seed = config.seed
        self._curriculum = Curriculum(runner.simulator, config)
        self._advice_prior = AdvicePrior(runner.simulator, statistics.observations, config.seed)

    def reset_to_start(self, start_index: int) -> None:
        """Start a new run. A nonzero `start_index` centers it on a random sample of the prior."""
        rng = np.random.default_rng([self._seed, start_index])
        initial_values = {}
        if start_index:
            initial_values = {
                parameter.key: rng.normal(parameter.mean, parameter.std)
                for parameter in self._architecture.parameters
            }
        self._cma_run = CmaRun(self._architecture, rng, initial_values, self._cma_config)
        if not start_index:
            self._cma_run.apply_advice(self._advice_prior)
        self._seed_stream = SeedStream(self._seed + start_index, SeedPurpose.SEARCH)

    def train_on_task(self, task: AdaptationTask, episode_count: int) -> None:
        self._curriculum.difficulty = task.difficulty
        for _ in range(max(episode_count // self._cma_run.population_size, 1)):
            self._cma_run.run_generation(task.runner, self._seed_stream, self._curriculum)

    def get_programs(self) -> tuple[Words, Words]:
        candidate = self._cma_run.get_mean_candidate()
        return candidate.bytecode, candidate.memory
