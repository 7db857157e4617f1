"""Accuracy and RMS error of a machine's outputs against the outputs in a log.

The machine reads the logged inputs, and its own previous outputs instead of the logged ones.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import stdtrit

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.evaluation.score import UPPER_QUANTILE
from hardwire.evaluation.score_types import ImitationMetrics, OutputMetrics
from hardwire.machine import Machine, Output, Scaled, Symbols
from hardwire.machine.runtime.replay import replay_runs
from hardwire.names import NameIndex
from hardwire.tasks.logs.log import Log

_BLOCK_COUNT = 20
"""Errors are autocorrelated, so a confidence interval uses this many blocks of rows as samples."""
_MAX_DISCRETE_LEVELS = 8
_MIN_ROWS_PER_LEVEL = 5
_MATCH_TOLERANCE = 0.51
"""The largest difference, in quantization steps, between two values that count as equal."""


def find_discrete_levels(column: Floats) -> Floats | None:
    """Return the distinct values of a numeric `column` if they are few enough to be discrete."""
    values = column[~np.isnan(column)]
    levels = np.unique(values)
    max_levels = min(_MAX_DISCRETE_LEVELS, max(len(values) / _MIN_ROWS_PER_LEVEL, 2))
    return levels if len(levels) <= max_levels else None


def compute_mismatches(output_spec: Output, predicted: Floats, logged: Floats) -> Floats:
    """Return the 0-1 loss of each `predicted` value of a discrete output against `logged`."""
    resolution = output_spec.decoder.scale if isinstance(output_spec.decoder, Scaled) else 1.0
    return np.asarray(np.abs(predicted - logged) > _MATCH_TOLERANCE * resolution, np.float64)


def compute_block_sums(values: Floats) -> Floats:
    """Return the sums of `values` over at most `_BLOCK_COUNT` contiguous blocks of equal length."""
    block_count = min(_BLOCK_COUNT, len(values))
    return np.add.reduceat(values, np.arange(block_count) * len(values) // block_count)


def compute_imitation_metrics(
    machine: Machine, log: Log, first_row: int = 0, basis: str = "rows"
) -> ImitationMetrics:
    """Run `machine` over all of `log`, and score its outputs from `first_row` on."""
    input_coders = [(input_spec.name, input_spec.coder) for input_spec in machine.inputs]
    output_coders = [(output_spec.name, output_spec.decoder) for output_spec in machine.outputs]
    observations = _encode_columns(log, input_coders, np.nan)
    logged_outputs = _encode_columns(log, output_coders, -1.0)[first_row:]
    run_boundaries = np.cumsum(list(map(len, log.runs[:-1])), dtype=np.int64)
    predicted_outputs = replay_runs(machine, np.split(observations, run_boundaries))[0][first_row:]

    output_metrics = []
    output_scores = []
    columns = zip(machine.outputs, predicted_outputs.T, logged_outputs.T, strict=True)
    for output_spec, predicted, logged in columns:
        valid_mask = ~np.isnan(logged)
        if valid_mask.sum() < 2:
            raise InputError(
                f'{log.name}: "{output_spec.name}" is missing from the {basis} that are scored. '
                "Use a log that has values for it up to the last row."
            )
        is_discrete = _is_discrete_output(machine, output_spec, logged)
        metrics, scores = _score_output(output_spec, is_discrete, predicted, logged, valid_mask)
        output_metrics.append(metrics)
        output_scores.append(scores)

    # The interval is a delete-one-block jackknife.
    mean, *jackknife_scores = np.mean(output_scores, axis=0).tolist()
    degrees_of_freedom = len(jackknife_scores) - 1
    t_quantile = stdtrit(degrees_of_freedom, UPPER_QUANTILE)
    half_width = float(t_quantile * np.std(jackknife_scores)) * math.sqrt(degrees_of_freedom)
    row_count = int((~np.isnan(logged_outputs)).any(axis=1).sum())
    if all(metrics.is_discrete for metrics in output_metrics):
        # With no errors the jackknife has zero width, so the rule of three bounds the error rate.
        low = max(mean - max(half_width, 3 / row_count), 0.0)
    else:
        low = mean - half_width
    sensor_mask = [input_spec.is_sensor for input_spec in machine.inputs]
    return ImitationMetrics(
        mean=mean,
        low=low,
        high=min(mean + half_width, 1.0),
        episodes=row_count,
        steps=len(predicted_outputs),
        basis=basis,
        matches=tuple(output_metrics),
        incomplete_row_count=int(np.isnan(observations[first_row:, sensor_mask]).any(axis=1).sum()),
    )


def _score_output(
    output_spec: Output,
    is_discrete: bool,
    predicted: Floats,
    logged: Floats,
    valid_mask: NDArray[np.bool_],
) -> tuple[OutputMetrics, Floats]:
    """Return an output's metrics, and its scores: on all rows, then with each block left out."""

    def compute_jackknife_means(values: Floats) -> Floats:
        block_sums = compute_block_sums(np.where(valid_mask, values, 0.0))
        block_counts = compute_block_sums(valid_mask.astype(np.float64))
        remaining_sums = np.maximum(block_sums.sum() - np.append(0.0, block_sums), 0)
        remaining_counts = np.maximum(block_counts.sum() - np.append(0.0, block_counts), 1)
        return np.asarray(remaining_sums / remaining_counts)

    name = output_spec.name
    row_count = int(valid_mask.sum())
    if is_discrete:
        accuracies = compute_jackknife_means(1 - compute_mismatches(output_spec, predicted, logged))
        majority_fraction = np.unique(logged[valid_mask], return_counts=True)[1].max() / row_count
        metrics = OutputMetrics(
            name, is_discrete, float(accuracies[0]), float(majority_fraction), row_count
        )
        return metrics, accuracies
    decoder = output_spec.decoder
    assert isinstance(decoder, Scaled)
    rms_errors = np.sqrt(compute_jackknife_means((predicted - logged) ** 2))
    logged_std = float(logged[valid_mask].std())
    # A constant predicts a constant output with no error, so its range is the scale instead.
    is_varying = logged_std > decoder.scale / 2
    error_scale = logged_std if is_varying else max(decoder.high - decoder.low, decoder.scale)
    metrics = OutputMetrics(name, is_discrete, float(rms_errors[0]), logged_std, row_count)
    return metrics, 1 - rms_errors / error_scale


def _is_discrete_output(machine: Machine, output_spec: Output, logged: Floats) -> bool:
    """Return whether an output is discrete by type, or is only assigned constants in `machine`
    and has few levels in `logged`."""
    if not isinstance(output_spec.decoder, Scaled):
        return True
    is_assigned_constants = all(
        isinstance(assignment.value, int)
        for rule in machine.iterate_rules()
        for assignment in rule.do
        if assignment.name == output_spec.name
    )
    return is_assigned_constants and find_discrete_levels(logged) is not None


def _encode_columns(log: Log, coders: Sequence[tuple[str, object]], unknown_code: float) -> Floats:
    """Return the columns of `log` that `coders` name, with the machine's index for each symbol.

    A symbol that its coder does not have becomes `unknown_code`.
    """
    selected_log = log.select_columns([name for name, _ in coders])
    values = np.concatenate(selected_log.runs)
    for i, (port, (name, coder)) in enumerate(zip(selected_log.ports, coders, strict=True)):
        log_type = "symbols" if isinstance(port.discrete_values, Symbols) else "numbers"
        machine_type = "symbols" if isinstance(coder, Symbols) else "numbers"
        if log_type != machine_type:
            raise InputError(
                f'{log.name}: the column "{name}" has {log_type}, but the machine expects '
                f"{machine_type}. Use a log with the same column types as the training log."
            )
        if isinstance(port.discrete_values, Symbols) and isinstance(coder, Symbols):
            matches = map(NameIndex(coder.names).find_indices, port.discrete_values.names)
            codes = [indices[0] if indices else unknown_code for indices in matches]
            lookup_table = np.array([*codes, np.nan])
            values[:, i] = lookup_table[np.nan_to_num(values[:, i], nan=-1).astype(np.int64)]
    return values
