"""Robustness margins, and their use as a tie-break between candidates."""

import numpy as np

import hardwire
from examples.oven import oven
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.identification.task_statistics import estimate_task_statistics
from hardwire.learners.population.finalization import select_most_robust
from hardwire.policies.architectures import ArchitectureSpec, build_architecture
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.selection import Candidate, PairedEvaluator
from tests.support.oven import build_proportional_machine


def test_delay_margin_decreases_with_gain():
    low_gain = build_proportional_machine(64)
    high_gain = build_proportional_machine(1024)
    low_gain_margins = hardwire.evaluate(low_gain, oven, margins=True).to_dict()["margins"]
    margins = hardwire.evaluate(high_gain, oven, margins=True).to_dict()["margins"]
    assert low_gain_margins["delay"] > margins["delay"]
    score_at_margin = hardwire.evaluate(high_gain, oven, delay=margins["delay"])
    score_beyond_margin = hardwire.evaluate(high_gain, oven, delay=margins["delay"] + 2)
    assert score_beyond_margin.mean < margins["floor"] < score_at_margin.mean


def test_tie_between_candidates_is_broken_by_robustness():
    def step(state, action):
        return state + action[0], -float(abs(state + action[0]) > 1), False

    integrator = hardwire.Plant(
        lambda: 0.9, lambda state: state, step, inputs=["x"], outputs={"y": (-4, 4)}, horizon=50
    )
    with open_executor(integrator, parse_options(workers=1)) as executor:
        runner = RolloutRunner(executor)
        seed_stream = SeedStream(0, SeedPurpose.SEARCH)
        statistics = estimate_task_statistics(runner, seed_stream)
        template = build_architecture(ArchitectureSpec(), statistics, 8).template
        unit_gain = statistics.input_statistics["x"].scale * statistics.inputs[0].coder.scale / 4
        # Both keep x in bounds, but with a gain of 1.8 it oscillates, and any delay is unstable.
        high_gain = Candidate(template, np.array([-1.8 * unit_gain, 0]))
        low_gain = Candidate(template, np.array([-0.3 * unit_gain, 0]))
        for incumbent, candidate in ((high_gain, low_gain), (low_gain, high_gain)):
            evaluator = PairedEvaluator(runner, seed_stream, 32)
            assert select_most_robust(incumbent, [candidate], evaluator, runner, 0) is low_gain
