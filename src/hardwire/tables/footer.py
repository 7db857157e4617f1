"""Detection of trailing lines that are not data: totals, free text and truncated lines."""

import re
from collections.abc import Sequence
from typing import Literal

from hardwire.names import is_missing, normalize_name
from hardwire.tables.cells import is_value

_TOTAL_LABELS = {"total", "totals", "grand total", "sum"}
_STATISTIC_LABELS = {
    "average", "avg", "mean", "median", "min", "minimum", "max", "maximum", "count",
}  # fmt: skip
_MIN_FORMAT_ROWS = 10
"""The number of rows required to infer a column's format."""
_MAX_DISCRETE_LEVELS = 3
"""A numeric column with at most this many distinct values is treated as an enumeration."""


def is_total_label(cell: str) -> bool:
    return normalize_name(cell).rstrip(":") in _TOTAL_LABELS


def classify_footer(
    cells: Sequence[str], sample_rows: Sequence[Sequence[str]]
) -> Literal["text", "totals"] | None:
    """Classify a table's last line, or return None if its `cells` resemble the `sample_rows`."""
    nonempty_cells = [cell for cell in cells if cell]
    if not nonempty_cells or not sample_rows:
        return None
    label = nonempty_cells[0]
    label_index = cells.index(label)
    column = [row[label_index] for row in sample_rows if label_index < len(row)]
    if nonempty_cells == ["```"] or (len(nonempty_cells) == 1 and label_index and not any(column)):
        return "text"
    has_values = bool(column) and all(is_value(cell) or is_missing(cell) for cell in column)
    if has_values and normalize_name(label).rstrip(":") in _TOTAL_LABELS | _STATISTIC_LABELS:
        return "totals"
    if is_total_label(label) and not any(map(is_total_label, column)):
        # In a text column, "total" can be a symbol. A totals row has its other text cells empty.
        text_indices = [i for i, cell in enumerate(sample_rows[0]) if cell and not is_value(cell)]
        text_cells = [cells[i] for i in text_indices if label_index < i < len(cells)]
        return "totals" if text_cells and not any(text_cells) else None
    is_free_text = len(cells) == 1 < len(sample_rows[0]) and re.match(r"\W*[^\W\d]{2}", cells[0])
    return "text" if has_values and is_free_text and not is_missing(cells[0]) else None


def is_truncated(cell: str, column: Sequence[str]) -> bool:
    """Return whether `cell` appears truncated, compared with the earlier cells in `column`.

    A symbol is truncated if it is a prefix of another. A number is truncated if it has fewer
    decimals than a fixed-point column with at least two decimals.
    """
    if len(column) < _MIN_FORMAT_ROWS or not cell or cell in column:
        return False
    if not is_value(cell) or len(set(column)) <= _MAX_DISCRETE_LEVELS:
        return any(other_cell.startswith(cell) for other_cell in column)
    decimal_counts = set(map(_count_decimals, column))
    has_trailing_zeros = any(other_cell.endswith("0") for other_cell in column)
    is_fixed_point = len(decimal_counts) == 1 and has_trailing_zeros
    return is_fixed_point and _count_decimals(cell) < max(decimal_counts) >= 2


def _count_decimals(cell: str) -> int:
    match = re.search(r"[.,](\d+)\D*$", cell)
    return len(match[1]) if match else 0
