"""The interface of every table format: a header, and blocks of rows with their line numbers."""

import abc
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire.errors import InputError, suggest_names
from hardwire.names import NameIndex
from hardwire.tables.cells import is_unnamed_index
from hardwire.tables.dialect import DETECTED, Dialect

MAX_COLUMNS = 100_000
SAMPLE_ROW_COUNT = 20
MAX_LISTED_NAMES = 12
"""The maximum number of column names that a message lists."""
_MAX_CELLS_PER_CHARACTER = 4
_MIN_CELL_LIMIT = 1_000_000

LineNumbers = NDArray[np.int64]
Block = tuple[LineNumbers, list[pl.Series]]
"""The line number of each row, and the text or numeric columns of those rows."""


def compute_max_rows(character_count: int, column_count: int) -> int:
    """Return the row limit for a text of `character_count` characters.

    Short rows are padded to `column_count` cells, so the limit keeps memory use proportional to
    the size of the text.
    """
    return max(_MAX_CELLS_PER_CHARACTER * character_count, _MIN_CELL_LIMIT) // column_count + 1


@dataclass(kw_only=True)
class RawTable(abc.ABC):
    """A table whose header has been located, and whose cells have not been parsed."""

    source: str
    """The table's name in messages, usually its path."""
    header: list[str]
    sample_rows: list[list[str]]
    """The first rows, as stripped text with one cell per column."""
    max_row_count: int
    """An upper bound on the number of rows."""
    header_line: int = 0
    """The 1-based line number of the header, or 0 if there is no header line."""
    line_label: str = "line"
    """The noun that precedes a line number in messages: "line" or "row"."""
    delimiter: str = ","
    has_typed_numbers: bool = False
    """Whether the format has a numeric type, so that "." in a number is always a decimal mark."""
    dialect: Dialect = DETECTED
    """The format options that the user set."""
    settings: dict[str, str] = field(default_factory=dict)
    """The effective dialect, including detected values, formatted for the log message."""
    units: dict[int, str] = field(default_factory=dict)
    """The cells of the units row, by column index."""
    line_times: NDArray[np.float64] | None = None
    """The time of each line in seconds, if the file stores times outside its columns."""
    repeated_header_lines: set[int] = field(default_factory=set)
    """The line numbers, among the lines read so far, at which the header is repeated."""
    has_ambiguous_empty_rows: bool = False
    """Whether an empty row could be a step with all readings missing, and so cannot be skipped."""
    _notes: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.header) > MAX_COLUMNS:
            raise InputError(
                f"{self.format_location(self.header_line)}: the table exceeds the limit of "
                f"{MAX_COLUMNS:,} columns. Use one column per reading and one row per step or case."
            )

    @abc.abstractmethod
    def iterate_blocks(self, column_indices: Sequence[int]) -> Iterator[Block]:
        """Yield the columns at `column_indices` in one or more blocks, from the first row."""

    def release_memory(self) -> None:  # noqa: B027
        """Free the data that `iterate_blocks` can reload."""

    def drop_incomplete_last_line(self, is_recording: bool) -> None:  # noqa: B027
        """Drop a partially written last line. Call this before `iterate_blocks`.

        If `is_recording` is false, the table may have been entered manually, so the line is dropped
        only if it has both too few cells and no line break.
        """

    def get_first_cell(self, column_index: int) -> str:
        return self.sample_rows[0][column_index] if self.sample_rows else ""

    def format_location(self, line_number: int) -> str:
        """Return a message prefix such as "log.csv, line 7", or `source` for `line_number` 0."""
        return f"{self.source}, {self.line_label} {line_number}" if line_number else self.source

    @property
    def notes(self) -> list[str]:
        """The distinct warnings about this table, in the order in which they were added."""
        return list(self._notes)

    def add_note(self, message: str) -> None:
        self._notes[message] = None

    @functools.cached_property
    def _header_index(self) -> NameIndex:
        return NameIndex(self.header)

    def has_column(self, name: str) -> bool:
        return bool(self._header_index.find_indices(name))

    def find_columns(self, names: Sequence[str]) -> dict[str, int]:
        """Map each of `names` to its column index.

        Raises InputError unless each name matches exactly one column that no other name matches.
        """
        location = self.format_location(self.header_line)
        names_by_index: dict[int, str] = {}
        for name in names:
            indices = self._header_index.find_indices(name)
            if not indices:
                hint = self._format_column_hint(name, names)
                raise InputError(f'{location}: no column "{name}".{hint}')
            if len(indices) > 1:
                column_numbers = " and ".join(str(index + 1) for index in indices)
                raise InputError(
                    f'{location}: columns {column_numbers} are both named "{name}". Rename one.'
                )
            first_name = names_by_index.setdefault(indices[0], name)
            if first_name != name:
                raise InputError(
                    f'{location}: "{first_name}" and "{name}" match the same column. Each name '
                    "requires a separate column."
                )
        return {name: index for index, name in names_by_index.items()}

    def _format_column_hint(self, missing_name: str, requested_names: Sequence[str]) -> str:
        if not self.header_line and self.header[0] == "1":
            return f" With no header, the columns are 1 to {len(self.header)}."
        unused_names = sorted(set(self.header) - {"", *requested_names})
        listed_names = ", ".join(map(repr, self.header[:MAX_LISTED_NAMES]))
        if len(self.header) > MAX_LISTED_NAMES:
            listed_names += ", ..."
        hint = suggest_names(missing_name, unused_names) or f" The header has {listed_names}."
        if len(self.header) == 1 and "delimiter" in self.settings:
            hint += " If that is several columns, set `delimiter`."
        return hint

    def list_remaining_columns(self, used_indices: Sequence[int]) -> list[str]:
        """Return the names of the columns not in `used_indices`, omitting unnamed columns."""
        remaining_names = dict(enumerate(self.header))
        for index in used_indices:
            remaining_names.pop(index, None)
        for index, name in remaining_names.items():
            if index and not name and self.get_first_cell(index):
                self.add_note(f"{self.source}: skipped column {index + 1}, which has no name.")
        return [name for name in remaining_names.values() if not is_unnamed_index(name)]
