"""Large-population runs: function-preserving growth, ranking in seed groups, and final return."""

import numpy as np
import pytest

import hardwire
from examples.oven import oven
from examples.pendulum import pendulum
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.identification.task_statistics import estimate_task_statistics
from hardwire.learners.population.growth import list_larger_architectures, transfer_parameters
from hardwire.machine.size import code_bytes
from hardwire.policies.architectures import ArchitectureSpec, build_architecture
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.selection import Candidate, PopulationEvaluator


@pytest.mark.parametrize(
    "spec",
    [
        ArchitectureSpec(),
        ArchitectureSpec(mode_count=2, hidden_count=3),
        ArchitectureSpec(state_count=2),
        ArchitectureSpec(has_error_input=True),
        ArchitectureSpec(pid_variant=1),
    ],
    ids=str,
)
def test_parameter_transfer_preserves_actions_in_each_larger_architecture(spec):
    rng = np.random.default_rng(0)
    with open_executor(oven, parse_options(workers=1)) as executor:
        statistics = estimate_task_statistics(
            RolloutRunner(executor), SeedStream(0, SeedPurpose.SEARCH)
        )
    source = build_architecture(spec, statistics, 16)
    incumbent = Candidate(
        source.template, source.sample_initial_point(rng) + 0.05 * rng.normal(0, source.stds)
    )

    def compute_actions(candidate):
        run = candidate.machine.start()
        return [run.step((60 + 9 * np.sin(t / 5), 60 + t / 2)) for t in range(40)]

    assert np.ptp(compute_actions(incumbent)) > 0.02
    larger_specs = list_larger_architectures(spec, hidden_increment=3)
    assert larger_specs
    for larger_spec in larger_specs:
        target = build_architecture(larger_spec, statistics, 16)
        values = transfer_parameters(incumbent, source, target, rng)
        point = np.array([values[parameter.key] for parameter in target.parameters])
        grown = Candidate(target.template, point)
        assert target.template.parameter_count > source.template.parameter_count
        assert compute_actions(grown) == pytest.approx(compute_actions(incumbent), abs=0.005)


def test_rank_within_groups_is_invariant_to_per_seed_return_offset():
    plant = hardwire.Plant(
        lambda: (np.random.uniform(0, 1000),),
        lambda state: state,
        lambda state, action: (state, state[0] + action[0], False),
        inputs=["offset"],
        outputs={"action": (0.0, 1.0)},
        horizon=5,
    )
    with open_executor(plant, parse_options(workers=1)) as executor:
        runner = RolloutRunner(executor)
        seed_stream = SeedStream(0, SeedPurpose.SEARCH)
        template = build_architecture(
            ArchitectureSpec(), estimate_task_statistics(runner, seed_stream), 8
        ).template
        actions = np.tile(np.linspace(-0.9, 0.9, 6), 4)
        bytecode = template.build_bytecode(np.column_stack([np.zeros_like(actions), actions]))
        evaluator = PopulationEvaluator(runner, bytecode, template.program.memory)
        ranking, mean_returns = evaluator.rank_within_groups(seed_stream, episode_count=1)
    assert np.ptp(mean_returns) > 100
    assert actions[ranking].tolist() == sorted(actions, reverse=True)


def test_large_budget_approaches_the_best_known_return_within_size_limits():
    """The best networks in RL Zoo's table return -151."""
    machine = hardwire.learn(
        pendulum, steps=10_000_000, method="population", seed=1, max_bytes=600, states=1
    ).machine
    assert hardwire.evaluate(machine, pendulum, episodes=3000).mean > -158
    assert code_bytes(machine) <= 600
    assert len(machine.states) == 1
