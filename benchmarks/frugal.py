"""Sample efficiency of `--method model`: environment steps until a policy reaches the target.

The evaluation is that of suite/target.py, at intervals of 400 steps. Its steps and time are not
counted. docs/studies.md compares the results with those published for the most sample-efficient
peer.
"""

import math
import statistics
import time

import gymnasium as gym

import hardwire
from benchmarks import harness
from benchmarks.evaluator import TargetEvaluator
from benchmarks.suite.target import Snapshot, sample_snapshots

TARGET_RETURNS = {
    "Pendulum-v1": -200,
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "MountainCar-v0": -110,
}
EVALUATION_INTERVAL = 400
MAX_STEPS = 20_000


def measure_steps_to_target(env_id, seed):
    """Return the steps and CPU seconds until the target is reached, or infinity for both."""
    target = TARGET_RETURNS[env_id]
    evaluator = TargetEvaluator(lambda: gym.make(env_id), target, seed)
    snapshots = []
    evaluated_machines = set()
    first_success = None
    start_time = time.process_time()

    def evaluate_progress(progress):
        """Evaluate the intervals that have ended, and return whether to stop training."""
        nonlocal first_success, start_time
        pause_time = time.process_time()
        current = Snapshot(progress.machine, progress.steps, pause_time - start_time)
        for snapshot in sample_snapshots(snapshots, current, EVALUATION_INTERVAL):
            if first_success or snapshot.machine in evaluated_machines:
                continue
            evaluated_machines.add(snapshot.machine)
            if evaluator.is_target_reached(snapshot.machine.predict):
                first_success = snapshot
        snapshots.append(current)
        start_time += time.process_time() - pause_time
        return first_success is not None

    def poll_progress(progress):
        """Evaluate once per interval even if the learner reports no improvement."""
        is_due = snapshots and progress.steps >= snapshots[-1].steps + EVALUATION_INTERVAL
        if is_due and not first_success:
            evaluate_progress(progress)
        if first_success:
            raise KeyboardInterrupt

    hardwire.learn(
        env_id,
        method="model",
        target=target,
        steps=MAX_STEPS,
        seed=seed,
        workers=1,
        callback=evaluate_progress,
        watch=poll_progress,
    )
    if first_success is None:
        return math.inf, math.inf
    return first_success.steps, first_success.seconds


def main():
    args = harness.create_parser(__doc__, TARGET_RETURNS, seed_count=10).parse_args()
    hardwire.learn("CartPole-v1", method="model", steps=600, workers=1)  # Warm-up
    rows = []
    for env_id in args.tasks:
        runs = [measure_steps_to_target(env_id, seed) for seed in range(args.seeds)]
        steps, seconds = zip(*runs, strict=True)
        success_rate = f"{sum(map(math.isfinite, steps))}/{args.seeds}"
        rows.append([env_id, statistics.median(steps), statistics.median(seconds), success_rate])
    headings = ["Task", "Environment steps", "CPU seconds", f"Reached in {MAX_STEPS:,}"]
    harness.print_table(headings, rows)


if __name__ == "__main__":
    main()
