"""Named table columns, parsed as numbers or symbols, with line numbers for error messages."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire.errors import InputError, suggest_names
from hardwire.names import NameIndex, is_missing
from hardwire.tables.cells import (
    THOUSANDS_SEPARATOR_PATTERN,
    find_first_true,
    find_unambiguous_decimal_marks,
    match_numbers,
    normalize_numbers,
)
from hardwire.tables.dialect import DETECTED, Dialect
from hardwire.tables.quantities import Quantities, split_units
from hardwire.tables.raw_table import LineNumbers, RawTable
from hardwire.tables.reader import open_raw_table

MAX_QUOTED_CHARACTERS = 40
"""A cell is truncated to this length in messages."""


@dataclass
class Table:
    """Selected columns of a RawTable, keyed by the names that the caller requested."""

    raw_table: RawTable
    column_indices: dict[str, int]
    line_numbers: LineNumbers
    """The line number of each row in the file."""
    text_columns: dict[str, pl.Series]
    float_columns: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    """The columns that parsed directly as floats, which use half the memory of their text. The
    text is reloaded on demand."""
    float_decimal_marks: set[str] = field(default_factory=set)
    """The unambiguous decimal marks that were found while parsing `float_columns`."""
    _number_cache: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    _quantity_cache: dict[str, Quantities] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def notes(self) -> list[str]:
        """The warnings about content that was skipped or not recognized."""
        return self.raw_table.notes

    def format_location(self, row: int) -> str:
        """Return the source and line number of the row at index `row`, as a message prefix."""
        return self.raw_table.format_location(self.line_numbers[row])

    def describe_cell(self, row: int, name: str) -> str:
        """Return the location and text of the cell at `row` in column `name`, for a message."""
        cell = self.get_cells(name)[int(row)]
        return f'{self.format_location(row)}, column "{name}": {cell[:MAX_QUOTED_CHARACTERS]!r}'

    def get_cells(self, name: str) -> pl.Series:
        """Return column `name` as stripped text."""
        if name not in self.text_columns:
            column_indices = {name: self.column_indices[name]}
            self.text_columns |= _read_text_columns(self.raw_table, column_indices)
        return self.text_columns[name]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Return column `name` as floats, with NaN for missing values."""
        if name in self.float_columns:
            return self.float_columns[name]
        if name not in self._number_cache:
            self._number_cache[name] = self._parse_numbers(name)
        return self._number_cache[name]

    def _parse_numbers(self, name: str) -> NDArray[np.float64]:
        quantities = self.get_quantities(name)
        cells = normalize_numbers(quantities.numbers)
        decimal_mark = self._infer_decimal_mark(name, cells)
        settings = self.raw_table.settings
        if "decimal" not in settings and cells.str.contains(decimal_mark, literal=True).any():
            settings["decimal"] = f'"{decimal_mark}"'
        grouping_mark = "," if decimal_mark == "." else "."
        cells = cells.str.replace_all(f"{THOUSANDS_SEPARATOR_PATTERN}|[{grouping_mark}]", "")
        values = cells.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64)
        return (values if quantities.factors is None else values * quantities.factors).to_numpy()

    def get_quantities(self, name: str) -> Quantities:
        """Return the text of column `name`, with any unit separated from the numbers."""
        if name not in self._quantity_cache:
            self._quantity_cache[name] = split_units(
                self.get_cells(name), lambda row: self.describe_cell(row, name)
            )
        return self._quantity_cache[name]

    def get_unit(self, name: str) -> str:
        """Return the unit in the cells of column `name`, or an empty string if there is none."""
        return "" if name in self.float_columns else self.get_quantities(name).unit

    def symbols(self, name: str, known: Sequence[str]) -> NDArray[np.float64]:
        """Return column `name` as indices into `known`, with NaN for missing or unknown symbols."""
        cells = self.get_cells(name)
        symbol_index = NameIndex(known)
        codes = {}
        unknown_symbols = []
        for cell in cells.unique(maintain_order=True):
            indices = symbol_index.find_indices(cell)
            if len(indices) > 1:
                alternatives = " or ".join(f'"{known[index]}"' for index in indices)
                row = find_first_true(cells == cell)
                raise InputError(f"{self.describe_cell(row, name)} could be {alternatives}.")
            if not indices and not is_missing(cell):
                unknown_symbols.append(cell)
            codes[cell] = float(indices[0]) if indices else np.nan
        if unknown_symbols:
            is_unknown = cells.is_in(unknown_symbols)
            self.raw_table.add_note(
                f"{self.describe_cell(find_first_true(is_unknown), name)} is an unknown symbol "
                f"and is treated as missing ({is_unknown.sum()} such cell(s))."
                f"{suggest_names(unknown_symbols[0], known)}"
            )
        return cells.replace_strict(codes, return_dtype=pl.Float64).to_numpy()

    def _infer_decimal_mark(self, name: str, cells: pl.Series) -> str:
        """Return the decimal mark of column `name`, from its `cells` or else from other columns.

        Raises InputError if a cell is not a number, or if the mark is inconsistent or ambiguous.
        """
        masks = match_numbers(cells)
        is_text = ~(masks["."] | masks[","])
        if is_text.any():
            raise InputError(
                f"{self.describe_cell(find_first_true(is_text), name)} is not a number. Write a "
                "number, or NA if the reading is missing."
            )
        valid_marks = [mark for mark in ".," if masks[mark].all()]
        dialect = self.raw_table.dialect
        if dialect.decimal in valid_marks:
            return str(dialect.decimal)
        if dialect.decimal and not dialect.is_auxiliary:
            raise InputError(
                f"{self.describe_cell(find_first_true(~masks[dialect.decimal]), name)} is not a "
                f'number with `decimal="{dialect.decimal}"`.'
            )
        if not valid_marks:
            first_row, second_row = sorted(find_first_true(~mask) for mask in masks.values())
            raise InputError(
                f"{self.describe_cell(second_row, name)} has a different decimal mark from "
                f"{self.raw_table.line_label} {self.line_numbers[first_row]}. Use only decimal "
                "points or only decimal commas."
            )
        if len(valid_marks) == 1:
            return valid_marks[0]
        # A mark that is valid in both roles precedes three digits, as in 1,234 or 1.234.
        is_ambiguous = cells.str.contains("[.,]")
        if not is_ambiguous.any():
            return valid_marks[0]
        if not self.raw_table.has_typed_numbers and len(self._unambiguous_decimal_marks) == 1:
            return min(self._unambiguous_decimal_marks)
        default_mark, other_mark = (",", ".") if self.raw_table.delimiter == ";" else (".", ",")
        if not cells.str.contains(other_mark, literal=True).any():
            return default_mark
        raise InputError(
            f"{self.describe_cell(find_first_true(is_ambiguous), name)} could have a decimal mark "
            'or a thousands separator. Set `decimal="."` or `decimal=","`.'
        )

    @functools.cached_property
    def _unambiguous_decimal_marks(self) -> set[str]:
        """The decimal marks that are unambiguous in some cell of the sample or a loaded column."""
        sample_cells = [cell for row in self.raw_table.sample_rows for cell in row]
        columns = [
            pl.Series(sample_cells, dtype=pl.String),
            *(cells for name, cells in self.text_columns.items() if name in self.column_indices),
        ]
        return self.float_decimal_marks.union(*map(find_unambiguous_decimal_marks, columns))


def read_table(source: Any, names: Sequence[str], dialect: Dialect = DETECTED) -> Table:
    """Read the columns `names` from a file or a DataFrame. See docs/tables.md for the formats."""
    raw_table = open_raw_table(source, names, dialect)
    raw_table.drop_incomplete_last_line(is_recording=False)
    raw_table.has_ambiguous_empty_rows = sum(map(bool, raw_table.header)) == len(names)
    return read_columns(raw_table, raw_table.find_columns(names))


def read_columns(raw_table: RawTable, column_indices: dict[str, int]) -> Table:
    """Read the columns of `raw_table` at `column_indices`, whose keys become the column names.

    Each column is parsed as floats until a block fails to parse. It is then stored as text, which
    requires a second pass unless that was the first block.
    """
    line_numbers = np.empty(raw_table.max_row_count, np.int64)
    row_count = 0
    float_columns = {name: np.empty(len(line_numbers)) for name in column_indices}
    text_blocks: dict[str, list[pl.Series]] = {}
    # This has an entry for each column in which "." could be a thousands separator.
    decimal_marks: dict[str, set[str]] = {}
    decimal_option = raw_table.dialect.decimal
    is_point_ambiguous = (
        not raw_table.has_typed_numbers
        and (decimal_option or raw_table.delimiter != ",")
        and decimal_option != "."
    )
    for block_line_numbers, columns in raw_table.iterate_blocks(list(column_indices.values())):
        rows = slice(row_count, row_count + len(block_line_numbers))
        row_count = rows.stop
        line_numbers[rows] = block_line_numbers
        for name, cells in zip(column_indices, columns, strict=True):
            values = _parse_floats(cells) if name in float_columns else None
            if values is None:
                float_columns.pop(name, None)
                if name in text_blocks or not rows.start:
                    text_blocks.setdefault(name, []).append(_convert_to_text(cells))
                continue
            float_columns[name][rows] = values
            if is_point_ambiguous and not decimal_marks.get(name) and _has_points(cells):
                if decimal_option:
                    decimal_marks[name] = set()
                else:
                    decimal_marks[name] = find_unambiguous_decimal_marks(cells.str.strip_chars())
    # If "," can be the decimal mark, 1.234 is a float only in a column with a number such as 1.5.
    float_columns = {
        name: values[:row_count]
        for name, values in float_columns.items()
        if name not in decimal_marks or decimal_marks[name]
    }
    second_pass_indices = {
        name: index
        for name, index in column_indices.items()
        if name not in float_columns and name not in text_blocks
    }
    text_columns = {name: pl.concat(blocks) for name, blocks in text_blocks.items()}
    text_columns |= _read_text_columns(raw_table, second_pass_indices)
    raw_table.release_memory()
    sample_cells = (
        row[column_indices[name]] for name in float_columns for row in raw_table.sample_rows
    )
    if not raw_table.has_typed_numbers and any("." in cell for cell in sample_cells):
        raw_table.settings["decimal"] = '"."'
    return Table(
        raw_table,
        column_indices,
        line_numbers[:row_count],
        text_columns,
        float_columns,
        float_decimal_marks=set().union(*decimal_marks.values()),
    )


def _has_points(cells: pl.Series) -> bool:
    return cells.str.contains(r"\.\d").any()


def _convert_to_text(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).fill_null("").str.strip_chars()


def _parse_floats(cells: pl.Series) -> NDArray[np.float64] | None:
    """Return `cells` as floats, or None unless each is a float literal, a Boolean or missing."""
    values = cells.cast(pl.Float64, strict=False)
    if cells.dtype == pl.String and values.null_count():
        failed_rows = values.is_null().arg_true()
        normalized_cells = normalize_numbers(cells.gather(failed_rows).str.strip_chars())
        retried_values = normalized_cells.cast(pl.Float64, strict=False)
        if retried_values.null_count() > normalized_cells.null_count():
            return None
        values = values.scatter(failed_rows, retried_values)
    return values.to_numpy()


def _read_text_columns(raw_table: RawTable, column_indices: dict[str, int]) -> dict[str, pl.Series]:
    if not column_indices:
        return {}
    text_blocks: dict[str, list[pl.Series]] = {name: [] for name in column_indices}
    for _, columns in raw_table.iterate_blocks(list(column_indices.values())):
        for name, cells in zip(column_indices, columns, strict=True):
            text_blocks[name].append(_convert_to_text(cells))
    return {name: pl.concat(blocks) for name, blocks in text_blocks.items()}
