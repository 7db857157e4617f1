"""The CPU time to come within 1% of the tuned classical cost: hardwire, compared with CMA-ES.

hardwire starts from the plant alone. Its time runs from the call of `learn` to the first matching
machine that the callback receives, and includes building that machine.

CMA-ES starts from the reference controller's structure and initial gains, and runs a closed loop
compiled by Numba. Its time runs to the first matching mean, and it restarts if it converges before
that. It is measured with several step sizes and episode counts, and the table has the setting whose
median is the lowest for that case.

On both sides, a warm-up excludes compilation, and the evaluation episodes are not timed. Times are
medians over seeds. A run that has not matched after --seconds counts as infinite.
"""

import argparse
import itertools
import math
import time

import numpy as np

import hardwire
from benchmarks import harness
from benchmarks.classical.case import Case
from benchmarks.classical.evaluation import compute_intermediate_cost, find_reference
from benchmarks.classical.first_match import time_first_match
from benchmarks.classical.registry import CASES, create_learning_parser, format_task
from benchmarks.classical.tuning import compute_search_cost, search_gains
from benchmarks.harness import Metrics, RunLog

COST_TOLERANCE = 0.01
WARMUP_SECONDS = 2.0
PEER_SETTINGS = tuple(itertools.product((0.5, 1.0), (1, 4, 16)))
"""The initial step size in log gains, and the episodes for each candidate."""

TUNED_CASES = {
    name: case
    for name, case in CASES.items()
    if all(baseline.initial_gains != baseline.tuned_gains for baseline in case.baselines)
}
"""The other cases have gains from a calculation, so they leave CMA-ES nothing to tune."""


def compute_target_cost(case: Case) -> float:
    return (1 + COST_TOLERANCE) * find_reference(case)[1]


def measure_hardwire(case: Case, method: str | None, max_seconds: float, seed: int) -> float:
    def is_match(machine: hardwire.Machine) -> bool:
        return compute_intermediate_cost(case.source, machine) <= compute_target_cost(case)

    return time_first_match(
        case.source, is_match, max_seconds, seed=seed, method=method, **case.options
    )


def measure_cma_es(
    case: Case, step_size: float, episode_count: int, max_seconds: float, seed: int
) -> float:
    baseline, _ = find_reference(case)  # This also compiles the closed loop.
    rng = np.random.default_rng(seed)
    means = itertools.chain.from_iterable(
        search_gains(case, baseline, rng, step_size, episode_count) for _ in itertools.count()
    )
    gains = baseline.initial_gains
    cpu_seconds = 0.0
    while compute_search_cost(case, baseline, gains) > compute_target_cost(case):
        start_time = time.process_time()
        gains = next(means)
        cpu_seconds += time.process_time() - start_time
        if cpu_seconds > max_seconds:
            return math.inf
    return cpu_seconds


def measure_peer(case: Case, max_seconds: float, seed: int) -> Metrics:
    seconds = [measure_cma_es(case, *setting, max_seconds, seed) for setting in PEER_SETTINGS]
    return {"seconds_by_setting": seconds, "fastest_seconds": min(seconds)}


def run_case(name: str, args: argparse.Namespace, run_log: RunLog) -> None:
    case = CASES[name]
    task = format_task(name, args)
    sides = harness.get_selected_sides(args)
    if "ours" in sides and (seeds := run_log.list_missing_seeds(task, "ours")):
        measure_hardwire(case, args.method, WARMUP_SECONDS, harness.WARMUP_SEED)
        for seed in seeds:
            seconds = measure_hardwire(case, args.method, args.seconds, seed)
            run_log.append_run(task, "ours", seed, {"seconds": seconds})
    if "peer" in sides:
        for seed in run_log.list_missing_seeds(task, "peer"):
            run_log.append_run(task, "peer", seed, measure_peer(case, args.seconds, seed))


def summarize_times(seconds: list[float]) -> tuple[float, str]:
    """Return the median, and the number of runs that matched."""
    median = float(np.median(seconds)) if seconds else math.nan
    return median, f"{np.isfinite(seconds).sum()}/{len(seconds)}"


def build_row(name: str, task: str, run_log: RunLog) -> list[str | float]:
    our_times = [run["seconds"] for run in run_log.read_runs(task, "ours").values()]
    peer_times = np.array(
        [run["seconds_by_setting"] for run in run_log.read_runs(task, "peer").values()]
    )
    setting_index = np.median(peer_times, axis=0).argmin() if len(peer_times) else 0
    our_median, our_match_rate = summarize_times(our_times)
    peer_median, peer_match_rate = summarize_times([times[setting_index] for times in peer_times])
    setting = ", ".join(map(str, PEER_SETTINGS[setting_index])) if len(peer_times) else math.nan
    speedup = harness.format_number(peer_median / our_median, "×")
    return [name, our_median, our_match_rate, peer_median, peer_match_rate, setting, speedup]


def main() -> None:
    args = create_learning_parser(__doc__, "time_to_match", TUNED_CASES).parse_args()
    run_log = RunLog(args.record, args.seeds)
    run_log.delete_runs([format_task(name, args) for name in args.names], args.forget)
    for name in args.names:
        run_case(name, args, run_log)
    harness.print_table(
        [
            "Case", "hardwire, CPU seconds", "Seeds matched", "CMA-ES, CPU seconds",
            "Seeds matched", "Step size, episodes", "CMA-ES over hardwire",
        ],
        (build_row(name, format_task(name, args), run_log) for name in args.names),
    )  # fmt: skip


if __name__ == "__main__":
    main()
