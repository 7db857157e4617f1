"""Format dispatch for tables: text, Parquet, workbooks, MAT-files and DataFrames."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hardwire._files import read_bytes, read_text
from hardwire.errors import InputError
from hardwire.file_types import (
    MATLAB_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    require_supported_format,
)
from hardwire.tables.dataframes import open_columns, open_frame
from hardwire.tables.delimited import open_delimited, validate_line_lengths
from hardwire.tables.dialect import DETECTED, Dialect
from hardwire.tables.instruments import (
    apply_sample_increment,
    get_labview_decimal_mark,
    merge_labview_segments,
)
from hardwire.tables.raw_table import MAX_LISTED_NAMES, RawTable
from hardwire.tables.serial_captures import (
    is_name_value_text,
    open_name_value_text,
    strip_monitor_prefixes,
)
lazy from hardwire.tables.binary_readers import read_parquet
lazy from hardwire.tables.excel import open_workbook
lazy from hardwire.tables.isolation import ReaderError, iterate_in_subprocess
lazy from hardwire.tables.matlab import read_variables

MAX_FILE_BYTES = 2**29
_WORKBOOK_SIGNATURES = (b"PK", b"\xd0\xcf\x11\xe0")
_ENCODING_REMEDY = (
    'Set its encoding, such as `encoding="cp1252"` or `encoding="utf-16"`, or save it as '
    '"CSV UTF-8". If the file is not text, its format is not supported.'
)


def open_raw_table(
    source: Any,
    expected_names: Sequence[str],
    dialect: Dialect = DETECTED,
    frame_name: str = "DataFrame",
    optional_names: Sequence[str] = (),
) -> RawTable:
    """Open `source`, which is a DataFrame or a path whose suffix determines the format.

    `expected_names` and `optional_names` are column names that help to detect the header.
    `frame_name` identifies a DataFrame in messages.
    """
    if isinstance(source, str | os.PathLike):
        raw_table = _open_file(Path(source), expected_names, optional_names, dialect)
    elif isinstance(source, pl.DataFrame | pl.LazyFrame) or _is_pandas_frame(source):
        raw_table = open_frame(frame_name, source)
    else:
        raise InputError(
            f"a table must be a file path or a DataFrame, not a {type(source).__name__}."
        )
    if raw_table.dialect is DETECTED:
        raw_table.dialect = dialect
    return raw_table


def _is_pandas_frame(source: Any) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def _open_file(
    path: Path, expected_names: Sequence[str], optional_names: Sequence[str], dialect: Dialect
) -> RawTable:
    require_supported_format(path)
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        return _open_parquet(path)
    if suffix in MATLAB_SUFFIXES:
        return _open_matlab(path, expected_names)
    if suffix in WORKBOOK_SUFFIXES:
        data = read_bytes(path, MAX_FILE_BYTES)
        # Many instruments give text exports the suffix .xls, so that a spreadsheet opens them.
        if suffix != ".xls" or data.startswith(_WORKBOOK_SIGNATURES):
            return open_workbook(path, data, expected_names, optional_names, dialect)
    return _open_text(path, [*expected_names, *optional_names], dialect)


def _open_text(path: Path, expected_names: Sequence[str], dialect: Dialect) -> RawTable:
    load_text = functools.partial(
        read_text, path, MAX_FILE_BYTES, dialect.encoding or "UTF-8", _ENCODING_REMEDY
    )
    # A logger that loses power leaves its last block padded with NUL bytes.
    original_text = load_text().rstrip("\0")
    validate_line_lengths(str(path), original_text)
    decimal_mark = dialect.decimal or get_labview_decimal_mark(original_text)
    dialect = dataclasses.replace(dialect, decimal=decimal_mark)
    text, arrival_times = strip_monitor_prefixes(original_text)
    text, segment_times = merge_labview_segments(str(path), text)
    if dialect.header_row is None and is_name_value_text(text, expected_names):
        raw_table = open_name_value_text(str(path), text)
    else:
        delimited_table = open_delimited(str(path), text, expected_names, dialect)
        if text is original_text and path.is_file():  # A pipe cannot be read twice.
            delimited_table.reload_text = load_text
        if delimited_table.units:
            apply_sample_increment(delimited_table, text.count("\n") + 1)
        raw_table = delimited_table
    if arrival_times is not None:
        raw_table.line_times = arrival_times
    elif segment_times is not None:
        raw_table.line_times = segment_times
    return raw_table


def _open_parquet(path: Path) -> RawTable:
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        (arrow_data,) = iterate_in_subprocess(read_parquet, (str(path), data), len(data))
    except ReaderError:
        raise InputError(
            f"{path}: not a readable Parquet file. It is corrupt, or exceeds the memory limit "
            "when decoded. Export it again."
        ) from None
    return open_frame(str(path), pl.read_ipc(arrow_data))


def _open_matlab(path: Path, expected_names: Sequence[str]) -> RawTable:
    data = read_bytes(path, MAX_FILE_BYTES)
    arguments = (str(path), data, expected_names)
    try:
        (variables,) = iterate_in_subprocess(read_variables, arguments, len(data))
    except ReaderError:
        raise InputError(
            f"{path}: not a readable MAT-file. It is corrupt, or exceeds the memory limit when "
            "decoded. In MATLAB, save it again with -v7."
        ) from None
    columns = [pl.Series(name, values) for name, values in variables.columns.items()]
    raw_table = open_columns(str(path), columns)
    if variables.skipped_names:
        skipped_names = ", ".join(variables.skipped_names[:MAX_LISTED_NAMES])
        raw_table.add_note(f"{path}: skipped vectors of a different length: {skipped_names}.")
    if variables.period:
        sample_indices = np.arange(raw_table.max_row_count, dtype=np.float64)
        raw_table.line_times = variables.period * sample_indices
    return raw_table
