"""Execution of a machine on a table, with one output row per input row."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire.config.options import NO_OPTIONS, Options
from hardwire.errors import InputError
from hardwire.machine import Integers, Machine, Symbols
from hardwire.machine.runtime.interpreter import FAULT
from hardwire.machine.runtime.replay import replay_runs
from hardwire.ports.port import Port, make_input_port
from hardwire.tables.cells import is_number
from hardwire.tables.dialect import Dialect
from hardwire.tasks.column_types import log_table_notes
from hardwire.tasks.error_codes import describe_rows
from hardwire.tasks.logs.column_roles import open_recording
from hardwire.tasks.logs.recording import Recording
from hardwire.tasks.logs.timestamps import RowIndices
lazy from hardwire.tasks.cases.inference import classify_table


def run_on_table(machine: Machine, source: Any, options: Options = NO_OPTIONS) -> pl.DataFrame:
    """Run `machine` on each row of the table `source`, resetting it at the start of each run.

    The result has one column per output, then "state" (the state after the step) if the machine
    has several states, then "label" if it has terminal states. A machine with a cost model returns
    the columns of `classify_table` instead.
    """
    if machine.tariff:
        return classify_table(machine, source, Dialect.from_options(options))
    options = dataclasses.replace(options, period=options.period or machine.period)
    ports = list(map(make_input_port, machine.inputs))
    recording = open_recording(source, [port.name for port in ports], options, is_inference=True)
    runs, step_indices = _build_input_runs(recording, ports, options.period)
    actions, states, flags = replay_runs(machine, runs)
    raw_table = recording.raw_table
    fault_rows = np.flatnonzero(flags[step_indices] & FAULT)
    if len(fault_rows):
        raw_table.add_note(
            f"{raw_table.source}, {describe_rows(recording.table, fault_rows)}: a reading is "
            "missing, outside its valid range or stuck, so the machine flags a fault."
        )
    log_table_notes([raw_table])
    return _build_output_frame(machine, actions[step_indices], states[step_indices])


def _build_input_runs(
    recording: Recording, ports: list[Port], period: float | None
) -> tuple[list[NDArray[np.float64]], RowIndices]:
    """Return the inputs of each run, and the index of the step that reads each table row."""
    ordered_rows = np.concatenate(recording.runs)
    raw_table = recording.raw_table
    step_indices = np.empty_like(ordered_rows)
    if recording.is_long_format:
        if not period:
            raise InputError(
                f"{raw_table.source}: the table lists state changes, and the machine has no "
                "period. Set `period`."
            )
        runs = recording.resample_runs(ports, period)
        step_indices[ordered_rows] = recording.compute_step_indices(ordered_rows, period)
        return runs, step_indices
    has_intervals = recording.time_column and len(ordered_rows) > 1
    if period and has_intervals and not recording.matches_period(period):
        raw_table.add_note(
            f"{raw_table.source}: the row interval differs from the machine's period of "
            f"{period:g} s. Each row is still treated as one step."
        )
    step_indices[ordered_rows] = np.arange(len(ordered_rows))
    return recording.read_runs(ports), step_indices


def _build_output_frame(
    machine: Machine, actions: NDArray[np.float64], states: NDArray[np.int32]
) -> pl.DataFrame:
    columns = {}
    for output_spec, values in zip(machine.outputs, actions.T, strict=True):
        decoder = output_spec.decoder
        if isinstance(decoder, Symbols):
            columns[output_spec.name] = pl.Series(decoder.names).gather(values.astype(np.int32))
        else:
            dtype = np.int32 if isinstance(decoder, Integers) else np.float32
            columns[output_spec.name] = pl.Series(values.astype(dtype))

    def add_state_column(name: str, values_by_state: list[str | None]) -> None:
        while name in columns:
            name += "_"
        columns[name] = pl.Series(values_by_state, dtype=pl.String).gather(states)

    if len(machine.states) > 1:
        add_state_column("state", [state.name for state in machine.states])
    if machine.labels:
        add_state_column("label", [state.label for state in machine.states])
    return pl.DataFrame(columns)


def format_csv(frame: pl.DataFrame, null_value: str = "") -> str:
    """Return `frame` as CSV in which float32 values round-trip and formulas are escaped."""
    text_columns = [column for column in frame if column.dtype == pl.String]
    body = frame.with_columns(
        column.replace({cell: _escape_formula(cell) for cell in column.drop_nulls().unique()})
        for column in text_columns
    )
    header = pl.DataFrame([[_escape_formula(name) for name in frame.columns]], orient="row")
    header_text = header.write_csv(include_header=False)
    return header_text + body.write_csv(include_header=False, null_value=null_value)


def _escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it (CSV injection)."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula and not is_number(cell) else cell
