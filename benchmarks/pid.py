"""The cost of `hardwire.learn`'s default controller, compared with a PID tuned for each plant.

The PID uses floating point. It has a filtered derivative on the measurement, back-calculation
anti-windup and an output bias, and CMA-ES tunes all six parameters. The cost of an episode is its
summed absolute error. Both controllers run the same held-out episodes, which gives each seed a
paired 95% confidence interval for the machine's excess cost. Results are medians over seeds.
"""

import functools
import math
import time
from collections.abc import Iterable
from typing import Any

import cmaes
import numba
import numpy as np
from numpy.typing import NDArray

import hardwire
from benchmarks import harness
from benchmarks.closed_loop import ClosedLoop, build_closed_loop
from benchmarks.harness import Metrics, RunLog
from benchmarks.plants import PLANTS, PROCESS_PLANTS

RESTART_COUNT = 3
GENERATION_COUNT = 150
POPULATION_SIZE = 16
EPISODES_PER_GENERATION = 64
SELECTION_EPISODE_COUNT = 2_000
HELD_OUT_EPISODE_COUNT = 500
FIRST_HELD_OUT_SEED = 2**31
"""Tuning uses only seeds below this."""
TIME_CONSTANT_SCALES = (20, 1, 2, 5)
"""The integral, derivative, filter and tracking times at the origin of the search, in steps."""

PidParameters = tuple[float, ...]
PidState = tuple[float, float, float]
"""The integral, the filtered derivative and the previous measurement."""
INITIAL_STATE = (0.0, 0.0, math.nan)


def step_pid(
    parameters: PidParameters, state: PidState, observation: tuple[float, float]
) -> tuple[PidState, float]:
    kp, ki, kd, filter_gain, tracking_gain, bias, low, high = parameters
    integral, derivative, previous_measurement = state
    measurement, setpoint = observation
    if not math.isnan(previous_measurement):
        derivative += filter_gain * (measurement - previous_measurement - derivative)
    integral += ki * (setpoint - measurement)
    unsaturated_output = bias + kp * (setpoint - measurement) + integral - kd * derivative
    output = min(max(unsaturated_output, low), high)
    integral += tracking_gain * (output - unsaturated_output)
    return (integral, derivative, measurement), output


def build_parameters(
    standard_form: Iterable[float], bias: float, low: float, high: float
) -> PidParameters:
    """Return the parameters of `step_pid`, from a gain and four time constants in steps."""
    kp, integral_time, derivative_time, filter_time, tracking_time = standard_form
    ki = kp / integral_time
    kd = kp * derivative_time
    filter_gain = 1 / (1 + filter_time)
    tracking_gain = 1 / (1 + tracking_time)
    return tuple(map(float, (kp, ki, kd, filter_gain, tracking_gain, bias, low, high)))


@functools.cache
def compile_pid_loop(plant_name: str) -> ClosedLoop:
    return build_closed_loop(PLANTS[plant_name], step_pid, numba.njit)


def tune_pid(plant_name: str, seed: int) -> PidParameters:
    """Return the best result of several CMA-ES runs. Each generation uses new episodes."""
    plant = PLANTS[plant_name]
    run_episodes = compile_pid_loop(plant_name)
    rng = np.random.default_rng(seed)
    [(low, high)] = plant.outputs.values()
    np.random.seed(seed)
    setpoint_range = np.ptp([plant.observe(plant.reset())[1] for _ in range(100)])
    scales = ((high - low) / setpoint_range, *TIME_CONSTANT_SCALES)

    def decode_point(point: NDArray[np.float64]) -> PidParameters:
        """Decode the logarithms of the gain and the four time constants, followed by the bias."""
        bias = low + (high - low) * (0.5 + point[5] / 4)
        return build_parameters(np.exp(point[:5]) * scales, bias, low, high)

    def compute_costs(points: list[NDArray[np.float64]], episode_count: int) -> list[float]:
        first_seed = int(rng.integers(FIRST_HELD_OUT_SEED - episode_count))
        return [
            -run_episodes(decode_point(point), INITIAL_STATE, first_seed, episode_count).mean()
            for point in points
        ]

    def run_cma_es() -> NDArray[np.float64]:
        optimizer = cmaes.CMA(
            mean=rng.normal(size=6),
            sigma=1.0,
            bounds=np.tile((-12.0, 12.0), (6, 1)),
            population_size=POPULATION_SIZE,
            seed=int(rng.integers(2**31)),
        )
        for _ in range(GENERATION_COUNT):
            points = [optimizer.ask() for _ in range(POPULATION_SIZE)]
            costs = compute_costs(points, EPISODES_PER_GENERATION)
            optimizer.tell(list(zip(points, costs, strict=True)))
        return optimizer.mean

    candidates = [run_cma_es() for _ in range(RESTART_COUNT)]
    return decode_point(candidates[np.argmin(compute_costs(candidates, SELECTION_EPISODE_COUNT))])


def step_machine(machine: hardwire.Machine, run: Any, observation: Any) -> tuple[Any, float]:
    """Step `machine` as a ControllerStep, whose initial state `run` is None."""
    run = run or machine.start()
    return run, float(run.step(observation))


def measure_controller(plant_name: str, side: str, seed: int) -> Metrics:
    """Learn or tune a controller, then evaluate it. Both sides use the same Python loop."""
    plant = PROCESS_PLANTS[plant_name]
    start_time = time.perf_counter()
    if side == "ours":
        controller_step = step_machine
        parameters = hardwire.learn(plant, seed=seed).machine
        initial_state = None
    else:
        controller_step = step_pid
        parameters = tune_pid(plant_name, seed)
        initial_state = INITIAL_STATE
    seconds = time.perf_counter() - start_time
    first_seed = FIRST_HELD_OUT_SEED + seed * HELD_OUT_EPISODE_COUNT
    run_episodes = build_closed_loop(plant, controller_step)
    costs = -run_episodes(parameters, initial_state, first_seed, HELD_OUT_EPISODE_COUNT)
    return {"cost": costs.mean(), "seconds": seconds, "costs": costs.tolist()}


def compare_runs(our_run: Metrics, pid_run: Metrics) -> list[float]:
    """Return both costs, the machine's relative excess cost with its interval, and both times."""
    excess = np.subtract(our_run["costs"], pid_run["costs"]) / pid_run["cost"]
    mean = excess.mean()
    half_width = harness.compute_half_width(excess)
    interval = mean, mean - half_width, mean + half_width
    return [pid_run["cost"], our_run["cost"], *interval, pid_run["seconds"], our_run["seconds"]]


def build_row(plant_name: str, run_log: RunLog) -> list[str | float]:
    our_runs = run_log.read_runs(plant_name, "ours")
    pid_runs = run_log.read_runs(plant_name, "peer")
    seeds = our_runs.keys() & pid_runs.keys()
    if not seeds:
        return [plant_name, *[math.nan] * 6]
    comparisons = np.array([compare_runs(our_runs[seed], pid_runs[seed]) for seed in seeds])
    pid_cost, machine_cost, excess, low, high, *seconds = np.median(comparisons, axis=0)
    interval = f"{excess:+.1%} ({low:+.1%} to {high:+.1%})"
    no_worse_rate = f"{np.sum(comparisons[:, 2] <= 0)}/{len(seeds)}"
    return [plant_name, pid_cost, machine_cost, interval, no_worse_rate, *seconds]


def main() -> None:
    parser = harness.create_parser(__doc__, PROCESS_PLANTS, seed_count=10)
    harness.add_run_log_options(parser, "pid")
    args = parser.parse_args()
    run_log = RunLog(args.record, args.seeds)
    run_log.delete_runs(args.tasks, args.forget)
    for name in args.tasks:
        for side in harness.get_selected_sides(args):
            for seed in run_log.list_missing_seeds(name, side):
                run_log.append_run(name, side, seed, measure_controller(name, side, seed))
    harness.print_table(
        [
            "Plant", "PID's cost", "Machine's cost", "Excess (95% interval)", "Seeds no worse",
            "Seconds to tune", "Seconds to learn",
        ],
        (build_row(name, run_log) for name in args.tasks),
    )  # fmt: skip


if __name__ == "__main__":
    main()
