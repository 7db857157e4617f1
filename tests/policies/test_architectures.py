"""Quantization and PID properties of the policy architectures."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire import Plant
from hardwire.evaluation.pid_gains import extract_pid_gains
from hardwire.identification.single_loop import identify_single_loop
from hardwire.identification.task_statistics import estimate_task_statistics
from hardwire.learners.population.cma_run import CmaRun
from hardwire.learners.population.config import CmaConfig
from hardwire.policies.architectures import ArchitectureSpec, build_architecture
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest
from hardwire.sources.loader import open_simulator
from hardwire.sources.plant.interpreted import InterpretedPlant
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum
from hardwire.training.selection import Candidate
from tests.support.properties import set_examples

OVEN = "examples/oven.py:oven"
CASES = [
    *(
        (OVEN, spec)
        for spec in (
            ArchitectureSpec(),
            ArchitectureSpec(pid_variant=1),
            ArchitectureSpec(pid_variant=2),
            ArchitectureSpec(has_memory=True, hidden_count=4),
        )
    ),
    ("Pendulum-v1", ArchitectureSpec(pid_variant=1)),
    ("MountainCar-v0", ArchitectureSpec(state_count=3)),
    ("MountainCar-v0", ArchitectureSpec(is_ordinal=True, mode_count=3, has_memory=True)),
    ("CartPole-v1", ArchitectureSpec(mode_count=2)),
]


@functools.cache
def explore_source(source):
    """Return a runner for `source`, and its task statistics."""
    runner = RolloutRunner(RolloutExecutor(open_simulator(source), 1))
    return runner, estimate_task_statistics(runner, SeedStream(0, SeedPurpose.SEARCH))


@set_examples(60)
@given(
    st.sampled_from(CASES),
    st.integers(1, 12),
    st.sampled_from([1e-4, 1, 3, 1e5]),
    st.integers(0, 99),
)
def test_simplified_machine_has_the_return_of_the_searched_bytecode(case, weight_bits, scale, seed):
    """Any point gives a valid machine, whose weights have `weight_bits` significant bits."""
    source, spec = case
    runner, statistics = explore_source(source)
    architecture = build_architecture(spec, statistics, weight_bits)
    rng = np.random.default_rng(seed)
    point = architecture.sample_initial_point(rng)
    point += scale * architecture.stds * rng.standard_normal(len(architecture.stds))
    candidate = Candidate(architecture.template, point)
    result = runner.run_episodes(RolloutRequest.from_machine(candidate.machine, np.array([seed])))
    assert result.returns == candidate.collect_returns(runner, [seed])
    weights = [
        abs(term.weight)
        for element in candidate.machine.iterate_elements()
        for term in element.terms
    ]
    assert all(weight // (weight & -weight) < 2**weight_bits for weight in weights if weight)


def test_task_statistics_detect_the_tracking_error():
    error = explore_source(OVEN)[1].tracking_error
    assert (error.setpoint, error.measurement) == ("setpoint", "air")
    assert explore_source("CartPole-v1")[1].tracking_error is None


def test_task_statistics_detect_partial_observability():
    def make_position_only_env():
        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(
            env, lambda observation: observation * [1, 0, 1, 0], None
        )

    assert explore_source(make_position_only_env)[1].is_partially_observable
    assert not explore_source("CartPole-v1")[1].is_partially_observable


@pytest.mark.parametrize("pid_variant", [1, 2])
def test_integrator_does_not_wind_up(pid_variant):
    architecture = build_architecture(
        ArchitectureSpec(pid_variant=pid_variant), explore_source(OVEN)[1], 8
    )
    machine = Candidate(architecture.template, architecture.means).machine

    def count_recovery_steps(saturated_steps):
        run = machine.start()
        assert [run.step((20, 80)) for _ in range(saturated_steps)][-1] == 1
        return next(i for i in range(10_000) if run.step((100, 80)) == 0)

    assert count_recovery_steps(5000) == count_recovery_steps(200) < 100


@pytest.mark.parametrize("weight_bits", [1, 8])
@pytest.mark.parametrize("value", [-1e3, -5, 0, 1.4, 5, 1e3])
def test_derivative_filter_of_standard_pid_is_stable_at_any_point(value, weight_bits):
    architecture = build_architecture(
        ArchitectureSpec(pid_variant=1, is_standard_pid=True), explore_source(OVEN)[1], weight_bits
    )
    filter_mask = [parameter.key[-1] == "filter" for parameter in architecture.parameters]
    machine = architecture.template.build_machine(np.where(filter_mask, value, architecture.means))
    derivative = next(signal.element for signal in machine.signals if signal.name == "trend")
    pole = sum(term.weight for term in derivative.terms if term.of == "trend") / 2**derivative.shift
    assert 0 <= pole < 1


@pytest.mark.parametrize("plant_gain", [2, -2])
def test_standard_pid_takes_the_sign_of_the_plant_gain_for_every_seed(plant_gain):
    def step_tank(state, action):
        level, setpoint = state
        level += 0.05 * (plant_gain * action[0] - level)
        return (level, setpoint), -abs(level - setpoint), False

    plant = Plant(
        lambda: (0.0, np.random.uniform(-1, 1)),
        lambda state: state,
        step_tank,
        inputs=["level", "setpoint"],
        outputs={"valve": (-2, 2)},
        horizon=40,
    )
    simulator = InterpretedPlant(plant, "tank", None)
    runner = RolloutRunner(RolloutExecutor(simulator, 1))
    seed_stream = SeedStream(0, SeedPurpose.SEARCH)
    architecture = build_architecture(
        ArchitectureSpec(pid_variant=1, is_standard_pid=True),
        estimate_task_statistics(runner, seed_stream, identify_single_loop(runner, seed_stream)),
        8,
    )
    for seed in range(6):
        cma_run = CmaRun(architecture, np.random.default_rng(seed), {}, CmaConfig())
        cma_run.run_generation(runner, seed_stream, Curriculum(simulator, TrainingConfig()))
        machine = cma_run.get_mean_candidate().machine
        assert extract_pid_gains(machine).kp * plant_gain > 0
