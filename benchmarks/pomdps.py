"""Finite-state controllers for POMDP files, compared with reference values and with PAYNT.

Times are wall-clock seconds after a warm-up, and include reading the file. Results are medians over
seeds. With --paynt, PAYNT synthesizes controllers for 20 s in the same run. hardwire then gets 2 s,
and no more states than PAYNT's controller has memory nodes. The files are read from
../shared/data/pomdp.
"""

import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hardwire
from benchmarks import harness
from hardwire.pomdp.cassandra.parser import read_pomdp

POMDP_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data" / "pomdp"
REFERENCE_VALUES = {
    "tiger.95": 19.3714, "1d": 1.2603, "4x4.95": 3.7323, "cheese.95": 3.4862, "loadunload": 4.5633,
    "heavenhell": 8.641, "4x3.95": 1.8899, "network": 293.19, "hallway": 1.010, "tiger-grid": 2.279,
    "mit": 0.872, "rock_sample_5_4.v2": 32.66, "tag_avoid": -6.64,
}  # fmt: skip
"""The greater of the published lower bounds of SARSOP and of a Perseus-style solver."""

PAYNT_SECONDS = 20
PAYNT_PROCESS_TIMEOUT_SECONDS = 300
PAYNT_MIN_IMPROVEMENT = 1e-5
PAYNT_RELATIVE_TOLERANCE = 1e-4
"""PAYNT prints six decimals, but its iteration converges to only about four."""
HARDWIRE_SECONDS = 2


def solve_pomdp(name, seed=0, **keywords):
    return hardwire.learn(POMDP_DIRECTORY / f"{name}.pomdp", seed=seed, **keywords)


def format_pomdp(model):
    """Return `model` with one entry per line, since PAYNT's parser rejects several of the files."""
    action_count, state_count = model.rewards.shape
    lines = [
        f"discount: {model.discount}",
        "values: reward",
        f"states: {state_count}",
        f"actions: {action_count}",
        f"observations: {len(model.observations)}",
        "start:",
        " ".join(f"{probability:.15f}" for probability in model.start),
    ]
    for key, matrix in (("T", model.transitions.tocoo()), ("O", model.emissions.tocoo())):
        for row, column, probability in zip(matrix.row, matrix.col, matrix.data, strict=True):
            action, state = divmod(row, state_count)
            lines.append(f"{key}: {action} : {state} : {column} {probability:.15f}")
    for (action, state), reward in np.ndenumerate(model.rewards):
        lines.append(f"R: {action} : {state} : * : * {reward:.15f}")
    return "\n".join(lines) + "\n"


def run_paynt(path):
    """Return the value and memory node count of PAYNT's best controller. With none, it is -inf."""
    with TemporaryDirectory() as directory:
        Path(directory, "sketch.templ").write_text(format_pomdp(read_pomdp(path)))
        command = [sys.executable, "-m", "paynt", directory, "--fsc-synthesis"]
        command += ["--timeout", str(PAYNT_SECONDS)]
        output = subprocess.run(
            command, capture_output=True, text=True, timeout=PAYNT_PROCESS_TIMEOUT_SECONDS
        ).stdout
    best_value = -np.inf
    best_node_count = 1
    node_count = 1
    for count_text, value_text in re.findall(r"optimal k=(\d+)|^optimum: (\S+)", output, re.M):
        node_count = int(count_text or node_count)
        if value_text and float(value_text) > best_value + PAYNT_MIN_IMPROVEMENT:
            best_value = float(value_text)
            best_node_count = node_count
    return best_value, best_node_count


def compare_with_paynt(names):
    rows = []
    for name in names:
        paynt_value, node_count = run_paynt(POMDP_DIRECTORY / f"{name}.pomdp")
        if paynt_value == -np.inf:
            rows.append([name, "none", *[np.nan] * 3])
            continue
        limits = {"states": node_count, "seconds": HARDWIRE_SECONDS}
        target = paynt_value - PAYNT_RELATIVE_TOLERANCE * max(abs(paynt_value), 1)
        result = solve_pomdp(name, target=target, **limits)
        seconds_to_target = result.seconds if result.score >= target else np.inf
        value = solve_pomdp(name, **limits).score
        rows.append([name, f"{paynt_value:.5g}", node_count, seconds_to_target, f"{value:.5g}"])
    headings = ["File", "PAYNT", "Its states", "Our seconds to its value"]
    harness.print_table([*headings, f"Ours in {HARDWIRE_SECONDS} s"], rows)


def compare_with_references(names, seed_count):
    rows = []
    for name in names:
        results = [solve_pomdp(name, seed) for seed in range(seed_count)]
        runs = [
            [result.score, len(result.machine.states), result.figures["bound"], result.seconds]
            for result in results
        ]
        median_value, state_count, upper_bound, seconds = np.median(runs, axis=0)
        worst_value = min(result.score for result in results)
        values = REFERENCE_VALUES[name], median_value, worst_value, upper_bound
        rows.append([name, *(f"{value:.5g}" for value in values), state_count, seconds])
    harness.print_table(
        ["File", "Reference", "Value", "Worst", "Our bound", "States", "Seconds"], rows
    )


def measure_largest_file():
    path = max(POMDP_DIRECTORY.glob("*.pomdp"), key=lambda path: path.stat().st_size)
    start_time = time.perf_counter()
    read_pomdp(path)
    print(f"Reading {path.name}: {time.perf_counter() - start_time:.2f} s")


def main():
    parser = harness.create_parser(__doc__, REFERENCE_VALUES, seed_count=3)
    parser.add_argument("--paynt", action="store_true", help="compare with PAYNT")
    args = parser.parse_args()
    solve_pomdp("tiger.95")  # Warm-up
    if args.paynt:
        compare_with_paynt(args.tasks)
    else:
        compare_with_references(args.tasks, args.seeds)
        measure_largest_file()


if __name__ == "__main__":
    main()
