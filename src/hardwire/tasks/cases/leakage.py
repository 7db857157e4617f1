"""Detection of target leakage: data that predicts the label but is unavailable at inference."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hardwire.machine import Symbols
from hardwire.names import normalize_name
from hardwire.ports.port import Port

_MIN_CASE_COUNT = 20
"""With fewer cases, a column can resemble an identifier or a copy of the label by chance."""
_IDENTIFIER_NAME = re.compile(
    r"(^|[\W_])(id|uid|uuid|guid|serial|sn|s/n|barcode|timestamp|mrn)([\W_]*(no|nr|number))?\W*$"
    r"|^(index|idx|row|case|record|sample|unit|patient|no|nr|number|#)([\W_]*(no|nr|number))?\W*$"
)
_TIME_NAME = re.compile(r"(^|[\W_])(t|time|timestamp|date|datetime|epoch)([\W_]|$)")
_MIN_DISTINCT_FRACTION = 0.9
"""An identifier has at least about this many distinct values per case."""
_MIN_NAMED_DISTINCT_FRACTION = 0.2
_MIN_NAMED_DISTINCT_COUNT = 10
"""These lower thresholds apply to a column that also has an identifier's name."""
_MIN_EXPECTED_COLLISIONS = 20
"""Distinct integers are identifiers if random ones in their range would collide this often."""

_MIN_PASS_RATE_IF_PRESENT = 0.5
_MAX_PASS_RATE_IF_MISSING = 0.05
"""Bounds on the fraction of passing cases, for a test that is skipped after a failure."""
_MIN_NESTED_FRACTION = 0.95
"""A later test must be missing in this fraction of the cases in which an earlier test is."""
_MAX_P_VALUE = 0.01
_OUTLIER_TAIL_PROBABILITY = 0.05
"""The probability in each tail of the passing cases' readings, divided among all tests."""
_MIN_OUTLIER_FRACTION = 0.5


def detect_leakage(
    port: Port, values: NDArray[np.float64], classes: Sequence[str], labels: NDArray[np.int32]
) -> str | None:
    """Return a description of how the column `values` leaks `labels`, or None if it does not."""
    if _is_identifier(port, values):
        return "an identifier"
    is_missing = np.isnan(values)
    majority_label = int(np.bincount(labels).argmax())
    is_majority = labels == majority_label
    if len(values) >= _MIN_CASE_COUNT and (is_missing == is_majority).all():
        return f'blank just where the class is "{classes[majority_label]}"'
    majority_value = values[is_majority][0]
    if (
        port.discrete_values
        and len(classes) == 2
        and len(values) >= _MIN_CASE_COUNT
        and ((values == majority_value) == is_majority).all()
    ):
        return "a copy of the label"
    filled_values = np.where(is_missing, -np.inf, values)
    values_by_class = np.full(len(classes), np.inf)
    values_by_class[labels] = filled_values
    is_injective = len(set(values_by_class)) == len(classes)
    if is_injective and (values_by_class[labels] == filled_values).all():
        symbols = port.discrete_values.names if isinstance(port.discrete_values, Symbols) else ()
        has_class_names = set(map(normalize_name, symbols)) == set(map(normalize_name, classes))
        if len(values) >= max(_MIN_CASE_COUNT, 2 * len(classes)) or has_class_names:
            return "a copy of the label"
    return None


def _is_identifier(port: Port, values: NDArray[np.float64]) -> bool:
    case_count = len(values)
    has_enough_cases = case_count >= _MIN_CASE_COUNT
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", port.name).lower()
    if _TIME_NAME.search(name) and has_enough_cases and (np.diff(values) > 0).all():
        return True
    # Non-integer values are measurements whatever the name: Sn is tin, and Id is a current.
    if not (port.discrete_values or port.integer):
        return False
    if _IDENTIFIER_NAME.search(name):
        min_count = min(case_count - 1, _MIN_NAMED_DISTINCT_COUNT)
        return len(np.unique(values)) > max(_MIN_NAMED_DISTINCT_FRACTION * case_count, min_count)
    if not has_enough_cases:
        return False
    if port.discrete_values:
        return len(np.unique(values)) > _MIN_DISTINCT_FRACTION * case_count
    value_range = np.nanmax(values) - np.nanmin(values)
    if value_range < _MIN_DISTINCT_FRACTION * case_count:
        return False
    # By the birthday bound, n measurements in a range r would collide about n**2 / (2 r) times.
    max_range = case_count**2 / (2 * _MIN_EXPECTED_COLLISIONS) + case_count
    return len(np.unique(values)) == case_count and bool(value_range < max_range)


def impute_censored_tests(values: NDArray[np.float32], labels: NDArray[np.int32]) -> list[int]:
    """Impute the results that are missing because testing stopped at the first failure.

    Such a missing value reveals that another test failed, which is unknown until that test is
    performed. It is replaced in `values`, of shape (tests, cases), with the result of a random case
    (hot-deck imputation), so that it carries no information. Returns the imputed tests' indices.
    """
    missing_masks = {
        test: is_missing
        for test, is_missing in enumerate(map(np.isnan, values))
        if is_missing.any()
    }
    if not missing_masks:
        return []
    is_complete = ~np.any(list(missing_masks.values()), axis=0)
    reference_labels = labels[is_complete] if is_complete.any() else labels
    is_passing = labels == np.bincount(reference_labels).argmax()
    # Passing cases receive every test, and must be too frequent to be complete by chance.
    censored_tests = [
        test
        for test, is_missing in missing_masks.items()
        if is_passing[~is_missing].mean() >= _MIN_PASS_RATE_IF_PRESENT
        and is_passing[is_missing].mean() <= _MAX_PASS_RATE_IF_MISSING
    ]
    if not censored_tests:
        return []
    censored_tests.sort(key=lambda test: missing_masks[test].sum())
    is_nested = all(
        missing_masks[later_test][missing_masks[earlier_test]].mean() >= _MIN_NESTED_FRACTION
        for earlier_test, later_test in pairwise(censored_tests)
    )
    is_censored = missing_masks[censored_tests[-1]]
    p_value = (1 - is_passing.mean()) ** is_censored.sum()
    if not (is_nested and p_value < _MAX_P_VALUE):
        return []
    # A case whose testing stopped has a reading outside the range of the passing cases.
    has_outlier = np.zeros(len(labels), bool)
    tail_probability = _OUTLIER_TAIL_PROBABILITY / len(values)
    for readings in values:
        passing_readings = readings[is_passing & ~np.isnan(readings)]
        if len(passing_readings):
            low, high = np.quantile(passing_readings, (tail_probability, 1 - tail_probability))
            has_outlier |= (readings < low) | (readings > high)
    if has_outlier[is_censored].mean() < _MIN_OUTLIER_FRACTION:
        return []
    rng = np.random.default_rng(0)
    censored_tests.sort()
    for test in censored_tests:
        is_missing = missing_masks[test]
        values[test, is_missing] = rng.choice(values[test, ~is_missing], is_missing.sum())
    return censored_tests
