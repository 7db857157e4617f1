"""The adaptive element as a controller: competition, triplication, and the four encodings."""

import itertools

import numpy as np

import hardwire
from benchmarks import harness
from benchmarks.threshold.common import compute_mean_cost, create_trainer, plot_quartiles
from examples.boat import boat
from hardwire.config.options import parse_options
from hardwire.policies.encodings import ENCODINGS
from hardwire.sources.loader import open_simulator

CROSSING_COUNT = 600
BLOCK_SIZE = 10
"""The number of crossings that are averaged for each plotted point."""
BLOCK_ENDS = np.arange(BLOCK_SIZE, CROSSING_COUNT + 1, BLOCK_SIZE)
CROSSING_AXIS_LABELS = {"xlabel": "crossings", "ylabel": f"seconds, mean of {BLOCK_SIZE} crossings"}
ENCODING_EPISODE_COUNT = 300


def compute_crossing_time(turns):
    state = boat.reset()
    seconds = 0.0
    for turn in turns:
        state, reward, _ = boat.step(state, [turn])
        seconds -= reward
    return seconds


def measure_competition(seed_count, axes):
    simulator = open_simulator(boat)
    optimal_time = min(map(compute_crossing_time, itertools.product((0, 1), repeat=boat.horizon)))
    levels = {"distance": 8, "angle": 13}
    curves = []
    learned_times = []
    for seed in range(seed_count):
        trainer = create_trainer(simulator, seed, "competition", levels=levels)
        returns = trainer.train_episodes(CROSSING_COUNT).returns
        block_times = -returns.reshape(-1, BLOCK_SIZE, 2).mean(axis=1)
        curves.append(block_times[:, np.argsort(block_times[-1])])
        step_count = 2 * boat.horizon * CROSSING_COUNT
        result = hardwire.learn(
            boat, method="competition", levels=levels, steps=step_count, seed=seed
        )
        learned_times.append(-result.score)
    times = np.array(curves)  # Indexed by seed, block and boat, with the winner first.
    for i, name in enumerate(("winner", "loser")):
        plot_quartiles(axes, BLOCK_ENDS, times[:, :, i], name)
    axes.axhline(optimal_time, color="gray", linestyle=":", label="optimum")
    axes.set(**CROSSING_AXIS_LABELS)
    print(f"Optimum: {optimal_time:.2f} s. Median winner: {np.median(times[:, -1, 0]):.2f} s.")
    winner_excess, loser_excess = times[:, -1].T / optimal_time - 1
    winner_mask = winner_excess <= 0.01
    loser_mask = loser_excess <= 0.05
    outcome_masks = {
        "The winner is within 1%, and the loser over 5% off": winner_mask & ~loser_mask,
        "Both are over 1% off": ~winner_mask,
        "The winner is within 1%, and the loser within 5%": winner_mask & loser_mask,
        "The result of `learn` is within 1%": np.array(learned_times) <= 1.01 * optimal_time,
    }
    harness.print_table(
        ["Outcome", "Seeds"],
        [[outcome, f"{mask.sum()}/{seed_count}"] for outcome, mask in outcome_masks.items()],
    )


def compare_triplication(seed_count, axes):
    simulator = open_simulator(boat)
    long_simulator = open_simulator(boat, parse_options(horizon=10**5))
    rows = []
    for method in ("bootstrap", "triplicate"):
        runs = [
            -create_trainer(simulator, seed, method).train_episodes(CROSSING_COUNT).returns
            for seed in range(seed_count)
        ]
        times = np.reshape(runs, (seed_count, -1, BLOCK_SIZE)).mean(axis=2)
        plot_quartiles(axes, BLOCK_ENDS, times, method)
        final_times = times[:, -1]
        summary = f"{final_times.mean():.1f} ± {harness.compute_half_width(final_times):.1f}"
        workspace_bytes = [
            create_trainer(long_simulator, 0, method, interval=interval).feedback.workspace.nbytes
            for interval in (10, 1000, 10**5)
        ]
        rows.append([method, summary, *workspace_bytes])
    axes.set(**CROSSING_AXIS_LABELS)
    headings = ["Method", "Final seconds", "Bytes, interval of 10", "1,000", "100,000"]
    harness.print_table(headings, rows)


def _step_double_integrator(state, action):
    position, speed = state
    speed += 0.05 if action[0] == 1 else -0.05
    position += 0.05 * speed
    return (position, speed), -1.0, abs(position) < 0.1 and abs(speed) < 0.2


DOUBLE_INTEGRATOR = hardwire.Plant(
    lambda: (np.random.uniform(-1, 1), np.random.uniform(-1, 1)),
    lambda state: state,
    _step_double_integrator,
    inputs=["position", "speed"],
    outputs={"push": ["left", "right"]},
    safe={"push": "left"},
    horizon=200,
)


def compute_optimal_action(observation):
    """Return the time-optimal bang-bang action for a double integrator."""
    position, speed = observation
    return int(position + speed * abs(speed) / 2 < 0)


def compare_encodings(seed_count, axes):
    simulator = open_simulator(DOUBLE_INTEGRATOR)
    keywords = {"method": "example", "teacher": compute_optimal_action, "levels": 16}
    costs_by_encoding = []
    rows = []
    for encoding in ENCODINGS:
        machines = [
            hardwire.learn(
                DOUBLE_INTEGRATOR, code=encoding, steps=60_000, seed=seed, **keywords
            ).machine
            for seed in range(seed_count)
        ]
        costs = [
            compute_mean_cost(simulator, machine, episode_count=ENCODING_EPISODE_COUNT)
            for machine in machines
        ]
        costs_by_encoding.append(costs)
        weight_count = len(machines[0].signals[-1].element.terms)
        rows.append([encoding, weight_count, *np.quantile(costs, [0.5, 0, 1])])
    # The teacher selects the actions during training, so the training returns are the teacher's.
    trainer = create_trainer(simulator, 0, "example", teacher=compute_optimal_action)
    teacher_cost = -trainer.train_episodes(ENCODING_EPISODE_COUNT).returns.mean()
    axes.boxplot(costs_by_encoding, tick_labels=ENCODINGS)
    axes.axhline(teacher_cost, color="gray", linestyle=":", label="teacher")
    axes.set(ylabel="steps to the origin")
    rows.append(["the teacher", np.nan, teacher_cost, np.nan, np.nan])
    harness.print_table(["Encoding", "Weights", "Median steps", "Best seed", "Worst seed"], rows)
