"""Loading of labeled cases from a file or a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire.config.options import Options, resolve_options
from hardwire.errors import InputError, OptionError, suggest_names
from hardwire.machine.tariff import Tariff
from hardwire.names import NameIndex
from hardwire.ports.fault_options import apply_fault_options
from hardwire.ports.input_quantization import get_extremes, infer_valid_range
from hardwire.ports.port import Port
from hardwire.tables.dialect import Dialect
from hardwire.tables.reader import open_raw_table
from hardwire.tasks.cases.costs import find_constrained_tests, open_costs, read_costs
from hardwire.tasks.cases.dataset import Cases, list_answers
from hardwire.tasks.cases.error_costs import read_losses
from hardwire.tasks.cases.leakage import detect_leakage, impute_censored_tests
from hardwire.tasks.column_types import (
    MAX_SYMBOLS,
    infer_port,
    log_table_notes,
    read_port_values,
    select_symbol_spellings,
)
from hardwire.tasks.error_codes import report_out_of_range
from hardwire.tasks.table import Table, read_columns, read_table

MAX_TESTS = 1024
_MAX_RARE_CLASS_SIZE = 2
_MIN_COMMON_CLASS_SIZE = 10
_MIN_TYPO_SIMILARITY = 0.8
"""A rare class whose name is this similar to a common class is reported as a possible typo."""
_MAX_TYPO_CHECKS = 20


def open_cases(source: Any, options: Options | Mapping[str, Any]) -> tuple[Cases, list[str]]:
    """Return the cases in `source`, and a note for each target leak that was removed.

    `options` has keywords of `hardwire.learn`, of which `label` is required.
    """
    options = resolve_options(options)
    label_column = options.label
    if label_column is None:
        raise OptionError("label", "must name the column of class labels.")
    input_names = list(options.inputs or ())
    required_names = [label_column, *input_names]
    raw_table = open_raw_table(source, required_names, Dialect.from_options(options))
    raw_table.drop_incomplete_last_line(is_recording=True)
    if label_column in input_names:
        raise InputError(
            f'"{label_column}" is the label, so it cannot be a test. Remove it from `inputs`.'
        )
    column_indices = raw_table.find_columns(required_names)
    if not input_names:
        remaining_names = raw_table.list_remaining_columns([column_indices[label_column]])
        column_indices |= raw_table.find_columns(remaining_names)
    if len(column_indices) > MAX_TESTS + 1:
        raise InputError(
            f"{raw_table.source}: the table has more than {MAX_TESTS:,} tests. Select a subset "
            "with `inputs`."
        )
    table = read_columns(raw_table, dict(sorted(column_indices.items(), key=lambda item: item[1])))
    classes, labels = read_labels(table, label_column)
    if len(classes) < 2:
        raise InputError(
            f'{table.format_location(0)}: every case in the table has the class "{classes[0]}". A '
            "recognizer requires at least two classes."
        )
    test_names = [name for name in table.column_indices if name != label_column]
    ports, values = _read_test_columns(table, test_names, is_required=bool(input_names))
    ports, is_excluded = _assign_valid_ranges(ports, values, table, options)
    notes = []
    cost_table = open_costs(options.costs, raw_table.dialect.derive_auxiliary())
    constrained_tests = find_constrained_tests(cost_table, raw_table.header)
    should_remove_leakage = options.caution != 0
    if not input_names and should_remove_leakage:
        constrained_name_index = NameIndex(list(constrained_tests))
        retained_indices = []
        for index, port in enumerate(ports):
            reason = None
            if not constrained_name_index.find_indices(port.name):
                reason = detect_leakage(port, read_port_values(port, table), classes, labels)
            if reason:
                notes.append(f"{port.name} ({reason})")
            else:
                retained_indices.append(index)
        if notes:
            ports = [ports[index] for index in retained_indices]
            values = values[retained_indices]
    log_table_notes([raw_table])
    for name in sorted(constrained_tests):
        if not NameIndex([port.name for port in ports]).find_indices(name):
            raise InputError(
                f'{raw_table.source}: "{name}" is mandatory or required, so it must be a test.'
            )
    if not ports:
        message = f"{raw_table.source}: no column is usable as a test."
        if notes:
            message += f" Excluded: {', '.join(notes)}. To keep a column, list it in `inputs`."
        raise InputError(message)
    imputed_tests = impute_censored_tests(values, labels) if should_remove_leakage else []
    if imputed_tests:
        imputed_names = ", ".join(ports[index].name for index in imputed_tests)
        notes.append(f"the blanks in {imputed_names} (testing had stopped at a failure)")
    cases = build_cases(
        raw_table.source, ports, values, classes, labels, cost_table, options, raw_table.header
    )
    if is_excluded.any():
        cases = cases.select_rows(np.flatnonzero(~is_excluded))
    return cases, notes


def _assign_valid_ranges(
    tests: Sequence[Port], values: NDArray[np.float32], table: Table, options: Options
) -> tuple[list[Port], NDArray[np.bool_]]:
    """Return `tests` with a valid range for each continuous one, and a mask of cases to exclude.

    If a test has missing values, its `values` outside a user-specified range are set to NaN.
    Otherwise the machine refers such a case, so the case is excluded. An inferred range covers
    every reading, because an outlier can indicate a rare class.
    """
    ports = []
    is_excluded = np.zeros(len(table), bool)
    for port, readings in zip(apply_fault_options(tests, options, None), values, strict=True):
        if port.valid_range and np.isnan(readings).any():
            readings[report_out_of_range(port, table, "are treated as missing")] = np.nan
        elif port.valid_range:
            is_excluded |= report_out_of_range(port, table, "their cases are excluded")
        elif not port.discrete_values:
            port = replace(port, valid_range=infer_valid_range(*get_extremes(readings)))
        ports.append(port)
    if np.count_nonzero(~is_excluded) < 2:
        raise InputError(f"{table.raw_table.source}: fewer than 2 cases are within `valid_range`.")
    return ports, is_excluded


def build_cases(
    name: str,
    tests: Sequence[Port],
    values: NDArray[np.float32],
    classes: tuple[str, ...],
    labels: NDArray[np.int32],
    cost_table: Table | None,
    options: Options,
    header: Sequence[str] = (),
) -> Cases:
    """Combine the parsed data with the cost model from `cost_table` and `options`.

    `header` has the column names of the source table. Rows of `cost_table` for those columns that
    are not in `tests` are ignored.
    """
    assert options.label is not None
    dialect = Dialect.from_options(options).derive_auxiliary()
    refer_cost = options.refer
    error_cost, losses = read_losses(options.error_cost, refer_cost, classes, name, dialect)
    answers = list_answers(classes, Tariff(options.label, (), error_cost, refer_cost, losses))
    test_names = [test.name for test in tests]
    test_costs, prerequisites, mandatory_tests = read_costs(
        cost_table, test_names, header, answers, name
    )
    cost_model = Tariff(options.label, test_costs, error_cost, refer_cost, losses)
    return Cases(
        name, tuple(tests), values, classes, labels, cost_model, prerequisites, mandatory_tests
    )


def read_labels(
    table: Table, label_column: str, known_classes: Sequence[str] = ()
) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """Return the class names, starting with `known_classes`, and the class index of each row."""
    raw_table = table.raw_table
    if not len(table):
        location = raw_table.format_location(raw_table.header_line)
        raise InputError(f"{location}: there are no cases below the header.")
    cells = table.get_cells(label_column)
    if "+" in cells:  # In a column that contains "+", "-" is a class and not a missing value.
        known_classes = [*known_classes, "-"]
    cell_counts = cells.alias("cell").value_counts().iter_rows()
    classes = select_symbol_spellings(cell_counts, known_classes)
    if len(classes) > MAX_SYMBOLS:
        raise InputError(
            f'{raw_table.source}: column "{label_column}" has {len(classes):,} distinct values. A '
            f"label can have at most {MAX_SYMBOLS:,} classes."
        )
    labels = table.symbols(label_column, classes)
    is_missing = np.isnan(labels)
    if is_missing.any():
        raise InputError(
            f"{table.describe_cell(int(is_missing.argmax()), label_column)} is an empty label. "
            "Enter the class of the case, or delete the row."
        )
    spelling_count = cells.n_unique()
    if len(classes) < spelling_count:
        raw_table.add_note(
            f'{raw_table.source}: column "{label_column}" has {spelling_count} spellings of '
            f"{len(classes)} classes. Letter case and whitespace were ignored."
        )
    class_sizes = np.bincount(labels.astype(int), minlength=len(classes))
    common_classes = [classes[i] for i in np.flatnonzero(class_sizes >= _MIN_COMMON_CLASS_SIZE)]
    rare_labels = np.flatnonzero((class_sizes > 0) & (class_sizes <= _MAX_RARE_CLASS_SIZE))
    for label in rare_labels[:_MAX_TYPO_CHECKS]:
        if hint := suggest_names(classes[label], common_classes, _MIN_TYPO_SIMILARITY):
            description = table.describe_cell(int((labels == label).argmax()), label_column)
            raw_table.add_note(f"{description} is taken as a class of its own.{hint}")
    return tuple(classes), labels.astype(np.int32)


def read_tests(source: Any, names: Sequence[str]) -> tuple[list[Port], NDArray[np.float32]]:
    """Return the ports of the columns `names`, and their values with the shape (tests, cases)."""
    return _read_test_columns(read_table(source, names), names, is_required=True)


def _read_test_columns(
    table: Table, names: Sequence[str], is_required: bool
) -> tuple[list[Port], NDArray[np.float32]]:
    inferred_ports = (
        infer_port(name, [table], is_required, should_detect_ordinals=True) for name in names
    )
    ports = [port for port in inferred_ports if port]
    values = np.empty((len(ports), len(table)), np.float32)
    float32_max = np.finfo(np.float32).max
    for readings, port in zip(values, ports, strict=True):
        readings[:] = read_port_values(port, table).clip(-float32_max, float32_max)
    return ports, values
