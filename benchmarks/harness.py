"""Command-line options, a log of completed runs and Markdown tables, shared by the benchmarks."""

import argparse
import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDES = ("ours", "peer")
"""The two sides of a comparison: hardwire, and the library or controller compared with it."""
WARMUP_SEED = 10**6
"""The seed of an untimed run that loads the compiled kernels. No measured run uses it."""

Metrics = dict[str, Any]


def create_parser(
    description: str | None, task_names: Collection[str], seed_count: int
) -> argparse.ArgumentParser:
    """Return a parser with --seeds, whose default is `seed_count`, and --tasks."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--seeds",
        type=_parse_positive_integer,
        default=seed_count,
        help="number of seeds (default %(default)s)",
    )
    parser.add_argument("--tasks", nargs="+", choices=list(task_names), default=list(task_names))
    return parser


def run_tasks(
    description: str | None, tasks: Mapping[str, Callable[[int], None]], seed_count: int
) -> None:
    """Parse the command line, and call each selected task with the number of seeds."""
    args = create_parser(description, tasks, seed_count).parse_args()
    for name in args.tasks:
        tasks[name](args.seeds)


def add_run_log_options(parser: argparse.ArgumentParser, benchmark_name: str) -> None:
    """Add the options of a resumable benchmark that compares two sides."""
    parser.add_argument(
        "--record",
        type=Path,
        default=Path("runs", f"{benchmark_name}.jsonl"),
        metavar="FILE",
        help="log of completed runs, which are skipped (default %(default)s)",
    )
    parser.add_argument(
        "--side", choices=(*SIDES, "none"), help="run only this side; none only prints the table"
    )
    parser.add_argument(
        "--forget", choices=SIDES, help="first delete this side's logged runs of the selected tasks"
    )


def get_selected_sides(args: argparse.Namespace) -> list[str]:
    return [side for side in SIDES if args.side in (None, side)]


def _parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


@dataclass(frozen=True)
class RunLog:
    """A JSON Lines file of completed runs. Queries cover only the seeds below `seed_count`."""

    path: Path
    seed_count: int

    def read_runs(self, task: str, side: str) -> dict[int, Metrics]:
        """Return the completed runs of `side` on `task`, by seed."""
        return {
            run["seed"]: run
            for run in self._read_entries()
            if (run["task"], run["side"]) == (task, side) and run["seed"] < self.seed_count
        }

    def list_missing_seeds(self, task: str, side: str) -> list[int]:
        return sorted(set(range(self.seed_count)) - set(self.read_runs(task, side)))

    def append_run(self, task: str, side: str, seed: int, metrics: Metrics) -> None:
        """Log one run, and print its scalar `metrics` to standard error."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            print(json.dumps({"task": task, "side": side, "seed": seed, **metrics}), file=file)
        summary = ", ".join(
            f"{key} {format_number(value)}"
            for key, value in metrics.items()
            if not isinstance(value, list)
        )
        print(f"{task}, {side}, seed {seed}: {summary}", file=sys.stderr)

    def delete_runs(self, tasks: Collection[str], side: str | None) -> None:
        """Delete the runs of `side` on `tasks`. If `side` is None, nothing is deleted."""
        runs = self._read_entries()
        remaining = [run for run in runs if run["task"] not in tasks or run["side"] != side]
        if len(remaining) < len(runs):
            self.path.write_text("".join(json.dumps(run) + "\n" for run in remaining))

    def _read_entries(self) -> list[Metrics]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]


def compute_half_width(samples: NDArray[np.float64]) -> float:
    """Return the half-width of the normal 95% confidence interval for the mean of `samples`."""
    return 1.96 * samples.std(ddof=1) / math.sqrt(len(samples))


def format_number(value: float, unit: str = "") -> str:
    """Format `value` to three significant digits, or as an integer from 100. NaN is a dash."""
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return "∞"
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}") + unit


def format_table_row(cells: Iterable[str | float]) -> str:
    texts = (cell if isinstance(cell, str) else format_number(cell) for cell in cells)
    return f"| {' | '.join(texts)} |"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    for cells in [headings, ["---"] * len(headings), *rows]:
        print(format_table_row(cells))
    print()
