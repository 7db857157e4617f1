"""Statistics of a task from random rollouts."""

import numpy as np
import pytest

import hardwire
from benchmarks.plants import slide
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.identification.task_statistics import estimate_task_statistics
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from tests.support.counters import CounterSimulator


def test_termination_penalty_prevents_learning_to_fail_early():
    def step(position, action):
        position += action[0]
        has_failed = abs(position) > 2
        return position, -10.0 if has_failed else -abs(position - 1) - 0.05, has_failed

    plant = hardwire.Plant(
        lambda: 0.0, lambda state: state, step, inputs=["x"], outputs={"y": (-1, 1)}, horizon=100
    )
    assert hardwire.learn(plant, steps=300_000).score > -7


@pytest.mark.parametrize(
    ("terminated", "horizon", "expected_penalty"), [(True, 9, -1), (False, 9, 0), (True, 4, 0)]
)
def test_only_early_termination_has_a_penalty(terminated, horizon, expected_penalty):
    simulator = CounterSimulator(horizon)

    def step(action):
        simulator.env.count += 1
        if simulator.env.count < 4:
            return np.ones(1), -1, False, False, {}
        return np.ones(1), -10, terminated, not terminated, {}

    simulator.env.step = step
    runner = RolloutRunner(RolloutExecutor(simulator, 1))
    statistics = estimate_task_statistics(runner, SeedStream(0, SeedPurpose.SEARCH))
    assert statistics.termination_penalty == expected_penalty


def test_integrating_plant_keeps_a_fine_resolution_near_its_setpoint():
    with open_executor(slide, parse_options(workers=1)) as executor:
        seed_stream = SeedStream(0, SeedPurpose.SEARCH)
        position, _ = estimate_task_statistics(RolloutRunner(executor), seed_stream).inputs
    assert position.coder.scale < 0.002
