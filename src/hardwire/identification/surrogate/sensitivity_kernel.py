"""Compiled free runs of the surrogate's mean dynamics, with their derivatives by the weights."""

from typing import Any

import numpy as np

from hardwire._jit import add_scaled, kernel, pointer, simd_kernel
from hardwire.identification.surrogate.kernel import (
    Basis,
    compute_phases,
    encode_row,
    evaluate_heads,
    expand_features,
    update_filters,
)


@simd_kernel
def _differentiate_change(
    fourier_weights: Any, weights: Any, phases: Any, head: int, regressor_index: int
) -> float:
    """Return the derivative of the output of `head` by one regressor."""
    fourier_count = fourier_weights.shape[1]
    derivative: float = weights[head, fourier_count + regressor_index]
    if regressor_index < len(fourier_weights) - 1:
        for j in range(fourier_count):
            # This is the slope of the piecewise cubic in `expand_features`.
            slope = phases[j] * (np.float32(96) * abs(phases[j]) - np.float32(48))
            derivative += weights[head, j] * slope * fourier_weights[regressor_index, j]
    return derivative


@kernel
def simulate_segments(
    basis: Basis,
    weights: Any,
    columns: Any,
    lower_bounds: Any,
    upper_bounds: Any,
    rows: Any,
    start_rows: Any,
    step_counts: Any,
    start_regressors: Any,
    predictions: Any,
    jacobian: Any,
) -> None:
    """Replay the segments, and store the next modeled `columns` of each transition.

    `weights` has a row for each of `columns`. `jacobian` must be zero. It receives the derivatives
    of `predictions` by the flattened `weights`, by forward sensitivity analysis, unless its last
    axis is empty.
    """
    source_columns = basis.source_columns
    one_hot_values = basis.one_hot_values
    means = basis.means
    inverse_scales = basis.inverse_scales
    filter_sources = basis.filter_sources
    filter_rate = basis.filter_rate
    fourier_weights = basis.fourier_weights
    modeled_count, feature_count = weights.shape
    parameter_count = jacobian.shape[2]
    column_count = len(source_columns)
    state = np.empty(rows.shape[1])
    regressors = np.empty(start_regressors.shape[1])
    features = np.empty(feature_count, np.float32)
    phases = np.empty(fourier_weights.shape[1], np.float32)
    changes = np.empty(modeled_count)
    next_values = np.empty(modeled_count)
    sensitivities = np.empty((len(regressors), parameter_count))

    # Only the modeled inputs and their filters depend on the weights.
    input_regressors = np.empty(modeled_count, np.int64)
    is_dependent = np.zeros(len(regressors), np.bool_)
    for k in range(modeled_count):
        for i in range(column_count):
            if source_columns[i] == columns[k]:
                input_regressors[k] = i
                is_dependent[i] = True
    for j in range(len(filter_sources)):
        is_dependent[column_count + j] = is_dependent[filter_sources[j]]

    transition = 0
    for segment in range(len(start_rows)):
        start_row = start_rows[segment]
        for i in range(len(regressors)):
            regressors[i] = start_regressors[segment, i]
            for p in range(parameter_count):
                sensitivities[i, p] = 0.0
        for k in range(modeled_count):
            next_values[k] = rows[start_row, columns[k]]

        for t in range(start_row, start_row + step_counts[segment]):
            for i in range(len(state)):
                state[i] = rows[t, i]
            for k in range(modeled_count):
                state[columns[k]] = next_values[k]
            encode_row(source_columns, one_hot_values, means, inverse_scales, state, regressors)
            expand_features(fourier_weights, regressors, features)
            evaluate_heads(weights, features, changes)
            if parameter_count:
                compute_phases(fourier_weights, regressors, phases)

            for k in range(modeled_count):
                value = next_values[k] + changes[k]
                next_values[k] = min(max(value, lower_bounds[k]), upper_bounds[k])
                predictions[transition, k] = next_values[k]
                if not parameter_count or next_values[k] != value:
                    continue
                for j in range(feature_count):
                    jacobian[transition, k, k * feature_count + j] = features[j]
                for i in range(len(regressors)):
                    if is_dependent[i]:
                        gain = _differentiate_change(fourier_weights, weights, phases, k, i)
                        if i == input_regressors[k] and inverse_scales[i]:
                            gain += 1 / inverse_scales[i]
                        add_scaled(
                            pointer(jacobian),
                            (transition * modeled_count + k) * parameter_count,
                            gain,
                            pointer(sensitivities),
                            i * parameter_count,
                            parameter_count,
                        )

            update_filters(filter_sources, filter_rate, regressors)
            for j in range(len(filter_sources) - 1, -1, -1):
                i = column_count + j
                source = filter_sources[j]
                if is_dependent[i]:
                    for p in range(parameter_count):
                        difference = sensitivities[source, p] - sensitivities[i, p]
                        sensitivities[i, p] += filter_rate * difference
            for k in range(modeled_count):
                i = input_regressors[k]
                for p in range(parameter_count):
                    sensitivities[i, p] = inverse_scales[i] * jacobian[transition, k, p]
            transition += 1
