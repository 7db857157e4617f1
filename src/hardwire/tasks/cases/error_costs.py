"""Parsing of the `error_cost` option: a uniform misclassification cost, or a loss matrix."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from hardwire.config.validators import validate_float
from hardwire.errors import InputError, suggest_names
from hardwire.machine.tariff import REFER, Loss
from hardwire.names import NameIndex
from hardwire.tables.cells import THOUSANDS_SEPARATOR_PATTERN, is_number
from hardwire.tables.dialect import DETECTED, Dialect
from hardwire.tables.footer import is_total_label
from hardwire.tables.reader import open_raw_table
from hardwire.tasks.cases.costs import MAX_COST, read_cost_column
from hardwire.tasks.table import read_columns

_TRUE_CLASS_COLUMN = "\0"
"""The internal name of the loss matrix's true-class column. It cannot collide with a class."""


def read_losses(
    error_cost: Any,
    refer_cost: float | None,
    classes: Sequence[str],
    dataset_name: str,
    dialect: Dialect = DETECTED,
) -> tuple[float | None, tuple[Loss, ...]]:
    """Return the default misclassification cost and the entries of the loss matrix.

    `error_cost` is None, a number or a matrix. For a matrix, the default is its largest entry.
    """
    if refer_cost is not None and error_cost is None:
        raise InputError(
            "`refer` requires `error_cost`, to compare a referral with a misclassification."
        )
    if refer_cost is not None and REFER in classes:
        raise InputError(
            f'{dataset_name}: "{REFER}" is already a class. Rename the class, or omit `refer`.'
        )
    if error_cost is None:
        return None, ()
    if isinstance(error_cost, str) and is_number(error_cost):
        if "," in error_cost or error_cost.count(".") > 1:
            raise InputError(
                f"`error_cost`: {error_cost} could have a decimal mark or a thousands separator. "
                "Use a decimal point and no thousands separators."
            )
        error_cost = float(re.sub(THOUSANDS_SEPARATOR_PATTERN, "", error_cost).replace("−", "-"))
    if isinstance(error_cost, numbers.Real):
        return validate_float("error_cost", error_cost, above=0, maximum=MAX_COST), ()
    losses = tuple(_read_loss_matrix(error_cost, classes, dataset_name, dialect))
    max_loss = max(loss.cost for loss in losses)
    if not max_loss:
        raise InputError(
            "`error_cost`: every entry of the matrix is 0. Set a positive misclassification cost."
        )
    return max_loss, losses


def _read_loss_matrix(
    source: Any, classes: Sequence[str], dataset_name: str, dialect: Dialect
) -> list[Loss]:
    """Read a table with one row per true class and one column per answer, or a nested mapping."""
    if isinstance(source, Mapping) and all(isinstance(row, Mapping) for row in source.values()):
        records = [{"truth": true_class, **costs} for true_class, costs in source.items()]
        source = pl.DataFrame(
            [{str(key): str(value) for key, value in record.items()} for record in records]
        )
    elif _has_classes_in_index(source, classes):
        source = source.rename_axis("truth").reset_index()
    raw_table = open_raw_table(source, classes, dialect, "error_cost")
    answers = list(classes)
    if raw_table.has_column(REFER) and REFER not in classes:
        answers.append(REFER)
    column_indices = raw_table.find_columns(answers)
    other_indices = sorted(set(range(len(raw_table.header))) - set(column_indices.values()))
    if not other_indices or (other_indices[0] and len(other_indices) > 1):
        raise InputError(
            f"{raw_table.format_location(raw_table.header_line)}: the first column must contain "
            "each row's true class."
        )
    table = read_columns(raw_table, {_TRUE_CLASS_COLUMN: other_indices[0]} | column_indices)
    class_name_index = NameIndex(classes)
    rows_by_class: dict[str, int] = {}
    for row, cell in enumerate(table.get_cells(_TRUE_CLASS_COLUMN)):
        location = table.format_location(row)
        class_indices = class_name_index.find_indices(cell)
        if not class_indices:
            if is_total_label(cell):
                continue
            hint = suggest_names(cell, classes)
            raise InputError(f'{location}: no class "{cell}" in {dataset_name}.{hint}')
        if rows_by_class.setdefault(classes[class_indices[0]], row) != row:
            raise InputError(f'{location}: duplicate row for the class "{cell}". Delete one.')
    if missing_classes := [name for name in classes if name not in rows_by_class]:
        raise InputError(
            f'{raw_table.source}: no row for the class "{missing_classes[0]}" of {dataset_name}. '
            "Add one."
        )
    losses = []
    for answer in answers:
        costs = read_cost_column(table, answer)
        for true_class, row in rows_by_class.items():
            if not math.isnan(costs[row]):
                losses.append(Loss(true_class, answer, costs[row]))
            elif true_class != answer:
                raise InputError(
                    f"{table.describe_cell(row, answer)} is not a valid cost. Write a number."
                )
    return losses


def _has_classes_in_index(source: Any, classes: Sequence[str]) -> bool:
    """Return whether `source` is a pandas DataFrame whose first column is already a cost column."""
    return bool(
        hasattr(source, "reset_index")
        and len(source.columns)
        and source.iloc[:, 0].dtype.kind in "iuf"
        and str(source.columns[0]) in classes
    )
