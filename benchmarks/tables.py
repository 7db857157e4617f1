"""The time to read a log of a million rows, in several CSV dialects and in Parquet.

Each result is the minimum wall-clock time of several reads in one process.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import harness
from hardwire.config.options import parse_options
from hardwire.tasks.logs.reading import open_log

ROW_COUNT = 1_000_000
PORT_COUNT = 4
FORMATS = ("seconds", "iso-dates", "local-dates", "decimal-commas", "symbols", "parquet")


def write_log(directory: Path, log_format: str) -> Path:
    rng = np.random.default_rng(0)
    indices = np.arange(ROW_COUNT)
    readings = {name: rng.normal(20, 2, ROW_COUNT).round(2) for name in ("air", "water", "flow")}
    frame = pl.DataFrame({"time": indices / 2, **readings, "heater": indices // 50 % 2})
    timestamps = pl.Series("time", indices + 1_700_000_000).cast(pl.Int64) * 1000
    timestamps = timestamps.cast(pl.Datetime("ms"))
    if log_format == "iso-dates":
        frame = frame.with_columns(timestamps.dt.to_string("%F %T"))
    if log_format == "local-dates":
        frame = frame.with_columns(timestamps.dt.to_string("%m/%d/%Y %T"))
    if log_format == "symbols":
        frame = frame.with_columns(pl.col("heater").replace_strict({0: "off", 1: "on"}))
    path = directory / f"log.{'parquet' if log_format == 'parquet' else 'csv'}"
    if log_format == "parquet":
        frame.write_parquet(path)
    else:
        has_decimal_commas = log_format == "decimal-commas"
        frame.write_csv(
            path, separator=";" if has_decimal_commas else ",", decimal_comma=has_decimal_commas
        )
    return path


def measure_read_seconds(path: Path) -> float:
    start_time = time.perf_counter()
    log = open_log([path], ["heater"], parse_options(imitate=["heater"]))
    seconds = time.perf_counter() - start_time
    run_lengths = [len(run) for run in log.runs]
    if run_lengths != [ROW_COUNT] or len(log.ports) != PORT_COUNT:
        raise RuntimeError(
            f"{path}: read {len(log.ports)} columns in runs of {run_lengths} rows, but expected "
            f"{PORT_COUNT} columns in one run of {ROW_COUNT} rows"
        )
    return seconds


def main() -> None:
    args = harness.create_parser(__doc__, FORMATS, seed_count=5).parse_args()
    rows = []
    for log_format in args.tasks:
        with tempfile.TemporaryDirectory() as directory:
            path = write_log(Path(directory), log_format)
            rows.append([log_format, min(measure_read_seconds(path) for _ in range(args.seeds))])
    harness.print_table(["Format", "Seconds"], rows)


if __name__ == "__main__":
    main()
