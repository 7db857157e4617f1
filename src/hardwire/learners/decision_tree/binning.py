"""Discretization of each test into at most 64 bins, so that a set of bins is a 64-bit mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire._jit import kernel
from hardwire.tasks.cases.dataset import Cases

MISSING_BIN = 63
"""Bin of a missing value. All other bins have lower indices."""
_MAX_FIT_ROWS = 100_000
_MIN_BOUNDARY_GAIN = 8.0
"""Information gain, in nats, above which a class boundary replaces a quantile as a cut point."""
_MIN_SAMPLED_CLASS_SIZE = 20
"""A class is not subsampled if fewer of its rows than this are expected in the sample."""
_MAX_RARE_SYMBOL_COUNT = 2


@dataclass(frozen=True)
class Binning:
    """The mapping from test values to bins.

    `tables[test]` holds the cut points of a numeric test, for which `is_ordered[test]` is true, or
    the bin of each symbol of a categorical test.
    """

    tables: tuple[NDArray[Any], ...]
    is_ordered: NDArray[np.bool_]

    @classmethod
    def from_cases(cls, cases: Cases) -> Binning:
        if len(cases) > _MAX_FIT_ROWS:
            rows = sample_rows(cases.labels, np.arange(len(cases)), _MAX_FIT_ROWS)
            cases = cases.select_rows(rows)
        tables = tuple(
            _group_symbols(values, cases.labels, test.discrete_values.count)
            if test.discrete_values
            else _compute_cut_points(values, cases.labels)
            for test, values in zip(cases.tests, cases.values, strict=True)
        )
        return cls(tables, np.array([not test.discrete_values for test in cases.tests]))

    def assign_bins(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        """Return the bin of each entry of `values`, which has shape (tests, cases)."""
        bins = np.empty(values.shape, np.uint8)
        for test_values, test_bins, table, is_ordered in zip(
            values, bins, self.tables, self.is_ordered, strict=True
        ):
            if is_ordered:
                _search_bins(test_values, table, test_bins)
            else:
                symbols = np.nan_to_num(test_values, nan=-1).astype(int)
                test_bins[:] = np.append(table, MISSING_BIN)[symbols]
        return bins


def sample_rows(
    labels: NDArray[np.int32], rows: NDArray[np.int64], sample_size: int
) -> NDArray[np.int64]:
    """Return about `sample_size` of `rows`, in order, including all rows of each rare class."""
    row_labels = labels[rows]
    is_rare_class = np.bincount(row_labels) * sample_size < _MIN_SAMPLED_CLASS_SIZE * len(rows)
    is_sampled = np.random.default_rng(0).random(len(rows)) * len(rows) < sample_size
    return rows[is_rare_class[row_labels] | is_sampled]


def _compute_cut_points(
    values: NDArray[np.float32], labels: NDArray[np.int32]
) -> NDArray[np.float32]:
    """Return the cut points of a numeric test. Each is a round number between adjacent `values`."""
    order = np.argsort(values)[: len(values) - np.isnan(values).sum()]
    sorted_values = values[order]
    boundaries = np.flatnonzero(sorted_values[1:] != sorted_values[:-1]) + 1
    if len(boundaries) >= MISSING_BIN:
        boundaries = np.unique(_select_boundaries(boundaries, labels[order]))
    below = sorted_values[boundaries - 1].astype(float)
    above = sorted_values[boundaries].astype(float)
    resolution = 10 ** np.floor(np.log10((above - below) / 2))
    midpoints = (np.round((below + above) / 2 / resolution) * resolution).astype(np.float32)
    is_between = (below < midpoints) & (midpoints <= above)
    return np.where(is_between, midpoints, sorted_values[boundaries]).astype(np.float32)


def _select_boundaries(
    boundaries: NDArray[np.int64], sorted_labels: NDArray[np.int32]
) -> NDArray[np.int64]:
    """Return `MISSING_BIN - 1` of `boundaries`, which are indices into `sorted_labels`.

    The selection starts at the quantiles. Recursive entropy splitting then finds the class
    boundaries, and each of them replaces the nearest quantile.
    """
    row_count = len(sorted_labels)
    quantiles = np.arange(1, MISSING_BIN) * row_count / MISSING_BIN
    quantile_indices = np.searchsorted(boundaries, quantiles).clip(max=len(boundaries) - 1)
    selected: NDArray[np.int64] = boundaries[quantile_indices]
    counts = np.arange(row_count + 1.0)
    nlogn_increments = np.diff(counts * np.log(np.maximum(counts, 1)))
    intervals = [(0, row_count)]
    for start, stop in intervals:
        class_counts = np.zeros((2, sorted_labels.max() + 1), int)
        gain, boundary = _find_best_boundary(
            boundaries, sorted_labels, start, stop, nlogn_increments, class_counts
        )
        if gain > _MIN_BOUNDARY_GAIN and len(intervals) < MISSING_BIN // 2:
            nearest = np.abs(quantiles - boundary).argmin()
            selected[nearest] = boundary
            quantiles[nearest] = np.inf
            intervals += (start, boundary), (boundary, stop)
    return selected


@kernel
def _find_best_boundary(
    boundaries: Any, labels: Any, start: int, stop: int, nlogn_increments: Any, class_counts: Any
) -> Any:
    """Return the highest information gain, in nats, of a split of `start:stop`, and its boundary.

    `nlogn_increments[n]` is (n + 1) log(n + 1) - n log n. `class_counts` is a zeroed buffer of
    shape (2, classes) for the left and the right side.
    """
    for i in range(start, stop):
        class_counts[1, labels[i]] += 1
    gain = 0.0
    best_gain = 0.0
    best_boundary = start
    previous_boundary = start
    for boundary in boundaries:
        if start < boundary < stop:
            for i in range(previous_boundary, boundary):
                label = labels[i]
                class_counts[1, label] -= 1
                gain += nlogn_increments[class_counts[0, label]] - nlogn_increments[i - start]
                gain -= nlogn_increments[class_counts[1, label]] - nlogn_increments[stop - i - 1]
                class_counts[0, label] += 1
            previous_boundary = boundary
            if gain > best_gain:
                best_gain = gain
                best_boundary = boundary
    return best_gain, best_boundary


@kernel
def _search_bins(values: Any, cut_points: Any, bins: Any) -> None:
    """Write the bin of each of `values` to `bins`, by branchless binary search of `cut_points`."""
    padded = np.full(MISSING_BIN, np.inf, np.float32)
    for i in range(len(cut_points)):
        padded[i] = cut_points[i]
    for i in range(len(values)):
        rank = 0
        for step in (32, 16, 8, 4, 2, 1):
            rank += step * (padded[rank + step - 1] <= values[i])
        bins[i] = MISSING_BIN if np.isnan(values[i]) else min(rank, len(cut_points))


def _group_symbols(
    values: NDArray[np.float32], labels: NDArray[np.int32], symbol_count: int
) -> NDArray[Any]:
    """Return the bin of each symbol of a categorical test.

    If there are more symbols than bins, symbols with the same majority class and a similar purity
    share a bin.
    """
    if symbol_count <= MISSING_BIN:
        return np.arange(symbol_count)
    valid_mask = ~np.isnan(values)
    class_count = labels.max() + 1
    cells = values[valid_mask].astype(int) * class_count + labels[valid_mask]
    cell_counts = np.bincount(cells, minlength=symbol_count * class_count)
    histogram = cell_counts.reshape(symbol_count, class_count)
    frequencies = histogram.sum(1)
    level_count = max(1, MISSING_BIN // (4 * int(class_count)))
    purity_levels = (histogram.max(1) * level_count // (frequencies + 1)).astype(int)
    groups = np.unique(histogram.argmax(1) * level_count + purity_levels, return_inverse=True)[1]
    group_ranks = np.argsort(np.argsort(-np.bincount(groups, frequencies), kind="stable"))
    # A rare symbol would appear pure for any class, so it is treated as missing.
    is_frequent = frequencies > _MAX_RARE_SYMBOL_COUNT
    return np.where(is_frequent, np.minimum(group_ranks[groups], MISSING_BIN), MISSING_BIN)
