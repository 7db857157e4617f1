"""Loading of a Log from files and DataFrames."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hardwire._typing import Floats
from hardwire.config.options import Options, resolve_options
from hardwire.errors import InputError
from hardwire.names import NameIndex
from hardwire.ports.fault_options import apply_fault_options
from hardwire.ports.input_quantization import get_extremes, infer_valid_range
from hardwire.ports.port import Port
from hardwire.ports.safe_values import apply_safe_values, require_safe_values
from hardwire.ports.wrapping import apply_wrap_periods
from hardwire.tasks.column_types import infer_port, log_table_notes
from hardwire.tasks.error_codes import is_sentinel
from hardwire.tasks.logs.column_roles import NO_DEFAULTS, LogDefaults, open_recording
from hardwire.tasks.logs.log import Log
from hardwire.tasks.logs.recording import Recording
from hardwire.tasks.logs.segmentation import create_irregular_sampling_error

MIN_ROWS = 10
_ERROR_CODE_MARGIN = 0.05
"""The margin from an error code to the valid range, as a fraction of its distance to the data."""


def open_log(
    sources: Sequence[Any],
    needed: Sequence[str],
    options: Options | Mapping[str, Any],
    defaults: LogDefaults = NO_DEFAULTS,
) -> Log:
    """Read the tables `sources` into a Log of the input columns, followed by the `needed` columns.

    `options` has keywords of `hardwire.learn`. The inputs are those in `inputs`, or by default all
    other readings. Requested columns keep the caller's spelling of their names. If `imitate` or
    `actions` lists the outputs, the fault options apply to the other columns, and their error
    codes are treated as missing.
    """
    options = resolve_options(options)
    if not len(sources):
        raise InputError("no log was specified. Pass a file path or a DataFrame.")
    needed = list(dict.fromkeys(needed))
    should_read_all = not options.inputs
    frame_names = [
        f"DataFrame {i + 1}" if len(sources) > 1 else "DataFrame" for i in range(len(sources))
    ]
    input_names = [name for name in options.inputs or () if name not in needed]
    required_names = [*input_names, *needed]
    first_recording = open_recording(
        sources[0],
        required_names,
        options,
        defaults,
        should_read_all=should_read_all,
        frame_name=frame_names[0],
    )
    if should_read_all:
        input_names = [name for name in first_recording.reading_tables if name not in needed]
    names = [*input_names, *needed]
    recordings = [first_recording]
    for source, frame_name in zip(sources[1:], frame_names[1:], strict=True):
        recordings.append(open_recording(source, names, options, defaults, frame_name=frame_name))
        if should_read_all:
            _report_extra_columns(recordings[-1], first_recording)

    ports = []
    for name in names:
        tables = [recording.reading_tables[name] for recording in recordings]
        if port := infer_port(name, tables, is_required=name in required_names):
            ports.append(port)
    period = options.period or _infer_common_period(recordings)
    invalid_readings: dict[str, Floats] = {}
    if output_names := options.imitate or options.actions:
        input_ports = [port for port in ports if port.name not in output_names]
        input_ports = list(apply_fault_options(input_ports, options, period))
        input_ports = list(apply_wrap_periods(input_ports, options.wrap))
        ports = list({port.name: port for port in (*ports, *input_ports)}.values())
        for port in input_ports:
            if not port.discrete_values:
                invalid_readings[port.name] = np.concatenate(
                    [recording.discard_invalid_readings(port) for recording in recordings]
                )
    runs = _collect_runs(recordings, ports, period)
    for index, port in enumerate(ports):
        error_codes = invalid_readings.get(port.name, np.empty(0))
        if len(error_codes) and not port.valid_range:
            readings = np.concatenate([run[:, index] for run in runs])
            ports[index] = _exclude_error_codes(port, error_codes, readings)
    log_table_notes(recording.raw_table for recording in recordings)
    row_count = sum(map(len, runs))
    if row_count < MIN_ROWS:
        remedy = f"Record at least {MIN_ROWS}"
        if options.period and first_recording.time_column:
            remedy += ", or set a shorter `period`"
        raise InputError(
            f"{first_recording.table.format_location(-1)}: the log ends after {row_count} row(s), "
            f"too few to learn from. {remedy}."
        )
    return Log(first_recording.raw_table.source, tuple(ports), runs, period)


def assign_safe_values(log: Log, output_names: Sequence[str], safe_option: Any) -> Log:
    """Return `log` with a safe value for each of `output_names`, from `safe_option` or a default.

    Raises InputError if an output has no safe value.
    """
    ports = {port.name: port for port in log.ports}
    output_ports = [ports[name] for name in output_names]
    safe_ports = apply_safe_values(output_ports, safe_option, is_log=True)
    require_safe_values(safe_ports)
    ports |= {port.name: port for port in safe_ports}
    return dataclasses.replace(log, ports=tuple(ports.values()))


def _exclude_error_codes(port: Port, error_codes: Floats, readings: Floats) -> Port:
    """Bound `port` so that its inferred range excludes recurring or sentinel `error_codes`."""
    min_reading, max_reading = get_extremes(readings)
    valid_low, valid_high = infer_valid_range(min_reading, max_reading)
    for code, count in zip(*np.unique(error_codes, return_counts=True), strict=True):
        if count > 1 or is_sentinel(code):
            if max(valid_low, port.low) <= code < min_reading:
                low = code + _ERROR_CODE_MARGIN * (min_reading - code)
                port = dataclasses.replace(port, low=float(low))
            elif max_reading < code <= min(valid_high, port.high):
                high = code - _ERROR_CODE_MARGIN * (code - max_reading)
                port = dataclasses.replace(port, high=float(high))
    return port


def _infer_common_period(recordings: Sequence[Recording]) -> float | None:
    """Return the sample period of `recordings`, or None if none has one.

    Raises InputError if a recording is sampled irregularly, or if the periods differ.
    """
    for recording in recordings:
        if recording.is_long_format:
            raise InputError(
                f"{recording.raw_table.source}: the table lists state changes and has no sample "
                "period. Set `period` to the controller's period in seconds, such as `period=60`."
            )
        has_intervals = len(recording.runs) < len(recording.table)
        if recording.time_column and not recording.sample_period and has_intervals:
            raise create_irregular_sampling_error(
                recording.table, recording.time_column, recording.runs
            )
    periodic_recordings = [recording for recording in recordings if recording.sample_period]
    period = periodic_recordings[0].sample_period if periodic_recordings else None
    for recording in periodic_recordings:
        if period and not recording.matches_period(period):
            raise InputError(
                f"{recording.raw_table.source}: the sample period is {recording.sample_period:g} "
                f"s, but that of {periodic_recordings[0].raw_table.source} is {period:g} s. Set "
                "`period` to resample both."
            )
    return period


def _collect_runs(
    recordings: Sequence[Recording], ports: list[Port], period: float | None
) -> tuple[Floats, ...]:
    """Return the runs of all `recordings`.

    A duplicate of an earlier table is skipped, since it would leak training rows into the holdout.
    """
    unique_tables: list[tuple[str, list[Floats]]] = []
    for recording in recordings:
        raw_table = recording.raw_table
        runs = _extract_runs(recording, ports, period)
        for source, earlier_runs in unique_tables:
            if _is_same_data(runs, earlier_runs):
                raw_table.add_note(
                    f"{raw_table.source}: skipped, because it has the same readings as {source}."
                )
                break
        else:
            unique_tables.append((raw_table.source, runs))
    return tuple(run for _, runs in unique_tables for run in runs)


def _is_same_data(first_runs: list[Floats], second_runs: list[Floats]) -> bool:
    return len(first_runs) == len(second_runs) and all(
        np.array_equal(first_run, second_run, equal_nan=True)
        for first_run, second_run in zip(first_runs, second_runs, strict=True)
    )


def _extract_runs(recording: Recording, ports: list[Port], period: float | None) -> list[Floats]:
    if recording.time_column and period and not recording.matches_period(period):
        return recording.resample_runs(ports, period)
    return recording.read_runs(ports)


def _report_extra_columns(recording: Recording, first_recording: Recording) -> None:
    """Add a note for each unread column of `recording` that is absent from `first_recording`."""
    raw_table = recording.raw_table
    first_header_index = NameIndex(first_recording.raw_table.header)
    for name in raw_table.list_remaining_columns(list(recording.table.column_indices.values())):
        if not first_header_index.find_indices(name):
            raw_table.add_note(
                f'{raw_table.source}: skipped column "{name}", which is not in '
                f"{first_recording.raw_table.source}."
            )
