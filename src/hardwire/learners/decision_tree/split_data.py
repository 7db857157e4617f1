"""The binned cases, costs and regularization weights, as arrays that a kernel accepts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hardwire.tasks.cases.dataset import Cases, build_cost_arrays

# Each regularization weight is `caution` times a clipped linear function of the noise level.
_ERROR_COUNT_OFFSET = 0.6
_ERROR_COUNT_SLOPE = 1.5
_MAX_ERROR_COUNT = 1.2
_MDL_WEIGHT_SLOPE = 3.5
_MDL_WEIGHT_RANGE = 0.2, 1.3


class SplitSearchData(NamedTuple):
    """The input of the split search.

    An action is a test index, or the test count plus an answer index. Action `a` requires the tests
    `required_tests[required_starts[a]:required_starts[a + 1]]`, which are in dependency order. A
    test's list ends with the test itself.
    """

    bins: NDArray[np.uint8]
    """Shape (tests, cases)."""
    is_ordered: NDArray[np.bool_]
    labels: NDArray[np.int32]
    losses: NDArray[np.float64]
    """Shape (classes, answers)."""
    unseen_error_losses: NDArray[np.float64]
    """For each answer, the expected loss of an error that does not occur in a leaf's cases."""
    test_costs: NDArray[np.float64]
    """For each test, its cost before and after another test of its group is acquired."""
    test_groups: NDArray[np.int64]
    required_starts: NDArray[np.int64]
    required_tests: NDArray[np.int64]
    nlogn: NDArray[np.float64]
    """Lookup table of n log n."""
    pessimistic_error_count: float
    """Number of unseen errors that are charged to each leaf."""
    mdl_weight: float
    """Information gain that a split needs for each nat of its description length."""
    leaf_penalty: float
    """Cost-complexity penalty of a leaf, per case of the table."""
    misclassification_cost_scale: float
    """Cost of a typical misclassification."""

    def get_required_tests(self, action: int) -> list[int]:
        start = self.required_starts[action]
        stop = self.required_starts[action + 1]
        tests: list[int] = self.required_tests[start:stop].tolist()
        return tests

    def get_test_cost(self, test: int, acquired: frozenset[int]) -> float:
        """Return the cost of `test`, with its group discount if `acquired` has a group member."""
        full_cost, group_cost = self.test_costs[test].tolist()
        is_discounted = (
            full_cost != group_cost and self.test_groups[test] in self.test_groups[list(acquired)]
        )
        return float(group_cost if is_discounted else full_cost)

    def list_pending_tests(self, actions: list[int], acquired: frozenset[int]) -> list[int]:
        """Return the tests that `actions` require and `acquired` lacks, in dependency order."""
        tests = (test for action in actions for test in self.get_required_tests(action))
        return [test for test in dict.fromkeys(tests) if test not in acquired]

    def compute_acquisition_cost(self, actions: list[int], acquired: frozenset[int]) -> float:
        """Return the cost of the tests that `actions` require and `acquired` lacks."""
        tests = self.list_pending_tests(actions, acquired)
        return sum(
            self.get_test_cost(test, acquired.union(tests[:i])) for i, test in enumerate(tests)
        )


def build_search_data(
    cases: Cases,
    bins: NDArray[np.uint8],
    losses: NDArray[np.float64],
    caution: float,
    noise_level: float,
    leaf_penalty: float,
) -> SplitSearchData:
    """Return the search data for `cases`.

    `noise_level` is the fraction of the majority class's errors that the tests cannot explain.
    `leaf_penalty` is a fraction of the best constant answer's loss.
    """
    direct_requirements = [[test] for test in range(len(cases.tests))]
    direct_requirements += (cases.mandatory.get(answer, []) for answer in cases.answers)
    requirements = [_add_prerequisites(cases, tests) for tests in direct_requirements]

    class_count = len(losses)
    smoothed_counts = np.bincount(cases.labels, minlength=class_count) + 1.0
    regrets = losses - losses.min(1, keepdims=True)
    error_weights = smoothed_counts[:, None] * (1 - np.eye(*losses.shape))
    unseen_error_losses = (error_weights * regrets).sum(0) / error_weights.sum(0).clip(min=1)
    unseen_error_losses[class_count:] = 0
    error_count = min(_ERROR_COUNT_OFFSET + _ERROR_COUNT_SLOPE * noise_level, _MAX_ERROR_COUNT)
    mdl_weight = np.clip(_MDL_WEIGHT_SLOPE * noise_level, *_MDL_WEIGHT_RANGE)
    constant_regret = (smoothed_counts @ regrets).min()

    test_costs, test_groups = build_cost_arrays(cases.tariff.prices)
    counts = np.arange(len(cases) + 1.0)
    return SplitSearchData(
        bins=bins,
        is_ordered=np.array([not test.discrete_values for test in cases.tests]),
        labels=cases.labels,
        losses=np.ascontiguousarray(losses),
        unseen_error_losses=unseen_error_losses,
        test_costs=test_costs,
        test_groups=test_groups,
        required_starts=np.cumsum([0, *map(len, requirements)]),
        required_tests=np.array([test for tests in requirements for test in tests], np.int64),
        nlogn=counts * np.log(np.maximum(counts, 1)),
        pessimistic_error_count=float(caution * error_count),
        mdl_weight=float(caution * mdl_weight),
        leaf_penalty=float(leaf_penalty * constant_regret / smoothed_counts.sum()),
        misclassification_cost_scale=float(max(unseen_error_losses[:class_count].mean(), 1e-12)),
    )


def _add_prerequisites(cases: Cases, tests: list[int]) -> list[int]:
    """Return `tests` with their transitive prerequisites, in topological order."""
    ordered_tests: dict[int, None] = {}

    def visit_tests(tests: list[int]) -> None:
        for test in tests:
            if test not in ordered_tests:
                visit_tests(cases.requires.get(test, []))
                ordered_tests[test] = None

    visit_tests(tests)
    return list(ordered_tests)
