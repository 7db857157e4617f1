"""The population learner: CMA-ES over a portfolio of policy architectures.

It extends the competition between controllers of Gaines and Quarmby to a population.
"""

from hardwire.learners.population.config import DEFAULT_CONFIG, PopulationConfig
from hardwire.learners.population.learner import PortfolioSearch
from hardwire.rollout.runner import RolloutRunner
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import ReportBest
lazy from hardwire.learners.population.distillation import DistillationSearch
lazy from hardwire.learners.population.warm_start import WarmStartSearch


def create_population_learner(
    runner: RolloutRunner,
    config: TrainingConfig,
    report_best: ReportBest,
    population_config: PopulationConfig = DEFAULT_CONFIG,
) -> PortfolioSearch:
    """Return a search that starts from `config.start`, from `config.teacher`, or from scratch."""
    if config.start:
        return WarmStartSearch(runner, config, report_best, population_config)
    if config.teacher is not None:
        return DistillationSearch(runner, config, report_best, population_config)
    return PortfolioSearch(runner, config, report_best, population_config)
