"""`PairedEvaluator` on scripted returns. Expected values are derived in the comments."""

import math

import numpy as np
import pytest

from hardwire.training.selection import PairedEvaluator


class CountingSeedStream:
    """Produces the seeds 0, 1, 2 and so on."""

    def __init__(self):
        self._next_seed = 0

    def take_seeds(self, count):
        self._next_seed += count
        return np.arange(self._next_seed - count, self._next_seed)


class ScriptedPolicy:
    """Has the return `returns[seed]`, and records the seeds on which it is evaluated."""

    def __init__(self, returns):
        self._returns = np.array(returns, float)
        self.evaluated_seeds = set()

    def collect_returns(self, runner, seeds):
        self.evaluated_seeds.update(seeds)
        return self._returns[seeds]


def create_evaluator(seed_count):
    return PairedEvaluator(None, CountingSeedStream(), seed_count)


def test_extend_seeds_keeps_existing_seeds_and_never_removes_any():
    evaluator = create_evaluator(2)
    evaluator.extend_seeds(4)
    evaluator.extend_seeds(3)
    assert evaluator.seeds == [0, 1, 2, 3]
    assert evaluator.get_mean_return(ScriptedPolicy([1, 2, 3, 6, 100])) == 3


def test_estimate_difference_is_the_mean_of_the_paired_differences():
    reference_returns = np.array([0, 500, -300, 20, 900, -40, 7, 100])
    policy = ScriptedPolicy(reference_returns + np.arange(1, 9))
    assert create_evaluator(8).estimate_difference(policy, ScriptedPolicy(reference_returns)) == 4.5


@pytest.mark.parametrize(("deficit", "episode_count"), [(1.25, 1), (1.2, 2), (0.8, 2), (0.75, 4)])
def test_estimate_difference_stops_sooner_for_a_larger_deficit(deficit, episode_count):
    # The reference has a standard deviation of 1, so the margin is 1.3 * sqrt(1 - 1/8) = 1.216
    # after one episode and 1.3 * sqrt(1/2 - 1/8) = 0.796 after two. After four, it uses the
    # standard deviation of the differences, which is 0.
    reference_returns = np.array([0, 2] * 4)
    policy = ScriptedPolicy(reference_returns - deficit)
    difference = create_evaluator(8).estimate_difference(policy, ScriptedPolicy(reference_returns))
    assert difference == -math.inf
    assert len(policy.evaluated_seeds) == episode_count


@pytest.mark.parametrize(("low_return", "expected"), [(-3, 1), (-3.5, -math.inf)])
def test_estimate_difference_tolerates_a_deficit_within_the_paired_noise(low_return, expected):
    # After four episodes, the margin is 1.3 * sqrt(1/4 - 1/8) = 0.46 sample standard deviations.
    # With -3, the mean is -1 and the margin is 0.46 * 2.31 = 1.06.
    # With -3.5, the mean is -1.25 and the margin is 0.46 * 2.60 = 1.19.
    policy = ScriptedPolicy([1, 1, low_return, low_return, 3, 3, 3, 3])
    assert create_evaluator(8).estimate_difference(policy, ScriptedPolicy([0] * 8)) == expected


@pytest.mark.parametrize(("min_difference", "expected"), [(-1, -1), (-0.9, -math.inf)])
def test_estimate_difference_stops_only_below_min_difference(min_difference, expected):
    policy = ScriptedPolicy([4] * 8)
    reference = ScriptedPolicy([5] * 8)
    assert create_evaluator(8).estimate_difference(policy, reference, min_difference) == expected


@pytest.mark.parametrize(("mean_deficit", "expected"), [(1, False), (1.01, True), (-5, False)])
def test_is_significantly_worse_requires_more_than_two_standard_errors(mean_deficit, expected):
    # The four deficits have a standard deviation of 1, so their standard error is 0.5.
    reference_returns = np.array([0, 100, 200, 300])
    policy = ScriptedPolicy(reference_returns - mean_deficit + np.array([1, -1, 1, -1]))
    reference = ScriptedPolicy(reference_returns)
    assert create_evaluator(4).is_significantly_worse(policy, reference) is expected


@pytest.mark.parametrize(("target", "expected"), [(10.5, True), (10.51, False)])
def test_is_near_target_allows_half_a_standard_error(target, expected):
    # The mean is 10, and the standard error is 2 / sqrt(4) = 1.
    assert create_evaluator(4).is_near_target(ScriptedPolicy([8, 12, 8, 12]), target) is expected


@pytest.mark.parametrize(("tolerance", "expected"), [(1.5, True), (1.49, False)])
def test_is_noninferior_uses_only_held_out_seeds(tolerance, expected):
    # Seeds 1 to 4 give a mean difference of -2, plus half of a standard error of 1.
    evaluator = create_evaluator(1)
    policy = ScriptedPolicy([1000, -4, 0, -4, 0])
    assert evaluator.is_noninferior(policy, ScriptedPolicy([0] * 5), tolerance) is expected
    assert policy.evaluated_seeds == {1, 2, 3, 4}
    assert evaluator.seeds == [0]


def test_validate_target_accepts_constant_returns_after_32_held_out_episodes():
    policy = ScriptedPolicy([10] * 34)
    assert create_evaluator(2).validate_target(policy, target=10)
    assert policy.evaluated_seeds == set(range(2, 34))


@pytest.mark.parametrize(
    ("margin", "episode_count"), [(5, 64), (0.33, 64), (0.32, 128), (0.25, 256), (0.22, 512)]
)
def test_validate_target_needs_more_episodes_for_a_smaller_margin(margin, episode_count):
    # The sample standard deviation is s = sqrt(n / (n - 1)). The required margin,
    # 2 * s * sqrt(1/100 + 1/n), is 0.323, 0.268, 0.236 and 0.219 for n = 64, 128, 256 and 512.
    policy = ScriptedPolicy([9, 11] * 257)
    assert create_evaluator(2).validate_target(policy, target=10 - margin)
    assert len(policy.evaluated_seeds) == episode_count


@pytest.mark.parametrize(("margin", "episode_count"), [(-1, 4), (0, 32), (0.15, 128)])
def test_validate_target_stops_for_futility(margin, episode_count):
    # The test stops when margin + z * s / sqrt(n) is below 0.219 * s, where s is close to 1.
    # With z = 1, z / sqrt(n) is 0.5, 0.25, 0.177 and 0.125 for n = 4, 16, 32 and 64.
    # From n = 128, z is 0.3, which gives 0.027.
    policy = ScriptedPolicy([9, 11] * 257)
    assert not create_evaluator(2).validate_target(policy, target=10 - margin)
    assert len(policy.evaluated_seeds - {0, 1}) == episode_count


@pytest.mark.parametrize(
    ("seed_count", "comparison_return", "added_seeds"),
    [(4, 10, [6, 4]), (10, 10, [12, 10, 11]), (4, 4, []), (256, 10, [])],
    ids=["at least two", "35 percent", "comparison seeds below the target", "at the size limit"],
)
def test_failed_validation_prepends_the_worst_held_out_seed_to_biased_comparison_seeds(
    seed_count, comparison_return, added_seeds
):
    evaluator = create_evaluator(seed_count)
    policy = ScriptedPolicy([comparison_return] * seed_count + [0, 1, -5, 2])
    assert not evaluator.validate_target(policy, target=5)
    assert evaluator.seeds == [*added_seeds, *range(seed_count)]
