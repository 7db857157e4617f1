"""Detection of duplicated cases, as opposed to cases that coincide because patterns are few."""

import numpy as np
from numpy.typing import NDArray

from hardwire.tasks.cases.dataset import Cases, Rows

_MAX_DISCRETE_LEVELS = 16
_MIN_PATTERNS = 10
_MAX_ROWS_PER_PATTERN = 20
"""With fewer patterns, or this many rows per pattern, equal rows count as independent cases."""
_MIN_GROUPS = 25
_MIN_COVERAGE = 0.9
"""Total probability of the table's patterns from which a new case is expected to repeat one."""


def group_duplicates(cases: Cases) -> Rows:
    """Return, for each row, the index of the first row of its group. A group stays in one fold.

    Rows with equal values form a group, unless the table has nearly every possible pattern of a
    few discrete tests. A new case then repeats a training case, so a held-out case should too.
    """
    _, first_rows, patterns = np.unique(
        _hash_rows(cases.values), return_index=True, return_inverse=True
    )
    if len(first_rows) == 1:
        return np.arange(len(cases))
    if len(first_rows) == len(cases) or not _covers_patterns(cases.values, first_rows):
        return np.asarray(first_rows[patterns])
    # Such a table may still contain the same number of copies of every case.
    keys = patterns * len(cases.classes) + cases.labels
    copy_count = int(np.gcd.reduce(np.unique_counts(keys).counts))
    groups = np.arange(len(cases))
    if len(cases) >= _MIN_GROUPS * copy_count:
        order = np.argsort(keys, kind="stable")
        groups[order] = order[::copy_count].repeat(copy_count)
    return groups


def _hash_rows(values: NDArray[np.float32]) -> NDArray[np.uint64]:
    """Return a universal hash of each case in `values`, which has shape (tests, cases)."""
    multipliers = np.random.default_rng(0).integers(2**64, size=len(values), dtype=np.uint64)
    hashes = np.zeros(values.shape[1], np.uint64)
    for test_values, multiplier in zip(values, multipliers, strict=True):
        bits = (test_values + np.float32(0)).view(np.uint32)  # Adding 0 converts -0 to 0.
        hashes += (bits ^ (bits >> 16)) * multiplier
    return hashes


def _covers_patterns(values: NDArray[np.float32], first_rows: Rows) -> bool:
    """Return whether all tests are discrete, with few or nearly all patterns at `first_rows`."""
    pattern_count = len(first_rows)
    probabilities = np.ones(pattern_count)
    for test_values in values:
        _, levels, counts = np.unique(test_values, return_inverse=True, return_counts=True)
        if len(counts) > _MAX_DISCRETE_LEVELS:
            return False
        probabilities *= counts[levels[first_rows]] / len(test_values)
    has_few_patterns = (
        pattern_count < _MIN_PATTERNS or values.shape[1] >= _MAX_ROWS_PER_PATTERN * pattern_count
    )
    return has_few_patterns or bool(probabilities.sum() >= _MIN_COVERAGE)
