"""Conversion of DataFrames and other typed columns to a RawTable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hardwire.errors import InputError
from hardwire.tables.raw_table import SAMPLE_ROW_COUNT, Block, LineNumbers, RawTable


@dataclass(kw_only=True)
class ColumnarTable(RawTable):
    """A table whose columns are in memory as Polars series."""

    columns: list[pl.Series]
    line_numbers: LineNumbers

    def iterate_blocks(self, column_indices: Sequence[int]) -> Iterator[Block]:
        for index in column_indices:
            if not _has_scalar_dtype(self.columns[index]):
                raise InputError(
                    f'{self.source}, column "{self.header[index]}": the cells are neither numbers '
                    "nor text. Use one column per reading, or omit this column from `inputs`."
                )
        yield self.line_numbers, [_convert_cells(self.columns[index]) for index in column_indices]


def open_frame(source: str, frame: Any) -> ColumnarTable:
    """Wrap a Polars or pandas DataFrame. Messages call it `source` and number its rows from 1."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    is_polars = isinstance(frame, pl.DataFrame)
    return open_columns(source, frame.get_columns() if is_polars else _convert_pandas_frame(frame))


def open_columns(
    source: str, columns: list[pl.Series], line_numbers: LineNumbers | None = None
) -> ColumnarTable:
    """Wrap named, equal-length `columns`. Pass `line_numbers` if they were parsed from text."""
    row_count = len(columns[0]) if columns else 0
    if not row_count:
        raise InputError(f"{source}: the table has no rows.")
    sample_columns = [_format_sample(column.head(SAMPLE_ROW_COUNT)) for column in columns]
    return ColumnarTable(
        source=source,
        header=[column.name.strip() for column in columns],
        sample_rows=[[cell.strip() for cell in row] for row in zip(*sample_columns, strict=True)],
        max_row_count=row_count,
        line_label="row" if line_numbers is None else "line",
        has_typed_numbers=line_numbers is None,
        columns=columns,
        line_numbers=np.arange(1, row_count + 1) if line_numbers is None else line_numbers,
    )


def _format_sample(column: pl.Series) -> list[str]:
    if not _has_scalar_dtype(column):
        return [""] * len(column)
    return _convert_cells(column).cast(pl.String).fill_null("").to_list()


def _has_scalar_dtype(column: pl.Series) -> bool:
    return not column.dtype.is_nested() and column.dtype not in (pl.Object, pl.Binary)


def _convert_cells(column: pl.Series) -> pl.Series:
    """Convert `column` to text unless it is numeric or Boolean. Durations get the unit "s"."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column
    if column.dtype == pl.Duration:
        return (column.dt.total_microseconds() / 1e6).cast(pl.String) + " s"
    if column.dtype == pl.Time:
        return column.dt.to_string("%T%.f").fill_null("")
    return column.cast(pl.String).fill_null("")


def _convert_pandas_frame(frame: Any) -> list[pl.Series]:
    """Return the named or temporal index levels of `frame`, followed by its columns.

    `pl.from_pandas` is not used because it requires PyArrow and rejects mixed-type columns.
    """
    index = frame.index
    levels = [
        ("time" if name is None else name, index.get_level_values(level).to_series())
        for level, name in enumerate(index.names)
        if name is not None or index.dtype.kind in "Mm"
    ]
    index_columns = [(name, level) for name, level in levels if name not in frame.columns]
    named_columns = [*index_columns, *frame.items()]
    return [_convert_pandas_series(str(name), column) for name, column in named_columns]


def _convert_pandas_series(name: str, column: Any) -> pl.Series:
    if column.dtype.kind in "biuf":
        numbers = pl.Series(name, column.to_numpy(dtype=np.float64, na_value=np.nan))
        if column.dtype.kind == "f":
            return numbers
        # The cast makes symbols match those in a text file: "true" and "10", not "1.0" and "10.0".
        return numbers.fill_nan(None).cast(pl.Boolean if column.dtype.kind == "b" else pl.Int128)
    if column.dtype.kind in "Mm":
        return pl.Series(name, np.asarray(column.values).astype(f"{column.dtype.kind}8[us]"))
    return pl.Series(name, column.astype(str).where(column.notna(), "").tolist(), pl.String)
