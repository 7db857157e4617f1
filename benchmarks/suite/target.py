"""CPU time to a target return, compared with the fastest Stable-Baselines3 algorithm for each task.

Seconds and steps are counted from the start of training to the first policy whose mean return over
100 held-out deterministic episodes reaches the target. Imports, compilation and evaluation are not
counted. Each side has one thread. Results are medians, and a seed that misses counts as infinite.

So that evaluation does not perform model selection for either side, both are evaluated at the same
interval of steps, and when they stop. A machine's time is that of the evaluation that it passes,
not that of its discovery. It is interpolated by step count between the adjacent snapshots.
"""

import argparse
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.evaluator import TargetEvaluator
from benchmarks.harness import WARMUP_SEED, Metrics
from benchmarks.suite.rows import Row, create_jobs, create_timing_row
lazy import hardwire
lazy from benchmarks import peers
lazy from examples.pendulum import pendulum

SEED_COUNT = 3
TIMEOUT_SECONDS = 120
FIRST_POLICY_LABEL = "First policy at the target"
TOTAL_TIME_LABEL = "Until `learn` returns"


@dataclass(frozen=True)
class Task:
    source: Any
    target: float
    peer: str
    evaluation_interval: int

    def make_env(self) -> gym.Env:
        return gym.make(self.source) if isinstance(self.source, str) else self.source()


def create_masked_cartpole() -> gym.Env:
    """Return CartPole-v1 with both velocities zeroed in its observation."""
    env = gym.make("CartPole-v1")
    mask = np.array([1, 0, 1, 0], np.float32)
    return gym.wrappers.TransformObservation(
        env, lambda observation: observation * mask, env.observation_space
    )


TASKS = {
    "CartPole-v1": Task("CartPole-v1", 475, "ARS", 1_000),
    "CartPole-v1-blind": Task(create_masked_cartpole, 475, "RecurrentPPO", 2_048),
    "Acrobot-v1": Task("Acrobot-v1", -100, "PPO", 4_096),
    "MountainCar-v0": Task("MountainCar-v0", -110, "DQN", 2_000),
    "Pendulum-v1": Task("Pendulum-v1", -200, "PPO", 4_096),
    "LunarLander-v3": Task("LunarLander-v3", 200, "PPO", 16_384),
}


class Snapshot(NamedTuple):
    """The machine that `learn` would return after `steps` steps and `seconds` of CPU time."""

    machine: hardwire.Machine
    steps: int
    seconds: float


def sample_snapshots(
    snapshots: Sequence[Snapshot], last_snapshot: Snapshot, interval: int
) -> Iterator[Snapshot]:
    """Yield each of `snapshots` at the first multiple of `interval` steps at which it is current.

    A snapshot that is superseded before that step is skipped. `last_snapshot` is not yielded.
    """
    for snapshot, successor in pairwise([*snapshots, last_snapshot]):
        steps = max(math.ceil(snapshot.steps / interval), 1) * interval
        if steps < successor.steps:
            seconds = np.interp(
                steps, (snapshot.steps, successor.steps), (snapshot.seconds, successor.seconds)
            )
            yield Snapshot(snapshot.machine, steps, float(seconds))


def measure_hardwire_run(source: Any, task: Task, seed: int) -> Metrics:
    """Run `learn` to completion, then evaluate the machines that it reported."""
    snapshots: list[Snapshot] = []
    evaluator = TargetEvaluator(task.make_env, task.target, seed)

    def create_snapshot(progress: Any) -> Snapshot:
        return Snapshot(progress.machine, int(progress.steps), time.process_time() - start_time)

    start_time = time.process_time()
    result = hardwire.learn(
        source,
        target=task.target,
        seconds=TIMEOUT_SECONDS,
        seed=seed,
        workers=1,
        callback=lambda progress: snapshots.append(create_snapshot(progress)),
    )
    final = create_snapshot(result)
    is_final_successful = evaluator.is_target_reached(final.machine.predict)

    def is_successful(snapshot: Snapshot) -> bool:
        if snapshot.machine == final.machine:
            return is_final_successful
        return evaluator.is_target_reached(snapshot.machine.predict)

    candidates = [*sample_snapshots(snapshots, final, task.evaluation_interval), final]
    first_success = next(filter(is_successful, candidates), None)
    return {
        "seconds": first_success.seconds if first_success else math.inf,
        "steps": first_success.steps if first_success else math.inf,
        "total_seconds": final.seconds,
    }


def measure_hardwire_runs(source: Any, task: Task) -> list[Metrics]:
    # A complete run loads the kernels of every stage, and a short run loads those of `source`.
    hardwire.learn("CartPole-v1", seed=WARMUP_SEED, workers=1)
    hardwire.learn(source, steps=20_000, seed=WARMUP_SEED, workers=1)
    return [measure_hardwire_run(source, task, seed) for seed in range(SEED_COUNT)]


def measure_peer_run(task_name: str, seed: int) -> Metrics:
    task = TASKS[task_name]
    evaluator = TargetEvaluator(task.make_env, task.target, seed)
    return peers.measure_time_to_target(
        task_name, task.make_env, evaluator, task.evaluation_interval, seed
    )


def compute_median(runs: Sequence[Metrics], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def compare_time_to_target(task_name: str) -> Iterator[Row]:
    task = TASKS[task_name]
    runs_by_interface = {"Python": measure_hardwire_runs(task.source, task)}
    if task_name == "Pendulum-v1":
        runs_by_interface["A `Plant`"] = measure_hardwire_runs(pendulum, task)
    peers.run_warmup(task_name, task.make_env)
    peer_runs = [measure_peer_run(task_name, seed) for seed in range(SEED_COUNT)]
    peer_seconds = compute_median(peer_runs, "seconds")
    for interface, our_runs in runs_by_interface.items():
        seconds = compute_median(our_runs, "seconds")
        notes = [f"{compute_median(runs, 'steps'):,.0f} steps" for runs in (our_runs, peer_runs)]
        yield create_timing_row(
            FIRST_POLICY_LABEL, interface, task_name, seconds, task.peer, peer_seconds, notes
        )
    total_seconds = compute_median(runs_by_interface["Python"], "total_seconds")
    yield create_timing_row(
        TOTAL_TIME_LABEL, "Python", task_name, total_seconds, task.peer, peer_seconds
    )


def compute_mean_rows(rows: Sequence[Row]) -> list[Row]:
    """Return one row for each of the two labels, with the geometric mean of its speedups."""
    mean_rows = []
    for label in (FIRST_POLICY_LABEL, TOTAL_TIME_LABEL):
        speedups = [
            row.speedup for row in rows if (row.operation, row.interface) == (label, "Python")
        ]
        workload = f"Geometric mean of the {len(speedups)}"
        mean_speedup = statistics.geometric_mean(speedups)
        mean_rows.append(Row(label, "Python", workload, "", speedup=mean_speedup))
    return mean_rows


JOBS = create_jobs("target", compare_time_to_target, TASKS, is_exclusive=False)

if __name__ == "__main__":
    # The peer as a standalone process, which interfaces.py compares with `hardwire learn`.
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    measure_peer_run("CartPole-v1", parser.parse_args().seed)
