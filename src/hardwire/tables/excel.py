"""Conversion of a spreadsheet workbook to a RawTable."""

import contextlib
import dataclasses
import io
import zipfile
from collections.abc import Generator, Sequence
from pathlib import Path

from hardwire.errors import InputError
from hardwire.tables.binary_readers import read_sheets
from hardwire.tables.delimited import open_delimited
from hardwire.tables.dialect import Dialect
from hardwire.tables.isolation import ReaderError, iterate_in_subprocess
from hardwire.tables.raw_table import RawTable

MAX_UNCOMPRESSED_BYTES = 2**31
_MAX_FAILED_SHEETS = 3


def open_workbook(
    path: Path,
    data: bytes,
    expected_names: Sequence[str],
    optional_names: Sequence[str],
    dialect: Dialect,
) -> RawTable:
    """Open the first sheet that has the most columns in `expected_names` and `optional_names`.

    Each sheet is converted to CSV and parsed as delimited text. The search stops at the first
    sheet that has all of `expected_names`.
    """
    dialect = dataclasses.replace(dialect, delimiter=",")
    column_names = [*expected_names, *optional_names]
    tables: dict[str, RawTable] = {}
    unreadable_sheets = []
    sheet_count = 0

    def count_matches(sheet_name: str) -> int:
        return sum(map(tables[sheet_name].has_column, column_names))

    def has_expected_columns(sheet_name: str) -> bool:
        return all(map(tables[sheet_name].has_column, expected_names))

    with contextlib.closing(_iterate_sheets(path, data)) as sheets:
        for sheet_name, text, sheet_count in sheets:  # noqa: B007
            if text is None:
                unreadable_sheets.append(sheet_name)
            elif _has_content(text, first_row=dialect.header_row or 1):
                tables[sheet_name] = open_delimited(str(path), text, column_names, dialect, "row")
                if has_expected_columns(sheet_name):
                    break
    best_sheet = max(tables, key=count_matches, default="")
    if unreadable_sheets and not (best_sheet and has_expected_columns(best_sheet)):
        raise InputError(
            f'{path}: the sheet "{unreadable_sheets[0]}" is corrupt, or has a cell far outside '
            "its table. Clear the cells outside the table, or save the sheet as CSV."
        )
    if not best_sheet:
        raise InputError(f"{path}: every sheet is empty.")
    raw_table = tables[best_sheet]
    del raw_table.settings["delimiter"]
    raw_table.has_typed_numbers = True
    if sheet_count > 1:
        raw_table.add_note(f'{path}: read the sheet "{best_sheet}" and skipped the others.')
    return raw_table


def _has_content(text: str, first_row: int) -> bool:
    """Return whether the CSV `text` has a non-empty cell in or below the 1-based `first_row`."""
    return bool(text.split("\n", first_row - 1)[-1].strip(",\n"))


def _iterate_sheets(path: Path, data: bytes) -> Generator[tuple[str, str | None, int]]:
    """Yield each sheet's name, its CSV text or None if it is unreadable, and the sheet count.

    After a sheet fails, a new subprocess resumes at the next sheet.
    """
    content_bytes = _measure_content(path, data)
    sheet_index = 0
    for _ in range(_MAX_FAILED_SHEETS):
        sheet_names: list[str] = []
        try:
            with contextlib.closing(
                iterate_in_subprocess(read_sheets, (data, sheet_index), content_bytes)
            ) as items:
                for item in items:
                    if isinstance(item, list):
                        sheet_names = item
                    else:
                        yield sheet_names[sheet_index], item, len(sheet_names)
                        sheet_index += 1
            return
        except ReaderError:
            if not sheet_names:
                raise InputError(
                    f"{path}: not a readable workbook. It is corrupt, or has a cell far outside "
                    "its table. Save it as CSV."
                ) from None
        yield sheet_names[sheet_index], None, len(sheet_names)
        sheet_index += 1


def _measure_content(path: Path, data: bytes) -> int:
    """Return the size of `data` in bytes, after decompression if it is a ZIP archive."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return len(data)
    if byte_count > MAX_UNCOMPRESSED_BYTES:
        raise InputError(
            f"{path}: the uncompressed size exceeds the limit of {MAX_UNCOMPRESSED_BYTES >> 30} "
            "GB. Save the workbook as CSV."
        )
    return byte_count
