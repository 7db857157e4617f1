"""Parsing of one candidate time column, which contains numbers, dates or times of day."""

import contextlib
import re
from typing import NamedTuple

import numpy as np
import polars as pl

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.tables.cells import is_date_or_time, is_value
from hardwire.tables.raw_table import RawTable
from hardwire.tasks.logs.dates import MINUTES_AND_SECONDS, parse_times
from hardwire.tasks.logs.time_names import Heading, NameConfidence, parse_heading
from hardwire.tasks.logs.time_scale import (
    SPREADSHEET_EPOCH_DAYS,
    decode_time_of_day,
    is_spreadsheet_date,
)
from hardwire.tasks.table import MAX_QUOTED_CHARACTERS, Table
from hardwire.units import parse_time_unit

_MAX_TIME_VALUE = 1e19
"""An upper bound on a timestamp in any unit, including Unix nanoseconds."""


class TimeCandidate(NamedTuple):
    """A parsed column that could be the time column."""

    name: str
    heading: Heading
    values: Floats
    unit_seconds: float | None = None
    """The unit of `values` in seconds, if the cells determine it."""
    assumed_format: str = ""
    """The format that was assumed for ambiguous cells."""
    date_column: str | None = None
    """The separate column of dates that was added to `values`, if any."""


def get_heading(raw_table: RawTable, column_index: int) -> Heading:
    return parse_heading(raw_table.header[column_index], raw_table.units.get(column_index, ""))


def is_datetime_column(table: Table, name: str) -> bool:
    """Return whether the first cell of column `name` is a date or a time."""
    return name not in table.float_columns and is_date_or_time(table.get_cells(name)[0])


def read_time_candidate(
    table: Table, name: str, heading: Heading, date_column: str | None, time_format: str | None
) -> TimeCandidate:
    """Parse column `name` as times. Times of day are combined with the dates in `date_column`.

    A number that is missing, or too large to be a timestamp, becomes NaN.
    """
    raw_table = table.raw_table
    first_cell = raw_table.get_first_cell(table.column_indices[name])
    date_column = None if date_column == name else date_column
    is_numeric = name in table.float_columns or (
        is_value(first_cell) and not is_datetime_column(table, name)
    )
    has_month_name = re.search(r"\d [^\W\d]+ \d", first_cell)  # As in "31 Jan 2024".
    if is_numeric and not time_format and not has_month_name:
        candidate = _read_numeric_times(table, name, heading)
        has_unit = candidate.unit_seconds or heading.unit_seconds or raw_table.dialect.time_unit
        if has_unit or heading.confidence is NameConfidence.NONE or heading.is_counter:
            return candidate
        seconds = decode_time_of_day(candidate.values, has_date_column=bool(date_column))
        if seconds is None:
            return candidate
        cells = pl.Series(seconds * 1e9).cast(pl.Int64).cast(pl.Time).dt.to_string("%T%.f")
    else:
        cells = table.get_cells(name)
    time_format = time_format or heading.time_format
    if raw_table.dialect.time_unit == "s" and re.fullmatch(r"\d+:\d\d", first_cell):
        time_format = time_format or MINUTES_AND_SECONDS
    has_inline_date = re.search(r"\d[-/]\w+[-/]\d|\d{4}\D.*:|^\d{8}", cells[0])
    if not date_column or has_inline_date:
        times = parse_times(cells, None, time_format, lambda row: table.describe_cell(row, name))
        return TimeCandidate(name, heading, times.seconds, 1.0, times.assumed_format)
    dates = _read_dates(table, date_column)
    if not time_format:
        time_format = get_heading(raw_table, table.column_indices[date_column]).time_format

    def describe_cell(row: int) -> str:
        return f"{table.describe_cell(row, name)} on {dates[row][:MAX_QUOTED_CHARACTERS]!r}"

    times = parse_times(cells, dates, time_format, describe_cell)
    return TimeCandidate(name, heading, times.seconds, 1.0, times.assumed_format, date_column)


def _read_dates(table: Table, name: str) -> pl.Series:
    """Return column `name` as text, converting spreadsheet serial dates to ISO 8601."""
    serial_dates = table.float_columns.get(name)
    if serial_dates is None or not is_spreadsheet_date(serial_dates):
        return table.get_cells(name)
    unix_days = pl.Series(serial_dates - SPREADSHEET_EPOCH_DAYS).cast(pl.Int32)
    return unix_days.cast(pl.Date).cast(pl.String)


def _read_numeric_times(table: Table, name: str, heading: Heading) -> TimeCandidate:
    values = table.numbers(name)
    values = np.where(np.abs(values) < _MAX_TIME_VALUE, values, np.nan)
    if unit := table.get_unit(name):
        unit_seconds = parse_time_unit(unit)
        if not unit_seconds:
            raise InputError(f"{table.describe_cell(0, name)} is not in a unit of time.")
        return TimeCandidate(name, heading, values, unit_seconds)
    has_unit = heading.unit_seconds or table.raw_table.dialect.time_unit
    if not has_unit and not (values % 1).any():
        for scale in (1, 10**6):  # The digits are YYYYMMDD or YYYYMMDDHHMMSS.
            if 19700101 * scale <= values.min() <= values.max() < 21000101 * scale:
                digits = pl.Series(values.astype(np.int64)).cast(pl.String)
                with contextlib.suppress(InputError):  # Invalid dates are timer counts.
                    seconds = parse_times(digits, None, None, str).seconds
                    return TimeCandidate(name, heading, seconds, 1.0)
    return TimeCandidate(name, heading, values)
