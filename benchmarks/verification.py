"""The time that `learn` spends checking a compiled plant against its Python implementation.

Results are median CPU seconds over seeds. The last two plants are chaotic and round differently
when compiled, so their calls are compared individually.
"""

import time
from typing import Any

import numpy as np

import hardwire
from benchmarks import harness
from benchmarks.plants import conveyor
from examples.motor import motor
from examples.oven import oven
from examples.pendulum import pendulum
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.evaluation.score import evaluate_machine
from hardwire.evaluation.score_verification import verify_score
from hardwire.rollout.seeds import SeedPurpose, SeedStream


def step_cubic_map(x: float, action: Any) -> tuple[float, float, bool]:
    return 0.99 * (4 * x**3 - 3 * x) + 0.001 * action[0], -abs(x), False


def step_lorenz(state: Any, action: Any) -> tuple[Any, float, bool]:
    for _ in range(10):
        x, y, z = state
        derivative = np.array([10 * (y - x) + action[0], x * (28 - z) - y, x * y - 8 / 3 * z])
        state = state + 0.01 * derivative - 1e-7 * state**3
    return state, -abs(state[0]), False


PLANTS = {
    "oven": oven,
    "motor": motor,
    "pendulum": pendulum,
    "conveyor": conveyor,
    "cubic-map": hardwire.Plant(
        lambda: np.random.uniform(-1, 1), lambda x: x, step_cubic_map,
        inputs=["x"], outputs={"u": (-1, 1)}, horizon=20_000,
    ),
    "lorenz": hardwire.Plant(
        lambda: np.random.uniform(1, 2, 3), lambda state: state, step_lorenz,
        inputs=["x", "y", "z"], outputs={"u": (-1, 1)}, horizon=500,
    ),
}  # fmt: skip


def measure_checks(plant: hardwire.Plant, seed: int) -> tuple[float, float, float]:
    """Return the seconds of the check before training, of the check after it, and their sum."""
    machine = hardwire.learn(plant, steps=300 * plant.horizon, seed=seed, workers=1).machine
    with open_executor(plant, parse_options(workers=1)) as executor:
        seeds = SeedStream(seed, SeedPurpose.SCORE).take_seeds(100)
        score = evaluate_machine(machine, executor, seeds)
        start_time = time.process_time()
        difference = executor.simulator.check_random_episodes()
        split_time = time.process_time()
        is_equal = verify_score(machine, executor, seeds, score)
        end_time = time.process_time()
    if difference or not is_equal:
        raise RuntimeError(f"with seed {seed}, the compiled plant differs from its Python source")
    return split_time - start_time, end_time - split_time, end_time - start_time


def main() -> None:
    args = harness.create_parser(__doc__, PLANTS, seed_count=3).parse_args()
    rows = []
    for name in args.tasks:
        seconds = [measure_checks(PLANTS[name], seed) for seed in range(args.seeds)]
        rows.append([name, *np.median(seconds, axis=0)])
    harness.print_table(["Plant", "Before learning, s", "With the machine, s", "Both, s"], rows)


if __name__ == "__main__":
    main()
