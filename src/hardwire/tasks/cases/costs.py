"""Parsing of the cost file, which has the cost of each test and constraints on their order."""

import graphlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from hardwire.errors import InputError, suggest_names
from hardwire.machine.tariff import Price
from hardwire.names import NameIndex, is_missing, normalize_name
from hardwire.tables.dialect import Dialect
from hardwire.tables.footer import is_total_label
from hardwire.tables.reader import open_raw_table
from hardwire.tasks.column_types import log_table_notes
from hardwire.tasks.table import Table, read_columns

MAX_COST = 1e15
_REQUIRED_COLUMNS = ("test", "cost")
_OPTIONAL_COLUMNS = ("group", "cost_in_group", "mandatory", "requires")
_MIN_TYPO_SIMILARITY = 0.75
"""An unknown column whose name is this similar to an optional column is rejected as a typo."""
_LIST_SEPARATOR_PATTERN = "[;,|]"
_TRUE_WORDS = ("yes", "y", "x", "true", "1", "all", "always")
_FALSE_WORDS = ("no", "n", "false", "0")


def read_costs(
    cost_table: Table | None,
    test_names: Sequence[str],
    ignored_names: Sequence[str],
    answers: Sequence[str],
    dataset_name: str,
) -> tuple[tuple[Price, ...], dict[int, list[int]], dict[str, list[int]]]:
    """Return the test costs, the prerequisites of each test, and the mandatory tests per answer.

    Tests are identified by their index in `test_names`. If `cost_table` is None, each test costs 1.
    The table may also list `ignored_names`, the columns of the dataset that are not tests.
    """
    if cost_table is None:
        return (Price(1.0),) * len(test_names), {}, {}
    rows = _find_test_rows(cost_table, test_names, ignored_names, dataset_name)
    test_costs = _read_test_costs(cost_table)
    prerequisites: dict[int, list[int]] = {}
    mandatory_tests: dict[str, list[int]] = {}
    for test_index, row in enumerate(rows):
        if "requires" in cost_table.column_indices:
            prerequisites[test_index] = _parse_name_list(
                cost_table, row, "requires", test_names, f"test in {dataset_name}"
            )
        if "mandatory" in cost_table.column_indices:
            for answer in _parse_mandatory_answers(cost_table, row, answers, dataset_name):
                mandatory_tests.setdefault(answer, []).append(test_index)
    try:
        graphlib.TopologicalSorter(prerequisites).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise InputError(
            f"{cost_table.format_location(rows[cycle[0]])}: the prerequisites form a cycle: "
            f"{' requires '.join(test_names[test_index] for test_index in cycle)}."
        ) from None
    return tuple(test_costs[row] for row in rows), prerequisites, mandatory_tests


def find_constrained_tests(cost_table: Table | None, column_names: Sequence[str]) -> set[str]:
    """Return the `column_names` that `cost_table` lists as mandatory or as prerequisites."""
    if cost_table is None:
        return set()
    names: list[str] = []
    if "mandatory" in cost_table.column_indices:
        test_names = cost_table.get_cells("test")
        for test_name, cell in zip(test_names, cost_table.get_cells("mandatory"), strict=True):
            if not is_missing(cell) and normalize_name(cell) not in _FALSE_WORDS:
                names.append(test_name)
    if "requires" in cost_table.column_indices:
        for cell in cost_table.get_cells("requires"):
            names += [cell, *re.split(_LIST_SEPARATOR_PATTERN, cell)]
    name_index = NameIndex(column_names)
    stripped_names = filter(None, map(str.strip, names))
    return {column_names[i] for name in stripped_names for i in name_index.find_indices(name)}


def read_cost_column(table: Table, column_name: str) -> list[float]:
    """Return the validated costs in `column_name`, with NaN for missing values."""
    costs: list[float] = table.numbers(column_name).tolist()
    for row, cost in enumerate(costs):
        if cost < 0 or cost > MAX_COST:
            reason = "negative" if cost < 0 else "too large"
            raise InputError(
                f"{table.describe_cell(row, column_name)} is {reason}. A cost must be from 0 to "
                f"{MAX_COST:g}."
            )
    return costs


def open_costs(source: Any, dialect: Dialect) -> Table | None:
    """Read the cost table from `source`: a table, a mapping from test name to cost, or None."""
    if source is None:
        return None
    if isinstance(source, Mapping):
        source = pl.DataFrame({"test": [*map(str, source)], "cost": [*map(str, source.values())]})
    raw_table = open_raw_table(source, _REQUIRED_COLUMNS, dialect, "costs")
    column_names = [*_REQUIRED_COLUMNS, *filter(raw_table.has_column, _OPTIONAL_COLUMNS)]
    column_indices = raw_table.find_columns(column_names)
    absent_names = set(_OPTIONAL_COLUMNS) - set(column_indices)
    for name in raw_table.list_remaining_columns(list(column_indices.values())):
        if hint := suggest_names(name, absent_names, _MIN_TYPO_SIMILARITY):
            location = raw_table.format_location(raw_table.header_line)
            raise InputError(f'{location}: "{name}" is not a valid column of a cost file.{hint}')
    cost_table = read_columns(raw_table, column_indices)
    log_table_notes([raw_table])
    return cost_table


def _find_test_rows(
    cost_table: Table, test_names: Sequence[str], ignored_names: Sequence[str], dataset_name: str
) -> list[int]:
    """Return the row index in `cost_table` of each of `test_names`."""
    raw_table = cost_table.raw_table
    test_name_index = NameIndex(test_names)
    ignored_name_index = NameIndex(ignored_names)
    rows_by_test: dict[int, int] = {}
    for row, cell in enumerate(cost_table.get_cells("test")):
        location = cost_table.format_location(row)
        if test_indices := test_name_index.find_indices(cell):
            first_row = rows_by_test.setdefault(test_indices[0], row)
            if first_row != row:
                raise InputError(
                    f'{location}: "{cell}" already has a cost, on {raw_table.line_label} '
                    f"{cost_table.line_numbers[first_row]}. Delete one of the rows."
                )
        elif not ignored_name_index.find_indices(cell) and not is_total_label(cell):
            hint = suggest_names(cell, test_names)
            raise InputError(f'{location}: no column "{cell}" in {dataset_name}.{hint}')
    if missing_names := [name for i, name in enumerate(test_names) if i not in rows_by_test]:
        last_line = cost_table.line_numbers[-1] if len(cost_table) else raw_table.header_line
        raise InputError(
            f"{raw_table.format_location(last_line)}: the file ends with no cost for the column "
            f'"{missing_names[0]}" of {dataset_name}. Add a row for it, or select the tests with '
            "`inputs`."
        )
    return [rows_by_test[i] for i in range(len(test_names))]


def _read_test_costs(cost_table: Table) -> list[Price]:
    """Return the cost, group and in-group cost in each row of `cost_table`."""
    costs = read_cost_column(cost_table, "cost")
    if "cost_in_group" in cost_table.column_indices:
        in_group_costs = read_cost_column(cost_table, "cost_in_group")
    else:
        in_group_costs = [math.nan] * len(cost_table)
    has_groups = "group" in cost_table.column_indices
    groups = cost_table.get_cells("group") if has_groups else [""] * len(cost_table)
    test_costs = []
    rows = zip(costs, groups, in_group_costs, strict=True)
    for row, (cost, group, in_group_cost) in enumerate(rows):
        if math.isnan(cost):
            raise InputError(
                f"{cost_table.describe_cell(row, 'cost')} is no cost. Write a number, or 0 if the "
                "test is free."
            )
        if is_missing(group):
            test_costs.append(Price(cost))
        elif math.isnan(in_group_cost):
            raise InputError(
                f"{cost_table.describe_cell(row, 'group')} is a group, so the test requires a "
                "cost_in_group: its cost after another test of the group has been performed."
            )
        else:
            test_costs.append(Price(cost, normalize_name(group), in_group_cost))
    return test_costs


def _parse_mandatory_answers(
    cost_table: Table, row: int, answers: Sequence[str], dataset_name: str
) -> Sequence[str]:
    """Return the `answers` that require the test in `row`.

    The cell is a list of answers, or a Boolean word that selects all or none. A word that is both
    is interpreted as the answer.
    """
    cell = cost_table.get_cells("mandatory")[row]
    if not NameIndex(answers).find_indices(cell):
        if normalize_name(cell) in _TRUE_WORDS:
            return answers
        if normalize_name(cell) in _FALSE_WORDS:
            return ()
    indices = _parse_name_list(cost_table, row, "mandatory", answers, f"class in {dataset_name}")
    return [answers[index] for index in indices]


def _parse_name_list(
    table: Table, row: int, column_name: str, valid_names: Sequence[str], description: str
) -> list[int]:
    """Return the indices in `valid_names` of a cell's single name or separated list of names.

    `description` states what a valid name denotes, for the error message.
    """
    cell = table.get_cells(column_name)[row]
    name_index = NameIndex(valid_names)
    indices = name_index.find_indices(cell)
    if indices or is_missing(cell):
        return indices[:1]
    names = [name.strip() for name in re.split(_LIST_SEPARATOR_PATTERN, cell) if name.strip()]
    for name in names:
        if not name_index.find_indices(name):
            hint = suggest_names(name, valid_names)
            location = table.format_location(row)
            raise InputError(f'{location}: "{name}" is not a {description}.{hint}')
    return [name_index.find_indices(name)[0] for name in names]
