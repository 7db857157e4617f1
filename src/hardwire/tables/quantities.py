"""Parsing of columns of numbers with units, such as "21.5 °C"."""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from hardwire.errors import InputError
from hardwire.tables.cells import (
    QUANTITY_PATTERN,
    find_first_true,
    is_sensor_error,
    normalize_numbers,
)
from hardwire.units import compute_conversion_factor, is_same_spelling, is_si_prefix, parse_unit

_MAX_UNIT_SPELLINGS = 16
_MIN_UNIT_FRACTION = 0.9
"""An unrecognized suffix is a unit only if at least this fraction of the numbers have it."""
_NUMBER_AND_SUFFIX_PATTERN = r"^[-+−$€£]? ?[0-9][0-9.,]*\s*([^0-9\s.,:/+-].*)$"
_SHORT_UNIT_PATTERN = r"^(?:[%°$€£]\w?|\p{L}[\p{L}/]{0,4})$"
_MAX_CATEGORIES = 16
"""A column with more distinct cells than this, most with short suffixes, is not categorical."""
_MIN_READINGS_PER_UNIT = 3
"""Categories such as "1.6 TDI" and "2.0 GTI" have fewer distinct numbers per suffix."""


class Quantities(NamedTuple):
    """A column without its units. Multiplying `numbers` by `factors` gives values in `unit`."""

    numbers: pl.Series
    unit: str = ""
    factors: pl.Series | None = None


def split_units(cells: pl.Series, describe_cell: Callable[[int], str]) -> Quantities:
    """Separate the numbers in `cells` from their unit, which is the most frequent suffix.

    The cells are returned unchanged if their suffixes are not units, as in "1st" and "2nd", or if
    many cells are words, as in a column of "off" and "50%". Raises InputError if the units are not
    mutually convertible. `describe_cell` returns the message prefix for a row index.
    """
    if not cells.str.contains(r"[0-9][^0-9.,]|^[$€£¥]").any():
        return Quantities(cells)
    currencies, numbers, suffixes = cells.str.extract_groups(QUANTITY_PATTERN).struct.unnest()
    suffixes = suffixes.fill_null(currencies).set(cells.str.contains("^0[xX]"), None)
    value_counts = suffixes.drop_nulls().alias("suffix").value_counts()
    if not 0 < len(value_counts) <= _MAX_UNIT_SPELLINGS:
        return Quantities(cells)
    suffix_counts = dict(value_counts.sort(["count", "suffix"], descending=True).iter_rows())
    unit = next(iter(suffix_counts))
    is_unitless = suffixes.is_null() & numbers.str.contains("[1-9]").fill_null(False)
    number_count = sum(suffix_counts.values()) + int(is_unitless.sum())
    unit_count = sum(
        count for suffix, count in suffix_counts.items() if is_same_spelling(suffix, unit)
    )
    if unit_count < _MIN_UNIT_FRACTION * number_count and not _is_unit_set(list(suffix_counts)):
        return Quantities(cells)
    # A failed reading is also printed with the unit, as in "nan °C".
    stripped_cells = cells.str.strip_suffix(unit).str.strip_chars()
    words = normalize_numbers(stripped_cells.filter(numbers.is_null())).drop_nulls()
    has_many_words = len(words) > (1 - _MIN_UNIT_FRACTION) * number_count
    if has_many_words and not all(map(is_sensor_error, words.unique().head(_MAX_UNIT_SPELLINGS))):
        return Quantities(cells)
    factors = {suffix: compute_conversion_factor(suffix, unit) for suffix in suffix_counts}
    for suffix, factor in factors.items():
        if factor is None:
            raise InputError(
                f"{describe_cell(find_first_true(suffixes == suffix))} cannot be converted to "
                f"{unit}, the unit of other cells. Convert the column to one unit."
            )
    row_factors = None
    if set(factors.values()) != {1.0}:
        row_factors = suffixes.replace_strict(factors, default=1.0, return_dtype=pl.Float64)
    if (row_factors is not None or is_si_prefix(unit)) and is_unitless.any():
        raise InputError(
            f"{describe_cell(find_first_true(is_unitless))} has no suffix, but other cells have "
            f"{' or '.join(suffix_counts)}. Write every number with a complete unit, or with none."
        )
    return Quantities(numbers.zip_with(suffixes.is_not_null(), stripped_cells), unit, row_factors)


def _is_unit_set(suffixes: list[str]) -> bool:
    """Return whether the distinct `suffixes` are all recognized units, or multiples of one unit.

    Single letters are as likely to be grades, as in "2a" and "12C", unless they are C and F.
    """
    if all(len(suffix) == 1 and suffix.isalpha() for suffix in suffixes):
        return set(suffixes) == {"C", "F"}
    has_common_base = len(suffixes) > 1 and all(
        compute_conversion_factor(suffix, suffixes[0]) for suffix in suffixes
    )
    return has_common_base or all(map(parse_unit, suffixes))


def is_quantity_like(cells: pl.Series) -> bool:
    """Return whether the distinct `cells` look like numbers with units, even if unparsable."""
    suffixes = cells.str.extract(_NUMBER_AND_SUFFIX_PATTERN).drop_nulls()
    if 2 * len(suffixes) <= len(cells):
        return False
    short_unit_count = suffixes.str.contains(_SHORT_UNIT_PATTERN).sum()
    if len(cells) > _MAX_CATEGORIES and 2 * short_unit_count > len(cells):
        return True
    distinct_suffix_count = suffixes.str.replace_all("[0-9.,]", "").n_unique()
    has_fractions = cells.str.contains(r"^\D{0,2}[0-9]+[.,][0-9]").any()
    return has_fractions and len(suffixes) >= _MIN_READINGS_PER_UNIT * distinct_suffix_count
