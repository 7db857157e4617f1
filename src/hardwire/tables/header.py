"""Detection of the delimiter, the header and the units rows in delimited text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hardwire.names import is_missing, normalize_name
from hardwire.tables.cells import is_date_or_time, is_number, is_sensor_error, is_value
from hardwire.tables.raw_table import MAX_COLUMNS, SAMPLE_ROW_COUNT
from hardwire.tables.tokenizer import Line, iterate_content_lines, split_cells
from hardwire.units import parse_unit

MAX_PREAMBLE_LINES = 100
"""The header search covers this many lines, excluding comments and empty lines."""
_MAX_PREAMBLE_CHARACTERS = 2**18
"""The search also stops after this many characters, which bounds its cost on a wide table."""
_MAX_UNIT_ROWS = 3
_MIN_VALUES_PER_TEXT_CELL = 4
"""A value column has more than this many numbers, dates or times per cell of other text."""


class Layout(NamedTuple):
    """The structure of a table's first lines."""

    delimiter: str
    first_line: Line
    """The header line or, if there is no header, the first data row."""
    header: list[str] | None
    unit_rows: list[list[str]]
    body_offset: int
    """The offset of the text that follows the header and the units rows."""
    sample_rows: list[list[str]]
    """The first data rows, which may differ in length."""


def detect_layout(
    text: str, expected_names: Sequence[str], delimiters: Sequence[str], header_row: int | None
) -> Layout | None:
    """Return the most plausible layout of `text`, or None if it contains no table.

    The candidates are the pairs of a line and one of `delimiters` that match the most
    `expected_names`. Ties are broken by how well the line fits the data below it. `header_row`
    overrides the search: it is the header's 1-based line number, or 0 if there is no header.
    """
    normalized_names = set(map(normalize_name, expected_names))
    text_names = {name for name in normalized_names if not name.isdecimal()}
    numeric_names = normalized_names - text_names
    has_numbered_columns = bool(numeric_names) or header_row == 0
    lines = _read_leading_lines(text, header_row, should_include_comment=not has_numbered_columns)
    line_indices = range(min(len(lines), 1 if header_row else MAX_PREAMBLE_LINES + 1))
    rows_by_delimiter = {
        delimiter: [_split_and_strip(line.text, delimiter) for line in lines]
        for delimiter in delimiters
    }
    match_counts = {}
    for index in line_indices:
        for delimiter in delimiters:
            cells = rows_by_delimiter[delimiter][index]
            if any(cells) and not _is_padding(lines[index].text, delimiter, delimiters):
                matches = text_names.intersection(map(normalize_name, filter(None, cells)))
                match_counts[index, delimiter] = len(matches)
    max_match_count = max(match_counts.values(), default=0)
    scored_layouts = []
    for (index, delimiter), match_count in match_counts.items():
        if match_count < max_match_count:
            continue
        line = lines[index]
        cells, *next_rows = rows_by_delimiter[delimiter][index:]
        value_columns = _find_value_columns(next_rows[1:][-SAMPLE_ROW_COUNT:] or next_rows)
        unit_rows = next_rows[: _count_unit_rows(next_rows, value_columns, text_names)]
        body_rows = next_rows[len(unit_rows) :]
        first_row = body_rows[0] if body_rows else cells
        if header_row is None:
            is_data_row = not match_count and _is_data_row(cells, first_row, has_numbered_columns)
        else:
            is_data_row = header_row == 0
        is_padding = _is_padding(lines[-1].text, delimiter, delimiters)
        nonempty_count = sum(map(bool, cells))
        # The criteria are compared lexicographically, and the highest score is selected.
        score = (
            not is_data_row and line.number == 1 and not numeric_names.isdisjoint(cells),
            len(cells) > 1 and not is_padding and _matches_value_columns(first_row, value_columns),
            len(cells) > 1 and nonempty_count <= len(first_row) <= len(cells) + 1,
            not has_numbered_columns or 2 * nonempty_count > len(cells),
            not has_numbered_columns and not any(map(is_number, cells)),
            len(first_row) == len(cells),
            -index,
            not any(";" in cell or "\t" in cell for cell in cells),
            -delimiters.index(delimiter),
        )
        if is_data_row:
            sample_rows = [cells, *next_rows][:SAMPLE_ROW_COUNT]
            layout = Layout(delimiter, line, None, [], line.start, sample_rows)
        else:
            body_offset = lines[index + len(unit_rows)].end + 1
            sample_rows = body_rows[:SAMPLE_ROW_COUNT]
            layout = Layout(delimiter, line, cells, unit_rows, body_offset, sample_rows)
        scored_layouts.append((score, layout))
    return max(scored_layouts, key=lambda pair: pair[0])[1] if scored_layouts else None


def _read_leading_lines(
    text: str, header_row: int | None, should_include_comment: bool
) -> list[Line]:
    """Return the lines of `text` that could be the header or the first data rows.

    If `should_include_comment` is true, a comment directly above the data is a header candidate.
    """
    lines: list[Line] = []
    comment = None
    character_count = 0
    for line in iterate_content_lines(text):
        uncommented_line = line._replace(text=line.text.lstrip(" ").removeprefix("#"))
        if header_row and not lines:
            if line.number > header_row:
                break
            if line.number == header_row:
                lines.append(uncommented_line)
        elif line.text.lstrip().startswith("#"):
            comment = uncommented_line if should_include_comment else None
        else:
            # NumPy and gnuplot write the header as a comment directly above the numbers.
            if comment and not lines and any(map(is_number, re.split(r"[\s,;|]", line.text))):
                lines.append(comment)
            lines.append(line)
            if len(lines) > 2:
                character_count += len(lines[-3].text)
            if (
                len(lines) > MAX_PREAMBLE_LINES + SAMPLE_ROW_COUNT
                or character_count > _MAX_PREAMBLE_CHARACTERS
            ):
                break
    return lines


def _split_and_strip(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells of `line`, keeping only enough to exceed `MAX_COLUMNS` by one."""
    return [cell.strip() for cell in split_cells(line, delimiter)[: MAX_COLUMNS + 1]]


def _is_padding(line: str, delimiter: str, delimiters: Sequence[str]) -> bool:
    """Return whether `delimiter` is spaces, and `line` also splits at another of `delimiters`."""
    alternatives = (other for other in delimiters if not other.startswith(" "))
    return delimiter.startswith(" ") and any(
        len(split_cells(line, alternative)) > 1 for alternative in alternatives
    )


def _find_value_columns(rows: Sequence[list[str]]) -> list[int]:
    """Return the indices of the columns of `rows` that are mostly numbers, dates or times."""
    scores: dict[int, int] = {}
    for row in rows:
        for index, cell in enumerate(row):
            scores.setdefault(index, 0)
            if is_value(cell):
                scores[index] += 1
            elif not is_missing(cell):
                scores[index] -= _MIN_VALUES_PER_TEXT_CELL
    return [index for index, score in scores.items() if score > 0]


def _matches_value_columns(row: list[str], value_columns: Sequence[int]) -> bool:
    """Return whether each cell of `row` in `value_columns` is a value or is missing."""
    cells = (row[index] for index in value_columns if index < len(row))
    return all(is_value(cell) or is_missing(cell) for cell in cells)


def is_unit(cell: str) -> bool:
    """Return whether `cell` is a recognized unit, or any text in brackets or parentheses."""
    return parse_unit(cell) is not None or bool(re.fullmatch(r"\[.*\]|\(.*\)", cell))


def _count_unit_rows(
    rows: list[list[str]], value_columns: Sequence[int], column_names: set[str]
) -> int:
    """Return how many leading `rows` contain units or other annotations instead of readings."""
    for index, row in enumerate(rows[: _MAX_UNIT_ROWS + 1]):
        cells = [row[column] for column in value_columns if column < len(row)]
        # "1" is the unit of a dimensionless quantity.
        has_readings = any(is_date_or_time(cell) or is_number(cell) for cell in set(cells) - {"1"})
        if (
            not has_readings
            and any(map(is_unit, cells))
            and column_names.isdisjoint(map(normalize_name, row))
        ):
            continue
        if any(map(is_value, cells)):
            return index
        later_cells = {
            (column, cell)
            for later_row in rows[index + 1 :]
            if later_row != row
            for column, cell in enumerate(later_row)
        }
        has_recurring_cell = any(
            (column, cell) in later_cells and not is_missing(cell)
            for column, cell in enumerate(row)
        )
        if (
            all(is_missing(cell) and cell != "-" for cell in cells)
            or any(map(is_sensor_error, cells))
            or column_names.intersection(map(normalize_name, row))
            or has_recurring_cell
        ):
            return index
    return 0


def _is_data_row(cells: list[str], next_row: list[str], has_numbered_columns: bool) -> bool:
    """Return whether `cells` are readings rather than column names.

    `has_numbered_columns` is true if the caller selected columns by number.
    """
    for cell, next_cell in zip(cells, next_row, strict=False):
        if is_number(next_cell) and not (is_number(cell) or is_missing(cell)):
            return False
    numeric_cells = {index: cell for index, cell in enumerate(cells) if is_number(cell)}
    # Consecutive integers are column names: 0, 1, 2 from pandas, or 1, 2, 3 from a user.
    if len(numeric_cells) > 2 and any(
        all(cell == str(index + offset) for index, cell in numeric_cells.items())
        for offset in (-1, 0, 1)
    ):
        return False
    return has_numbered_columns or bool(numeric_cells)
