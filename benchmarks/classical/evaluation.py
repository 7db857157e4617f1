"""The mean cost of a baseline or a machine. Both run the same evaluation episodes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numba
import numpy as np

import hardwire
from benchmarks.classical.case import Baseline, Case, Gains
from benchmarks.closed_loop import ClosedLoop, ControllerStep, build_closed_loop
from hardwire.ports.matching import adapt_machine
from hardwire.rollout.simulator import RolloutRequest, Simulator
from hardwire.sources.loader import open_simulator

EVALUATION_SEEDS = range(1000, 1200)


def build_environment_loop(
    create_environment: Callable[[], gym.Env], step_controller: ControllerStep
) -> ClosedLoop:
    """Return a loop that creates an environment on each call, since `reset` may keep its state."""

    def run_episodes(parameters: Any, initial_state: Any, first_seed: int, episode_count: int):
        returns = np.zeros(episode_count)
        with create_environment() as environment:
            for episode in range(episode_count):
                observation, _ = environment.reset(seed=first_seed + episode)
                state = initial_state
                is_finished = False
                while not is_finished:
                    state, action = step_controller(parameters, state, observation)
                    observation, reward, terminated, truncated, _ = environment.step(action)
                    returns[episode] += reward
                    is_finished = terminated or truncated
        return returns

    return run_episodes


@functools.cache
def build_baseline_loop(case: Case, baseline: Baseline) -> ClosedLoop:
    if isinstance(case.source, hardwire.Plant):
        return build_closed_loop(case.source, baseline.step_controller, numba.njit)
    return build_environment_loop(case.source, baseline.step_controller)


def compute_baseline_cost(
    case: Case, baseline: Baseline, gains: Gains, seeds: range = EVALUATION_SEEDS
) -> float:
    run_episodes = build_baseline_loop(case, baseline)
    parameters = baseline.build_parameters(gains)
    return -float(run_episodes(parameters, baseline.initial_state, seeds.start, len(seeds)).mean())


@functools.cache
def find_reference(case: Case) -> tuple[Baseline, float]:
    """Return the baseline whose tuned gains have the lowest cost, and that cost."""
    costs = {
        baseline: compute_baseline_cost(case, baseline, baseline.tuned_gains)
        for baseline in case.baselines
    }
    return min(costs.items(), key=lambda item: item[1])


@functools.cache
def open_plant(plant: hardwire.Plant) -> Simulator:
    return open_simulator(plant)


def create_request(
    plant: hardwire.Plant, machine: hardwire.Machine, seeds: range
) -> RolloutRequest:
    return RolloutRequest.from_machine(adapt_machine(machine, open_plant(plant)), np.array(seeds))


def compute_machine_cost(case: Case, machine: hardwire.Machine) -> float:
    """Return the cost of the integer machine. A Plant runs in hardwire's compiled rollout."""
    if isinstance(case.source, hardwire.Plant):
        request = create_request(case.source, machine, EVALUATION_SEEDS)
        returns = open_plant(case.source).run_episodes(request).returns
    else:
        run_episodes = build_environment_loop(case.source, _step_machine)
        returns = run_episodes(machine, None, EVALUATION_SEEDS.start, len(EVALUATION_SEEDS))
    return -float(returns.mean())


def compute_intermediate_cost(plant: hardwire.Plant, machine: hardwire.Machine) -> float:
    """Return the cost of a machine from the callback of `learn`, ignoring its inferred ranges.

    `learn` widens the inferred input ranges only in its final machine. An earlier one would
    otherwise fault on readings that training allows.
    """
    simulator = open_plant(plant)
    request = create_request(plant, machine, EVALUATION_SEEDS)
    request = dataclasses.replace(request, bytecode=simulator.remove_range_limits(request.bytecode))
    return -float(simulator.run_episodes(request).returns.mean())


def _step_machine(machine: hardwire.Machine, run: Any, observation: Any) -> tuple[Any, Any]:
    run = run or machine.start()
    return run, run.step(observation)
