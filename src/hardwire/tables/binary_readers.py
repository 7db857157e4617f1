"""Calls to the native Parquet and workbook readers, which `isolation` runs in a subprocess."""

import io
from collections.abc import Iterator

import polars as pl
lazy import fastexcel

from hardwire.errors import InputError
from hardwire.tables.isolation import increase_memory_limit

MAX_PARQUET_CELLS = 500_000_000
_PARQUET_CELL_BYTES = 64
"""Memory allowed per cell. A constant column is small in the file but not after decoding."""
_TIME_ONLY_DATES = ("1899-12-31 ", "1904-01-01 ")
"""The date that fastexcel assigns to a time of day, in each of Excel's two date systems."""


def read_parquet(source: str, data: bytes) -> Iterator[bytes]:
    """Yield the table in `data` as Arrow IPC, which loads several times faster than a pickle."""
    frame = pl.scan_parquet(io.BytesIO(data))
    row_count = frame.select(pl.len()).collect().item()
    column_count = len(frame.collect_schema())
    if row_count * column_count > MAX_PARQUET_CELLS:
        raise InputError(
            f"{source}: {row_count:,} rows of {column_count:,} columns exceed the limit of "
            f"{MAX_PARQUET_CELLS:,} cells. Export fewer rows or columns."
        )
    increase_memory_limit(_PARQUET_CELL_BYTES * row_count * column_count)
    yield frame.collect().write_ipc(None, compression="uncompressed").getvalue()


def read_sheets(data: bytes, first_index: int) -> Iterator[list[str] | str]:
    """Yield the list of sheet names, then each sheet as CSV, starting at `first_index`."""
    workbook = fastexcel.read_excel(data)
    yield workbook.sheet_names
    for name in workbook.sheet_names[first_index:]:
        texts, numbers = (
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float")
        )
        columns = list(map(_format_column, texts, numbers))
        yield pl.select(columns).write_csv(include_header=False) if columns else ""


def _format_column(texts: pl.Series, numbers: pl.Series) -> pl.Expr:
    """Merge the string and float versions of a sheet column into single-line CSV cells."""
    dates = texts.str.extract(r"^(\d{4}-\d\d-\d\d )\d\d:").drop_nulls().unique()
    if len(dates) == 1 and dates[0] in _TIME_ONLY_DATES:
        texts = texts.str.strip_prefix(dates[0])
    # The string version of a number has only nine decimals, so non-integers use the float version.
    return (
        pl.when(texts.cast(pl.Float64, strict=False).is_not_null() & (numbers % 1 != 0))
        .then(numbers.cast(pl.String))
        .otherwise(texts.str.replace_all(r"[\r\n]+", " "))
        .alias(texts.name)
    )
