"""Conversion of delimited text, including hand-edited files and spreadsheet exports, to rows."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from hardwire.errors import InputError
from hardwire.tables.cells import find_first_true, is_number
from hardwire.tables.dialect import Dialect
from hardwire.tables.footer import classify_footer, is_truncated
from hardwire.tables.header import Layout, detect_layout, is_unit
from hardwire.tables.raw_table import Block, RawTable, compute_max_rows
from hardwire.tables.tokenizer import (
    DELIMITERS,
    SPACES,
    WIDE_SPACES,
    iterate_content_lines,
    iterate_lines,
    parse_records,
    parse_well_formed_block,
    split_cells,
)

MAX_LINE_LENGTH = 4_000_000
_BLOCK_CHARACTERS = 2**20
_BLOCK_REFERENCE_COLUMNS = 16
"""The divisor of the block size increases by 1 for each multiple of this column count."""
_MAX_FOOTER_LINES = 10
_ROW_COUNT_WINDOW_CHARACTERS = 2**16
"""Footer detection counts the data rows only in this many leading characters."""
_DELIMITER_NAMES = {"\t": "tab", SPACES: "space", WIDE_SPACES: "space"}


@dataclass(kw_only=True)
class DelimitedTable(RawTable):
    """A table that is parsed from `text` on demand.

    If `reload_text` is set, `text` can be released and is then reloaded when required.
    """

    text: str
    layout: Layout
    reload_text: Callable[[], str] | None = None
    _text_length: int | None = None

    def release_memory(self) -> None:
        if self.reload_text and self.text:
            self._text_length = len(self.text)  # A logger may still be appending to the file.
            self.text = ""

    def iterate_blocks(self, column_indices: Sequence[int]) -> Iterator[Block]:
        if not self.text and self.reload_text:
            self.text = self.reload_text()[: self._text_length]
        unit_cells = [cell for row in self.layout.unit_rows for cell in row]
        if self.has_ambiguous_empty_rows and unit_cells and not any(map(is_unit, unit_cells)):
            raise InputError(
                f"{self.format_location(self.header_line + 1)}: this could be a row of units or "
                "of missing readings. Delete it, enclose its units in brackets, or write NA for "
                "missing readings."
            )
        row_count = 0
        for line_numbers, columns in _BlockReader(self).iterate_blocks(column_indices):
            row_count += len(line_numbers)
            if row_count > self.max_row_count:
                raise InputError(
                    f"{self.source}: most rows have far fewer cells than the header's "
                    f"{len(self.header):,}. Check `delimiter` and `header_row`."
                )
            yield line_numbers, columns
        if not row_count:
            raise InputError(
                f"{self.source}: no rows below the header on {self.line_label} {self.header_line}."
            )

    def drop_incomplete_last_line(self, is_recording: bool) -> None:
        if not (last_lines := self._get_last_lines()):
            return
        offset, previous_cells, cells = last_lines
        has_line_break = self.text.endswith("\n")
        if has_line_break and not is_recording:
            return
        rows = [*self.layout.sample_rows[:-1], previous_cells]
        is_incomplete = len(cells) < min(len(self.header), *map(len, rows))
        if not is_incomplete and not has_line_break and cells and is_recording:
            column = [row[len(cells) - 1] for row in rows if len(row) == len(cells)]
            is_incomplete = is_truncated(cells[-1], column)
        if is_incomplete:
            self._truncate_text(offset, "an incomplete last line")

    def drop_footer(self) -> None:
        """Drop up to `_MAX_FOOTER_LINES` trailing lines of totals or free text."""
        for _ in range(_MAX_FOOTER_LINES):
            if not (last_lines := self._get_last_lines()):
                return
            offset, _, cells = last_lines
            window_end = min(offset, self.layout.body_offset + _ROW_COUNT_WINDOW_CHARACTERS)
            row_count = self.text.count("\n", self.layout.body_offset, window_end)
            footer_type = classify_footer(cells, self.sample_rows[: max(row_count // 2, 1)])
            if not footer_type:
                return
            self._truncate_text(offset, f"a line of {footer_type}")

    def _get_last_lines(self) -> tuple[int, list[str], list[str]] | None:
        """Return the last non-empty line's offset, the previous line's cells, and its own cells.

        Returns None if that line is the first row, a comment, or the end of a quoted cell.
        """
        end = self._find_content_end(len(self.text))
        offset = self.text.rfind("\n", 0, end) + 1
        previous_end = self._find_content_end(offset)
        if (
            previous_end <= self.layout.body_offset
            or self.text.count('"', self.layout.body_offset, offset) % 2
        ):
            return None
        previous_line = next(iterate_lines(self.text, self.text.rfind("\n", 0, previous_end) + 1))
        last_line = next(iterate_lines(self.text, offset))
        if last_line.lstrip().startswith("#"):
            return None
        previous_cells, cells = (
            [cell.strip() for cell in split_cells(line, self.delimiter)]
            for line in (previous_line, last_line)
        )
        return offset, previous_cells, cells

    def _find_content_end(self, end: int) -> int:
        """Return the length of `text[:end]` without trailing whitespace and delimiters.

        The text is scanned in windows, because stripping all of it would copy it.
        """
        for start in reversed(range(0, end, _BLOCK_CHARACTERS)):
            window = self.text[start : min(start + _BLOCK_CHARACTERS, end)]
            if content := window.rstrip(f" \t\n{self.delimiter}"):
                return start + len(content)
        return 0

    def _truncate_text(self, offset: int, description: str) -> None:
        """Remove the lines from `offset` onward, and add a note that includes `description`."""
        line_number = self.text.count("\n", 0, offset) + 1
        self.add_note(f"{self.format_location(line_number)}: skipped {description}.")
        self.text = self.text[: self.text.find("\n", self._find_content_end(offset)) + 1]


class _BlockReader:
    """The state of one sequential pass over the rows of a DelimitedTable."""

    def __init__(self, table: DelimitedTable) -> None:
        self._table = table
        self._offset = table.layout.body_offset
        self._line_number = table.text.count("\n", 0, self._offset)  # The last line consumed.
        # A row is short only if it omits a cell up to the last named column.
        self._required_cell_count = max(i for i, name in enumerate(table.header, 1) if name)
        # An ambiguous empty row is an error only if a data row follows it.
        self._first_ambiguous_line = 0
        self._empty_row_count = 0
        self._short_row_count = 0
        self._first_short_line = 0

    def iterate_blocks(self, column_indices: Sequence[int]) -> Iterator[Block]:
        table = self._table
        text = table.text
        # Wide tables use smaller blocks, so that padded rows use about as much memory as full ones.
        block_size = _BLOCK_CHARACTERS // (1 + len(table.header) // _BLOCK_REFERENCE_COLUMNS)
        while self._offset < len(text):
            end = text.find("\n", self._offset + block_size)
            if end < 0:
                end = len(text) - 1 if text.endswith("\n") else len(text)
            block = text[self._offset : end]
            if not block.strip("\n") and not table.has_ambiguous_empty_rows:
                self._offset = end + 1
                self._line_number += len(block) + 1
            elif (frame := self._parse_block(block)) is not None:
                columns = [frame.to_series(index).fill_null("") for index in column_indices]
                yield np.arange(len(frame)) + self._line_number + 1, columns
                self._offset = end + 1
                self._line_number += len(frame)
            elif numbered_rows := list(self._iterate_rows(end)):
                line_numbers, rows = zip(*numbered_rows, strict=True)
                columns = [pl.Series([row[index] for row in rows]) for index in column_indices]
                yield np.array(line_numbers), columns
        if self._empty_row_count:
            table.add_note(
                f"{table.source}: skipped {self._empty_row_count} row(s) of empty cells."
            )
        if self._short_row_count:
            table.add_note(
                f"{table.format_location(self._first_short_line)}: {self._short_row_count:,} "
                "row(s), starting with this one, omit trailing cells, which are treated as missing."
            )

    def _parse_block(self, text: str) -> pl.DataFrame | None:
        """Parse `text` on the fast path, or return None if it requires `_iterate_rows`."""
        table = self._table
        cell_count = self._required_cell_count
        if self._first_ambiguous_line:
            return None
        if not (result := parse_well_formed_block(text, table.delimiter, cell_count)):
            return None
        frame, is_short = result
        last_name = table.header[cell_count - 1]
        if table.header_line and (frame.to_series(-1).str.strip_chars() == last_name).any():
            return None  # The block may contain a repeated header.
        if is_short.any():
            first_short_line = self._line_number + 1 + find_first_true(is_short)
            self._record_short_rows(first_short_line, int(is_short.sum()))
        padding = (pl.lit("").alias(str(i)) for i in range(cell_count, len(table.header)))
        return frame.with_columns(padding) if cell_count < len(table.header) else frame

    def _record_short_rows(self, line_number: int, row_count: int) -> None:
        table = self._table
        if table.delimiter.startswith(" "):
            raise InputError(
                f"{table.format_location(line_number)}: the row has fewer than "
                f"{self._required_cell_count} cells, and with space delimiters the omitted cell is "
                "ambiguous. Write NA for a missing reading."
            )
        self._first_short_line = self._first_short_line or line_number
        self._short_row_count += row_count

    def _iterate_rows(self, end: int) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and padded cells of each data row that starts by offset `end`."""
        table = self._table
        column_count = len(table.header)
        has_ambiguous_empty_rows = table.has_ambiguous_empty_rows
        for line_number, line, cells in self._iterate_records(end):
            # A quoted empty cell, which pandas writes in a one-column table, denotes a data row.
            if not any(map(str.strip, cells)) and not (has_ambiguous_empty_rows and '"' in line):
                if len(cells) > 1:
                    self._empty_row_count += 1
                if has_ambiguous_empty_rows and (len(cells) > 1 or self._required_cell_count == 1):
                    self._first_ambiguous_line = self._first_ambiguous_line or line_number
                continue
            if self._first_ambiguous_line:
                raise InputError(
                    f"{table.format_location(self._first_ambiguous_line)}: this row is empty. If "
                    "its readings are missing, write NA in each cell. Otherwise, delete it."
                )
            if self._detect_repeated_header(line_number, cells):
                continue
            if len(cells) != column_count:
                if "".join(cells[column_count:]).strip():
                    raise InputError(
                        f"{table.format_location(line_number)}: {len(cells)} cell(s), but the "
                        f"{'header' if table.header_line else 'first row'} has {column_count}. "
                        "Quote any cell that contains the delimiter, or set `delimiter`."
                    )
                if len(cells) < self._required_cell_count:
                    self._record_short_rows(line_number, 1)
                cells = (cells + [""] * column_count)[:column_count]
            yield line_number, cells

    def _detect_repeated_header(self, line_number: int, cells: list[str]) -> bool:
        """Return whether `cells` repeat the header or a units row, as after a logger restart.

        The `line_number` of a repeated header is added to the table's `repeated_header_lines`.
        """
        table = self._table
        if not table.header_line:
            return False
        if cells[0].strip() != table.header[0] and not table.repeated_header_lines:
            return False
        stripped_cells = [cell.strip() for cell in cells]
        if stripped_cells == table.header and not all(map(is_number, stripped_cells)):
            table.repeated_header_lines.add(line_number)
            return True
        return stripped_cells in table.layout.unit_rows

    def _iterate_records(self, end: int) -> Iterator[tuple[int, str, list[str]]]:
        """Yield the line number, first line and cells of each record starting by offset `end`."""
        record_line_number = 0  # This is 0 between records.
        record_first_line = ""

        def consume_lines() -> Iterator[str]:
            nonlocal record_line_number, record_first_line
            for line in iterate_lines(self._table.text, self._offset):
                if not record_line_number and self._offset > end:
                    return
                self._offset += len(line) + 1
                self._line_number += 1
                if not record_line_number and not self._is_comment(line):
                    record_line_number = self._line_number
                    record_first_line = line
                if record_line_number:
                    yield line

        try:
            for cells in parse_records(consume_lines(), self._table.delimiter):
                yield record_line_number, record_first_line, cells
                record_line_number = 0
        except csv.Error:
            raise InputError(
                f"{self._table.format_location(record_line_number)}: a quote is never closed, "
                "text follows a closing quote, or a cell has more than "
                f"{csv.field_size_limit()} characters."
            ) from None

    def _is_comment(self, line: str) -> bool:
        """Return whether `line` is a comment. Raises InputError if it could also be a data row."""
        if "#" not in line:
            return False
        table = self._table
        text = line.lstrip()
        if not text.startswith("#"):
            return False
        if re.match(r"#(N/A|[A-Z/0]+[!?])", text):  # A spreadsheet error value, such as #DIV/0!
            return False
        if text[1:2] not in " #" and len(split_cells(text, table.delimiter)) == len(table.header):
            raise InputError(
                f"{table.format_location(self._line_number)}: this could be a comment or a row. "
                "Add a space after the # of a comment, or quote a cell that begins with #."
            )
        return True


def open_delimited(
    source: str,
    text: str,
    expected_names: Sequence[str],
    dialect: Dialect,
    line_label: str = "line",
) -> DelimitedTable:
    """Locate the table in `text`, whose line endings must be line feeds.

    `expected_names` are column names that help to detect the header. `line_label` is the noun that
    precedes a line number in messages.
    """
    delimiters: Sequence[str]
    if dialect.delimiter is None:
        delimiters = DELIMITERS
    elif dialect.delimiter == SPACES:
        delimiters = (WIDE_SPACES, SPACES)
    else:
        delimiters = (dialect.delimiter,)
    layout = detect_layout(text, expected_names, delimiters, dialect.header_row)
    if not layout:
        condition = f" with `header_row={dialect.header_row}`" if dialect.header_row else ""
        raise InputError(
            f"{source}: no table found{condition}. Expected a line of column names, then rows."
        )
    header = layout.header or [str(i + 1) for i in range(len(layout.sample_rows[0]))]
    column_count = len(header)
    row_limit = compute_max_rows(len(text), sum(map(bool, header)))
    table = DelimitedTable(
        source=source,
        header=header,
        sample_rows=[(row + [""] * column_count)[:column_count] for row in layout.sample_rows],
        header_line=layout.first_line.number if layout.header else 0,
        max_row_count=min(text.count("\n") + 1, row_limit),
        line_label=line_label,
        delimiter=layout.delimiter,
        dialect=dialect,
        units=dict(enumerate(layout.unit_rows[0])) if layout.unit_rows else {},
        text=text,
        layout=layout,
    )
    table.settings["delimiter"] = _DELIMITER_NAMES.get(layout.delimiter, f'"{layout.delimiter}"')
    table.settings["header row"] = str(table.header_line or "none")
    if layout.unit_rows:
        table.settings["units row"] = str(table.header_line + 1)
    if dialect.header_row is None:
        _check_preamble(table)
    table.drop_footer()
    return table


def _check_preamble(table: DelimitedTable) -> None:
    """Add a note about any text above `table`, and raise InputError if it contains a data row."""
    first_line = table.layout.first_line
    line_type = "header" if table.header_line else "first row"
    table_start = f"the {line_type} on {table.line_label} {first_line.number}"
    for line in iterate_content_lines(table.text[: first_line.start]):
        cells = split_cells(line.text, table.delimiter)
        # A serial capture can begin in the middle of a line, so line 1 may be a fragment.
        is_complete = len(cells) == len(table.header) or (not table.header_line and line.number > 1)
        if cells and is_complete and all(map(is_number, cells)):
            raise InputError(
                f"{table.format_location(line.number)}: found a data row above {table_start}. "
                "Delete it, or set `header_row`."
            )
        if not line.text.lstrip().startswith("#"):
            table.add_note(f"{table.source}: skipped the text above {table_start}.")
    if table.header_line and all(is_number(name) for name in table.header if name):
        table.add_note(
            f"{table.format_location(table.header_line)}: interpreted these numbers as column "
            "names. If they are readings, set `header_row=0`."
        )


def validate_line_lengths(source: str, text: str) -> None:
    """Raise InputError if a line of `text` is longer than `MAX_LINE_LENGTH`."""
    offset = 0
    while len(text) - offset > MAX_LINE_LENGTH:
        end = text.rfind("\n", offset, offset + MAX_LINE_LENGTH + 1)
        if end < 0:
            raise InputError(
                f"{source}, line {text.count('\n', 0, offset) + 1}: longer than the limit of "
                f"{MAX_LINE_LENGTH:,} characters. Write each row on a separate line."
            )
        offset = end + 1
