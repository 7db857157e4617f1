"""The growth of CPU time and peak memory when one dimension of the input is multiplied by ten."""

import gc
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import hardwire
from benchmarks.harness import format_number
from benchmarks.suite import samples
from benchmarks.suite.rows import Row, create_jobs, format_duration
from benchmarks.suite.timing import measure_call
from hardwire.export import LANGUAGES, render_files
from hardwire.machine.passes.minimize import minimize_machine
from hardwire.report.text import describe
from hardwire.tasks.inference import run_on_table
from tests.support.controllers import generate_graph


class ScalingCase(NamedTuple):
    operation: str
    dimension: str
    base_size: int
    prepare_workload: Callable[[str, int], Callable[[], object]]
    """Takes a directory for input files and a size, and returns the function to measure."""


def write_table(frame, directory):
    path = Path(directory, "table.csv")
    frame.write_csv(path)
    return path


def prepare_classification(directory, **dimensions):
    path = write_table(samples.generate_cases(**dimensions), directory)
    return lambda: hardwire.learn(path, label="class", error_cost=50, workers=1)


def prepare_imitation(directory, row_count, input_count=2):
    path = write_table(samples.generate_log(row_count, input_count), directory)
    return lambda: hardwire.learn(path, imitate="heater", workers=1)


def prepare_inference(directory, row_count):
    learn_machine = prepare_imitation(directory, row_count=2_000)
    machine = learn_machine().machine
    path = write_table(samples.generate_log(row_count), directory)
    return lambda: run_on_table(machine, path)


def prepare_simulation(input_count, horizon, steps):
    env = samples.DriftEnv(input_count)
    return lambda: hardwire.learn(env, horizon=horizon, steps=steps, workers=1)


def prepare_pomdp(directory, state_count):
    path = Path(directory, "ring.pomdp")
    path.write_text(samples.generate_ring_pomdp(state_count))
    return lambda: hardwire.learn(path, workers=1)


def prepare_exports(directory, state_count):
    path = Path(directory, "machine.json")
    generate_graph(0, state_count, 12, 2).save(path)

    def process_machine():
        machine = hardwire.load(path)
        return (
            minimize_machine(machine),
            describe(machine),
            [render_files(machine, language, "m") for language in LANGUAGES],
        )

    return process_machine


CASES = {
    "table-rows": ScalingCase(
        "Recognizer", "rows", 20_000,
        lambda directory, size: prepare_classification(directory, row_count=size),
    ),
    "table-columns": ScalingCase(
        "Recognizer", "columns", 30,
        lambda directory, size: prepare_classification(directory, column_count=size),
    ),
    "log-rows": ScalingCase("Copy from a log", "rows", 100_000, prepare_imitation),
    "log-inputs": ScalingCase(
        "Copy from a log", "inputs", 4,
        lambda directory, size: prepare_imitation(directory, row_count=10_000, input_count=size),
    ),
    "run-rows": ScalingCase("Run over a table", "rows", 100_000, prepare_inference),
    "inputs": ScalingCase(
        "Learn for 200,000 steps", "inputs", 10,
        lambda _, size: prepare_simulation(input_count=size, horizon=100, steps=200_000),
    ),
    "horizon": ScalingCase(
        "Learn for 300 episodes", "steps each", 200,
        lambda _, size: prepare_simulation(input_count=4, horizon=size, steps=300 * size),
    ),
    "pomdp-states": ScalingCase("Solve a POMDP", "states", 30, prepare_pomdp),
    "machine-states": ScalingCase(
        "Load, minimize, show, export six ways", "states", 300, prepare_exports
    ),
}  # fmt: skip


def read_peak_megabytes():
    match = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(match[1]) * 1024 / 1e6


def measure_workload(run_workload):
    """Return the CPU seconds of `run_workload`, and the process's peak megabytes during it."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Linux resets the peak resident set size.
    seconds, _ = measure_call(run_workload)
    return seconds, read_peak_megabytes()


def measure_scaling(case_name):
    operation, dimension, base_size, prepare_workload = CASES[case_name]
    large_size = 10 * base_size
    with TemporaryDirectory() as directory:
        prepare_workload(directory, base_size)()  # Warm-up
        base_seconds, base_megabytes = measure_workload(prepare_workload(directory, base_size))
        large_seconds, large_megabytes = measure_workload(prepare_workload(directory, large_size))
    yield Row(
        operation,
        "Python",
        f"{base_size:,} to {large_size:,} {dimension}",
        f"{format_duration(base_seconds)} to {format_duration(large_seconds)} "
        f"({format_number(large_seconds / base_seconds, '×')}), "
        f"{format_number(base_megabytes)} to {format_number(large_megabytes)} MB",
    )


JOBS = create_jobs("tenfold", measure_scaling, CASES)
