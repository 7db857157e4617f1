"""The stopping rule, on scripted progress."""

import dataclasses

import pytest

from hardwire.training.config import TrainingConfig
from hardwire.training.stopping import StallLimits, StoppingRule

LIMITS = StallLimits(base_limit=10, budget_factor=7, target_factor=3)


def find_stop(improvements=(), limits=LIMITS, limit_factor=1, **config):
    """Return the first progress at which the rule stops a search with `improvements`."""
    progress = 0
    rule = StoppingRule(limits, TrainingConfig(**config), lambda: progress)
    while not rule.has_stalled(limit_factor):
        progress += 1
        if progress in improvements:
            rule.record_improvement()
    return progress


@pytest.mark.parametrize(
    ("config", "expected_stop"),
    [
        ({}, 10),
        ({"target": 0.0}, 30),
        ({"has_budget": True}, 70),
        ({"has_budget": True, "target": 0.0}, 70),
    ],
)
def test_budget_or_else_target_scales_the_limit(config, expected_stop):
    assert find_stop(**config) == expected_stop


def test_each_improvement_restarts_the_count():
    assert find_stop([4, 14, 25]) == 24


@pytest.mark.parametrize(("improvements", "expected_stop"), [([4], 14), ([8], 24), ([8, 20], 60)])
def test_limit_grows_with_the_progress_at_the_last_improvement(improvements, expected_stop):
    limits = dataclasses.replace(LIMITS, progress_factor=2)
    assert find_stop(improvements, limits) == expected_stop


@pytest.mark.parametrize(("improvements", "expected_stop"), [([], 50), ([8], 88)])
def test_limit_factor_scales_both_limits(improvements, expected_stop):
    limits = dataclasses.replace(LIMITS, progress_factor=2)
    assert find_stop(improvements, limits, limit_factor=5) == expected_stop


def test_inclusive_limit_allows_one_more_unit():
    assert find_stop(limits=dataclasses.replace(LIMITS, is_inclusive=True)) == 11
