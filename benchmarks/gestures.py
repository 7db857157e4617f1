"""Darrell's experiments on gesture recognition. Each machine is tested on all 49 user states."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import polars as pl

import hardwire
from benchmarks import harness
from hardwire.config.options import parse_options
from hardwire.evaluation.merge_validation import classify_case, iterate_labels
from hardwire.learners.sequence.agent import SequenceAgent
from hardwire.learners.sequence.extraction import extract
from hardwire.machine.passes.merge import merge_prefix_trees
from hardwire.machine.passes.recognizer_trees import Recognizer
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest
from hardwire.sources.loader import open_simulator
from hardwire.tasks.inference import run_on_table
from hardwire.worlds.gesture import NOBODY, USERS

ENV_ID = "hardwire/Gesture-v0"
ACCEPT_ACTION = 4
FIGURE_5_TARGETS = ("smile-down-point", "smile-open-point", "smile-point-open")
MAX_TRAINING_STEPS = 30_000
MAX_MERGED_TARGETS = 20

SIMULATOR = open_simulator(ENV_ID)


def is_correct(machine: hardwire.Machine, targets: list[str]) -> bool:
    """Return whether `machine` labels each of `targets`, and no other user state."""
    return all(
        classify_case(machine, SIMULATOR, user) == (user if user in targets else None)
        for user in USERS
    )


def count_actions(machine: hardwire.Machine, user: str) -> int:
    return len(list(iterate_labels(machine, SIMULATOR, user)))


def learn_recognizer(target: str, seed: int, method: str | None) -> hardwire.Result:
    return hardwire.learn(ENV_ID, env_arg={"target": target}, seed=seed, method=method, workers=1)


def sample_targets(count: int) -> list[str]:
    return np.random.default_rng(0).permutation(USERS)[:count].tolist()


def train_until_correct(
    target: str, seed: int, discount: float
) -> tuple[SequenceAgent, RolloutRunner, hardwire.Machine | None]:
    """Train until the extracted machine is correct, which is the paper's stopping criterion.

    The returned machine is None if that takes more than MAX_TRAINING_STEPS.
    """
    simulator = open_simulator(ENV_ID, parse_options(env_arg={"target": target}))
    runner = RolloutRunner(RolloutExecutor(simulator, 1))
    seed_stream = SeedStream(seed, SeedPurpose.SEARCH)
    agent = SequenceAgent(DiscreteSpaceIndex(runner, seed_stream), seed, discount)
    while agent.memory.size < MAX_TRAINING_STEPS:
        agent.train_for_steps(runner, seed_stream, max(100, agent.memory.size / 20))
        machine = extract(agent, ACCEPT_ACTION, runner, seed_stream, samples_per_sequence=2).machine
        if is_correct(machine, [target]):
            return agent, runner, machine
    return agent, runner, None


def compare_methods(target_count: int) -> None:
    rows = []
    for method in ("sequence", None):
        learn_recognizer(USERS[1], harness.WARMUP_SEED, method)
        runs = []
        for seed, target in enumerate(sample_targets(target_count)):
            start_time = time.process_time()
            result = learn_recognizer(target, seed, method)
            duration = time.process_time() - start_time
            action_count = count_actions(result.machine, target)
            runs.append(
                (is_correct(result.machine, [target]), action_count, result.steps, duration)
            )
        correct_flags, action_counts, steps, seconds = zip(*runs, strict=True)
        rows.append([
            method or "default", f"{sum(correct_flags)}/{target_count}", max(action_counts),
            statistics.mean(steps), statistics.mean(seconds),
        ])  # fmt: skip
    harness.print_table(["Method", "Correct", "Max actions", "Mean steps", "Mean seconds"], rows)


def measure_steps_to_solution(target_count: int) -> None:
    rows = []
    for discount in (0.9, 0.5):
        runs = [
            train_until_correct(target, seed, discount)
            for seed, target in enumerate(sample_targets(target_count))
        ]
        steps = [agent.memory.size for agent, _, machine in runs if machine]
        success_rate = f"{len(steps)}/{target_count}"
        rows.append([discount, success_rate, statistics.mean(steps), statistics.median(steps)])
    headings = ["Discount", f"Solved in {MAX_TRAINING_STEPS:,} steps", "Mean steps", "Median"]
    harness.print_table(headings, rows)


def reproduce_figure_5(_seed_count: int) -> None:
    machines = {
        target: learn_recognizer(target, 0, "sequence").machine for target in FIGURE_5_TARGETS
    }
    rows = [
        [target, len(machine.states) - 1, 1, str(is_correct(machine, [target]))]
        for target, machine in machines.items()
    ]
    merged = hardwire.merge(list(machines.values()), on=ENV_ID)
    terminal_count = len(merged.labels)
    is_merge_correct = is_correct(merged, list(FIGURE_5_TARGETS))
    rows.append(
        ["merged", len(merged.states) - terminal_count, terminal_count, str(is_merge_correct)]
    )
    harness.print_table(["Machine", "States", "Terminals", "Correct"], rows)


def compare_merge_methods(_seed_count: int, set_count: int = 200) -> None:
    recognizers = {
        user: learn_recognizer(user, seed, "sequence").machine for seed, user in enumerate(USERS)
    }
    correct_count = sum(is_correct(machine, [user]) for user, machine in recognizers.items())
    print(f"{correct_count} of {len(USERS)} recognizers are correct.\n")
    methods: dict[str, Callable[[list[hardwire.Machine]], hardwire.Machine]] = {
        "The paper's rules alone": lambda machines: merge_prefix_trees(
            [Recognizer(machine, "") for machine in machines]
        ),
        "merge --on": lambda machines: hardwire.merge(machines, on=ENV_ID),
        "merge": hardwire.merge,
    }
    rng = np.random.default_rng(0)
    target_sets = [
        rng.permutation(USERS)[: rng.integers(2, MAX_MERGED_TARGETS + 1)].tolist()
        for _ in range(set_count)
    ]
    rows = []
    for name, merge_machines in methods.items():
        merges = [
            (merge_machines([recognizers[target] for target in targets]), targets)
            for targets in target_sets
        ]
        correct_merges = [merge for merge in merges if is_correct(*merge)]
        action_counts = [
            count_actions(machine, target)
            for machine, targets in correct_merges
            for target in targets
        ]
        mean_state_count = statistics.mean(len(machine.states) for machine, _ in merges)
        rows.append([
            name, f"{len(correct_merges)}/{set_count}", mean_state_count,
            statistics.mean(action_counts), max(action_counts),
        ])  # fmt: skip
    headings = ["Merged by", "Correct", "Mean states", "Mean actions", "Max actions"]
    harness.print_table(headings, rows)


def build_user_table() -> pl.DataFrame:
    """Return one row per user state. `body` shows whether a person is present, and their arms."""
    features = [("unseen",) * 3 if user == NOBODY else user.split("-") for user in USERS]
    return pl.DataFrame(features, ["face", "left", "right"], orient="row").with_columns(
        body=pl.format(
            "{} {} {}",
            pl.col("face") == "unseen",
            pl.col("left") == "down",
            pl.col("right") == "down",
        )
    )


def compare_table_classifier(_seed_count: int, set_count: int = 50) -> None:
    """Count the observations that identify a target, for merged recognizers and for a classifier.

    The classifier is learned from the table of all user states. The first observation, of the
    body, shows whether a person is present and which arms are extended. It is counted for both.
    """
    rng = np.random.default_rng(0)
    recognizers = {user: learn_recognizer(user, 0, None).machine for user in USERS}
    frame = build_user_table()
    costs = pl.DataFrame({"test": frame.columns, "cost": 1, "requires": ["body"] * 3 + [None]})
    set_sizes = rng.integers(2, MAX_MERGED_TARGETS + 1, set_count - 1)
    random_sets = [list(rng.choice(USERS[1:], size, replace=False)) for size in set_sizes]
    rows = []
    for targets in (list(FIGURE_5_TARGETS), *random_sets):
        merged = hardwire.merge([recognizers[target] for target in targets], on=ENV_ID)
        labels = [user if user in targets else "other" for user in USERS]
        cases = frame.with_columns(pl.Series("class", labels))
        classifier = hardwire.learn(cases, label="class", costs=costs).machine
        accuracy = hardwire.evaluate(classifier, cases).accuracy
        classifier_counts = [
            1 + tests.count(";")
            for user, tests in zip(USERS, run_on_table(classifier, cases)["tests"], strict=True)
            if user in targets
        ]
        merged_counts = [count_actions(merged, target) for target in targets]
        rows.append(
            [accuracy == 1, statistics.mean(classifier_counts), statistics.mean(merged_counts)]
        )
    correct_flags, classifier_means, merged_means = np.array(rows).T
    worse_count = (classifier_means > merged_means).sum()
    harness.print_table(
        ["Sets", "Correct", "Observations per target", "The merged machine's", "Sets with more"],
        [
            [
                set_count,
                correct_flags.sum(),
                classifier_means.mean(),
                merged_means.mean(),
                worse_count,
            ]
        ],
    )


def measure_prior_shift(target_count: int, episode_count: int = 10_000) -> None:
    """Count errors after the target's prior probability falls to 1%.

    The extracted machine is compared with the agent, which continues to learn without exploring.
    """
    counts = np.zeros((2, 3), int)
    for seed, target in enumerate(sample_targets(target_count)):
        agent, runner, machine = train_until_correct(target, seed, 0.9)
        if machine is None:
            continue
        env = runner.simulator.env.unwrapped
        env.share = 0.01
        agent.exploration_probability = 0.0
        seeds = SeedStream(seed, SeedPurpose.SCORE).take_seeds(episode_count)
        target_mask = np.zeros(episode_count, bool)
        for i, episode_seed in enumerate(seeds):
            env.reset(seed=int(episode_seed))
            target_mask[i] = env.user == target
        requests = (
            RolloutRequest.from_machine(machine, seeds),
            RolloutRequest.from_agent(agent, seeds, 5),
        )
        for i, request in enumerate(requests):
            returns = runner.run_episodes(request).returns
            miss_count = (target_mask & (returns <= 0)).sum()
            false_accept_count = (returns < 0).sum()
            counts[i] += target_mask.sum(), miss_count, false_accept_count
    rows = [["Extracted machine", *counts[0]], ["Agent, still learning", *counts[1]]]
    harness.print_table(["Policy", "Target episodes", "Misses", "False accepts"], rows)


TASKS = {
    "targets": compare_methods,
    "first_solution": measure_steps_to_solution,
    "figure_5": reproduce_figure_5,
    "merging": compare_merge_methods,
    "table": compare_table_classifier,
    "shift": measure_prior_shift,
}

if __name__ == "__main__":
    harness.run_tasks(__doc__, TASKS, seed_count=22)
