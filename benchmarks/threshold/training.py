"""The automatic curriculum (the paper's trainer), and advice."""

import dataclasses
import logging

import numpy as np

import hardwire
from benchmarks import harness
from benchmarks.threshold.common import (
    compute_mean_cost,
    create_trainer,
    plot_quartiles,
    plot_success_fraction,
)
from examples import third_order
from examples.dock import dock
from hardwire.config.options import parse_options
from hardwire.sources.loader import open_simulator

LEVEL_COUNT = 4
TOLERANCE = 0.25
ROUND_COUNT = 20
FEEDBACK_METHODS = {
    "lyapunov": (10, {"lyapunov": lambda observation: abs(observation[0]), "probability": 0.02}),
    "competition": (50, {}),
}
"""The episodes per round of each method, and its further configuration fields."""

ONE_SIDED_ADVICE = ["when error is positive, push = left is sensible"]
SYMMETRIC_ADVICE = [*ONE_SIDED_ADVICE, "when error is negative, push = right is sensible"]
DAMPED_PLANT = dataclasses.replace(third_order.plant, reset=lambda: third_order.reset(0.0))
TARGET_MEAN_ERROR = 0.05


def train_with_curriculum(simulator, seed, method, tolerance):
    """Return the difficulty after each round, and the best controller's final costs.

    The two costs are at difficulty 0 and at the final difficulty. With `tolerance=None` the
    curriculum is off, and training is at difficulty 1.
    """
    episodes_per_round, config_fields = FEEDBACK_METHODS[method]
    trainer = create_trainer(
        simulator, seed, method, levels=LEVEL_COUNT, tolerance=tolerance, **config_fields
    )
    difficulties = []
    for _ in range(ROUND_COUNT):
        trainer.train_episodes(episodes_per_round)
        difficulties.append(trainer.curriculum.difficulty)
    machines = trainer.feedback.build_machines()
    costs = [
        min(compute_mean_cost(simulator, machine, difficulty) for machine in machines)
        for difficulty in (0, difficulties[-1])
    ]
    return difficulties, costs


def measure_threshold_curriculum(seed_count, axes):
    simulator = open_simulator(third_order.plant)
    max_cost = TOLERANCE * third_order.plant.horizon
    rows = []
    for method, (episodes_per_round, _) in FEEDBACK_METHODS.items():
        for schedule, tolerance in (("curriculum", TOLERANCE), ("difficulty 1", None)):
            runs = [
                train_with_curriculum(simulator, seed, method, tolerance)
                for seed in range(seed_count)
            ]
            difficulties, costs = map(np.array, zip(*runs, strict=True))
            success_rates = (f"{count}/{seed_count}" for count in (costs <= max_cost).sum(axis=0))
            rows.append([method, schedule, np.median(difficulties[:, -1]), *success_rates])
            if tolerance:
                episode_counts = np.arange(1, ROUND_COUNT + 1) * episodes_per_round
                plot_quartiles(axes, episode_counts, difficulties, method)
    axes.set(xlabel="episodes", ylabel="difficulty", xscale="log")
    headings = [
        "Feedback",
        "Trained with",
        "Final difficulty",
        "Within tolerance at 0",
        "At the final difficulty",
    ]
    harness.print_table(headings, rows)


def measure_docking_curriculum(seed_count, axes):
    rows = []
    for name, tolerance in (("with the curriculum", 0.6), ("without", None)):
        results = (
            hardwire.learn(dock, target=-50, tolerance=tolerance, steps=10**7, seed=seed)
            for seed in range(seed_count)
        )
        steps = np.array([result.steps if result.reached else np.inf for result in results])
        plot_success_fraction(axes, steps, name)
        rows.append([name, f"{np.isfinite(steps).sum()}/{seed_count}", np.median(steps)])
    axes.set(xlim=(1e5, 1e7))
    harness.print_table(["Default learner", "Reached in 10 million steps", "Median steps"], rows)


def measure_steps_to_target(simulator, seed, method, advice):
    """Return the steps until `learn` reports a machine with TARGET_MEAN_ERROR on `simulator`."""
    steps_to_target = np.inf

    def check_target(progress):
        nonlocal steps_to_target
        if compute_mean_cost(simulator, progress.machine) <= TARGET_MEAN_ERROR * simulator.horizon:
            steps_to_target = min(steps_to_target, progress.steps)
        return steps_to_target < np.inf

    hardwire.learn(
        DAMPED_PLANT,
        method=method,
        advice=advice,
        levels=None if method == "population" else LEVEL_COUNT,
        steps=10**6,
        seed=seed,
        callback=check_target,
    )
    return steps_to_target


def measure_overgeneralization(seed_count, advice):
    """Return how often an advised but untrained controller pushes left at a negative error."""
    simulator = open_simulator(DAMPED_PLANT, parse_options(advice=advice))
    observations = np.random.default_rng(0).uniform([-1, -1, -1], [0, 1, 1], (200, 3))
    trainers = [
        create_trainer(simulator, seed, "competition", levels=LEVEL_COUNT)
        for seed in range(seed_count)
    ]
    runs = [trainer.feedback.build_machines()[0].start() for trainer in trainers]
    return np.mean([[run.step(row) == "left" for row in observations] for run in runs])


def measure_advice(seed_count, axes):
    logging.getLogger("hardwire").setLevel(logging.ERROR)
    simulator = open_simulator(DAMPED_PLANT)
    rows = []
    for name, advice in (
        ("none", None),
        ("one-sided", ONE_SIDED_ADVICE),
        ("with its dual", SYMMETRIC_ADVICE),
    ):
        left_rate = f"{measure_overgeneralization(seed_count, advice):.0%}" if advice else "–"
        element_steps, population_steps = (
            [measure_steps_to_target(simulator, seed, method, advice) for seed in range(seed_count)]
            for method in ("competition", "population")
        )
        plot_success_fraction(axes, element_steps, name)
        rows.append([name, left_rate, np.median(element_steps), np.median(population_steps)])
    headings = ["Advice", "Pushes left at a negative error", "Element's steps", "Default learner's"]
    harness.print_table(headings, rows)
