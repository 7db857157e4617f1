"""A controller learned from a one-hour log of the `tclab` simulator, compared with a tuned PID.

The log has random heater steps in open loop, and a set-point column that no controller tracked.
CMA-ES tunes the PID on the simulator itself. Both controllers then track the same held-out set
points for an hour.
"""

import contextlib
import io
import random
import statistics
from functools import partial

import cmaes
import numpy as np
import polars as pl
from tclab import TCLabModel

import hardwire
from benchmarks import harness, pid

EPISODE_SECONDS = 3600
HELD_OUT_SEEDS = range(5000, 5005)
FIRST_TUNING_SEED = 1000
GENERATION_COUNT = 50
PID_SCALES = (20, 100, 5, 2, 20)
"""The proportional gain and the four time constants at the origin of the search space."""


def generate_step_signal(rng, low, high, min_hold_seconds, max_hold_seconds):
    """Return one episode of a piecewise-constant signal with random levels and hold times."""
    segments = [
        np.full(rng.integers(min_hold_seconds, max_hold_seconds), rng.uniform(low, high))
        for _ in range(EPISODE_SECONDS // min_hold_seconds)
    ]
    return np.concatenate(segments)[:EPISODE_SECONDS].round(1)


def generate_setpoints(seed):
    return generate_step_signal(np.random.default_rng([seed, 1]), 30, 65, 400, 800)


def generate_excitation(seed):
    """Return random heater steps, in percent."""
    return generate_step_signal(np.random.default_rng(seed), 0, 100, 30, 300)


def simulate_episode(controller, setpoints, seed):
    """Return rows of time, temperature, set point and heater power, one per second.

    `controller(time, temperature, setpoint)` returns the heater power.
    """
    random.seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        lab = TCLabModel(synced=False)
    rows = []
    for t, setpoint in enumerate(setpoints.tolist()):
        lab.update(t)
        temperature = lab.T1
        power = lab.Q1(controller(t, temperature, setpoint))
        rows.append((t, temperature, setpoint, power))
    return np.array(rows)


def simulate_open_loop(powers, setpoints, seed):
    return simulate_episode(lambda t, *_: powers[t], setpoints, seed)


def compute_mean_error(create_controller, seeds=HELD_OUT_SEEDS):
    """Return the mean absolute tracking error, with a new controller for each of `seeds`."""
    episodes = (
        simulate_episode(create_controller(), generate_setpoints(seed), seed) for seed in seeds
    )
    return statistics.mean(float(np.abs(rows[:, 1] - rows[:, 2]).mean()) for rows in episodes)


def create_pid_controller(search_point, low=0, high=100):
    """Return the PID at `search_point`, with its output limited to [`low`, `high`]."""
    bias = 50 + 25 * search_point[5]
    parameters = pid.build_parameters(np.exp(search_point[:5]) * PID_SCALES, bias, low, high)
    state = pid.INITIAL_STATE

    def compute_power(_time, temperature, setpoint):
        nonlocal state
        state, power = pid.step_pid(parameters, state, (temperature, setpoint))
        return power

    return compute_power


def create_machine_controller(machine):
    run = machine.start()
    return lambda _time, temperature, setpoint: run.step({"T1": temperature, "setpoint": setpoint})


def tune_pid():
    """Return the mean of CMA-ES's final distribution. Each generation uses one new episode."""
    optimizer = cmaes.CMA(np.zeros(6), 1.0, bounds=np.tile((-6.0, 6.0), (6, 1)), seed=0)
    for generation in range(GENERATION_COUNT):
        seeds = [FIRST_TUNING_SEED + generation]
        points = [optimizer.ask() for _ in range(optimizer.population_size)]
        errors = [compute_mean_error(partial(create_pid_controller, x), seeds) for x in points]
        optimizer.tell(list(zip(points, errors, strict=True)))
    return optimizer.mean


def main():
    seed_count = harness.create_parser(__doc__, ["tclab"], seed_count=10).parse_args().seeds
    pid_point = tune_pid()
    pid_error = compute_mean_error(partial(create_pid_controller, pid_point))
    rows = []
    for seed in range(seed_count):
        powers = generate_excitation(seed)
        log = simulate_open_loop(powers, generate_setpoints(seed), seed)
        result = hardwire.learn(
            pl.DataFrame(log, ["time", "T1", "setpoint", "Q1"]),
            actions="Q1",
            given="setpoint",
            minimize="abs(T1 - setpoint)",
            seed=seed,
        )
        machine_error = compute_mean_error(partial(create_machine_controller, result.machine))
        limited_pid_error = compute_mean_error(
            partial(create_pid_controller, pid_point, powers.min(), powers.max())
        )
        rows.append(
            [
                machine_error,
                100 * (machine_error / pid_error - 1),
                100 * (machine_error / limited_pid_error - 1),
                -result.score,
                result.figures["model_error"]["T1"],
                result.seconds,
            ]
        )
    table = np.array(rows)
    within_count = (table[:, 1] <= 10).sum()
    print(
        f"The tuned PID's mean error is {pid_error:.3f} °C. "
        f"Within 10% of it: {within_count}/{seed_count}."
    )
    harness.print_table(
        [
            "",
            "Mean error, °C",
            "Above the PID's, %",
            "With the PID limited to the log's range",
            "The model's estimate",
            "Its free-run error",
            "Seconds",
        ],
        [["median", *np.median(table, axis=0)], ["maximum", *table.max(axis=0)]],
    )


if __name__ == "__main__":
    main()
