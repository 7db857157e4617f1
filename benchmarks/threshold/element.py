"""The adaptive element as a classifier: bounded weights, capacity and update rate."""

import time

import numpy as np
from scipy.optimize import linprog
from scipy.stats import binom
lazy from sklearn.linear_model import Perceptron

from benchmarks import harness
from hardwire import AdaptiveElement

LIMIT_CYCLE_PATTERNS = np.array([(1, 1, 1, -1), (1, -1, -1, 1), (-1, 1, -1, 1), (-1, -1, 1, 1)])
"""Positive examples on which the deterministic rule cycles if the weights are bounded."""
WEIGHT_BOUND = 2
MAX_WEIGHT = 32767

# The update rate is measured on a matrix of this size.
RATE_ROW_COUNT = 2000
RATE_INPUT_COUNT = 20


def generate_separable_problem(rng):
    """Return up to 12 patterns of 4 to 6 bits, and labels from weights within ±WEIGHT_BOUND."""
    while True:
        input_count = rng.integers(4, 7)
        patterns = rng.choice([-1, 1], (rng.integers(4, 13), input_count))
        sums = patterns @ rng.integers(-WEIGHT_BOUND, WEIGHT_BOUND + 1, input_count)
        if sums.any():
            return patterns[sums != 0], np.sign(sums[sums != 0])


def measure_bounded_convergence(seed_count, axes):
    rng = np.random.default_rng(0)
    problem_sets = {
        "the four patterns": [(LIMIT_CYCLE_PATTERNS, np.ones(4))] * (10 * seed_count),
        "random problems": [generate_separable_problem(rng) for _ in range(1000)],
    }
    plotted_counts = np.geomspace(1, 10_000, 60)
    rows = []
    for name, problems in problem_sets.items():
        for rule, probability in (("deterministic", 1), ("stochastic", 0.5)):
            results = [
                AdaptiveElement(x.shape[1], WEIGHT_BOUND, probability, seed).fit(x, y, 1_000_000)
                for seed, (x, y) in enumerate(problems)
            ]
            # `fit` returns the number of presentations, or None if it does not converge.
            counts = np.sort([count for count in results if count is not None])
            summary = (np.median(counts), counts.max()) if len(counts) else (np.nan, np.nan)
            rows.append([name, rule, f"{len(counts)}/{len(problems)}", *summary])
            fractions = np.searchsorted(counts, plotted_counts, "right") / len(problems)
            axes.plot(plotted_counts, fractions, label=f"{rule}, {name}")
    axes.set(xscale="log", xlabel="presentations", ylabel="fraction converged")
    harness.print_table(["Problem", "Rule", "Converged", "Median presentations", "Maximum"], rows)


def is_linearly_separable(x, y):
    margin_constraints = -y[:, None] * x, -np.ones(len(x))
    return linprog(np.zeros(x.shape[1]), *margin_constraints, bounds=(None, None)).success


def measure_capacity(seed_count, axes):
    """Compare the fraction of random dichotomies learned with Cover's function-counting theorem."""
    rng = np.random.default_rng(0)
    load_ratios = np.arange(1, 3.1, 0.25)
    trial_count = 10 * seed_count
    rows = []
    for input_count in (12, 24):
        learned_counts = np.zeros(len(load_ratios))
        separable_counts = np.zeros(len(load_ratios))
        for i, pattern_count in enumerate((load_ratios * input_count).astype(int)):
            for seed in range(trial_count):
                x = rng.choice([-1, 1], (pattern_count, input_count))
                y = rng.choice([-1, 1], pattern_count)
                element = AdaptiveElement(input_count, MAX_WEIGHT, seed=seed)
                learned_counts[i] += element.fit(x, y, 300_000) is not None
                separable_counts[i] += is_linearly_separable(x, y)
        cover_fractions = binom.cdf(input_count - 1, load_ratios * input_count - 1, 0.5)
        learned_fractions = learned_counts / trial_count
        curves = cover_fractions, separable_counts / trial_count, learned_fractions
        # The capacity is the load ratio at which a decreasing curve crosses one half.
        rows.append([input_count, *(np.interp(-0.5, -curve, load_ratios) for curve in curves)])
        (line,) = axes.plot(load_ratios, cover_fractions, label=f"Cover's count, n = {input_count}")
        label = f"element, n = {input_count}"
        axes.plot(load_ratios, learned_fractions, "o", color=line.get_color(), label=label)
    axes.set(xlabel="patterns / n", ylabel="fraction of dichotomies separated")
    headings = ["n", "Capacity, by Cover's count", "By linear programming", "By the element"]
    harness.print_table(headings, rows)


# Each of these three functions returns a number of updates, and a function that performs them.


def prepare_perceptron(x, y, update_count=200):
    model = Perceptron().partial_fit(x[:1], y[:1], classes=[-1, 1])
    return update_count, lambda: [
        model.partial_fit(x[i : i + 1], y[i : i + 1]) for i in range(update_count)
    ]


def prepare_online_updates(x, y):
    element = AdaptiveElement(RATE_INPUT_COUNT)
    examples = list(zip(x, y.tolist(), strict=True))
    return len(x), lambda: [(element.step(row), element.teach(label)) for row, label in examples]


def prepare_batch_fit(x, y, update_count=100_000):
    element = AdaptiveElement(RATE_INPUT_COUNT)
    return update_count, lambda: element.fit(x, y, update_count)


def measure_update_rate(seed_count, axes):
    methods = {
        "Perceptron.partial_fit": prepare_perceptron,
        "step and teach": prepare_online_updates,
        "fit": prepare_batch_fit,
    }
    rates = np.empty((seed_count + 1, len(methods)))
    for seed in range(seed_count + 1):  # Seed 0 is a warm-up.
        # With random labels, about half of the rows change the weights and no method converges.
        rng = np.random.default_rng(seed)
        x = rng.choice([-1.0, 1.0], (RATE_ROW_COUNT, RATE_INPUT_COUNT))
        y = rng.choice([-1, 1], RATE_ROW_COUNT)
        for i, prepare_updates in enumerate(methods.values()):
            update_count, run_updates = prepare_updates(x, y)
            start_time = time.process_time()
            run_updates()
            rates[seed, i] = update_count / (time.process_time() - start_time)
    median_rates = np.median(rates[1:], axis=0)
    axes.barh(list(methods), median_rates, log=True)
    axes.set(xlabel="rows per second")
    speedups = (harness.format_number(rate / median_rates[0], "×") for rate in median_rates)
    harness.print_table(
        ["Call", "Rows per second", "Speedup"], zip(methods, median_rates, speedups, strict=True)
    )
