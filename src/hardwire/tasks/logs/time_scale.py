"""Inference of the unit of a time column whose file does not declare one."""

import math

import numpy as np

from hardwire._typing import Floats
from hardwire.units import DAY_SECONDS

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": DAY_SECONDS}
SPREADSHEET_EPOCH_DAYS = 25569
"""The spreadsheet serial date of 1970-01-01."""
_SPREADSHEET_END_DAYS = 73051
"""The spreadsheet serial date of 2100-01-01."""
_MATLAB_OFFSET_DAYS = 693960
"""A MATLAB datenum minus the spreadsheet serial date of the same day."""
_MIN_UNIX_SECONDS = 1e9
_MAX_UNIX_SECONDS = 5e9
"""Plausible Unix timestamps are from the years 2001 to 2128."""
_PERIOD_TOLERANCE = 0.05
_MAX_JITTER_COUNTS = 2
_MAX_INTERVAL_SAMPLES = 10_007
_MAX_HOLD_STEPS = 30
"""The maximum plausible interval of an event-driven log, as a multiple of the expected period."""


def is_spreadsheet_date(values: Floats) -> bool:
    """Return whether all `values` are spreadsheet serial dates between 1970 and 2100."""
    return bool(SPREADSHEET_EPOCH_DAYS < values.min() <= values.max() < _SPREADSHEET_END_DAYS)


def infer_time_unit(values: Floats, has_date_name: bool, period: float | None) -> str | None:
    """Return the key in SECONDS_PER_UNIT of the unit of `values`, or None if it is ambiguous.

    `has_date_name` is true if the column's name indicates a date. `period` is the expected row
    interval in seconds.
    """
    interval = estimate_interval(values)
    is_serial_date = is_spreadsheet_date(values) or is_spreadsheet_date(
        values - _MATLAB_OFFSET_DAYS
    )
    if is_serial_date and (has_date_name or _is_interval_in_days(interval)):
        return "days"
    for unit in ("ms", "us", "ns"):
        if _MIN_UNIX_SECONDS < values.min() * SECONDS_PER_UNIT[unit] < _MAX_UNIX_SECONDS:
            return unit
    for unit in ("s", "ms", "us", "ns"):
        interval_seconds = interval * SECONDS_PER_UNIT[unit]
        if period and math.isclose(interval_seconds, period, rel_tol=_PERIOD_TOLERANCE):
            return unit
    return "s" if _is_plausible_as_seconds(interval, values, period) else None


def decode_time_of_day(values: Floats, has_date_column: bool) -> Floats | None:
    """Return seconds since midnight if `values` are day fractions or HHMMSS, otherwise None."""
    if not (values.min() >= 0 and values.max() < 240_000):
        return None
    if values.max() < 1:
        is_day_fraction = has_date_column and _is_interval_in_days(estimate_interval(values))
        return np.round(values * DAY_SECONDS, 3) if is_day_fraction else None
    hours, remainder = np.divmod(values, 10_000)
    minutes, seconds = np.divmod(remainder, 100)
    if minutes.max() >= 60 or seconds.max() >= 60:
        return None
    times: Floats = 3600 * hours + 60 * minutes + seconds
    is_more_regular = _count_irregular_intervals(times) < _count_irregular_intervals(values)
    return times if is_more_regular else None


def _count_irregular_intervals(values: Floats) -> int:
    """Count the intervals, modulo one day, that differ from the median by more than 10%."""
    interval = estimate_interval(values)
    return int(np.count_nonzero(np.abs(np.diff(values) % DAY_SECONDS - interval) > interval / 10))


def _is_interval_in_days(interval: float) -> bool:
    """Return whether `interval` days is whole seconds, but `interval` has more than 3 decimals."""
    seconds = interval * DAY_SECONDS
    is_whole_seconds = 0.5 < seconds < DAY_SECONDS and abs(seconds - round(seconds)) < 0.1
    return is_whole_seconds and abs(interval - round(interval, 3)) >= 1e-7


def estimate_interval(values: Floats) -> float:
    """Return the median nonzero absolute difference of consecutive `values`, or 0 if none."""
    intervals = np.abs(np.diff(values))
    nonzero_intervals = intervals[intervals > 0]
    if not len(nonzero_intervals):
        return 0.0
    stride = len(nonzero_intervals) // _MAX_INTERVAL_SAMPLES + 1
    return float(np.median(nonzero_intervals[::stride]))


def _is_plausible_as_seconds(interval: float, values: Floats, period: float | None) -> bool:
    """Return whether `interval` is more likely in seconds than in milliseconds or microseconds.

    A slow logger's period is usually set in minutes or hours, whereas a millisecond or microsecond
    timer's period is usually a round decimal number.
    """
    if interval < 100 or math.isclose(interval, DAY_SECONDS, rel_tol=0.01):
        return True
    is_unix_time = bool(_MIN_UNIX_SECONDS < values.min() < _MAX_UNIX_SECONDS)
    intervals = np.abs(np.diff(values))
    is_event_driven = np.mean(np.abs(intervals[intervals > 0] - interval) <= interval / 10) < 0.5
    if is_event_driven:
        return is_unix_time or interval <= _MAX_HOLD_STEPS * (period or 0) or interval < 1000
    if interval + _MAX_JITTER_COUNTS < 1000:
        return is_unix_time or _is_near_multiple(interval, 30)
    return (
        _is_near_multiple(interval, 300)
        and not _is_near_multiple(interval, 500)
        and interval < DAY_SECONDS
    )


def _is_near_multiple(interval: float, divisor: int) -> bool:
    return abs(math.remainder(interval, divisor)) <= _MAX_JITTER_COUNTS
