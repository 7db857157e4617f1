"""Tokenization of delimited text, with a general path in `csv` and a fast path in Polars.

The Polars reader does not report line numbers, and its behavior on malformed text is undefined.
It therefore receives only text that is verified to have one row per line.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

SPACES = " "
"""The delimiter that stands for any run of spaces or tabs."""
WIDE_SPACES = "  "
"""The delimiter that stands for a run of two or more spaces, so that a cell can contain one."""
DELIMITERS = (",", ";", "\t", "|", WIDE_SPACES, SPACES)
_CONTENT = re.compile(r"[^\s,;|].*")
_MAX_FAST_PATH_COLUMNS = 1000
"""The regular expression for a much wider row would be too large to compile."""


class Line(NamedTuple):
    """A line of text. `number` is 1-based. The offsets `start` and `end` exclude the line feed."""

    number: int
    start: int
    end: int
    text: str


def iterate_content_lines(text: str) -> Iterator[Line]:
    """Yield the lines of `text` that contain a character other than whitespace and delimiters."""
    line_number = 1
    end = 0
    while match := _CONTENT.search(text, end):
        line_number += text.count("\n", end, match.start())
        start = text.rfind("\n", 0, match.start()) + 1
        end = match.end()
        yield Line(line_number, start, end, text[start:end])


def parse_records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Return a strict `csv` reader over `lines`. A record with a quoted cell can span lines."""
    if delimiter == WIDE_SPACES:
        lines = (re.sub("  +", "\t", line.strip()) for line in lines)
        delimiter = "\t"
    elif delimiter == SPACES:
        lines = (line.strip().replace("\t", " ") for line in lines)
    # Spaces after a closing quote are padding, which a strict reader would reject.
    padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    lines = ((padding.sub('"', line) if '" ' in line else line) + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def iterate_lines(text: str, offset: int = 0) -> Iterator[str]:
    """Yield the lines of `text` from `offset`, lazily, unlike `str.split`."""
    while offset < len(text):
        end = text.find("\n", offset)
        end = len(text) if end < 0 else end
        yield text[offset:end]
        offset = end + 1


def split_cells(line: str, delimiter: str) -> list[str]:
    """Return the cells of `line`, or an empty list if its quoting is invalid for `delimiter`."""
    try:
        return next(parse_records([line], delimiter), [])
    except csv.Error:
        return []


def parse_well_formed_block(
    text: str, delimiter: str, column_count: int
) -> tuple[pl.DataFrame, pl.Series] | None:
    """Parse each line of `text` into `column_count` cells on the fast path.

    Returns the rows, and a mask of the lines that had fewer cells and were padded. Returns None if
    the general path is required, as for a line that is too long, empty, a comment or malformed.
    """
    if column_count > _MAX_FAST_PATH_COLUMNS:
        return None
    if delimiter in (SPACES, WIDE_SPACES):
        if '"' in text:
            return None
        lines = split_lines(text).str.strip_chars()
        if delimiter == WIDE_SPACES or "  " in text or "\t" in text:
            whitespace_pattern = "[ \t]+" if delimiter == SPACES else "  +"
            lines = lines.str.replace_all(whitespace_pattern, "\t")
            delimiter = "\t"
        text = lines.str.join("\n").item()
    if (frame := _parse_rectangular_block(text, delimiter, column_count)) is not None:
        return frame, pl.repeat(False, len(frame), eager=True)
    lines = split_lines(text)
    separator = f"\\x{ord(delimiter):02x}"
    cell_pattern = f'(?:[^"{separator}]*|"(?:[^" ][^"]*)?")'
    special_line_pattern = rf'^[\s"{separator}]*(?:$|#|\u{{feff}})'
    has_overlong_line = (lines.str.len_bytes() > csv.field_size_limit()).any()
    if has_overlong_line or lines.str.contains(special_line_pattern).any():
        return None
    cells_pattern = f"^{cell_pattern}(?:{separator}{cell_pattern})"
    is_short = ~lines.str.contains(f"{cells_pattern}{{{column_count - 1}}}{separator}*$")
    if not lines.filter(is_short).str.contains(f"{cells_pattern}{{0,{column_count - 1}}}$").all():
        return None
    return _read_cells(text.encode(), delimiter, column_count), is_short


def split_lines(text: str) -> pl.Series:
    return pl.Series([text]).str.split("\n").explode()


def _parse_rectangular_block(text: str, delimiter: str, column_count: int) -> pl.DataFrame | None:
    """Parse the most common kind of block, which is validated by counting bytes, or return None.

    `text` must have no quotes or comments. Every line must have `column_count` cells, and start
    with a printable ASCII character other than a space or `delimiter`.
    """
    if '"' in text or "#" in text or not text or text.endswith("\n"):
        return None
    data = text.encode()
    byte_array = np.frombuffer(data, np.uint8)
    line_starts = np.append(0, np.flatnonzero(byte_array == ord("\n")) + 1)
    first_bytes = byte_array[line_starts]
    has_content = (first_bytes > ord(" ")) & (first_bytes < 0x7F) & (first_bytes != ord(delimiter))
    delimiter_counts = np.add.reduceat(byte_array == ord(delimiter), line_starts, dtype=np.int32)
    has_overlong_line = np.diff(line_starts, append=len(byte_array)).max() > csv.field_size_limit()
    if has_overlong_line or not has_content.all() or (delimiter_counts != column_count - 1).any():
        return None
    return _read_cells(data, delimiter, column_count)


def _read_cells(data: bytes, delimiter: str, column_count: int) -> pl.DataFrame:
    return pl.read_csv(
        data,
        has_header=False,
        separator=delimiter,
        schema=dict.fromkeys(map(str, range(column_count)), pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
    )
