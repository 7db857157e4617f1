"""Type inference for table columns, which are either numeric or categorical."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire.errors import InputError
from hardwire.machine import Symbols
from hardwire.names import MISSING_MARKERS, normalize_name
from hardwire.ports.port import Port
from hardwire.tables.cells import match_numbers, normalize_numbers
from hardwire.tables.quantities import is_quantity_like
from hardwire.tables.raw_table import RawTable
from hardwire.tasks.table import MAX_QUOTED_CHARACTERS, Table
from hardwire.units import compute_conversion_factor, parse_unit

MAX_SYMBOLS = 1000
_COMMENT_COLUMN_NAMES = ("note", "remark", "comment")
_MAX_ORDINAL_LEVELS = 16
_MIN_ORDINAL_WORDS = 3
_MAX_NUMBERS_PER_WORD = 9
"""A column that mixes numbers and words is ordinal if it is within these three limits."""
_MIN_COMMON_SYMBOL_COUNT = 3
"""A symbol that occurs fewer times may be a misspelling of one that occurs at least this often."""
_CATEGORICAL_MISSING_MARKERS = set(MISSING_MARKERS) - {"none", "nil"}


def infer_port(
    name: str, tables: Sequence[Table], is_required: bool, should_detect_ordinals: bool = False
) -> Port | None:
    """Infer the port for column `name` from its cells in all `tables`.

    An unusable column raises InputError if `is_required` is true, and otherwise adds a note and
    returns None. If `should_detect_ordinals` is true, a column of a few numbers and frequent words,
    such as 2, 4 and "more", is categorical.
    """
    raw_table = tables[0].raw_table
    if (
        not is_required
        and normalize_name(name).removesuffix("s") in _COMMENT_COLUMN_NAMES
        and name not in tables[0].float_columns
    ):
        raw_table.add_note(f'{raw_table.source}: skipped column "{name}", which contains comments.')
        return None
    number_count = 0
    word_count = 0
    for table in tables:
        if name in table.float_columns:
            number_count += int(np.count_nonzero(~np.isnan(table.float_columns[name])))
        else:
            cells, counts = _count_values(table.get_quantities(name).numbers)
            masks = match_numbers(normalize_numbers(cells))
            # The mask is null for missing cells, so both filters exclude them.
            is_numeric = masks["."] | masks[","]
            number_count += int(counts.filter(is_numeric).sum())
            word_count += int(counts.filter(~is_numeric).sum())
    is_ordinal = (
        should_detect_ordinals
        and word_count >= max(_MIN_ORDINAL_WORDS, number_count / _MAX_NUMBERS_PER_WORD)
        and tables[0].get_cells(name).n_unique() <= _MAX_ORDINAL_LEVELS
    )
    if number_count and number_count >= word_count and not is_ordinal:
        # A list is used so that every table is checked for infinite values.
        integer_flags = [_is_integer_column(name, table) for table in tables]
        units = list(filter(None, (table.get_unit(name) for table in tables)))
        is_integer = all(integer_flags) and len(set(units)) < 2
        return Port(name, integer=is_integer, unit=units[0] if units else "")
    symbols = _collect_symbols(name, tables) if word_count else []
    if 0 < len(symbols) <= MAX_SYMBOLS:
        return Port(name, discrete_values=Symbols(tuple(symbols)))
    if symbols:
        reason = f"has {len(symbols):,} distinct symbols, more than the limit of {MAX_SYMBOLS:,}"
    else:
        reason = "is empty"
    if is_required:
        raise InputError(f'{raw_table.source}: column "{name}" {reason}. Select another column.')
    raw_table.add_note(f'{raw_table.source}: skipped column "{name}", which {reason}.')
    return None


def read_port_values(port: Port, table: Table) -> NDArray[np.float64]:
    """Return the column of `table` for `port`, as symbol indices or as numbers in `port.unit`."""
    if isinstance(port.discrete_values, Symbols):
        return table.symbols(port.name, port.discrete_values.names)
    values = table.numbers(port.name)
    unit = table.get_unit(port.name)
    if not (parse_unit(unit) and parse_unit(port.unit)):
        return values
    factor = compute_conversion_factor(unit, port.unit)
    if factor is None:
        raise InputError(
            f'{table.raw_table.source}, column "{port.name}": the readings are in {unit}, but '
            f"{port.unit} is expected. Convert the column."
        )
    return values * factor


def log_table_notes(raw_tables: Iterable[RawTable]) -> None:
    """Log the effective dialect of each table at level INFO, and its notes as warnings."""
    logger = logging.getLogger("hardwire")
    for raw_table in raw_tables:
        if raw_table.settings and not raw_table.dialect.is_auxiliary:
            settings = ", ".join(f"{name} {value}" for name, value in raw_table.settings.items())
            logger.info("%s: read with %s.", raw_table.source, settings)
        for note in raw_table.notes:
            logger.warning("%s", note)


def _count_values(cells: pl.Series) -> list[pl.Series]:
    """Return two series: the distinct `cells`, and the count of each."""
    return cells.alias("cell").value_counts().get_columns()


def _is_integer_column(name: str, table: Table) -> bool:
    """Return whether column `name` has only integers. Raises InputError if a value is infinite."""
    values = table.numbers(name)
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise InputError(
            f"{table.describe_cell(int(is_infinite.argmax()), name)} is infinite. Write a finite "
            "number, or NA if the reading is missing."
        )
    return bool(np.all((values == np.round(values)) | np.isnan(values)))


def _collect_symbols(name: str, tables: Sequence[Table]) -> list[str]:
    cell_counts: Counter[str] = Counter()
    for table in tables:
        cells, counts = _count_values(table.get_cells(name))
        if is_quantity_like(cells):
            # Numbers with units are not symbols. Parsing raises an error at the invalid cell.
            table.numbers(name)
        cell_counts.update(dict(zip(cells, counts, strict=True)))
    symbols = select_symbol_spellings(cell_counts.items())
    if len(symbols) <= MAX_SYMBOLS:
        _report_possible_typos(name, symbols, cell_counts, tables[0].raw_table)
    return symbols


def _report_possible_typos(
    column_name: str, symbols: Sequence[str], cell_counts: Counter[str], raw_table: RawTable
) -> None:
    """Add a note for each rare symbol that differs from a common one only in punctuation.

    An example is "open!" among many "open". The symbol is kept, because its punctuation can be
    significant, as in "A+".
    """
    most_frequent_variants: dict[str, str] = {}
    for symbol in sorted(symbols, key=cell_counts.__getitem__, reverse=True):
        key = re.sub(r"\W", "", normalize_name(symbol)) or symbol
        variant = most_frequent_variants.setdefault(key, symbol)
        if cell_counts[symbol] < _MIN_COMMON_SYMBOL_COUNT <= cell_counts[variant]:
            raw_table.add_note(
                f'{raw_table.source}, column "{column_name}": {symbol[:MAX_QUOTED_CHARACTERS]!r} '
                f'is treated as a separate symbol. Did you mean "{variant}"?'
            )


def select_symbol_spellings(
    cell_counts: Iterable[tuple[str, int]], known_symbols: Sequence[str] = ()
) -> list[str]:
    """Return `known_symbols`, then the most frequent spelling of each other symbol, sorted."""
    spellings: dict[str, str] = {}
    known_keys = set(map(normalize_name, known_symbols))
    for cell, _ in sorted(cell_counts, key=lambda item: (-item[1], item[0])):
        key = normalize_name(cell)
        if cell.lower() not in _CATEGORICAL_MISSING_MARKERS and key not in known_keys:
            spellings.setdefault(key, unicodedata.normalize("NFC", " ".join(cell.split())))
    return [*dict.fromkeys(known_symbols), *sorted(spellings.values())]
