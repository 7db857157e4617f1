"""Parsing of serial port captures: Arduino Serial Monitor timestamps, and name:value lines."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire.errors import InputError
from hardwire.names import normalize_name
from hardwire.tables.dataframes import open_columns
from hardwire.tables.footer import is_truncated
from hardwire.tables.raw_table import SAMPLE_ROW_COUNT, RawTable, compute_max_rows
from hardwire.tables.tokenizer import iterate_lines, split_lines
from hardwire.units import DAY_SECONDS, round_within_tolerance

_SAMPLE_LINE_COUNT = 100
_SAMPLE_CHARACTERS = 2**16
_MAX_SAMPLE_LINE_LENGTH = 1000
_MONITOR_PREFIX_PATTERN = r"^(\d\d):(\d\d):(\d\d\.\d{3}) ->(?: |$)"
_ARRIVAL_JITTER_SECONDS = 0.1
"""The monitor timestamps lines as the host delivers them, in bursts up to about this far apart."""
_MIN_UNIFORM_FRACTION = 0.9
"""Arrival times are not smoothed if this fraction of the intervals is close to the median."""
_RARE_NAME_FRACTION = 0.1
"""A name is rare if its count is at most this fraction of the most frequent name's count."""

_WORD_PATTERN = r"[^\W\d][\w.\[\]/-]*"
_UNIT_PATTERN = r"(?: ?\([^()\s]+\))?"
_LABEL_PATTERN = (
    # After a separator, a name can have several words. After one space, the first could be a unit.
    r"(?:^[\s>]*|\s*(?:[,;|\t]|\s-\s)\s*|\s\s+)"
    rf"({_WORD_PATTERN}(?: {_WORD_PATTERN}| \d{{1,2}})*{_UNIT_PATTERN}) ?[:=]\s*"
    rf"|\s({_WORD_PATTERN}{_UNIT_PATTERN}) ?[:=]\s*"
)
_TIME_OF_DAY_PATTERN = r"\d:\d\d"
_DUAL_UNIT_PATTERN = r"^([-0-9.]+ ?[^\s0-9.]{1,4})\s+[-0-9.]+ ?[^\s0-9.]{1,4}$"
"""Matches a reading that is printed in two units, as in "20.0°C 68.0°F"."""


def strip_monitor_prefixes(text: str) -> tuple[str, NDArray[np.float64] | None]:
    """Return `text` without prefixes such as "14:00:01.120 -> ", and each line's time in seconds.

    Unless most of the first lines have a prefix, `text` is unchanged and the times are None.
    """
    sample_lines = _get_sample_lines(text)
    prefix_count = sum(bool(re.match(_MONITOR_PREFIX_PATTERN, line)) for line in sample_lines)
    if 2 * prefix_count <= len(sample_lines):
        return text, None
    lines = split_lines(text)
    fields = lines.str.extract_groups(_MONITOR_PREFIX_PATTERN).struct.unnest()
    hours, minutes, seconds = fields.cast(pl.Float64)
    timestamps = (3600 * hours + 60 * minutes + seconds).forward_fill().backward_fill().to_numpy()
    times = np.unwrap(timestamps, period=DAY_SECONDS)
    return lines.str.replace(_MONITOR_PREFIX_PATTERN, "").str.join("\n").item(), times


def smooth_arrival_times(times: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return uniformly spaced times for rows that were sent periodically but arrived in bursts.

    The period is the least-squares slope over the longest segment without a gap. Any other `times`
    are returned unchanged.
    """
    intervals = np.diff(times)
    if len(intervals) < 2:
        return times
    median_interval = np.median(intervals)
    deviations = np.abs(intervals - median_interval)
    if np.mean(deviations < median_interval / 2) >= _MIN_UNIFORM_FRACTION:
        return times
    is_gap = deviations > 2 * _ARRIVAL_JITTER_SECONDS
    segment = max(np.split(times, np.flatnonzero(is_gap) + 1), key=len)
    if len(segment) < 3:
        return times
    indices = np.arange(len(segment))
    period = float(np.polyfit(indices, segment - segment[0], 1)[0])
    residuals = segment - period * indices
    if period <= 0 or np.ptp(residuals) > 2 * _ARRIVAL_JITTER_SECONDS:
        return times
    # The period is rounded to the fewest digits within three standard errors of the slope.
    tolerance = 3 * residuals.std() / indices.std() / len(segment) ** 0.5 + 1e-9 * period
    smoothed_intervals = np.where(is_gap, intervals, round_within_tolerance(period, tolerance))
    return np.concatenate([[0.0], np.cumsum(smoothed_intervals)])


def is_name_value_text(text: str, expected_names: Sequence[str]) -> bool:
    """Return whether `text` consists mostly of lines such as "air:19.5,heater:1".

    The result is false if `expected_names` refer to a header line or to column numbers instead.
    """
    lines = _get_sample_lines(text)
    names_by_line = [_find_names(line) for line in lines]
    name_counts = Counter(name for names in names_by_line for name in set(names))
    recurring_names = {name for name, count in name_counts.items() if count > 1 or len(lines) == 1}
    labeled_line_count = sum(not recurring_names.isdisjoint(names) for names in names_by_line)
    if 2 * labeled_line_count <= len(lines):
        return False
    normalized_names = set(map(normalize_name, recurring_names))
    if not normalized_names.isdisjoint(map(normalize_name, expected_names)):
        return True
    unlabeled_text = normalize_name(
        " ".join(line for line, names in zip(lines, names_by_line, strict=True) if not names)
    )
    return not any(
        normalize_name(name) in unlabeled_text or name.isdecimal() for name in expected_names
    )


def open_name_value_text(source: str, text: str) -> RawTable:
    """Convert the name:value lines in `text` to a table with one column per name.

    Each line is one row. If no line has all the names, a row extends until its first name recurs.
    """
    pairs = _drop_status_messages(_extract_pairs(text))
    if pairs.is_empty():
        raise InputError(f"{source}: no line begins with a name and a value, as in air:19.5.")
    name_count = pairs["name"].n_unique()
    row_id = pl.col("line")
    is_row_start_known = True
    if name_count > pairs.group_by("line").len()["len"].to_numpy().max():
        first_name, is_row_start_known = _find_first_name(pairs)
        row_id = (pl.col("name") == first_name).cum_sum()
    pairs = pairs.with_columns(row=row_id).filter(pl.col("row") > 0)
    duplicates = pairs.filter(~pl.struct("row", "name").is_first_distinct())
    if duplicates.height:
        raise InputError(
            f'{source}, line {duplicates["line"][0]}: "{duplicates["name"][0]}" appears twice in '
            "one row. Write each row on a separate line, as comma-separated pairs with distinct "
            "names."
        )
    rows = pairs.group_by("row", maintain_order=True).agg(pl.col("line").first(), size=pl.len())
    if len(rows) > compute_max_rows(len(text), name_count):
        raise InputError(f"{source}: most rows contain only a few of the {name_count:,} names.")
    frame = pairs.pivot("name", index="row", values="value").drop("row")
    line_numbers = rows["line"].to_numpy().astype(np.int64)
    row_sizes = rows["size"].to_numpy()
    is_last_row_incomplete = len(rows) > 1 and row_sizes[-1] < row_sizes[:-1].min()
    if is_last_row_incomplete and not is_row_start_known:
        raise InputError(
            f"{source}, line {line_numbers[-1]}: either this row is incomplete, or rows do not "
            f'begin with "{pairs["name"][0]}" and the first row is incomplete. Delete the '
            "incomplete row."
        )
    if not is_last_row_incomplete and not text.endswith("\n"):
        column = frame[pairs["name"][-1]].head(-1).drop_nulls().tail(SAMPLE_ROW_COUNT)
        is_last_row_incomplete = is_truncated(pairs["value"][-1], column.to_list())
    row_count = len(rows) - 1 if is_last_row_incomplete else len(rows)
    raw_table = open_columns(source, frame.head(row_count).get_columns(), line_numbers[:row_count])
    raw_table.settings["layout"] = "name:value"
    if is_last_row_incomplete:
        location = raw_table.format_location(line_numbers[-1])
        raw_table.add_note(f"{location}: skipped an incomplete last row.")
    nonempty_line_count = split_lines(text).str.contains(r"\S").sum()
    if skipped_count := nonempty_line_count - pairs["line"].n_unique():
        raw_table.add_note(f"{source}: skipped {skipped_count:,} line(s) that belong to no row.")
    return raw_table


def _drop_status_messages(pairs: pl.DataFrame) -> pl.DataFrame:
    """Drop each rare name that occurs once, or that precedes the data as start-up messages do."""
    count = pl.len().over("name")
    is_common = count > _RARE_NAME_FRACTION * count.max()
    is_before_data = pl.col("line").min().over("name") < pl.col("line").filter(is_common).min()
    return pairs.filter(is_common | ((count > 1) & ~is_before_data))


def _find_first_name(pairs: pl.DataFrame) -> tuple[str, bool]:
    """Return the name that begins a multi-line row, and whether a separator line confirms it."""
    is_after_separator = pl.col("line").diff().fill_null(pl.col("line")) > 1
    names = pairs.filter(is_after_separator)["name"]
    if names.is_empty():
        return pairs["name"][0], False
    return Counter(names.head(_SAMPLE_LINE_COUNT)).most_common(1)[0][0], True


def _find_names(line: str) -> list[str]:
    """Return the names in `line`, or an empty list if it does not begin with a name:value pair."""
    matches = list(re.finditer(_LABEL_PATTERN, line))
    if not matches or matches[0].start():
        return []
    # In "Thu Mar 14 23:59" and "on 12:30", the colon is part of a time.
    text_at_colon = line[max(line.find(":") - 1, 0) :]
    if " " in (matches[0][1] or "") and re.match(_TIME_OF_DAY_PATTERN, text_at_colon):
        return []
    return [match[1] or match[2] for match in matches]


def _extract_pairs(text: str) -> pl.DataFrame:
    """Return one row per name:value pair, with the columns "line" (1-based), "name" and "value"."""
    # Each name is enclosed in the ASCII record and unit separators, and the line is split at them.
    delimited_text = pl.col("text").str.replace_all(_LABEL_PATTERN, "\x1e${1}${2}\x1f")
    return (
        pl.DataFrame({"text": split_lines(text)})
        .with_row_index("line", offset=1)
        .with_columns(delimited_text.str.split("\x1e"))
        .filter(pl.col("text").list.first() == "")
        .explode("text")
        .select(
            "line", pl.col("text").str.splitn("\x1f", 2).struct.rename_fields(["name", "value"])
        )
        .unnest("text")
        .drop_nulls()
        .with_columns(
            pl.col("value").str.strip_chars(" \t,;|").str.replace(_DUAL_UNIT_PATTERN, "$1")
        )
    )


def _get_sample_lines(text: str) -> list[str]:
    """Return the first non-empty lines of `text`, with bounded count and length."""
    lines = filter(str.strip, iterate_lines(text[:_SAMPLE_CHARACTERS]))
    return [line[:_MAX_SAMPLE_LINE_LENGTH] for line in itertools.islice(lines, _SAMPLE_LINE_COUNT)]
