"""The CPU time of the default learner to a mean return of 9,100 on InvertedDoublePendulum-v5.

Each new best machine is tested on the same 40 episodes, which are not timed. A warm-up excludes
imports and compilation.
"""

import argparse

import numpy as np

import hardwire
from benchmarks import harness
from benchmarks.classical.first_match import time_first_match

ENVIRONMENT_ID = "InvertedDoublePendulum-v5"
TARGET_RETURN = 9100
EPISODE_COUNT = 40


def is_match(machine: hardwire.Machine) -> bool:
    score = hardwire.evaluate(machine, ENVIRONMENT_ID, episodes=EPISODE_COUNT, workers=1)
    return score.mean >= TARGET_RETURN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=10.0, help="the limit for each seed")
    args = parser.parse_args()
    time_first_match(ENVIRONMENT_ID, lambda _: False, 2.0, seed=harness.WARMUP_SEED)
    seconds = [
        time_first_match(ENVIRONMENT_ID, is_match, args.seconds, seed=seed)
        for seed in range(args.seeds)
    ]
    by_seed = " ".join(f"{value:.2f}" for value in seconds)
    harness.print_table(
        ["CPU seconds by seed", "Median", "Most"], [[by_seed, np.median(seconds), max(seconds)]]
    )


if __name__ == "__main__":
    main()
