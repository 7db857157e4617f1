"""The cost of `hardwire.learn`'s integer machine, over that of the tuned classical controller.

Each seed learns on one core with default options. Both controllers then run the same 200 episodes.
Where a case has two classical controllers, the reference is the better one. The CPU seconds are
the median for a call of `learn`, after a warm-up.
"""

import argparse
import math
import time

import numpy as np

import hardwire
from benchmarks import harness
from benchmarks.classical.case import Case
from benchmarks.classical.evaluation import compute_machine_cost, find_reference
from benchmarks.classical.registry import CASES, create_learning_parser, format_task
from benchmarks.harness import Metrics, RunLog
from hardwire.machine.size import code_bytes

WARMUP_SECONDS = 2.0
HEADINGS = (
    "Case", "Classical cost", "Ratio by seed", "Median", "Worst over median", "Most code bytes",
    "CPU seconds",
)  # fmt: skip


def learn_machine(case: Case, method: str | None, seconds: float, seed: int) -> hardwire.Machine:
    return hardwire.learn(
        case.source, seconds=seconds, workers=1, seed=seed, method=method, **case.options
    ).machine


def measure_machine(case: Case, method: str | None, seconds: float, seed: int) -> Metrics:
    start_time = time.process_time()
    machine = learn_machine(case, method, seconds, seed)
    cpu_seconds = time.process_time() - start_time
    return {
        "cost": compute_machine_cost(case, machine),
        "code_bytes": code_bytes(machine),
        "cpu_seconds": cpu_seconds,
    }


def run_case(name: str, args: argparse.Namespace, run_log: RunLog) -> None:
    """Log the runs that are missing. The classical cost is deterministic, so it has one seed."""
    case = CASES[name]
    task = format_task(name, args)
    sides = harness.get_selected_sides(args)
    if "peer" in sides and not run_log.read_runs(task, "peer"):
        run_log.append_run(task, "peer", 0, {"cost": find_reference(case)[1]})
    if "ours" in sides and (seeds := run_log.list_missing_seeds(task, "ours")):
        learn_machine(case, args.method, min(WARMUP_SECONDS, args.seconds), harness.WARMUP_SEED)
        for seed in seeds:
            metrics = measure_machine(case, args.method, args.seconds, seed)
            run_log.append_run(task, "ours", seed, metrics)


def build_row(name: str, task: str, run_log: RunLog) -> list[str | float]:
    runs = [run for _, run in sorted(run_log.read_runs(task, "ours").items())]
    peer_run = run_log.read_runs(task, "peer").get(0)
    classical_cost = peer_run["cost"] if peer_run else math.nan
    if not (runs and peer_run):
        return [name, classical_cost, *[math.nan] * (len(HEADINGS) - 2)]
    ratios = np.array([run["cost"] for run in runs]) / classical_cost
    return [
        name,
        classical_cost,
        " ".join(f"{ratio:.3f}" for ratio in ratios),
        f"{np.median(ratios):.3f}",
        f"{ratios.max() / np.median(ratios):.3f}",
        max(run["code_bytes"] for run in runs),
        np.median([run["cpu_seconds"] for run in runs]),
    ]


def main() -> None:
    args = create_learning_parser(__doc__, "classical", CASES).parse_args()
    run_log = RunLog(args.record, args.seeds)
    run_log.delete_runs([format_task(name, args) for name in args.names], args.forget)
    for name in args.names:
        run_case(name, args, run_log)
    rows = (build_row(name, format_task(name, args), run_log) for name in args.names)
    harness.print_table(HEADINGS, rows)


if __name__ == "__main__":
    main()
