"""The logged inputs and outputs, quantized as a machine would read them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats, Ints
from hardwire.advice.advisor import AdviceSet
from hardwire.errors import InputError
from hardwire.evaluation.imitation_metrics import find_discrete_levels
from hardwire.machine import Input, Integers, Linear, Machine, Symbols
from hardwire.machine.base import CODE_LIMIT, MISSING_INPUT_HOLD_STEPS
from hardwire.machine.encoding import encode_readings
from hardwire.machine.runtime.replay import replay_runs
from hardwire.ports.input_quantization import (
    Interval,
    choose_valid_range,
    get_extremes,
    make_inputs,
)
from hardwire.ports.port import Port, make_output
from hardwire.tasks.logs.log import Log

Mask = NDArray[np.bool_]

_MIN_TRAINING_ROWS = 10
_TRAINING_FRACTION = 0.75
"""Candidates are fitted to this leading fraction of the rows, and validated on the rest."""
_MAX_STALL_FRACTION = 0.5
"""An input is dropped if its faults would stall a machine in a larger fraction of the rows."""
_MAX_FAULT_FRACTION = 0.7
_MAX_INTEGER_LEVELS = 8


class ImitationDataset:
    """The rows of `log`, with the columns `output_names` as targets and the others as inputs.

    The valid ranges of the inputs cover `full_log`, of which `log` may be only the leading rows.

    Attributes:
        input_codes: The quantized inputs, with shape (inputs, rows).
        targets: The logged outputs, with shape (outputs, rows).
        is_discrete: Whether each output is discrete.
        valid_mask: The rows whose input values are reliable enough to learn from.
        stall_mask: The rows in which faults would stall a machine that reads every input.
        dropped_inputs: The names of the columns that are missing too often to be inputs.
    """

    def __init__(
        self,
        log: Log,
        output_names: Sequence[str],
        advice: object = None,
        full_log: Log | None = None,
    ) -> None:
        self.name = log.name
        self.period = log.period
        self.column_names = frozenset(log.names)
        columns = dict(zip(log.names, np.concatenate(log.runs).T, strict=True))
        self.targets = np.array([columns[name] for name in output_names])
        self.row_count: int = self.targets.shape[1]
        self.training_row_count = int(self.row_count * _TRAINING_FRACTION)
        self.run_starts = np.cumsum([0, *map(len, log.runs[:-1])])
        self.run_start_mask = np.zeros(self.row_count, bool)
        self.run_start_mask[self.run_starts] = True

        ports = {port.name: port for port in log.ports}
        full_columns = dict(zip(log.names, np.concatenate((full_log or log).runs).T, strict=True))
        input_ports = [
            _infer_input_port(port, full_columns[name])
            for name, port in ports.items()
            if name not in output_names
        ]
        faults = {port.name: self._find_faults(port, columns[port.name]) for port in input_ports}
        stalls = {port.name: self._find_stalls(port, faults[port.name]) for port in input_ports}
        self.dropped_inputs = [
            name for name, mask in stalls.items() if mask.mean() > _MAX_STALL_FRACTION
        ]
        input_ports = [port for port in input_ports if port.name not in self.dropped_inputs]
        if not input_ports:
            raise InputError(
                f"{log.name}: no input column has values in at least half of the rows. Set "
                "`period` to hold sparse values, or add the controller's inputs to the log."
            )
        self.stall_mask = np.zeros(self.row_count, bool)
        fault_mask = np.zeros(self.row_count, bool)
        for port in input_ports:
            self.stall_mask |= stalls[port.name]
            fault_mask |= faults[port.name]
        # A held value blurs a threshold, so rows with a fault are used only if few others remain.
        has_few_faults = fault_mask.mean() < _MAX_FAULT_FRACTION
        self.valid_mask = ~(fault_mask if has_few_faults else self.stall_mask)
        for name, column in zip(output_names, self.targets, strict=True):
            self._require_training_rows(name, self.valid_mask & ~np.isnan(column))

        output_ports = [_infer_output_port(ports[name], columns[name]) for name in output_names]
        self.outputs = tuple(map(make_output, output_ports))
        self.is_discrete = [
            bool(port.discrete_values) or find_discrete_levels(columns[port.name]) is not None
            for port in output_ports
        ]
        self.advice = None if advice is None else AdviceSet(advice, input_ports, output_ports)
        self._input_values = np.column_stack([columns[port.name] for port in input_ports])
        extremes = [
            _choose_extremes(port, columns[port.name], full_columns[port.name])
            for port in input_ports
        ]
        thresholds = self.advice.thresholds if self.advice else None
        self.inputs = make_inputs(input_ports, np.column_stack(extremes), thresholds)
        self.input_codes = np.array(
            [_encode_column(input_spec, columns[input_spec.name]) for input_spec in self.inputs]
        )

    def replay_machine(self, machine: Machine, row_mask: Mask | None = None) -> Floats:
        """Return the outputs of `machine` on the logged inputs, with shape (outputs, rows).

        `machine` may read a subset of `inputs`. `row_mask`, if given, must select whole runs.
        """
        rows = slice(None) if row_mask is None else row_mask
        input_indices = [self.inputs.index(input_spec) for input_spec in machine.inputs]
        values = self._input_values[rows].take(input_indices, axis=1)
        runs = np.split(values, np.flatnonzero(self.run_start_mask[rows])[1:])
        return replay_runs(machine, runs)[0].T

    def compute_quantization_residuals(self, rows: Ints) -> dict[str, Floats]:
        """Return the fraction of a code that each continuous input loses to rounding in `rows`."""
        return {
            input_spec.name: np.nan_to_num(column, posinf=0, neginf=0) / input_spec.coder.scale % 1
            for input_spec, column in zip(self.inputs, self._input_values[rows].T, strict=True)
            if isinstance(input_spec.coder, Linear)
        }

    def count_steps_since(self, event_mask: Mask) -> Ints:
        """Return each row's steps since the last event, or 2**31 - 1 before a run's first event."""
        last_events = find_last_events(event_mask)
        step_counts = np.arange(self.row_count) - last_events
        return np.where(last_events < find_last_events(self.run_start_mask), 2**31 - 1, step_counts)

    def _find_faults(self, port: Port, column: Floats) -> Mask:
        """Return the mask of the rows in which `column` is missing or stuck."""
        missing_mask = np.isnan(column)
        if not port.stuck_after:
            return missing_mask
        change_mask = self.run_start_mask | (np.diff(column, prepend=math.nan) != 0)
        return missing_mask | (self.count_steps_since(change_mask) >= port.stuck_after)

    def _find_stalls(self, port: Port, fault_mask: Mask) -> Mask:
        """Return the mask of the rows in which the fault policy of `port` stalls a machine."""
        if isinstance(port.on_fault, float):
            return np.zeros(self.row_count, bool)
        max_hold_steps = self.row_count if port.on_fault == "hold" else MISSING_INPUT_HOLD_STEPS
        return self.count_steps_since(~fault_mask) > max_hold_steps

    def _require_training_rows(self, output_name: str, usable_mask: Mask) -> None:
        usable_count = usable_mask[: self.training_row_count].sum()
        if usable_count < _MIN_TRAINING_ROWS:
            raise InputError(
                f"{self.name}: too few rows. Only {usable_count} training rows have both "
                f'"{output_name}" and every input, and {_MIN_TRAINING_ROWS} are required. Use a '
                "longer log, or set `inputs` to exclude columns with missing values."
            )


def find_last_events(event_mask: Mask) -> Ints:
    """Return, for each row, the index of the last event up to that row, or -1 if there is none."""
    return np.maximum.accumulate(np.where(event_mask, np.arange(len(event_mask)), -1))


def _infer_input_port(port: Port, column: Floats) -> Port:
    """Return a numeric `port` as Boolean if `column` has only 0 and 1, or else as continuous."""
    if isinstance(port.discrete_values, Symbols):
        return port
    is_boolean = set(np.unique(column[~np.isnan(column)])[:3]) == {0, 1}
    if is_boolean and not port.valid_range and port.on_fault in (None, "safe", "hold", 0, 1):
        return replace(port, discrete_values=Integers(2))
    return replace(port, integer=False)


def _choose_extremes(port: Port, column: Floats, full_column: Floats) -> Interval:
    """Return the extremes of `column`, or of `full_column` if it would leave the valid range."""
    valid_low, valid_high = choose_valid_range(port, *get_extremes(column))
    full_low, full_high = get_extremes(full_column)
    if valid_low <= full_low and full_high <= valid_high:
        return get_extremes(column)
    return full_low, full_high


def _infer_output_port(port: Port, column: Floats) -> Port:
    """Return `port` with the integer levels or the continuous range of the values in `column`."""
    if isinstance(port.discrete_values, Symbols):
        return port
    values = column[~np.isnan(column)]
    safe = float(port.safe or 0)
    low, high = float(values.min()), float(values.max())
    is_integer = safe.is_integer() and bool(np.all(values == values.round()))
    min_level = min(low, safe)
    max_level = max(high, safe, 1 if low >= 0 else low)
    if (
        is_integer
        and max(-min_level, max_level, max_level - min_level) < CODE_LIMIT
        and high - low < _MAX_INTEGER_LEVELS
        and find_discrete_levels(values) is not None
    ):
        levels = Integers(int(max_level - min_level) + 1, int(min_level))
        return replace(port, discrete_values=levels, safe=safe)
    if low == high or min(abs(low - safe), abs(high - safe)) < high - low:
        low, high = min(low, safe), max(high, safe)
    return replace(port, low=low, high=high, integer=is_integer, safe=safe)


def _encode_column(input_spec: Input, column: Floats) -> NDArray[np.int32]:
    """Return the codes of `column`. A missing value is held, or replaced by its substitute."""
    codes = encode_readings(input_spec.coder, column)
    valid_mask = ~np.isnan(codes)
    if isinstance(input_spec.on_fault, int):
        return np.where(valid_mask, codes, input_spec.on_fault).astype(np.int32)
    held_rows = np.maximum(find_last_events(valid_mask), valid_mask.argmax())
    return codes[held_rows].astype(np.int32)
