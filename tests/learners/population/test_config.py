"""Each hyperparameter of the population learner can be replaced for an ablation."""

import dataclasses
import re
from pathlib import Path

import pytest

from hardwire.learners import population
from hardwire.learners.population.config import PopulationConfig
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import BudgetExhausted, RolloutRunner
from hardwire.sources.loader import open_simulator
from hardwire.training.config import TrainingConfig


def iterate_field_names(config):
    for field in dataclasses.fields(config):
        yield field.name
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            yield from iterate_field_names(value)


def test_every_hyperparameter_is_read_by_the_learner():
    source = "".join(path.read_text() for path in Path(population.__file__).parent.glob("*.py"))
    attribute_names = set(
        re.findall(r"(?:hyperparameters|config|schedule|warm_start)\.(?=(\w+))", source)
    )
    assert set(iterate_field_names(PopulationConfig())) <= attribute_names


def test_population_config_argument_replaces_the_defaults():
    def search_policy(population_config):
        runner = RolloutRunner(RolloutExecutor(open_simulator("Pendulum-v1"), 1))
        runner.max_steps = 1000
        learner = population.create_population_learner(
            runner, TrainingConfig(), lambda *_: None, population_config
        )
        return learner.search_policy()

    assert not search_policy(PopulationConfig(max_stalled_episodes=0))
    with pytest.raises(BudgetExhausted):
        search_policy(PopulationConfig())
