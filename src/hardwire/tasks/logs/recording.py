"""One table interpreted as a time series, as used for both training and inference."""

import math
from collections.abc import Sized
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.ports.port import Port
from hardwire.tables.raw_table import RawTable
from hardwire.tasks.column_types import read_port_values
from hardwire.tasks.error_codes import report_error_codes, report_out_of_range
from hardwire.tasks.logs.timestamps import RowIndices, TimeColumn
from hardwire.tasks.table import Table

MAX_RESAMPLED_ROWS = 5_000_000
MAX_RESAMPLED_CELLS = 50_000_000
MAX_READINGS = 10_000
_PERIOD_RELATIVE_TOLERANCE = 0.02
_ROUNDING_TOLERANCE = 1e-3
"""Timestamps are rounded, so a row up to this fraction of a period after a step belongs to it."""


def validate_reading_count(raw_table: RawTable, readings: Sized) -> None:
    if len(readings) > MAX_READINGS:
        raise InputError(
            f"{raw_table.source}: the table exceeds the limit of {MAX_READINGS:,} readings per "
            "step. Select a subset with `inputs`."
        )


@dataclass
class Recording:
    """The readings in one table, with its rows grouped into runs."""

    table: Table
    reading_tables: dict[str, Table]
    """The table that contains each reading. This is `table`, except in a long-format log."""
    runs: list[RowIndices]
    """The rows of each run, in chronological order."""
    time_column: TimeColumn | None = None
    sample_period: float | None = None
    """The interval between rows in seconds, if it is uniform."""
    update_rows: dict[str, RowIndices] = field(default_factory=dict)
    """In a long-format log, the rows of `table` that update each reading."""
    invalid_masks: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    """For each reading, a mask of the rows of its table that are treated as missing."""

    @property
    def raw_table(self) -> RawTable:
        return self.table.raw_table

    @property
    def is_long_format(self) -> bool:
        return bool(self.update_rows)

    def matches_period(self, period: float) -> bool:
        """Return whether the rows are already sampled uniformly at `period`."""
        return math.isclose(self.sample_period or 0, period, rel_tol=_PERIOD_RELATIVE_TOLERANCE)

    def read_runs(self, ports: list[Port]) -> list[Floats]:
        """Return the values of `ports` in each run, with one step per row."""
        values = np.empty((len(self.table), len(ports)))
        for index, port in enumerate(ports):
            values[:, index] = self._read_column(port)
        # The rows of a run are contiguous, so an ascending run is a slice and needs no copy.
        return [
            values[rows[0] : rows[-1] + 1] if rows[0] <= rows[-1] else values[rows]
            for rows in self.runs
        ]

    def compute_step_indices(self, rows: RowIndices, period: float) -> Floats:
        """Return, for each of a run's `rows`, the first step of `period` at or after its time."""
        assert self.time_column
        times = self.time_column.times
        elapsed_seconds: Floats = times[rows] - times[rows[0]]
        with np.errstate(over="ignore"):
            return np.ceil(elapsed_seconds / period - _ROUNDING_TOLERANCE)

    def resample_runs(self, ports: list[Port], period: float) -> list[Floats]:
        """Return the values of `ports` in each run, resampled to `period` by zero-order hold."""
        steps_by_run = [self.compute_step_indices(rows, period) for rows in self.runs]
        step_count = sum(steps[-1] + 1 for steps in steps_by_run)
        max_step_count = min(MAX_RESAMPLED_ROWS, MAX_RESAMPLED_CELLS // len(ports))
        if step_count > max_step_count:
            raise InputError(
                f"{self.raw_table.source}: resampling to {period:g} s would produce "
                f"{step_count:,.15g} rows, and the limit is {max_step_count:,}. Set a longer "
                "`period`, or use a shorter log."
            )
        resampled_runs = [np.empty((int(steps[-1]) + 1, len(ports))) for steps in steps_by_run]
        for index, port in enumerate(ports):
            values, update_mask = self._read_updates(port)
            for run, rows, steps in zip(resampled_runs, self.runs, steps_by_run, strict=True):
                is_update = update_mask[rows]
                update_counts = np.searchsorted(steps[is_update], np.arange(len(run)), "right")
                run[:, index] = np.append(np.nan, values[rows[is_update]])[update_counts]
        self.raw_table.add_note(
            f"{self.raw_table.source}: resampled {len(self.table):,} rows to {step_count:,.0f} "
            f"steps of {period:g} s by zero-order hold."
        )
        return resampled_runs

    def discard_invalid_readings(self, port: Port) -> Floats:
        """Mark the invalid readings of a continuous `port` as missing, add a note, and return them.

        These are the readings outside `port.valid_range` or, if it is not set, the error codes.
        """
        table = self.reading_tables[port.name]
        if port.valid_range:
            is_invalid = report_out_of_range(port, table, "are treated as missing")
        else:
            is_invalid = report_error_codes(port, table)
        self.invalid_masks[port.name] = is_invalid
        return table.numbers(port.name)[is_invalid] if is_invalid.any() else np.empty(0)

    def _read_column(self, port: Port) -> Floats:
        values = read_port_values(port, self.reading_tables[port.name])
        is_invalid = self.invalid_masks.get(port.name)
        if is_invalid is None or not is_invalid.any():
            return values
        return np.where(is_invalid, np.nan, values)

    def _read_updates(self, port: Port) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the value of `port` in each row of `table`, and a mask of the rows that set it."""
        values = np.full(len(self.table), np.nan)
        update_mask = np.zeros(len(self.table), bool)
        rows = self.update_rows.get(port.name, slice(None))
        values[rows] = self._read_column(port)
        update_mask[rows] = True
        # If sensors report asynchronously, an empty cell means that another sensor wrote the row.
        if not self.is_long_format and not self.sample_period and np.isnan(values).any():
            update_mask = (self.reading_tables[port.name].get_cells(port.name) != "").to_numpy()
        return values, update_mask
