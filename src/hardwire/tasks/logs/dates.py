"""Conversion of dates and times of day in common formats to seconds."""

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.tables.cells import find_first_true
from hardwire.units import DAY_SECONDS

type DescribeCell = Callable[[int], str]
"""Returns the message prefix for a row index."""

MINUTES_AND_SECONDS = "%M:%S"
HOURS_AND_MINUTES = "%H:%M"
_EPOCH = datetime(1970, 1, 1)
_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_ISO_BASIC_PATTERN = r"^([0-9]{8})[t_ -]?([0-9]{2})([0-9]{2})([0-9]{2})?"
_ZONE_PATTERN = "z|utc|gmt|(?:[ecmp][sd]t|[cew]es?t|a[ecw][sd]t|nz[sd]t|[bijk]st|msk)\\b"
"""Time zone names are ignored, so a time with one is read as local time."""
_TIME_OF_DAY_PATTERN = (
    r"(?:^|[\st,_@-]|\sat\s)"
    r"(?<hours>\d{1,6}):(?<minutes>\d\d)(?::(?<seconds>\d\d))?(?<fraction>[.,:]\d+)?"
    rf"\s*(?:(?<meridiem>[ap])\.?m\.?)?\s*(?:{_ZONE_PATTERN})?"
    r"\s*(?:(?<zone_hours>[-+]\d\d):?(?<zone_minutes>\d\d)?)?"
).replace(r"\d", "[0-9]")
_YEAR_CODES = ("%Y", "%y")
_MONTH_NAME_CODES = ("%b", "%B")
_UNAMBIGUOUS_FORMATS = (
    "%Y %m %d",
    "%Y%m%d",
    *(f"%Y {month} %d" for month in _MONTH_NAME_CODES),
    *(f"%d {month} {year}" for month in _MONTH_NAME_CODES for year in _YEAR_CODES),
    *(f"{month} %d {year}" for month in _MONTH_NAME_CODES for year in _YEAR_CODES),
)
_FORMATS_BY_DATE_ORDER = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}
_IGNORED_TEXT_PATTERN = (
    r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b"
)
"""Matches weekday names, ordinal suffixes and the "t" of "Sept"."""
_DATE_CODE_PATTERN = "%-?[YymbBdejFDsc]"
_TIME_CODE_PATTERN = "%-?[HIMSTRsc]"
_FIELD_DEFAULTS = {
    "%-?[YyFDsc]": ("%Y", "2000"),
    "%-?[mbBjFDsc]": ("%m", "1"),
    "%-?[dejFDsc]": ("%d", "1"),
    "%-?[HITRsc]": ("%H", "0"),
    "%-?[MTRsc]": ("%M", "0"),
}
"""For each field that Polars requires, maps a pattern for the codes that set the field to the code
and value that are added if a format has none of them."""
_MIN_GAP_RATIO = 10
"""An interval longer than this multiple of the median interval is a gap."""
_MAX_PLAUSIBLE_INTERVAL = 100 * DAY_SECONDS


class ParsedTimes(NamedTuple):
    """Times in seconds from an arbitrary origin, and the format assumed for ambiguous cells."""

    seconds: Floats
    assumed_format: str = ""


def parse_times(
    cells: pl.Series, dates: pl.Series | None, time_format: str | None, describe_cell: DescribeCell
) -> ParsedTimes:
    """Parse `cells` as timestamps or, if `dates` is not None, as times of day on those dates.

    `time_format` is a `strptime` format for the date, the time or both. Whatever it does not
    specify is detected.
    """
    has_date_codes = bool(re.search(_DATE_CODE_PATTERN, time_format or ""))
    has_time_codes = bool(re.search(_TIME_CODE_PATTERN, time_format or ""))
    if time_format and has_date_codes and has_time_codes:
        timestamps = cells if dates is None else dates + " " + cells
        return ParsedTimes(_parse_with_format(timestamps, time_format, describe_cell))
    if not time_format and dates is None and (seconds := _parse_iso(cells)) is not None:
        return ParsedTimes(seconds)
    two_field_match = re.fullmatch(r"(%M:%S|%H:%M)([.,]%f)?", time_format or "")
    if time_format and has_time_codes and not two_field_match:
        times = ParsedTimes(_parse_with_format(cells, time_format, describe_cell))
        dates = pl.repeat("", len(cells), eager=True) if dates is None else dates
    else:
        cells = _expand_iso_basic(cells.str.to_lowercase())
        inline_dates = _strip_time_of_day(cells)
        has_inline_date = inline_dates != ""
        if dates is not None and has_inline_date.any():
            raise _create_time_error(describe_cell(find_first_true(has_inline_date)))
        two_field_format = two_field_match[1] if two_field_match else None
        if not two_field_format and (dates is not None or inline_dates[0]):
            two_field_format = HOURS_AND_MINUTES
        times = _parse_time_of_day(cells, inline_dates, two_field_format, describe_cell)
        dates = inline_dates if dates is None else _strip_time_of_day(dates.str.to_lowercase())
    is_inconsistent = (dates == "") != (dates[0] == "")
    if is_inconsistent.any():
        raise _create_time_error(describe_cell(find_first_true(is_inconsistent)))
    if not dates[0]:
        unwrapped_seconds = _unwrap_times(times.seconds, times.assumed_format or time_format)
        return times._replace(seconds=unwrapped_seconds)
    if time_format and has_date_codes:
        return ParsedTimes(times.seconds + _parse_with_format(dates, time_format, describe_cell))
    return _add_dates(times.seconds, dates, describe_cell)


def _parse_iso(cells: pl.Series) -> Floats | None:
    """Parse ISO 8601 timestamps with Polars, which is faster than a regex, or return None."""
    for iso_format in _ISO_FORMATS:
        if cells.head(1).str.to_datetime(iso_format, strict=False).null_count() == 0:
            datetimes = cells.str.to_datetime(iso_format, time_unit="us", strict=False, cache=False)
            if not datetimes.null_count():
                return (datetimes.dt.epoch("us") / 1e6).to_numpy()
    return None


def _parse_with_format(cells: pl.Series, time_format: str, describe_cell: DescribeCell) -> Floats:
    """Parse `cells` with `time_format`, and return the seconds since the earliest one."""
    defaults = [
        default
        for pattern, default in _FIELD_DEFAULTS.items()
        if not re.search(pattern, time_format)
    ]
    full_format = "".join(f"{code}|" for code, _ in defaults) + time_format
    cells = "".join(f"{value}|" for _, value in defaults) + cells
    # Python's %f is a decimal fraction. The Polars equivalent is %.f, which includes the point.
    if fraction_match := re.search(r"([,:])%f", time_format):
        cells = cells.str.replace(rf"{fraction_match[1]}([0-9]+[^,:]*)$", ".$1")
    full_format = re.sub(r"[.,:]%f", "%.f", full_format)
    try:
        datetimes = cells.str.to_datetime(full_format, time_unit="us", strict=False)
    except pl.exceptions.PolarsError:
        raise InputError(f"`time_format={time_format!r}` is not a valid strptime format.") from None
    if datetimes.null_count():
        description = describe_cell(find_first_true(datetimes.is_null()))
        raise InputError(f"{description} does not match `time_format={time_format!r}`.")
    microseconds = datetimes.dt.epoch("us")
    return ((microseconds - microseconds.min()) / 1e6).to_numpy()


def _expand_iso_basic(cells: pl.Series) -> pl.Series:
    """Convert ISO 8601 basic format such as "20240313t120000z" to "20240313 12:00:00z"."""
    if not re.match(_ISO_BASIC_PATTERN, cells[0]):
        return cells
    return cells.str.replace(_ISO_BASIC_PATTERN, "$1 $2:$3:$4").str.replace(r":([^0-9]|$)", "$1")


def _strip_time_of_day(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_TIME_OF_DAY_PATTERN, " ").str.strip_chars()


def _parse_time_of_day(
    cells: pl.Series, dates: pl.Series, two_field_format: str | None, describe_cell: DescribeCell
) -> ParsedTimes:
    """Return the seconds since midnight in `cells`, with 0 for a cell that has only a date.

    `two_field_format` is the format of a cell such as "12:30", or None to infer it.
    """
    fields = cells.str.extract_groups(_TIME_OF_DAY_PATTERN).struct.unnest()
    hours, minutes, seconds, zone_hours, zone_minutes = (
        pl.col(name).cast(pl.Float64)
        for name in ("hours", "minutes", "seconds", "zone_hours", "zone_minutes")
    )
    fraction = pl.col("fraction").str.replace("[,:]", ".").cast(pl.Float64)
    is_invalid = fields.select(
        ((minutes > 59) | (seconds > 60)).fill_null(False) | (hours.is_null() & (dates == ""))
    ).to_series()
    if is_invalid.any():
        raise _create_time_error(describe_cell(find_first_true(is_invalid)))
    assumed_format = ""
    if fields["seconds"].is_null().all() and fields["meridiem"].is_null().all() and not dates[0]:
        assumed_format = two_field_format or _infer_two_field_format(fields, describe_cell)
    hours_24 = pl.coalesce(hours % 12 + 12 * (pl.col("meridiem") == "p"), hours)
    zone_offset = 3600 * zone_hours + 60 * zone_minutes.fill_null(0) * zone_hours.sign()
    # In the format minutes:seconds, the groups "hours" and "minutes" capture those two fields.
    is_minutes_and_seconds = seconds.is_null() & (
        fraction.is_not_null() | pl.lit(MINUTES_AND_SECONDS in (two_field_format, assumed_format))
    )
    local_seconds = 3600 * hours_24 + 60 * minutes + seconds.fill_null(0) + fraction.fill_null(0)
    total_seconds = fields.select(
        pl.when(is_minutes_and_seconds)
        .then(60 * hours + minutes + fraction.fill_null(0))
        .otherwise(local_seconds - zone_offset.fill_null(0))
    )
    return ParsedTimes(total_seconds.to_series().fill_null(0).to_numpy(), assumed_format)


def _infer_two_field_format(fields: pl.DataFrame, describe_cell: DescribeCell) -> str:
    """Return the format of cells such as "12:30": hours and minutes, or minutes and seconds."""
    first_fields = fields["hours"].cast(pl.Int64)
    if fields["fraction"].is_not_null().any() or (first_fields.diff() == -59).any():
        return MINUTES_AND_SECONDS
    is_ambiguous = first_fields > 24
    if is_ambiguous.any():
        raise InputError(
            f"{describe_cell(find_first_true(is_ambiguous))} could be hours and minutes, or "
            f"minutes and seconds. Set `time_format={HOURS_AND_MINUTES!r}` or "
            f"`time_format={MINUTES_AND_SECONDS!r}`."
        )
    return HOURS_AND_MINUTES


def _unwrap_times(seconds: Floats, time_format: str | None) -> Floats:
    """Unwrap `seconds` at midnight, or at each hour if `time_format` has no hour field."""
    cycle = 3600 if time_format and not re.search("%-?[HITR]", time_format) else DAY_SECONDS
    intervals = np.diff(seconds, prepend=seconds[0])
    # If a timer's range exceeds one cycle, a decrease is a reset and not a wraparound.
    is_wraparound = (intervals < -cycle / 2) & (np.ptp(seconds) <= cycle)
    return np.asarray(seconds + cycle * np.cumsum(is_wraparound))


def _add_dates(seconds: Floats, dates: pl.Series, describe_cell: DescribeCell) -> ParsedTimes:
    """Add the midnight of `dates` to `seconds`, inferring the order of day, month and year."""
    unique_dates = dates.unique(maintain_order=True).to_list()
    is_dotted = re.match(r"\d+\.\s?\d+\.", unique_dates[0])  # Dotted dates are never month-first.
    midnights_by_order = {
        order: _parse_dates(unique_dates, (*_UNAMBIGUOUS_FORMATS, *formats))
        for order, formats in _FORMATS_BY_DATE_ORDER.items()
        if not (is_dotted and order == "month first")
    }
    valid_orders = {
        order: midnights
        for order, midnights in midnights_by_order.items()
        if len(midnights) == len(unique_dates)
    }
    if not valid_orders:
        invalid_date = unique_dates[max(map(len, midnights_by_order.values()))]
        raise _create_time_error(describe_cell(find_first_true(dates == invalid_date)))
    # Orders that give equal intervals are equivalent, so a one-day log is never ambiguous.
    distinct_orders = {
        tuple(np.diff(midnights)): order for order, midnights in reversed(valid_orders.items())
    }
    times_by_order = {}
    for order, midnights in valid_orders.items():
        if order in distinct_orders.values():
            row_midnights = dates.replace_strict(unique_dates, midnights, return_dtype=pl.Float64)
            times_by_order[order] = seconds + row_midnights.to_numpy()
    order = _select_date_order(times_by_order, dates, describe_cell)
    is_order_irrelevant = len(distinct_orders) == 1 and len(valid_orders) > 1
    return ParsedTimes(times_by_order[order], "" if is_order_irrelevant else order)


def _select_date_order(
    times_by_order: dict[str, Floats], dates: pl.Series, describe_cell: DescribeCell
) -> str:
    """Return the date order with the fewest gaps and reversals.

    Raises InputError if another order has equally few and gives different runs.
    """
    if len(times_by_order) == 1:
        return next(iter(times_by_order))
    intervals = {order: np.diff(times) for order, times in times_by_order.items()}
    breaks = {order: _classify_intervals(values) for order, values in intervals.items()}
    min_break_count = min(map(np.count_nonzero, breaks.values()))
    best_order, *tied_orders = sorted(
        (order for order in times_by_order if np.count_nonzero(breaks[order]) == min_break_count),
        key=lambda order: float(np.ptp(times_by_order[order])),
    )
    for tied_order in tied_orders:
        # The length of a gap is irrelevant, because a new run begins after it.
        is_shared_break = breaks[best_order] * breaks[tied_order] == 1
        is_different = (intervals[best_order] != intervals[tied_order]) & ~is_shared_break
        if is_different.any():
            row = int(is_different.argmax()) + 1
            alternatives = " or ".join(
                f"`time_format={_build_date_format(order, dates[row])!r}`"
                for order in (best_order, tied_order)
            )
            raise InputError(
                f"{describe_cell(row)} could have the {best_order.split()[0]} or the "
                f"{tied_order.split()[0]} first. Set {alternatives}."
            )
    return best_order


def _classify_intervals(intervals: Floats) -> Floats:
    """Return 0 for each regular interval, 1 for a gap, and -1 for a reversal of direction."""
    nonzero_intervals = intervals[intervals != 0]
    if not nonzero_intervals.size:
        return np.zeros(len(intervals))
    median_interval = float(np.quantile(np.abs(nonzero_intervals), 0.5, method="lower"))
    is_gap = np.abs(intervals) > min(_MIN_GAP_RATIO * median_interval, _MAX_PLAUSIBLE_INTERVAL)
    return np.where(intervals * np.median(np.sign(nonzero_intervals)) < 0, -1.0, is_gap)


def _build_date_format(order: str, date: str) -> str:
    """Return the `strptime` format for `order`, with the separator and year length of `date`."""
    separator = re.findall(r"[-/.]|$", date)[0] or " "
    formats = _FORMATS_BY_DATE_ORDER[order]
    return formats[0 if re.search(r"\d{4}", date) else -1].replace(" ", separator)


def _parse_dates(dates: Iterable[str], formats: Iterable[str]) -> list[float]:
    """Return the midnight of each date, stopping at the first that matches none of `formats`."""
    midnights = []
    formats = list(formats)
    for date in dates:
        if (midnight := _parse_date(date, formats)) is None:
            break
        midnights.append(midnight)
    return midnights


def _parse_date(date: str, formats: list[str]) -> float | None:
    """Return the midnight of `date` in Unix seconds, or None if it matches none of `formats`.

    The matching format is moved to the front of `formats`, since the next date probably has it too.
    """
    if timedelta_match := re.fullmatch(r"(\d{1,9}) days?,?", date):  # The output of str(timedelta).
        return DAY_SECONDS * int(timedelta_match[1])
    normalized_date = " ".join(re.findall(r"[^\W_]+", re.sub(_IGNORED_TEXT_PATTERN, "", date)))
    for date_format in formats:
        with contextlib.suppress(ValueError):
            midnight = datetime.strptime(normalized_date, date_format)
            formats.insert(0, formats.pop(formats.index(date_format)))
            return (midnight - _EPOCH).total_seconds()
    return None


def _create_time_error(cell_description: str) -> InputError:
    return InputError(
        f"{cell_description} is not a time. Write seconds or a timestamp such as 2024-01-31 "
        "14:05:00, or set `time_format`. If the time is in another column, set `time_column`."
    )
