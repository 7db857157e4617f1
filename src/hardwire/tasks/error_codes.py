"""Detection of sensor error codes, such as -127 or 65535, among readings."""

import math

import numpy as np
from numpy.typing import NDArray

from hardwire.ports.port import Port
from hardwire.tasks.table import Table

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]

_INTEGER_LIMITS = (2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1)
_SENTINEL_MAGNITUDES = np.array(
    [
        *(limit / 10**decimals for limit in _INTEGER_LIMITS for decimals in range(3)),
        *(999, 9999, 99999, 999999, 999.9, 999.99, 9999.9),
    ]
)
_SENTINELS = np.array(
    [
        *_SENTINEL_MAGNITUDES,
        *-_SENTINEL_MAGNITUDES,
        *(-127, -196.6, 85, 185),  # A DS18B20 that is disconnected or just reset, in °C and °F.
        *(-128, 255, -273.15, 1023.75),  # Byte limits, absolute zero, and a MAX6675's full scale.
    ]
)
_OVERFLOW_MAGNITUDE = 1e30
"""Every value of at least this magnitude is a sentinel."""
_MIN_LARGE_SENTINEL = 999
"""A smaller positive sentinel, such as 85 or 255, is also a plausible set point."""
_MIN_CONTINUOUS_LEVELS = 8
"""A column with fewer distinct values may be a set point or a count, whose jumps are valid."""
_MIN_DISCRETE_GAP_RATIO = 10
"""In such a column, the gap to an outlier must exceed this multiple of the inliers' range."""
_MAX_DISTINCT_CODES = 3
"""Outliers with more distinct values than this are not constant error codes."""
_MAX_CODE_RUN_LENGTH = 5
_MAX_CODE_FRACTION = 0.1
"""Limits for constant outliers: the number of consecutive rows, and the fraction of all rows."""
_MAX_GLITCH_RUN_LENGTH = 2
_MAX_GLITCH_FRACTION = 0.01
"""The same limits for outliers of any value."""
_MAX_OUTLIER_CLUSTERS = 4
_MAX_LISTED_LINES = 10


def find_error_codes(readings: Floats) -> Mask:
    """Return a mask of the `readings` that are error codes. See docs/faults.md for the criteria."""
    levels = _drop_sentinels(np.unique(readings[~np.isnan(readings)]))
    for _ in range(_MAX_OUTLIER_CLUSTERS):
        if len(levels) < 3:
            break
        inlier_levels = _drop_outliers(readings, levels)
        if inlier_levels is None:
            break
        levels = inlier_levels
    if not len(levels):
        return np.zeros(len(readings), bool)
    return np.asarray((readings < levels[0]) | (readings > levels[-1]))


def is_sentinel(value: float) -> bool:
    """Return whether devices and loggers conventionally send `value` instead of a reading."""
    if abs(value) >= _OVERFLOW_MAGNITUDE:
        return True
    return bool(np.isclose(value, _SENTINELS, rtol=1e-6, atol=0).any())


def report_error_codes(port: Port, table: Table) -> Mask:
    """Return a mask of the rows in which `port` has an error code, and add a note to `table`."""
    is_invalid = find_error_codes(table.numbers(port.name))
    reason = (
        "far outside the range of the others, and are treated as missing. If they are valid, set "
        "a `valid_range` that covers them"
    )
    _report_invalid_rows(port, table, is_invalid, reason)
    return is_invalid


def report_out_of_range(port: Port, table: Table, consequence: str) -> Mask:
    """Return a mask of the rows outside `port.valid_range`, and add a note to `table`.

    `consequence` is the end of the note, which states how the caller handles those rows.
    """
    low, high = port.valid_range or (-math.inf, math.inf)
    readings = table.numbers(port.name)
    is_invalid = (readings < low) | (readings > high)
    reason = f"outside its valid range of {low:g} to {high:g}, and {consequence}"
    _report_invalid_rows(port, table, is_invalid, reason)
    return is_invalid


def describe_rows(table: Table, rows: NDArray[np.intp]) -> str:
    """Format the line numbers of `rows`, as in "lines 4, 90, 311"."""
    line_numbers = [str(table.line_numbers[row]) for row in rows[:_MAX_LISTED_LINES]]
    omitted_count = len(rows) - len(line_numbers)
    suffix = f" and {omitted_count:,} more" if omitted_count else ""
    label = table.raw_table.line_label + ("s" if len(rows) > 1 else "")
    return f"{label} {', '.join(line_numbers)}{suffix}"


def _report_invalid_rows(port: Port, table: Table, is_invalid: Mask, reason: str) -> None:
    rows = np.flatnonzero(is_invalid)
    if len(rows):
        table.raw_table.add_note(
            f"{table.raw_table.source}, {describe_rows(table, rows)}: {len(rows):,} reading(s) of "
            f'"{port.name}", such as {table.numbers(port.name)[rows[0]]:g}, are {reason}.'
        )


def _drop_sentinels(levels: Floats) -> Floats:
    """Remove from both ends of the sorted `levels` the sentinels that are far from the others."""
    start, stop = 0, len(levels)
    while start < stop - 1 and levels[start] < 0 and is_sentinel(levels[start]):
        start += 1
    while start and levels[start] < levels[start - 1] / 2:
        start -= 1
    while stop > start + 1 and levels[stop - 1] > 0 and is_sentinel(levels[stop - 1]):
        stop -= 1
    while stop < len(levels):
        min_level_count = _MIN_CONTINUOUS_LEVELS if levels[stop] < _MIN_LARGE_SENTINEL else 2
        has_enough_levels = stop - start >= min_level_count
        if has_enough_levels and levels[stop] - levels[stop - 1] > np.ptp(levels[start:stop]):
            break
        stop += 1
    return levels[start:stop]


def _drop_outliers(readings: Floats, levels: Floats) -> Floats | None:
    """Remove the `levels` beyond the widest gap below the median, above it, or on both sides.

    `levels` are the sorted distinct `readings` that are still considered valid. Returns None if no
    such cluster of outliers consists of error codes.
    """
    is_candidate = (readings >= levels[0]) & (readings <= levels[-1])
    gaps = np.diff(levels)
    middle = int(np.searchsorted(levels, np.median(readings[is_candidate])))
    lower_cut = int(gaps[:middle].argmax()) + 1 if middle else 0
    upper_cut = middle + int(gaps[middle:].argmax()) if middle < len(gaps) else middle
    # Codes on both sides mask each other unless both are excluded from the range together.
    for first, last in ((lower_cut, len(levels) - 1), (0, upper_cut), (lower_cut, upper_cut)):
        inliers = levels[first : last + 1]
        boundary_gaps = [gaps[index] for index in (first - 1, last) if 0 <= index < len(gaps)]
        min_gap_ratio = 1 if len(inliers) >= _MIN_CONTINUOUS_LEVELS else _MIN_DISCRETE_GAP_RATIO
        if boundary_gaps and min(boundary_gaps) > min_gap_ratio * np.ptp(inliers) > 0:
            is_outlier = is_candidate & ((readings < inliers[0]) | (readings > inliers[-1]))
            if _is_error_pattern(is_outlier, np.setdiff1d(levels, inliers), inliers):
                return inliers
    return None


def _is_error_pattern(is_outlier: Mask, outlier_levels: Floats, inlier_levels: Floats) -> bool:
    """Return whether the outliers are short glitches, or rare or wrong-signed constants."""
    edges = np.flatnonzero(np.diff(is_outlier, prepend=False, append=False))
    max_run_length = (edges[1::2] - edges[::2]).max()
    outlier_count = np.count_nonzero(is_outlier)
    max_glitch_count = max(_MAX_GLITCH_FRACTION * len(is_outlier), 1)
    if max_run_length <= _MAX_GLITCH_RUN_LENGTH and outlier_count <= max_glitch_count:
        return True
    if len(outlier_levels) > min(_MAX_DISTINCT_CODES, outlier_count / 2):
        return False
    has_wrong_sign = (
        outlier_levels[-1] < 0 <= inlier_levels[0] and len(inlier_levels) >= _MIN_CONTINUOUS_LEVELS
    )
    is_rare = max_run_length <= _MAX_CODE_RUN_LENGTH and is_outlier.mean() <= _MAX_CODE_FRACTION
    return bool(has_wrong_sign or is_rare)
