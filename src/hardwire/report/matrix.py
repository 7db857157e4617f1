"""Formatting of a dense block as a labeled matrix in the user's units."""

from collections.abc import Iterator, Mapping, Sequence

from hardwire.report.formulas import MatrixRow

_CONSTANT_LABEL = "(constant)"
"""The label of the constant. The text of an operand never starts with a parenthesis."""
_ZERO = "."
_INDENT = "  "
_COLUMN_SEPARATOR = "  "

type _Table = Sequence[Sequence[str]]
"""Lines of cells. The first line and the first cell of each line are labels."""


def format_matrix(rows: Mapping[str, MatrixRow], operands: Sequence[str], width: int) -> list[str]:
    """Return the factors of `rows` for `operands`, as lines of at most `width` characters.

    Each of `rows` is one line if that fits. Otherwise each operand is, and any columns that still
    do not fit continue in further tables.
    """
    table = [["", *rows]]
    for operand in operands:
        if any(operand in row.factors for row in rows.values()):
            table.append([operand, *(row.factors.get(operand, _ZERO) for row in rows.values())])
    if any(row.constant for row in rows.values()):
        table.append([_CONSTANT_LABEL, *(row.constant or _ZERO for row in rows.values())])
    if len(table) == 1:
        return []
    lines = list(_format_table(list(zip(*table, strict=True))))
    if max(map(len, lines)) <= width:
        return lines
    return [line for part in _split_table(table, width) for line in _format_table(part)]


def _split_table(table: _Table, width: int) -> Iterator[_Table]:
    """Yield tables that fit `width` where possible, each with the labels and some columns."""
    label_width, *column_widths = _measure_columns(table)
    start = 0
    while start < len(column_widths):
        stop = start
        line_width = len(_INDENT) + label_width
        while stop < len(column_widths):
            line_width += len(_COLUMN_SEPARATOR) + column_widths[stop]
            if line_width > width and stop > start:
                break
            stop += 1
        yield [[label, *cells[start:stop]] for label, *cells in table]
        start = stop


def _measure_columns(table: _Table) -> list[int]:
    return [max(map(len, column)) for column in zip(*table, strict=True)]


def _format_table(table: _Table) -> Iterator[str]:
    label_width, *column_widths = _measure_columns(table)
    for label, *cells in table:
        aligned_cells = map(str.rjust, cells, column_widths)
        yield _INDENT + _COLUMN_SEPARATOR.join([label.ljust(label_width), *aligned_cells])
