"""Classification of table cells, and the accepted number formats."""

import re

import polars as pl

from hardwire.names import MISSING_MARKERS, UNAVAILABLE_MARKERS

THOUSANDS_SEPARATOR_PATTERN = "[ '\u2019\u00a0\u202f]"
"""Matches the thousands separators that are valid with either decimal mark."""
_FULL_WIDTH_TO_ASCII = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
_UNIT_PATTERN = r"(?:1?/|[(\[])?[^\s0-9.,:;+−/<>=#?()\[\]'\x22-](?:[^\s,:;]| [^\s0-9,:;]){0,19}"
QUANTITY_PATTERN = (
    r"^(?:([$€£¥])\s?)?"
    rf"((?:[-+−] *)?[.,]?[0-9](?:[0-9.,]|{THOUSANDS_SEPARATOR_PATTERN}[0-9]{{3}})*"
    r"(?:[eE][-+]?[0-9]+)?)"
    rf"\s*({_UNIT_PATTERN})?$"
)
"""Matches a number with an optional unit, in three groups: currency sign, number and suffix."""


def build_number_pattern(decimal_mark: str) -> str:
    """Return a pattern for a lowercase number with `decimal_mark` and optional digit grouping."""
    grouping_mark = "," if decimal_mark == "." else "."
    separator = f"(?:[{grouping_mark}]|{THOUSANDS_SEPARATOR_PATTERN})"
    integer_part = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
    mantissa = rf"(?:{integer_part})(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return rf"^(?:[-+−] *)?(?:(?:{mantissa})(?:e[-+]?[0-9]+)?|inf|infinity)$"


_NUMBER = re.compile("|".join(map(build_number_pattern, ".,")))
_QUANTITY = re.compile(QUANTITY_PATTERN)
_SENSOR_ERROR = re.compile(
    r"err|fail|fault|invalid|open|ov(?:er|f|l)|^o\.?l$|timeout|^#.*[!?]$", re.IGNORECASE
)
_DATE_OR_TIME = re.compile(r"\d:\d\d|^\d{1,4}([-/.])\d\d?\1\d{2,4}$|^\d{8}[Tt]\d{4}")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.match(cell.strip().lower()))


def is_date_or_time(cell: str) -> bool:
    return bool(_DATE_OR_TIME.search(cell))


def is_sensor_error(cell: str) -> bool:
    """Return whether `cell` is a logger's or spreadsheet's error marker, such as "ERR"."""
    return bool(_SENSOR_ERROR.search(cell))


def is_value(cell: str) -> bool:
    """Return whether the stripped `cell` is a number with an optional unit, a date or a time."""
    return bool(_QUANTITY.match(cell)) or is_number(cell) or is_date_or_time(cell)


def is_unnamed_index(name: str) -> bool:
    """Return whether `name` is a header that pandas writes for an unnamed index."""
    return bool(re.fullmatch(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__", name))


def normalize_numbers(cells: pl.Series) -> pl.Series:
    """Return `cells` in lowercase with ASCII digits, Booleans as 1 and 0, and missing as null."""
    cells = cells.str.to_lowercase().replace({"true": "1", "false": "0"})
    if cells.str.contains_any(list(_FULL_WIDTH_TO_ASCII)).any():
        cells = cells.str.replace_many(_FULL_WIDTH_TO_ASCII)
    return cells.set(cells.is_in([*MISSING_MARKERS, *UNAVAILABLE_MARKERS]), None)


def match_numbers(cells: pl.Series) -> dict[str, pl.Series]:
    """Return, for each decimal mark, a mask of the `cells` that are valid numbers with it."""
    return {mark: cells.str.contains(build_number_pattern(mark)) for mark in ".,"}


def find_unambiguous_decimal_marks(cells: pl.Series) -> set[str]:
    """Return each decimal mark that is the only valid interpretation of at least one cell."""
    masks = match_numbers(cells)
    return {mark for mark, other_mark in (".,", ",.") if (masks[mark] & ~masks[other_mark]).any()}


def find_first_true(mask: pl.Series) -> int:
    return int(mask.arg_true()[0])
