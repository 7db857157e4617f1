"""Report and FMU overhead, linear plants compared with their LQR, and cluster throughput.

`report`: the time that writing the output files adds to `learn`, and the size of the report.
`fmu`: the time per step of `evaluate`, compared with a loop of FMPy's set, step and get calls on
the same FMU; and the process's memory as the episode count grows. pythonfmu builds the FMU.
`lqr`: the excess cost over the discrete-time LQR, on three linear plants.
`cluster`: local Dask workers on a simulator that sleeps for 5 ms in each step.
"""

import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
lazy import control
lazy import distributed
lazy import fmpy
lazy import psutil

import hardwire
from benchmarks import harness
from examples.oven import oven
from tests.support.fmus import build_fmu

FMU_HORIZON = 40
FMU_PERIOD = 0.5
LINEAR_PLANTS = {
    "Double integrator": ([[0, 1], [0, 0]], [[0], [1]]),
    "Inverted pendulum": ([[0, 1], [9, -0.1]], [[0], [2]]),
    "Two masses and a spring": (
        [[0, 1, 0, 0], [-2, -0.1, 2, 0], [0, 0, 0, 1], [2, 0, -2, -0.1]],
        [[0], [1], [0], [0]],
    ),
}
"""The matrices A and B of each continuous-time plant."""
LQR_PERIOD = 0.1
LQR_INPUT_WEIGHT = 0.1


def measure_learn_seconds(source, **keywords):
    start_time = time.perf_counter()
    hardwire.learn(source, **keywords)
    return time.perf_counter() - start_time


def measure_report_overhead(seed_count):
    rows = []
    for name, source, steps in (("CartPole", "CartPole-v1", 20_000), ("oven", oven, 1_000_000)):
        overheads = []
        for seed in range(seed_count + 1):  # Seed 0 is a warm-up.
            with TemporaryDirectory() as directory:
                base_seconds = measure_learn_seconds(source, steps=steps, seed=seed)
                seconds = measure_learn_seconds(source, steps=steps, seed=seed, out=directory)
                report_bytes = Path(directory, "report.html").stat().st_size
            overheads.append(seconds - base_seconds)
        rows.append([name, statistics.median(overheads[1:]), report_bytes / 1000])
    harness.print_table(["Source", "Seconds added by the output files", "Report, kB"], rows)


def measure_fmpy_seconds(path, extraction_directory, episode_count):
    """Return the time that FMPy alone takes to run `episode_count` episodes of the FMU."""
    description = fmpy.read_model_description(path)
    instance = fmpy.instantiate_fmu(fmpy.extract(path, extraction_directory), description)
    start_time = time.perf_counter()
    for _ in range(episode_count):
        instance.reset()
        instance.setupExperiment()
        instance.enterInitializationMode()
        instance.exitInitializationMode()
        for step in range(FMU_HORIZON):
            instance.setReal([0], [0.5])
            instance.doStep(step * FMU_PERIOD, FMU_PERIOD)
            instance.getReal([1])
    seconds = time.perf_counter() - start_time
    instance.freeInstance()
    return seconds


def measure_fmu_overhead(_seed_count, episode_count=10_000):
    with TemporaryDirectory() as directory:
        path = build_fmu(Path(directory))
        machine = hardwire.learn(
            path, minimize="abs(level - 2)", range="inflow=0:1", steps=20_000, workers=1
        ).machine
        megabytes = []
        for episodes in (episode_count // 10, episode_count):
            start_time = time.perf_counter()
            step_count = hardwire.evaluate(machine, path, episodes=episodes, workers=1).steps
            our_seconds = time.perf_counter() - start_time
            megabytes.append(psutil.Process().memory_info().rss / 2**20)
        fmpy_seconds = measure_fmpy_seconds(path, Path(directory, "extracted"), episode_count)
    microseconds = [1e6 * seconds / step_count for seconds in (our_seconds, fmpy_seconds)]
    harness.print_table(
        ["µs per step", "FMPy's", "Ratio", "MB after 1,000 episodes", "After 10,000 more"],
        [[*microseconds, our_seconds / fmpy_seconds, *megabytes]],
    )


def compare_with_lqr(seed_count):
    rows = []
    for name, (a, b) in LINEAR_PLANTS.items():
        identity = np.eye(len(a))
        system = control.ss(a, b, identity, 0).sample(LQR_PERIOD)
        gain, _, _ = control.dlqr(system, identity, LQR_INPUT_WEIGHT)
        state_cost = " + ".join(f"y[{i}]^2" for i in range(len(a)))
        cost = f"{state_cost} + {LQR_INPUT_WEIGHT} * u[0]^2"
        excess_percentages = []
        seconds = []
        for seed in range(seed_count):
            result = hardwire.learn(system, minimize=cost, seconds=3, seed=seed)
            score = hardwire.evaluate(
                result.machine, system, episodes=200, baseline=lambda y, gain=gain: -gain @ y
            )
            baseline = score.to_dict()["baseline"]
            excess_percentages.append(100 * baseline["lead"] / baseline["score"])
            seconds.append(result.seconds)
        rows.append([
            name, statistics.median(excess_percentages), max(excess_percentages),
            statistics.median(seconds), max(seconds),
        ])  # fmt: skip
    harness.print_table(["Plant", "% above the LQR", "Maximum", "Seconds", "Maximum"], rows)


def measure_cluster_throughput(_seed_count):
    class SleepWrapper(gym.Wrapper):
        def step(self, action):
            time.sleep(0.005)
            return super().step(action)

    def make_env():
        return SleepWrapper(gym.make("Pendulum-v1", max_episode_steps=50))

    machine = hardwire.learn("Pendulum-v1", steps=2000).machine
    rows = []
    for worker_count in (1, 16):
        with (
            distributed.LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            # The first call starts the simulators of the workers, and is not timed.
            hardwire.evaluate(machine, make_env, episodes=4 * worker_count, executor=client)
            start_time = time.perf_counter()
            score = hardwire.evaluate(
                machine, make_env, episodes=60 * worker_count, executor=client
            )
            evaluation_rate = score.steps / (time.perf_counter() - start_time)
            progress = []
            result = hardwire.learn(make_env, seconds=25, executor=client, watch=progress.append)
            rows.append([worker_count, evaluation_rate, result.steps / progress[-1].seconds])
    rows.append(["Speedup", *np.divide(rows[1], rows[0])[1:]])
    harness.print_table(["Workers", "Steps per second: eval", "learn"], rows)


TASKS = {
    "report": measure_report_overhead,
    "fmu": measure_fmu_overhead,
    "lqr": compare_with_lqr,
    "cluster": measure_cluster_throughput,
}

if __name__ == "__main__":
    harness.run_tasks(__doc__, TASKS, seed_count=5)
