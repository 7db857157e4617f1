"""The cost of each classical controller on the evaluation episodes, before and after tuning.

With --tune, CMA-ES also tunes each controller again from its initial gains. The table then has the
new cost, and the gains to copy into the case's module.
"""

import argparse

from benchmarks import harness
from benchmarks.classical.case import Baseline
from benchmarks.classical.evaluation import compute_baseline_cost
from benchmarks.classical.registry import CASES, add_case_arguments
from benchmarks.classical.tuning import tune_gains


def build_row(name: str, baseline: Baseline, args: argparse.Namespace) -> list[str]:
    def format_cost(gains):
        return f"{compute_baseline_cost(CASES[name], baseline, gains):.5g}"

    row = [name, baseline.name]
    row += map(format_cost, (baseline.initial_gains, baseline.tuned_gains))
    if args.tune:
        gains = tune_gains(CASES[name], baseline, args.generations)
        row += [format_cost(gains), f"{type(gains).__name__}({', '.join(map(str, gains))})"]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_arguments(parser, CASES)
    parser.add_argument("--tune", action="store_true", help="tune the gains again")
    parser.add_argument(
        "--generations", type=int, default=150, help="of each CMA-ES run (default %(default)s)"
    )
    args = parser.parse_args()
    if args.generations < 1:
        parser.error(f"--generations must be at least 1, not {args.generations}")
    headings = ["Case", "Controller", "Initial cost", "Tuned cost"]
    if args.tune:
        headings += ["New cost", "New gains"]
    rows = (
        build_row(name, baseline, args) for name in args.names for baseline in CASES[name].baselines
    )
    harness.print_table(headings, rows)


if __name__ == "__main__":
    main()
