"""Tie-breaking between candidates with equal returns, by robustness and switching rate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hardwire.evaluation.robustness import get_nominal_disturbance
from hardwire.evaluation.step_response import count_switches
from hardwire.learners.population.config import DEFAULT_CONFIG, FinalizationConfig
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.simulator import RolloutRequest
from hardwire.training.selection import Candidate, PairedEvaluator


def generate_low_gain_variants(
    candidate: Candidate, hyperparameters: FinalizationConfig
) -> Iterator[Candidate]:
    """Yield copies of `candidate` whose linear parameters are scaled down."""
    template = candidate.template
    linear_mask = np.isin(np.arange(len(candidate.point)), template.slots["linear_index"])
    for factor in hyperparameters.gain_factors:
        yield Candidate(template, candidate.point * np.where(linear_mask, factor, 1))


def select_most_robust(
    incumbent: Candidate,
    alternatives: Sequence[Candidate],
    evaluator: PairedEvaluator,
    runner: RolloutRunner,
    tolerance: float,
    hyperparameters: FinalizationConfig = DEFAULT_CONFIG.finalization,
) -> Candidate:
    """Return the most robust of `incumbent` and the `alternatives` within `tolerance` of it.

    Robustness is the mean return under additional delay and gain, minus a penalty on the rate at
    which the outputs switch.
    """
    simulator = runner.simulator
    episode_count = (
        hyperparameters.low_cost_stress_episodes
        if simulator.capabilities.has_low_step_cost
        else hyperparameters.high_cost_stress_episodes
    )
    seeds = np.array(evaluator.seeds[-episode_count:])
    disturbance = get_nominal_disturbance(runner.executor).add_perturbation(
        delay=hyperparameters.stress_delay, gain=hyperparameters.stress_gain
    )
    return_scale = abs(evaluator.get_mean_return(incumbent)) or 1.0

    def compute_robustness(candidate: Candidate) -> float:
        request = RolloutRequest(candidate.bytecode, candidate.memory, np.zeros_like(seeds), seeds)
        max_steps = min(runner.longest_episode, hyperparameters.max_switching_steps)
        stress_result = runner.run_episodes(
            replace(request, max_steps=runner.longest_episode, disturbance=disturbance)
        )
        switching_request = request[: len(seeds) // hyperparameters.switching_episode_divisor]
        trajectories = runner.run_episodes(
            replace(switching_request, max_steps=max_steps, record_steps=max_steps)
        ).get_trajectories()
        switch_count = sum(count_switches(simulator, trajectory) for trajectory in trajectories)
        switching_rate = switch_count / sum(map(len, trajectories))
        relative_return = float(stress_result.returns.mean()) / return_scale
        robustness = relative_return - hyperparameters.switching_penalty * switching_rate
        return robustness + hyperparameters.min_advantage if candidate is incumbent else robustness

    tied_candidates = [
        candidate
        for candidate in alternatives
        if candidate.machine != incumbent.machine
        and evaluator.estimate_difference(candidate, incumbent, -tolerance) >= -tolerance
    ]
    if not tied_candidates:
        return incumbent
    return max((incumbent, *tied_candidates), key=compute_robustness)
