"""The basis of a surrogate model: its columns, history filters and random Fourier features."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats, Ints
from hardwire.identification.surrogate.dataset import TransitionDataset, subsample_indices
from hardwire.identification.surrogate.kernel import Basis, fill_features, fill_regressors

_MAX_MODELED_INPUT_ORDER = 2
"""A modeled input has at most this many filters. Longer chains serve to model a dead time."""
_MAX_BURN_IN_STEPS = 32
MIN_TRAJECTORY_STEPS_PER_MEMORY_STEP = 4
_MAX_INITIAL_HISTORY_ROWS = 5000
_MAX_ONE_HOT_VALUES = 16
# A model with few regressors gets fewer Fourier features.
_MAX_SMALL_REGRESSOR_COUNT = 5
_SMALL_FOURIER_COUNT = 128
_LARGE_FOURIER_COUNT = 256
SIMULATION_FOURIER_COUNT = 48
"""The count for a fit to the simulation error, whose cost is quadratic in it."""
_MIN_CHANGE_SCALE = 0.02
"""A lower bound on the scale of an input's one-step change, in its standard deviations."""


class ModelStructure(NamedTuple):
    """The structural hyperparameters of a surrogate model."""

    order: int = 0
    """The number of first-order filters in series that hold the history of a column."""
    time_constant: float = 1.0
    """That of each filter, in steps. With 1, the filters are a delay line."""
    length_scale: float = 0.0
    """That of the Gaussian kernel, in standard deviations of the data. 0 gives a linear model."""
    excluded_inputs: tuple[int, ...] = ()
    """The indices of the exogenous inputs that the model ignores."""
    simulation_steps: int = 0
    """The length of the free runs whose error the fit minimizes, or 0 for the one-step error."""

    @property
    def memory(self) -> tuple[int, float]:
        return self.order, self.time_constant


def count_burn_in_steps(dataset: TransitionDataset) -> int:
    """Return the number of leading steps of a trajectory in which its history is unreliable."""
    return min(dataset.typical_steps // MIN_TRAJECTORY_STEPS_PER_MEMORY_STEP, _MAX_BURN_IN_STEPS)


def make_basis(dataset: TransitionDataset, structure: ModelStructure, seed: int) -> Basis:
    """Make the basis for `structure`, standardized on `dataset`. `seed` draws its frequencies."""
    rows = dataset.rows
    source_columns, one_hot_values = _list_column_regressors(dataset, structure)
    column_stds = rows.std(axis=0)
    is_varying = column_stds > 1e-9 * np.abs(rows).max(axis=0)
    inverse_scales = 1 / np.where(is_varying, column_stds, np.inf)[source_columns]
    column_count = len(source_columns)
    orders = np.where(
        np.isin(source_columns, dataset.modeled_indices),
        min(structure.order, _MAX_MODELED_INPUT_ORDER),
        structure.order,
    )
    filter_sources, filter_origins = _build_filter_chains(orders)
    is_action = np.array(source_columns) >= len(dataset.inputs)

    rng = np.random.default_rng(seed)
    fourier_count = _count_fourier_features(structure, column_count)
    frequencies = rng.normal(size=(column_count, fourier_count))
    if structure.simulation_steps:
        # All filters of a column together have the same bandwidth as that column.
        filter_frequencies = rng.normal(size=(len(filter_sources), fourier_count))
        filter_frequencies /= np.sqrt(orders[filter_origins, None])
        frequencies = np.vstack([frequencies, filter_frequencies])
    elif structure.order:
        # The features also depend on each input's change, which reveals an unobserved velocity.
        change_stds = dataset.changes.std(axis=0)[source_columns] * inverse_scales
        change_scales = np.where(is_action, np.inf, change_stds).clip(_MIN_CHANGE_SCALE)
        change_frequencies = rng.normal(size=frequencies.shape) / change_scales[:, None] / 2
        frequencies = np.vstack([frequencies + change_frequencies, -change_frequencies])
    frequencies = frequencies / (2 * np.pi * (structure.length_scale or 1))
    phases = rng.random(fourier_count)
    basis = Basis(
        source_columns=np.array(source_columns),
        one_hot_values=np.array(one_hot_values, float),
        means=rows.mean(axis=0)[source_columns],
        inverse_scales=inverse_scales,
        filter_sources=filter_sources,
        filter_origins=filter_origins,
        filter_rate=1 / structure.time_constant,
        initial_filter_weights=np.eye(column_count + 1)[filter_origins],
        fourier_weights=np.vstack([frequencies, phases]).astype(np.float32),
    )
    return _fit_initial_history(basis, dataset, is_action) if structure.order else basis


def _count_fourier_features(structure: ModelStructure, column_count: int) -> int:
    if not structure.length_scale:
        return 0
    if structure.simulation_steps:
        return SIMULATION_FOURIER_COUNT
    is_small = column_count <= _MAX_SMALL_REGRESSOR_COUNT
    return _SMALL_FOURIER_COUNT if is_small else _LARGE_FOURIER_COUNT


def _list_column_regressors(
    dataset: TransitionDataset, structure: ModelStructure
) -> tuple[list[int], list[float]]:
    """Return the `source_columns` and `one_hot_values` of a `Basis`.

    A discrete action or exogenous input with 3 to `_MAX_ONE_HOT_VALUES` values is one-hot encoded.
    """
    source_columns: list[int] = []
    one_hot_values: list[float] = []
    for column, port in enumerate(dataset.inputs + dataset.outputs):
        if column in structure.excluded_inputs:
            continue
        space = port.discrete_values
        is_modeled = column in dataset.modeled_indices
        if space and 2 < space.count <= _MAX_ONE_HOT_VALUES and not is_modeled:
            start = space.start
            source_columns += [column] * space.count
            one_hot_values += range(start, start + space.count)
        else:
            source_columns.append(column)
            one_hot_values.append(np.nan)
    return source_columns, one_hot_values


def _build_filter_chains(orders: Ints) -> tuple[Ints, Ints]:
    """Return the `filter_sources` and `filter_origins` of a `Basis`, ordered by stage.

    Column regressor i gets `orders[i]` filters in series: a gamma memory (de Vries and Principe,
    1992).
    """
    _, origins = np.nonzero(np.arange(orders.max())[:, None] < orders)
    last_regressors = np.arange(len(orders))
    sources = np.empty(len(origins), np.int64)
    for filter_index, origin in enumerate(origins):
        sources[filter_index] = last_regressors[origin]
        last_regressors[origin] = len(orders) + filter_index
    return sources, origins.copy()


def _fit_initial_history(
    basis: Basis, dataset: TransitionDataset, is_action: NDArray[np.bool_]
) -> Basis:
    """Return `basis` with filters that start at their linear regression on the first inputs.

    The history before a trajectory is unobserved, and does not depend on the first action.
    """
    is_settled = dataset.elapsed_steps >= count_burn_in_steps(dataset)
    row_indices = subsample_indices(np.flatnonzero(is_settled), _MAX_INITIAL_HISTORY_ROWS)
    regressors = compute_regressors(basis, dataset, row_indices)
    column_count = len(is_action)
    predictors = np.column_stack([regressors[:, :column_count] * ~is_action, regressors[:, -1]])
    weights = np.linalg.lstsq(predictors, regressors[:, column_count:-1])[0]
    return basis._replace(initial_filter_weights=np.ascontiguousarray(weights.T))


def count_regressors(basis: Basis) -> int:
    return len(basis.source_columns) + len(basis.filter_sources) + 1


def compute_regressors(basis: Basis, dataset: TransitionDataset, row_indices: Ints) -> Floats:
    """Return the regressors of the rows `row_indices`, which must be strictly increasing."""
    regressors = np.empty((len(row_indices), count_regressors(basis)))
    fill_regressors(basis, dataset.rows, dataset.episode_start_mask, row_indices, regressors)
    return regressors


def compute_features(basis: Basis, regressors: Floats) -> Floats:
    """Return the Fourier features of each row of `regressors`, followed by that row."""
    feature_count = basis.fourier_weights.shape[1] + regressors.shape[1]
    features = np.empty((len(regressors), feature_count), np.float32)
    fill_features(basis.fourier_weights, regressors, features)
    return features.astype(float)
