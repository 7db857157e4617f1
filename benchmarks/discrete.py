"""The default learner on discrete tasks, and how training cost grows with the step count.

`tabular`: exact returns after at most 10 s of training.
`memory`: CPU time until `learn` returns, compared with sb3-contrib's RecurrentPPO.
`growth`: time and peak memory for 20,000 and 200,000 training steps.
"""

import statistics
import time
import tracemalloc

import gymnasium as gym
lazy from popgym.envs.repeat_first import RepeatFirstEasy

import hardwire
from benchmarks import harness
from benchmarks.evaluator import TargetEvaluator
from benchmarks.mazes import create_t_maze
from benchmarks.optimal import compute_exact_return
from hardwire.learners.sequence.agent import SequenceAgent
from hardwire.learners.tabular.optimistic_agent import OptimisticAgent
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.sources.loader import open_simulator
lazy from benchmarks import peers

TARGET_FRACTION = 0.99
"""A task with memory counts as solved at this fraction of its optimal return."""
PEER_SEED_COUNT = 3
PEER_EVALUATION_INTERVAL = 2048
GROWTH_STEP_COUNTS = (20_000, 200_000)


def measure_tabular_returns(seed_count: int) -> None:
    rows = []
    for name in ("Taxi", "FrozenLake", "CliffWalking", "Blackjack"):
        env_id = max(key for key in gym.registry if key.startswith(f"{name}-v"))
        results = [hardwire.learn(env_id, seconds=10, seed=seed) for seed in range(seed_count)]
        returns = [compute_machine_return(env_id, result.machine) for result in results]
        summary = compute_exact_return(env_id, None), statistics.median(returns), min(returns)
        seconds = statistics.median(result.seconds for result in results)
        rows.append([env_id, *(f"{value:.4f}" for value in summary), seconds])
    harness.print_table(["Task", "Optimal", "Median", "Worst", "Seconds"], rows)


def compute_machine_return(env_id: str, machine: hardwire.Machine) -> float:
    """Return the exact return of `machine`, which must be memoryless."""
    assert len(machine.states) == 1
    return compute_exact_return(env_id, lambda observation: machine.start().step(observation))


def compare_memory_tasks(seed_count: int, peer_time_multiple: float) -> None:
    """Give each run of the peer `peer_time_multiple` times hardwire's median time."""
    rows = []
    for name, make_env, optimal_return in (
        ("t-maze", create_t_maze, 4),
        ("RepeatFirstEasy", RepeatFirstEasy, 1),
    ):
        target = TARGET_FRACTION * optimal_return
        hardwire.learn(make_env, seed=harness.WARMUP_SEED, workers=1)
        durations = []
        solved_count = 0
        for seed in range(seed_count):
            start_time = time.process_time()
            machine = hardwire.learn(make_env, seed=seed, workers=1).machine
            durations.append(time.process_time() - start_time)
            evaluator = TargetEvaluator(make_env, target, seed)
            solved_count += evaluator.is_target_reached(machine.predict)
        median_seconds = statistics.median(durations)

        peers.run_warmup(name, make_env)
        timeout = peer_time_multiple * median_seconds
        peer_solved_count = 0
        for seed in range(PEER_SEED_COUNT):
            evaluator = TargetEvaluator(make_env, target, seed)
            metrics = peers.measure_time_to_target(
                name, make_env, evaluator, PEER_EVALUATION_INTERVAL, seed, timeout
            )
            peer_solved_count += metrics["seconds"] <= timeout
        peer_summary = f"{peer_solved_count}/{PEER_SEED_COUNT} in {timeout:.0f} s"
        rows.append([name, f"{solved_count}/{seed_count}", median_seconds, peer_summary])
    headings = ["Task", f"{TARGET_FRACTION} of the optimum", "Seconds", "RecurrentPPO"]
    harness.print_table(headings, rows)


def measure_training_seconds(method: str, source: str, step_count: int) -> float:
    runner = RolloutRunner(RolloutExecutor(open_simulator(source), 1))
    seed_stream = SeedStream(0, SeedPurpose.SEARCH)
    space_index = DiscreteSpaceIndex(runner, seed_stream)
    if method == "sequence":
        agent = SequenceAgent(space_index)
    else:
        agent = OptimisticAgent(space_index, 0.99, 0)
    start_time = time.process_time()
    agent.train_for_steps(runner, seed_stream, step_count)
    return time.process_time() - start_time


def measure_training_megabytes(method: str, source: str, step_count: int) -> float:
    """Return the peak traced memory of a separate run, since tracing slows training."""
    tracemalloc.start()
    try:
        measure_training_seconds(method, source, step_count)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def measure_growth() -> None:
    rows = []
    for method, source in (
        ("sequence", "hardwire/Gesture-v0"),
        ("sequence", "Taxi"),
        ("planning", "Taxi"),
    ):
        measure_training_seconds(method, source, 1000)  # Warm-up
        seconds = [measure_training_seconds(method, source, n) for n in GROWTH_STEP_COUNTS]
        megabytes = [measure_training_megabytes(method, source, n) for n in GROWTH_STEP_COUNTS]
        rows.append([method, source, *seconds, *megabytes])
    headings = ["Method", "Task", "Seconds, 20,000 steps", "200,000", "MB, 20,000 steps", "200,000"]
    harness.print_table(headings, rows)


TASKS = {
    "tabular": lambda args: measure_tabular_returns(args.seeds),
    "memory": lambda args: compare_memory_tasks(args.seeds, args.multiple),
    "growth": lambda _args: measure_growth(),
}


def main() -> None:
    parser = harness.create_parser(__doc__, TASKS, seed_count=10)
    parser.add_argument(
        "--multiple", type=float, default=25, help="the peer's timeout, as a multiple of our time"
    )
    args = parser.parse_args()
    for name in args.tasks:
        TASKS[name](args)


if __name__ == "__main__":
    main()
