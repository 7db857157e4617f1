"""A training set that is binned once and reused for every misclassification cost."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hardwire.errors import InputError
from hardwire.learners.decision_tree import exact, lookahead
from hardwire.learners.decision_tree.binning import Binning, sample_rows
from hardwire.learners.decision_tree.graph import Subgraph, compute_graph_cost, route_rows
from hardwire.learners.decision_tree.split_data import build_search_data
from hardwire.tasks.cases.dataset import Cases, Rows, build_loss_matrix

DEFAULT_LEAF_PENALTY = 1e-4
"""Fraction of the best constant answer's loss that each leaf must save. It bounds the size."""
_ERROR_COST_DECAY = 0.8
_NOISE_SAMPLE_SIZE = 5000
_INITIAL_NOISE_ESTIMATE = 0.2
_MAX_INCOMPLETE_EXACT_CASES = 256
"""A larger exhaustive table is solved exactly only if it has nearly every possible pattern."""
_MIN_EXACT_COVERAGE = 0.95
_MAX_DICTIONARY_CLASS_SIZE = 100
"""A table that covers few of the possible patterns is a sample if its median class is larger."""
_MIN_DENSE_COVERAGE = 0.5
_MIN_EXPECTED_COLLISIONS = 10
_MAX_SINGLETON_FRACTION = 0.05


@dataclass(frozen=True)
class GrowthConfig:
    """Hyperparameters for growing one decision graph."""

    search_width: int
    """Number of candidate tests that the lookahead evaluates at each split."""
    error_cost: float | None = None
    """Cost of any misclassification. With None, the cost model of the cases applies."""
    leaf_penalty: float = DEFAULT_LEAF_PENALTY
    has_free_tests: bool = False
    max_cost: float | None = None
    """Bound on the mean test cost. `error_cost` is reduced until the graph satisfies it."""


class BinnedDataset:
    """Binned cases from which decision graphs are grown.

    `caution` scales the regularization, which is disabled for an exhaustive table. `check_budget`
    is called at each split of the lookahead search, and may raise to cancel it.
    """

    def __init__(self, cases: Cases, caution: float, check_budget: Callable[[], None]) -> None:
        self.cases = cases
        self._check_budget = check_budget
        self.binning = Binning.from_cases(cases)
        self.bins = self.binning.assign_bins(cases.values)
        self.is_exhaustive = _is_exhaustive(self.bins, cases)
        # The exact solver branches on every bin, so it does not generalize to unlisted cases.
        is_small_or_complete = (
            len(cases) <= _MAX_INCOMPLETE_EXACT_CASES
            or len(cases) * _compute_collision_probability(self.bins) > _MIN_EXACT_COVERAGE
        )
        self._should_solve_exactly = caution == 0 or (self.is_exhaustive and is_small_or_complete)
        self._caution = 0.0 if self.is_exhaustive else caution

    def build_losses(self, config: GrowthConfig) -> NDArray[np.float64]:
        """Return the loss matrix under `config`, with shape (classes, answers)."""
        losses = build_loss_matrix(self.cases.classes, self.cases.answers, self.cases.tariff)
        if config.error_cost is None:
            return losses
        return config.error_cost * (1 - np.eye(*losses.shape))

    def grow_graph(self, config: GrowthConfig) -> Subgraph:
        """Return the root of a graph whose mean test cost is at most `config.max_cost`, if set."""
        root = self._grow_unconstrained(config)
        max_cost = config.max_cost
        if max_cost is None:
            return root
        while self.predict_answers(root, self.cases)[1].mean() > max_cost * (1 + 1e-9):
            if not config.error_cost or config.error_cost < 1e-9:
                raise InputError(
                    f"{self.cases.name}: the mandatory tests cost more than "
                    f"`max_cost={max_cost:g}`. Increase it, or make fewer tests mandatory."
                )
            config = replace(config, error_cost=_ERROR_COST_DECAY * config.error_cost)
            root = self._grow_unconstrained(config)
        return root

    def predict_answers(self, root: Subgraph, cases: Cases) -> tuple[Rows, NDArray[np.float64]]:
        """Return the answer index and the test cost of each of `cases` under the graph `root`."""
        bins = self.binning.assign_bins(cases.values)
        losses = np.ones((len(cases.classes), len(cases.answers)))
        data = build_search_data(cases, bins, losses, caution=0, noise_level=0, leaf_penalty=0)
        predictions = np.zeros(len(cases), int)
        costs = np.zeros(len(cases))
        for rows, answer, cost in route_rows(data, bins, root, np.arange(len(cases)), frozenset()):
            predictions[rows] = answer
            costs[rows] = cost
        return predictions, costs

    def _grow_unconstrained(self, config: GrowthConfig) -> Subgraph:
        # Without regularization, the penalty applies only if a size limit has increased it.
        is_penalized = self._caution or config.leaf_penalty > DEFAULT_LEAF_PENALTY
        leaf_penalty = config.leaf_penalty if is_penalized else 0.0
        noise_level = self._noise_level if self._caution else 0.0
        losses = self.build_losses(config)
        data = build_search_data(
            self.cases, self.bins, losses, self._caution, noise_level, leaf_penalty
        )
        if config.has_free_tests:
            data = data._replace(test_costs=0 * data.test_costs)
        elif self._should_solve_exactly and not leaf_penalty:
            root = exact.find_optimal_graph(data, config.search_width)
            if root is not None:
                return root
        return lookahead.grow_graph(data, config.search_width, self._check_budget)

    @functools.cached_property
    def _noise_level(self) -> float:
        """The error count of a greedy tree with free tests, relative to the majority class's."""
        rows = sample_rows(self.cases.labels, np.arange(len(self.cases)), _NOISE_SAMPLE_SIZE)
        cases = self.cases.select_rows(rows)
        data = build_search_data(
            cases,
            self.bins.take(rows, 1),
            losses=1 - np.eye(len(cases.classes), len(cases.answers)),
            caution=1,
            noise_level=_INITIAL_NOISE_ESTIMATE,
            leaf_penalty=DEFAULT_LEAF_PENALTY,
        )
        data = data._replace(test_costs=0 * data.test_costs)
        root = lookahead.grow_graph(data, 1, self._check_budget)
        error_count = compute_graph_cost(data, root, np.arange(len(rows)), frozenset())
        majority_error_count = len(rows) - int(np.bincount(cases.labels).max())
        return error_count / max(majority_error_count, 1)


def _compute_collision_probability(bins: NDArray[np.uint8]) -> float:
    """Return the probability that two cases have equal `bins` if the tests are independent."""
    return float(np.prod([((np.bincount(row) / len(row)) ** 2).sum() for row in bins]))


def _is_exhaustive(bins: NDArray[np.uint8], cases: Cases) -> bool:
    """Return whether `cases` enumerates its population, like a truth table or a fault dictionary.

    A random sample would repeat some rows and not others, and would have several distinct rows
    for most classes.
    """
    labels = cases.labels
    case_count = len(labels)
    collision_probability = _compute_collision_probability(bins)
    is_sparse = case_count * case_count * collision_probability < 1
    if is_sparse and np.median(np.bincount(labels)) > _MAX_DICTIONARY_CLASS_SIZE:
        return False
    row_bytes = np.ascontiguousarray(bins.T).view(f"V{len(bins)}").ravel()
    _, first_rows, patterns, repeat_counts = np.unique(
        row_bytes, return_index=True, return_inverse=True, return_counts=True
    )
    if (labels[first_rows][patterns] != labels).any():
        return False
    pattern_count = len(first_rows)
    is_dense = (
        pattern_count * collision_probability >= _MIN_DENSE_COVERAGE
        or pattern_count * pattern_count * collision_probability / 2 >= _MIN_EXPECTED_COLLISIONS
    )
    has_regular_repeats = (
        pattern_count == case_count
        or (repeat_counts == 1).sum() <= _MAX_SINGLETON_FRACTION * case_count
    )
    if is_dense and has_regular_repeats and not _has_continuous_test(cases.select_rows(first_rows)):
        return True
    patterns_per_class = np.bincount(labels[first_rows])
    return bool((patterns_per_class == 1).sum() > (patterns_per_class > 1).sum())


def _has_continuous_test(cases: Cases) -> bool:
    """Return whether most values of some numeric test are unique, which indicates a sample.

    A table's only test is exempt if its values are integers, since it may enumerate error codes.
    """
    for test, values in zip(cases.tests, cases.values, strict=True):
        is_discrete = test.discrete_values or (len(cases.tests) == 1 and not (values % 1).any())
        if not is_discrete and 2 * (np.unique_counts(values).counts == 1).sum() > len(cases):
            return True
    return False
