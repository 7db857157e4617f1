"""CMA-ES on the logarithms of a baseline's gains."""

import itertools
import math
from collections.abc import Iterator

import cmaes
import numpy as np
from numpy.typing import NDArray

from benchmarks.classical.case import Baseline, Case, Gains
from benchmarks.classical.evaluation import EVALUATION_SEEDS, compute_baseline_cost

MAX_LOG_FACTOR = 12.0
"""The bound on the logarithm of each gain over its initial value."""
INFEASIBLE_COST = 1e30
"""The cost of gains for which the design fails or the closed loop diverges."""

RESTART_STEP_SIZES = (0.5, 1.0, 1.0, 2.0)
POPULATION_SIZE = 16
EPISODES_PER_GENERATION = 48
SELECTION_EPISODE_COUNT = 2_000
SIGNIFICANT_DIGITS = 4


def draw_tuning_seeds(rng: np.random.Generator, episode_count: int) -> range:
    """Return consecutive episode seeds, none of which is an evaluation seed."""
    first_seed = int(rng.integers(EVALUATION_SEEDS.stop, 2**31 - episode_count))
    return range(first_seed, first_seed + episode_count)


def compute_search_cost(
    case: Case, baseline: Baseline, gains: Gains, seeds: range = EVALUATION_SEEDS
) -> float:
    """Return the cost of `gains`, or INFEASIBLE_COST."""
    try:
        cost = compute_baseline_cost(case, baseline, gains, seeds)
    except ValueError:  # SciPy's Riccati solver rejects ill-conditioned weights.
        return INFEASIBLE_COST
    return cost if math.isfinite(cost) else INFEASIBLE_COST


def search_gains(
    case: Case,
    baseline: Baseline,
    rng: np.random.Generator,
    step_size: float,
    episode_count: int,
    population_size: int | None = None,
) -> Iterator[Gains]:
    """Yield the mean of CMA-ES after each generation, from the initial gains until convergence.

    The candidates of a generation share `episode_count` new episodes (common random numbers).
    """
    initial_gains = np.array(baseline.initial_gains)

    def decode_point(point: NDArray[np.float64]) -> Gains:
        factors = np.exp(point.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR))
        return baseline.initial_gains._make((initial_gains * factors).tolist())

    optimizer = cmaes.CMA(
        np.zeros(len(initial_gains)),
        step_size,
        seed=int(rng.integers(2**31)),
        population_size=population_size,
    )
    while not optimizer.should_stop():
        seeds = draw_tuning_seeds(rng, episode_count)
        points = [optimizer.ask() for _ in range(optimizer.population_size)]
        costs = [compute_search_cost(case, baseline, decode_point(x), seeds) for x in points]
        optimizer.tell(list(zip(points, costs, strict=True)))
        yield decode_point(optimizer.mean)


def tune_gains(case: Case, baseline: Baseline, generation_count: int, seed: int = 0) -> Gains:
    """Return the best rounded result of several CMA-ES runs, selected on separate episodes."""
    rng = np.random.default_rng(seed)
    candidates = []
    for step_size in RESTART_STEP_SIZES:
        means = search_gains(
            case, baseline, rng, step_size, EPISODES_PER_GENERATION, POPULATION_SIZE
        )
        *_, gains = itertools.islice(means, generation_count)
        candidates.append(gains._make(float(f"{gain:.{SIGNIFICANT_DIGITS}g}") for gain in gains))
    seeds = draw_tuning_seeds(rng, SELECTION_EPISODE_COUNT)
    return min(candidates, key=lambda gains: compute_search_cost(case, baseline, gains, seeds))
