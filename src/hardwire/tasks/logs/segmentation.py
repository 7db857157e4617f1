"""Segmentation of a log into runs, and estimation of its sample period."""

import math
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.names import normalize_name
from hardwire.tables.raw_table import RawTable
from hardwire.tasks.logs.timestamps import RowIndices, TimeColumn
from hardwire.tasks.table import Table
from hardwire.units import round_within_tolerance

_EPISODE_COLUMN_NAME = re.compile(
    r"(episode|ep|run|trial|experiment|session|trajectory|rollout|batch)"
    r" ?(id|no\.?|num|number|index|idx|#)?"
)
_MAX_JITTER = 0.5
"""A row that is early or late by up to this fraction of the period is still the next step."""
_MIN_REGULAR_FRACTION = 0.9
_MIN_GAP_RATIO = 10
"""With irregular sampling, a gap exceeds this multiple of the intervals' 90th percentile."""
_COARSE_PERIOD_TOLERANCE = 0.05
"""The relative tolerance between `period` and the period estimated from coarse timestamps."""
_DAYLIGHT_SAVING_SECONDS = 3600
_MAX_DAYLIGHT_SAVING_ERROR_SECONDS = 600


def list_episode_candidate_indices(raw_table: RawTable) -> list[int]:
    """Return the indices of the columns whose names suggest an episode ID."""
    return [
        index
        for index, name in enumerate(raw_table.header)
        if _EPISODE_COLUMN_NAME.fullmatch(normalize_name(name))
    ]


def split_episodes(
    table: Table, candidate_names: Sequence[str], is_explicit: bool
) -> tuple[list[RowIndices], list[str]]:
    """Return the rows of each episode, and the `candidate_names` that are episode IDs.

    If `is_explicit` is true, the user selected the candidates, and they are always accepted.
    """
    raw_table = table.raw_table
    episode_start_mask = np.zeros(len(table), bool)
    episode_names = []
    for name in candidate_names:
        if name in table.float_columns:
            episode_ids = pl.Series(table.float_columns[name]).fill_nan(None)
        else:
            episode_ids = table.get_cells(name).str.to_lowercase().replace("", None)
        # A spreadsheet may have the episode ID only in the episode's first row.
        episode_ids = episode_ids.fill_null(strategy="forward")
        run_indices = episode_ids.rle_id().to_numpy()
        last_run_index = run_indices[-1]
        # A column named "run" whose values recur is an on/off input and not an ID.
        is_episode_name = normalize_name(name).startswith("episode")
        if is_explicit or is_episode_name or last_run_index < episode_ids.n_unique():
            episode_start_mask[1:] |= run_indices[1:] != run_indices[:-1]
            episode_names.append(name)
            if last_run_index and not is_explicit:
                raw_table.add_note(
                    f'{raw_table.source}: "{name}" splits the log into {last_run_index + 1:,} runs.'
                )
        else:
            raw_table.add_note(
                f'{raw_table.source}: the values of "{name}" recur, so it is not treated as an '
                f"episode ID. If it is one, set `episode_column={name!r}`."
            )
    return np.split(np.arange(len(table)), np.flatnonzero(episode_start_mask)), episode_names


def split_at_restarts(table: Table, runs: Sequence[RowIndices]) -> list[RowIndices]:
    """Split `runs` at each repeated header. This applies to a log with no time column."""
    header_lines = table.raw_table.repeated_header_lines
    if not header_lines:
        return list(runs)
    start_rows = np.searchsorted(table.line_numbers, sorted(header_lines))
    start_rows = np.unique(start_rows[(start_rows > 0) & (start_rows < len(table))])
    _report_splits(table, start_rows.tolist(), "the header is repeated above this row")
    boundaries = np.union1d(start_rows, [rows[0] for rows in runs[1:]]).astype(np.intp)
    return np.split(np.arange(len(table)), boundaries)


def order_by_time(
    table: Table, time_column: TimeColumn, runs: Sequence[RowIndices]
) -> list[RowIndices]:
    """Reverse the `runs` that are in descending time order, and split the others at clock resets.

    Raises InputError if the time decreases other than at a logger restart or at the end of
    daylight saving time.
    """
    raw_table = table.raw_table
    times = time_column.times
    ordered_runs = []
    reset_rows = []
    for rows in runs:
        intervals = np.diff(times[rows])
        if not (intervals < 0).any():
            ordered_runs.append(rows)
            continue
        if (intervals < 0).sum() > 1 and not (intervals > 0).any():
            raw_table.add_note(
                f"{raw_table.source}: the newest row is first, so the rows are read in reverse."
            )
            ordered_runs.append(rows[::-1])
            continue
        resets = np.flatnonzero(intervals < 0) + 1
        median_interval = _compute_median_interval(intervals)
        tolerance = min(median_interval, _MAX_DAYLIGHT_SAVING_ERROR_SECONDS)
        for start, reset in zip([0, *resets], resets, strict=False):
            is_restart = (
                times[rows[reset]] < times[rows[start]] + median_interval and reset - start > 2
            )
            shift_error = abs(intervals[reset - 1] - median_interval + _DAYLIGHT_SAVING_SECONDS)
            if not is_restart and shift_error > tolerance:
                raise InputError(
                    f"{table.describe_cell(rows[reset], time_column.name)} is earlier than the "
                    "previous row. Sort the rows by time, or set `episode_column` to the column "
                    "that identifies the runs."
                )
        reset_rows += list(rows[resets])
        ordered_runs += np.split(rows, resets)
    _report_splits(table, reset_rows, "the time resets")
    return ordered_runs


def estimate_sample_period(time_column: TimeColumn, runs: Sequence[RowIndices]) -> float | None:
    """Return the row interval, or None unless it is constant apart from jitter and a few gaps."""
    intervals = _compute_intervals(time_column, runs)
    median_interval = _compute_median_interval(intervals)
    is_regular = np.abs(intervals - median_interval) <= _MAX_JITTER * median_interval
    regular_intervals = intervals[is_regular]
    max_irregular_count = max((1 - _MIN_REGULAR_FRACTION) * len(intervals), 1)
    if not median_interval or len(intervals) - len(regular_intervals) > max_irregular_count:
        return None
    mean = float(regular_intervals.mean())
    # The mean is rounded within three standard errors, limited to between 1 ppm and 0.5%.
    tolerance = max(3 * float(regular_intervals.std()) / len(regular_intervals) ** 0.5, 1e-6 * mean)
    return round_within_tolerance(mean, min(tolerance, mean / 200))


def interpolate_coarse_times(
    time_column: TimeColumn, runs: Sequence[RowIndices], period: float
) -> TimeColumn:
    """Return uniform times if the rows are `period` apart but have lower-resolution timestamps.

    Otherwise `time_column` is returned unchanged.
    """
    intervals = _compute_intervals(time_column, runs)
    if not period or not math.isclose(
        _estimate_coarse_period(intervals), period, rel_tol=_COARSE_PERIOD_TOLERANCE
    ):
        return time_column
    times = time_column.times.copy()
    max_interval = (1 + _MAX_JITTER) * _compute_median_interval(intervals)
    for rows in runs:
        for segment in np.split(rows, np.flatnonzero(np.diff(times[rows]) > max_interval) + 1):
            times[segment] = times[segment[0]] + period * np.arange(len(segment))
    return TimeColumn(time_column.name, times)


def _estimate_coarse_period(intervals: Floats) -> float:
    """Return the sample period if about equally many rows have each timestamp, otherwise 0."""
    rows_per_tick = np.diff(np.flatnonzero(intervals))
    if not len(rows_per_tick):
        return 0.0
    median_row_count = np.median(rows_per_tick)
    if median_row_count < 2:
        return 0.0
    regular_counts = rows_per_tick[np.abs(rows_per_tick - median_row_count) <= 1]
    if len(regular_counts) < _MIN_REGULAR_FRACTION * len(rows_per_tick):
        return 0.0
    return _compute_median_interval(intervals) / float(regular_counts.mean())


def split_at_gaps(
    table: Table,
    time_column: TimeColumn,
    runs: Sequence[RowIndices],
    sample_period: float | None,
    period: float,
) -> list[RowIndices]:
    """Split `runs` at gaps in time.

    `sample_period` is the log's period, or None if it is irregular. `period` is the requested
    period, or 0. An interval that is within the jitter limit of `period` is never a gap.
    """
    intervals = _compute_intervals(time_column, runs)
    if not intervals.any():
        return list(runs)
    if sample_period:
        max_interval = (1 + _MAX_JITTER) * sample_period
    else:
        quantile = np.quantile(intervals[intervals > 0], _MIN_REGULAR_FRACTION, method="lower")
        max_interval = _MIN_GAP_RATIO * float(quantile)
    max_interval = max(max_interval, (1 + _MAX_JITTER) * period)
    segments_by_run = [
        np.split(rows, np.flatnonzero(np.diff(time_column.times[rows]) > max_interval) + 1)
        for rows in runs
    ]
    start_rows = [rows[0] for segments in segments_by_run for rows in segments[1:]]
    _report_splits(table, start_rows, "there is a gap in time")
    if sample_period:
        early_row_count = int((intervals < (1 - _MAX_JITTER) * sample_period).sum())
        if early_row_count:
            table.raw_table.add_note(
                f"{table.raw_table.source}: {early_row_count} row(s) are less than half a period "
                "after the previous row."
            )
    return [rows for segments in segments_by_run for rows in segments]


def create_irregular_sampling_error(
    table: Table, time_column: TimeColumn, runs: Sequence[RowIndices]
) -> InputError:
    """Return an error that locates the first irregular interval and suggests a period."""
    intervals = _compute_intervals(time_column, runs)
    median_interval = _compute_median_interval(intervals)
    suggested_period = _estimate_coarse_period(intervals) or median_interval or 1
    is_irregular = np.abs(intervals - median_interval) > _MAX_JITTER * median_interval
    row = np.concatenate([rows[1:] for rows in runs])[np.argmax(is_irregular)]
    return InputError(
        f"{table.describe_cell(row, time_column.name)}: the row interval varies from "
        f"{intervals.min():g} to {intervals.max():g} s. Set `period`, such as "
        f"`period={suggested_period:.3g}`, to resample the readings."
    )


def _compute_intervals(time_column: TimeColumn, runs: Sequence[RowIndices]) -> Floats:
    return np.concatenate([np.diff(time_column.times[rows]) for rows in runs])


def _compute_median_interval(intervals: Floats) -> float:
    """Return the lower median of the positive `intervals`, or 0 if there are none."""
    positive_intervals = intervals[intervals > 0]
    if not len(positive_intervals):
        return 0.0
    return float(np.quantile(positive_intervals, 0.5, method="lower"))


def _report_splits(table: Table, start_rows: Sequence[int], reason: str) -> None:
    if not start_rows:
        return
    message = f"{table.format_location(start_rows[0])}: {reason}, so a new run begins"
    if len(start_rows) > 1:
        message += f" here and at {len(start_rows) - 1} other row(s)"
    table.raw_table.add_note(f"{message}.")
