"""Duplicated cases stay in one fold, and a sample is not treated as an exhaustive table."""

import numpy as np
import polars as pl
import pytest

import hardwire


def cross_validate_rows(columns, labels, rows):
    frame = pl.DataFrame({f"x{i}": column for i, column in enumerate(columns)})
    return hardwire.learn(frame.with_columns(y=labels)[rows], label="y", workers=1).detail


@pytest.mark.parametrize("kind", ["continuous", "resampled", "binary"])
def test_duplicates_do_not_leak_random_labels_across_folds(kind):
    rng = np.random.default_rng(1)
    columns = rng.integers(2, size=(6, 100)) if kind == "binary" else rng.normal(size=(3, 100))
    rows = rng.integers(100, size=400) if kind == "resampled" else np.tile(np.arange(100), 4)
    score = cross_validate_rows(columns, rng.integers(2, size=100), rows)
    assert score.mean < 0.65
    assert score.high - score.low > 0.18  # This is the width for 100 cases. 400 would give 0.1.


def test_equal_rows_are_independent_cases_when_few_patterns_exist():
    rng = np.random.default_rng(0)
    columns = rng.integers(2, size=(3, 300))
    labels = columns[0] ^ columns[1] ^ (rng.random(300) < 0.05)
    assert cross_validate_rows(columns, labels, np.arange(300)).mean > 0.9


@pytest.mark.parametrize("row_count", [12, 40])
def test_noise_column_is_ignored_when_another_column_is_perfect(row_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=row_count)
    features = np.column_stack([rng.normal(size=row_count), labels])
    machine = hardwire.Classifier(error_cost=100).fit(features, labels).machine_
    assert [input_spec.name for input_spec in machine.inputs] == ["x1"]
