"""The CPU time to a target return on continuous-control tasks, beside RLtools' SAC and PPO.

A time ends at the first policy whose mean over 100 held-out deterministic episodes reaches the
target. Imports, compilation and those episodes are not counted, and each side has one thread.
hardwire's machine is tested whenever it changes, and RLtools' policy whenever its CPU time has
grown by 8%, which is at least as often. A run that has not reached the target after --seconds
counts as infinite. RLtools has its default settings, and needs a C++ compiler. If its link step
cannot find libpython, put an empty archive of that name in a directory on LIBRARY_PATH.
"""

import argparse
import functools
import math
import statistics
import time
from typing import get_args

import gymnasium as gym
import numpy as np
lazy import rltools

import hardwire
from benchmarks import harness
from benchmarks.classical.first_match import time_first_match
from benchmarks.evaluator import TargetEvaluator
from benchmarks.harness import RunLog
from hardwire.config.options import Method

TARGETS = {
    "Pendulum-v1": -200,
    "LunarLanderContinuous-v3": 200,
    "Hopper-v5": 3000,
    "HalfCheetah-v5": 4500,
    "Walker2d-v5": 3000,
    "BipedalWalker-v3": 280,
}
PEER_LIMITS = {
    "SAC": {"STEP_LIMIT": 10**8, "REPLAY_BUFFER_CAP": 10**6},
    "PPO": {"TOTAL_STEP_LIMIT": 10**9},
}
"""These only keep an algorithm from stopping before its time is over."""
TEST_INTERVAL_RATIO = 1.08
FIRST_TEST_SECONDS = 0.2
WARMUP_STEPS = 10_000


def make_rescaled_env(name: str) -> gym.Env:
    """Return the environment with actions from -1 to 1, as RLtools requires."""
    env = gym.make(name)
    if (env.action_space.high == 1).all():
        return env
    return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))


def measure_hardwire(name: str, method: str | None, max_seconds: float, seed: int) -> float:
    evaluator = TargetEvaluator(lambda: gym.make(name), TARGETS[name], seed)
    return time_first_match(
        name,
        lambda machine: evaluator.is_target_reached(machine.predict),
        max_seconds,
        seed=seed,
        method=method,
    )


def measure_rltools(name: str, algorithm: str, max_seconds: float, seed: int) -> float:
    def make_training_env() -> gym.Env:
        env = make_rescaled_env(name)
        env.reset(seed=int(rng.integers(2**31)))
        return env

    def predict_actions(observations, **_):
        return np.array([trainer.action(row.astype(np.float32)) for row in observations]), None

    rng = np.random.default_rng(seed)
    module = compile_rltools(name, algorithm)
    module.set_environment_factory(make_training_env)
    evaluator = TargetEvaluator(lambda: make_rescaled_env(name), TARGETS[name], seed)
    trainer = module.State(seed)
    start_time = time.process_time()
    test_seconds = FIRST_TEST_SECONDS
    while (seconds := time.process_time() - start_time) <= max_seconds:
        if seconds >= test_seconds:
            if evaluator.is_target_reached(predict_actions):
                return seconds
            start_time = time.process_time() - seconds
            test_seconds = TEST_INTERVAL_RATIO * seconds
        trainer.step()
    return math.inf


@functools.cache
def compile_rltools(name: str, algorithm: str):
    return getattr(rltools, algorithm)(
        lambda: make_rescaled_env(name),
        interface_name=name.replace("-", "_"),
        enable_evaluation=False,
        **PEER_LIMITS[algorithm],
    )


def run_task(name: str, task: str, args: argparse.Namespace, run_log: RunLog) -> None:
    sides = harness.get_selected_sides(args)
    if "ours" in sides and (seeds := run_log.list_missing_seeds(task, "ours")):
        hardwire.learn(
            name, steps=WARMUP_STEPS, seed=harness.WARMUP_SEED, workers=1, method=args.method
        )
        for seed in seeds:
            seconds = measure_hardwire(name, args.method, args.seconds, seed)
            run_log.append_run(task, "ours", seed, {"seconds": seconds})
    for seed in run_log.list_missing_seeds(task, "peer") if "peer" in sides else ():
        times = {key: measure_rltools(name, key, args.seconds, seed) for key in PEER_LIMITS}
        run_log.append_run(task, "peer", seed, times)


def build_row(name: str, task: str, run_log: RunLog) -> list[str | float]:
    def compute_median(side: str, key: str) -> float:
        runs = run_log.read_runs(task, side).values()
        return statistics.median(run[key] for run in runs) if runs else math.nan

    our_seconds = compute_median("ours", "seconds")
    peer_seconds = [compute_median("peer", algorithm) for algorithm in PEER_LIMITS]
    speedup = harness.format_number(min(peer_seconds) / our_seconds, "×")
    return [name, TARGETS[name], our_seconds, *peer_seconds, speedup]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--seeds", type=int, default=3, help="(default %(default)s)")
    parser.add_argument("--seconds", type=float, default=600.0, help="(default %(default)g)")
    parser.add_argument("--method", choices=get_args(Method), help="by default, that of `learn`")
    harness.add_run_log_options(parser, "continuous_control")
    args = parser.parse_args()
    run_log = RunLog(args.record, args.seeds)
    tasks = {
        name: f"{name} ({args.method or 'default'}, {args.seconds:g} s)" for name in args.names
    }
    run_log.delete_runs(list(tasks.values()), args.forget)
    for name, task in tasks.items():
        run_task(name, task, args, run_log)
    harness.print_table(
        ["Task", "Target", "hardwire", *PEER_LIMITS, "The faster peer over hardwire"],
        (build_row(name, task, run_log) for name, task in tasks.items()),
    )


if __name__ == "__main__":
    main()
