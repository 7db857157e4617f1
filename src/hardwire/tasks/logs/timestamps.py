"""Selection of a log's time column, and its conversion to seconds."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.tables.cells import is_date_or_time, is_unnamed_index
from hardwire.tables.raw_table import RawTable
from hardwire.tables.serial_captures import smooth_arrival_times
from hardwire.tasks.logs.time_column import (
    TimeCandidate,
    get_heading,
    is_datetime_column,
    read_time_candidate,
)
from hardwire.tasks.logs.time_names import Heading, NameConfidence
from hardwire.tasks.logs.time_scale import SECONDS_PER_UNIT, estimate_interval, infer_time_unit
from hardwire.tasks.table import Table
from hardwire.units import parse_time_unit

type RowIndices = NDArray[np.intp]

_MIN_INCREASING_FRACTION = 0.75
"""A column counts as increasing if more than this fraction of its intervals are positive."""

# A column without a time-like name is a time column if all its intervals are positive and it is
# within the following limits.
_MIN_INTERVAL_COUNT = 9
_MIN_REGULAR_FRACTION = 0.9
_INTERVAL_TOLERANCE = 0.1
"""A regular interval differs from the median by at most this fraction."""
_DRIFT_TOLERANCE = 0.01
"""The maximum relative difference between the mean intervals of the first and second halves."""
_MIN_TIMER_INTERVAL = 4
"""An integer column with at least this median interval is allowed one count of jitter."""

_LEADING_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_LINE_TIME_COLUMN = "line time"


@dataclass(frozen=True)
class TimeColumn:
    """The time of each row: in seconds or, if `is_counter` is true, in an unknown unit."""

    name: str
    times: Floats
    is_counter: bool = False


class TimeColumnRequest(NamedTuple):
    """The caller's constraints on the selection of the time column."""

    column_name: str | None = None
    """The time column that the user specified."""
    reading_names: Collection[str] = ()
    """The required readings. One of them can be the time column only if its name suggests that."""
    period: float | None = None
    """The expected row interval in seconds."""
    is_period_required: bool = True
    """If false, a column with an ambiguous unit is treated as a counter instead of rejected."""


def list_time_candidate_indices(raw_table: RawTable) -> list[int]:
    """Return the indices of the columns whose names or first cells suggest a time column."""
    return [
        index
        for index in range(len(raw_table.header))
        if _is_sample_increasing(raw_table, index)
        or is_date_or_time(raw_table.get_first_cell(index))
        or get_heading(raw_table, index).confidence is not NameConfidence.NONE
    ]


def find_time_column(
    table: Table,
    candidate_names: Sequence[str],
    runs: Sequence[RowIndices],
    request: TimeColumnRequest,
) -> tuple[TimeColumn | None, dict[str, bool]]:
    """Return the time column, if any, and all `candidate_names` that contain times, not readings.

    The second result maps each such name to whether uniform increase is the only evidence.
    """
    raw_table = table.raw_table
    explicit_name = request.column_name
    if explicit_name:
        candidate_names = list(dict.fromkeys([explicit_name, *candidate_names]))
    headings = {
        name: get_heading(raw_table, table.column_indices[name]) for name in candidate_names
    }
    if explicit_name:
        explicit_heading = headings[explicit_name]
        headings[explicit_name] = explicit_heading._replace(confidence=NameConfidence.CERTAIN)
    candidates, time_like_columns = _read_candidates(table, headings, runs, request)
    line_time_column = _read_line_times(table)
    if line_time_column:
        request = request._replace(period=estimate_interval(line_time_column.times))
        candidates = [
            candidate
            for candidate in candidates
            if not time_like_columns[candidate.name] or candidate.heading.unit_seconds
        ]
    time_column = _convert_to_seconds(table, candidates[0], request) if candidates else None
    if line_time_column and (not time_column or time_column.is_counter):
        raw_table.settings.pop("time unit", None)
        raw_table.settings["time column"] = "none (the file stores times outside its columns)"
        time_column = line_time_column
    if not time_column and (raw_table.dialect.time_unit or raw_table.dialect.time_format):
        option = "time_unit" if raw_table.dialect.time_unit else "time_format"
        location = raw_table.format_location(raw_table.header_line)
        raise InputError(f"{location}: no time column for `{option}`. Set `time_column`.")
    return time_column, time_like_columns


def _is_sample_increasing(raw_table: RawTable, column_index: int) -> bool:
    """Return whether a column mostly increases in the sample. This avoids reading most columns."""
    numbers = []
    for row in raw_table.sample_rows[:_MIN_INTERVAL_COUNT]:
        if not (match := _LEADING_NUMBER.match(row[column_index].replace(",", "."))):
            return False
        numbers.append(float(match[0]))
    increase_count = sum(map(float.__lt__, numbers, numbers[1:]))
    return increase_count > _MIN_INCREASING_FRACTION * (len(numbers) - 1) > 0


def _has_timestamp_sample(raw_table: RawTable, column_index: int) -> bool:
    """Return whether a column's sample cells are all dates or times, and mostly distinct."""
    cells = {row[column_index] for row in raw_table.sample_rows}
    return len(cells) > max(len(raw_table.sample_rows) / 2, 2) and all(map(is_date_or_time, cells))


def _read_candidates(
    table: Table,
    headings: Mapping[str, Heading],
    runs: Sequence[RowIndices],
    request: TimeColumnRequest,
) -> tuple[list[TimeCandidate], dict[str, bool]]:
    """Return the valid time columns, best first, and the second result of `find_time_column`."""
    raw_table = table.raw_table
    explicit_name = request.column_name
    date_column = next((name for name, heading in headings.items() if heading.is_date), None)
    ranked_candidates: list[tuple[tuple[bool, ...], TimeCandidate]] = []
    time_like_columns: dict[str, bool] = {}
    errors = []
    for name in sorted(headings, key=lambda name: _rank_heading(name, headings[name], request)):
        heading = headings[name]
        has_dates = is_datetime_column(table, name)
        index = table.column_indices[name]
        is_datetime_index = has_dates and (index == 0 or is_unnamed_index(raw_table.header[index]))
        has_time_name = heading.confidence is not NameConfidence.NONE or is_datetime_index
        is_reading = name in request.reading_names
        if name in time_like_columns or (is_reading and not has_time_name):
            continue
        is_certain = name == explicit_name or (
            heading.confidence is NameConfidence.CERTAIN and not is_reading and not explicit_name
        )
        is_required = is_certain or (has_dates and has_time_name and not explicit_name)
        time_format = None if ranked_candidates else raw_table.dialect.time_format
        try:
            candidate = read_time_candidate(table, name, heading, date_column, time_format)
        except InputError as error:
            if is_required and not (ranked_candidates and raw_table.dialect.time_format):
                raise
            if _has_timestamp_sample(raw_table, index):
                errors.append(error)
                time_like_columns[name] = False
            continue
        intervals = np.diff(candidate.values)
        has_unit_steps = heading.is_counter and not candidate.unit_seconds
        increase_mask = intervals == 1 if has_unit_steps else intervals > 0
        is_increasing = increase_mask.sum() > _MIN_INCREASING_FRACTION * len(intervals)
        is_missing = np.isnan(candidate.values)
        if is_missing.any():
            if is_certain or (is_increasing and has_time_name and not is_reading):
                raise InputError(
                    f"{table.describe_cell(int(is_missing.argmax()), name)} is not a time. Enter "
                    "the time, or delete the row."
                )
            continue
        is_time = is_certain or (is_increasing and (has_time_name or has_dates))
        if is_time or _is_uniformly_increasing(candidate, runs):
            is_counter = _is_counter(table, candidate, has_time_name)
            is_unconfirmed = not (is_time or heading.unit_seconds or candidate.unit_seconds)
            rank = (name != explicit_name, not is_increasing, is_counter, is_unconfirmed)
            ranked_candidates.append((rank, candidate))
            time_like_columns[name] = not is_time
            if candidate.date_column:
                time_like_columns[candidate.date_column] = False
        elif has_dates and has_time_name:
            time_like_columns[name] = False
        elif (
            not (ranked_candidates or heading.has_non_time_unit)
            and len(intervals) >= _MIN_INTERVAL_COUNT
            and (intervals > 0).all()
        ):
            raw_table.add_note(
                f'{raw_table.source}: "{name}" increases, but not uniformly, so it is treated as '
                f"a reading. If it is the time, set `time_column={name!r}`."
            )
    if errors and not ranked_candidates:
        raise errors[0]
    candidates = [candidate for _, candidate in sorted(ranked_candidates, key=lambda pair: pair[0])]
    candidates = _merge_subsecond_column(table, candidates, headings, time_like_columns)
    return candidates, time_like_columns


def _merge_subsecond_column(
    table: Table,
    candidates: list[TimeCandidate],
    headings: Mapping[str, Heading],
    time_like_columns: dict[str, bool],
) -> list[TimeCandidate]:
    """Add a sub-second column, such as "ms", to the first of `candidates` that is whole seconds.

    The sum is then the only candidate, and the sub-second column is added to `time_like_columns`.
    If there is no such pair of columns, `candidates` is returned unchanged.
    """
    integer_candidates = (
        candidate
        for candidate in candidates
        if candidate.unit_seconds and not (candidate.values % 1).any()
    )
    base = next(integer_candidates, None)
    if not base:
        return candidates
    for name, heading in headings.items():
        if heading.unit_seconds and heading.unit_seconds < 1 and name in table.float_columns:
            fractions = table.float_columns[name] * heading.unit_seconds
            if 0 <= fractions.min() <= fractions.max() < 1 and not np.diff(base.values).all():
                time_like_columns[name] = False
                return [base._replace(values=base.values + fractions)]
    return candidates


def _rank_heading(name: str, heading: Heading, request: TimeColumnRequest) -> tuple[bool, ...]:
    """Return a sort key that orders the user's time column first and date columns last."""
    return name != request.column_name, heading.is_date, heading.confidence is NameConfidence.NONE


def _is_uniformly_increasing(candidate: TimeCandidate, runs: Sequence[RowIndices]) -> bool:
    """Return whether `candidate` increases within `runs` at a constant rate, like a timer."""
    intervals = np.concatenate([np.diff(candidate.values[rows]) for rows in runs])
    if (
        candidate.heading.has_non_time_unit
        or len(intervals) < _MIN_INTERVAL_COUNT
        or not (intervals > 0).all()
    ):
        return False
    median_interval = float(np.median(intervals))
    tolerance = _INTERVAL_TOLERANCE * median_interval
    if median_interval >= _MIN_TIMER_INTERVAL and not (intervals % 1).any():
        tolerance = max(tolerance, 1)  # An integer timer is read up to one count early or late.
    regular_intervals = intervals[np.abs(intervals - median_interval) <= tolerance]
    if len(regular_intervals) < _MIN_REGULAR_FRACTION * len(intervals):
        return False
    first_half, second_half = np.array_split(regular_intervals, 2)
    jitter = 2 * float(np.abs(np.diff(regular_intervals)).max()) / len(second_half)
    drift = abs(first_half.mean() - second_half.mean())
    return bool(drift <= _DRIFT_TOLERANCE * median_interval + jitter)


def _is_counter(table: Table, candidate: TimeCandidate, has_time_name: bool) -> bool:
    """Return whether `candidate` is a row counter, which does not determine the period."""
    heading = candidate.heading
    if heading.is_counter or has_time_name or heading.unit_seconds or candidate.unit_seconds:
        return heading.is_counter and not candidate.unit_seconds
    first_cell = table.raw_table.get_first_cell(table.column_indices[candidate.name])
    return first_cell.isdecimal() and float(np.median(np.diff(candidate.values))) == 1


def _convert_to_seconds(
    table: Table, candidate: TimeCandidate, request: TimeColumnRequest
) -> TimeColumn:
    """Scale `candidate` by its unit, and record the result in the table's `settings`.

    The unit comes from the cells, the `time_unit` option, the heading or inference, in that order.
    """
    settings = table.raw_table.settings
    name = candidate.name
    heading = candidate.heading
    values = candidate.values
    settings["time column"] = f'"{name}"'
    if candidate.unit_seconds:
        if candidate.assumed_format:
            settings["time format"] = candidate.assumed_format
        return TimeColumn(name, values * candidate.unit_seconds)
    unit_seconds = parse_time_unit(table.raw_table.dialect.time_unit or "") or heading.unit_seconds
    if unit_seconds:
        unit_names = {seconds: unit for unit, seconds in SECONDS_PER_UNIT.items()}
        settings["time unit"] = unit_names.get(unit_seconds, f"{unit_seconds:g} s")
        return TimeColumn(name, values * unit_seconds)
    unit = None
    if not _is_counter(table, candidate, heading.confidence is not NameConfidence.NONE):
        unit = infer_time_unit(values, heading.is_date or "date" in name.lower(), request.period)
        if unit == "s" and heading.unknown_unit:
            unit = None
        if not unit and request.is_period_required:
            raise _create_unit_error(table, candidate)
    settings["time unit"] = unit or "unknown"
    if not unit:
        return TimeColumn(name, values, is_counter=True)
    return TimeColumn(name, values * SECONDS_PER_UNIT[unit])


def _create_unit_error(table: Table, candidate: TimeCandidate) -> InputError:
    heading = candidate.heading
    if heading.unknown_unit:
        reason = f'"{heading.unknown_unit}" is not a unit of time'
    else:
        reason = "the file does not declare its unit"
    remedy = "Set `time_unit` to s, ms, us or ns"
    if heading.confidence is NameConfidence.NONE:
        remedy += ", or list the column in `inputs` if it is a reading"
    return InputError(
        f'{table.format_location(0)}, column "{candidate.name}": the time increases by '
        f"{estimate_interval(candidate.values):g} per row, and {reason}. {remedy}."
    )


def _read_line_times(table: Table) -> TimeColumn | None:
    """Return the times that the file stores outside its columns, if they are complete and vary.

    They are also added to `table` as a text column, so that messages can quote them.
    """
    if table.raw_table.line_times is None:
        return None
    times = table.raw_table.line_times[table.line_numbers - 1]
    if np.isnan(times).any() or not np.ptp(times):
        return None
    table.text_columns[_LINE_TIME_COLUMN] = pl.Series(times - times[0]).round(6).cast(pl.String)
    return TimeColumn(_LINE_TIME_COLUMN, smooth_arrival_times(times))
