"""Free-run accuracy of the model that hardwire fits to a log, on the Cascaded Tanks benchmark.

FILE is the benchmark's table, with the columns uEst, yEst, uVal and yVal (Schoukens, Mattsson,
Wigren and Noël). The model is fitted to the estimation columns with default options. It then reads
the first 50 validation rows, and simulates the rest from the inputs alone. docs/model.md has the
result.
"""

import statistics
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import harness
from hardwire.config.options import parse_options
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.from_log import LogSurrogate
from hardwire.tasks.logs.reading import open_log

INITIALIZATION_ROWS = 50


def measure_free_run(table, seed):
    """Return the RMS validation error in volts, and the CPU seconds of the fit."""
    options = parse_options(actions="uEst", seed=seed)
    log = open_log([table.select("yEst", "uEst")], ["uEst"], options)
    start_time = time.process_time()
    model = LogSurrogate(log, options).model
    seconds = time.process_time() - start_time

    rows = table.select("yVal", "uVal").to_numpy()
    dataset = TransitionDataset.from_trajectories(
        model.dataset.inputs, model.dataset.outputs, [rows]
    )
    start_rows = np.array([INITIALIZATION_ROWS - 1])
    (predictions,) = model.simulate_free_run(dataset, start_rows, len(rows) - INITIALIZATION_ROWS)
    errors = predictions[1:, 0] - rows[INITIALIZATION_ROWS:, 0]
    return float(np.sqrt(np.mean(errors**2))), seconds


def main():
    parser = harness.create_parser(__doc__, ["cascaded tanks"], seed_count=10)
    parser.add_argument("file", type=Path, metavar="FILE")
    args = parser.parse_args()
    table = pl.read_csv(args.file, columns=["uEst", "yEst", "uVal", "yVal"]).drop_nulls()
    measure_free_run(table, harness.WARMUP_SEED)
    runs = [measure_free_run(table, seed) for seed in range(args.seeds)]
    errors, seconds = zip(*runs, strict=True)
    harness.print_table(
        ["RMS error (V), seed 0", "Median", "Lowest", "Highest", "CPU seconds"],
        [
            [
                errors[0],
                statistics.median(errors),
                min(errors),
                max(errors),
                statistics.mean(seconds),
            ]
        ],
    )


if __name__ == "__main__":
    main()
