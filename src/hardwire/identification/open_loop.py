"""Open-loop excitation around an operating point that the experiment itself finds."""

import itertools

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.recording import Recording
from hardwire.rollout.random_policy import create_random_request, list_exploration_ranges
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream

GROUP_SIZE = 4
"""The episodes of one request. In open loop they share a seed, so that they can be ranked."""
_HOLD_STEPS = (2, 8, 1, 24)
"""The mean time between the jumps of an action, in successive groups."""
_MAX_GROUPS_PER_ROUND = 8
_BUDGET_DIVISOR = 16
"""An experiment, or one round of it, uses at most about the step budget divided by this."""

_MIN_AMPLE_EPISODES = 1000

# Each pair has the value for scarce steps, then that for ample ones.
_MAX_EPISODE_STEPS = (200, 1000)
_ROUND_COUNTS = (2, 3)
_ROUND_STEPS = (150, 2000)

# Actions are normalized to the range from -1 to 1.
_CENTER_SPREAD = 0.7
_MAX_CENTER = 0.9
_AMPLITUDES = (0.5, 0.3, 0.2, 0.1)
"""One for each round. All are used while episodes terminate, as those of an unstable plant do."""


def has_ample_steps(runner: RolloutRunner) -> bool:
    """Return whether the steps of `runner` are quick, and its budget has many episodes."""
    min_steps = _MIN_AMPLE_EPISODES * runner.sample_count * runner.max_episode_steps
    has_large_budget = runner.max_steps >= min_steps
    return runner.simulator.capabilities.has_low_step_cost and has_large_budget


def get_experiment_length(runner: RolloutRunner) -> int:
    """Return the number of steps after which the episodes of an experiment are truncated."""
    limits = (
        runner.max_episode_steps,
        _MAX_EPISODE_STEPS[has_ample_steps(runner)],
        runner.max_steps / (_BUDGET_DIVISOR * GROUP_SIZE),
    )
    return max(int(min(limits)), 1)


def get_end_step(runner: RolloutRunner, step_count: int) -> float:
    """Return the step count of `runner` at which an experiment of `step_count` steps ends."""
    return runner.step_count + max(min(step_count, runner.max_steps / _BUDGET_DIVISOR), 1)


def explore_open_loop(runner: RolloutRunner, seed_stream: SeedStream) -> Recording:
    """Record random actions around constant ones that approach the best constant action.

    This is the cross-entropy method, with a spread that halves in each round. A model from far off
    the operating point, such as that of a tank that overflows, would be useless.
    """
    is_ample = has_ample_steps(runner)
    rng = np.random.default_rng(seed_stream.take_seeds(1))
    center = np.zeros(len(runner.simulator.outputs))
    hold_steps = itertools.cycle(_HOLD_STEPS)
    parts: list[Recording] = []
    for round_index, amplitude in enumerate(_AMPLITUDES):
        if round_index >= _ROUND_COUNTS[is_ample] and not parts[-1].terminated.any():
            break
        radius = 0.5**round_index
        best_centers: list[Floats] = []
        end_step = get_end_step(runner, _ROUND_STEPS[is_ample])
        while runner.step_count < end_step and len(best_centers) < _MAX_GROUPS_PER_ROUND:
            offsets = _CENTER_SPREAD * radius * _sample_latin_hypercube(rng, len(center))
            centers = (center + offsets).clip(-_MAX_CENTER, _MAX_CENTER)
            bounds = np.stack([centers - amplitude, centers + amplitude], axis=-1).clip(-1, 1)
            part, returns = _run_group(runner, seed_stream, bounds, next(hold_steps))
            parts.append(part)
            best_centers.append(centers[returns.argmax()])
        center = np.mean(best_centers, axis=0)
    return Recording.from_parts(parts)


def _sample_latin_hypercube(rng: np.random.Generator, dimension: int) -> Floats:
    """Return GROUP_SIZE points from -1 to 1, with one in each stratum of every coordinate."""
    strata = rng.permuted(np.tile(np.arange(GROUP_SIZE), (dimension, 1)), axis=1).T
    return 2 * (strata + rng.random(strata.shape)) / GROUP_SIZE - 1


def _run_group(
    runner: RolloutRunner, seed_stream: SeedStream, bounds: Floats, hold_steps: int
) -> tuple[Recording, Floats]:
    """Return the steps and the returns of one episode within each of the normalized `bounds`."""
    simulator = runner.simulator
    low, high = np.hsplit(list_exploration_ranges(simulator), 2)
    seeds = seed_stream.take_seeds(1).repeat(len(bounds))
    length = get_experiment_length(runner)
    length = min(length, simulator.max_exploration_steps or length)
    ranges = low + (high - low) * (bounds + 1) / 2
    result = runner.run_episodes(
        create_random_request(
            simulator, seeds, [hold_steps], ranges, max_steps=length, record_steps=length
        )
    )
    return Recording.from_result(result, simulator.inputs, int(seeds[0])), runner.correct_returns(
        result, length
    )
